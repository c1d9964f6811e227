"""The admin routes for named administrators and their tokens."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body

from toolscore.protocol.messages import JsonObject
from toolscore.store.admins import AdminStore
from toolscore.web.auth.actors import Admin
from toolscore.web.lists import Page


def admin_routes(admins: AdminStore) -> APIRouter:
    routes = APIRouter()

    @routes.get("/me")
    async def read_own_identity(by: Admin) -> JsonObject:
        """Who the audit log takes this token or login to be."""
        return by.describe()

    @routes.get("/admins")
    async def list_admins(page: Page) -> list[JsonObject]:
        """The named administrators. Tokens are never listed."""
        return [
            {
                "name": each.name,
                "state": "revoked" if each.revoked_at else "active",
                "createdAt": each.created_at,
                "revokedAt": each.revoked_at,
            }
            for each in page.of(await asyncio.to_thread(admins.list))
        ]

    @routes.post("/admins", status_code=201)
    async def add_admin(name: Annotated[str, Body(embed=True, max_length=20_000)], by: Admin) -> JsonObject:
        """The token is not stored, so this is the only time that it is shown."""
        return {"name": name, "token": await asyncio.to_thread(admins.add, name, by)}

    @routes.delete("/admins/{name}", status_code=204)
    async def revoke_admin(name: str, by: Admin) -> None:
        """This ends the token, and the dashboard logins and login links that were made with it."""
        await asyncio.to_thread(admins.revoke, name, by)

    return routes
