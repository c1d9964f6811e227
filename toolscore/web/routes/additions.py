"""The admin routes for the servers that agents have created or installed."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated

import msgspec
from fastapi import APIRouter, Body, Response

from toolscore.records.masking import SecretMasker
from toolscore.store.actors import Actor
from toolscore.store.additions import AdditionStore, describe
from toolscore.store.audit import AuditLog
from toolscore.web.auth.actors import Admin
from toolscore.web.bodies import as_masked_json
from toolscore.web.lists import Page, as_list


def addition_routes(
    stored: AdditionStore, after_change: Callable[[], Awaitable[None]], masker: SecretMasker, audit: AuditLog
) -> APIRouter:
    routes = APIRouter(prefix="/additions")

    async def set_shared(by: Actor, name: str, is_shared: bool, digest: str | None = None) -> Response:
        changed = await asyncio.to_thread(stored.share, name, is_shared, digest)
        action = "addition.share" if is_shared else "addition.unshare"
        await audit.note(by, action, changed.name, {"digest": describe(changed)["digest"]})
        await after_change()
        return as_masked_json(masker, describe(changed))

    @routes.get("")
    async def list_additions(page: Page) -> Response:
        additions = await asyncio.to_thread(stored.list_all)
        described = (msgspec.Raw(masker.json(describe(each))) for each in page.of(additions))
        return await as_list(page.request, described, page.headers)

    @routes.get("/{name}")
    async def read_addition(name: str) -> Response:
        """One server, with its source code or the command that it runs."""
        addition = await asyncio.to_thread(stored.get, name)
        return as_masked_json(masker, describe(addition, whole=True))

    @routes.post("/{name}/share")
    async def share_addition(name: str, by: Admin, digest: Annotated[str | None, Body(embed=True)] = None) -> Response:
        """Give the server to all agents. With a `digest`, this fails if the server has changed since you read it."""
        return await set_shared(by, name, True, digest)

    @routes.post("/{name}/unshare")
    async def unshare_addition(name: str, by: Admin) -> Response:
        return await set_shared(by, name, False)

    @routes.delete("/{name}")
    async def remove_addition(name: str, by: Admin) -> Response:
        addition = await asyncio.to_thread(stored.get, name)
        await asyncio.to_thread(stored.remove, addition)
        await audit.note(by, "addition.remove", addition.name)
        await after_change()
        return as_masked_json(masker, describe(addition))

    return routes
