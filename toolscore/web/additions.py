"""The management routes for the servers that agents have created or installed."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body, Response

from toolscore.gateway.hub import Hub
from toolscore.store.additions import describe
from toolscore.web.bodies import without_secrets


def addition_routes(hub: Hub) -> APIRouter:
    routes, stored = APIRouter(prefix="/additions"), hub.store.additions

    async def set_shared(name: str, wanted: bool, digest: str | None = None) -> Response:
        changed = await asyncio.to_thread(stored.share, name, wanted, digest)
        await hub.additions.follow()
        return without_secrets(hub, describe(changed))

    @routes.get("")
    async def list_additions() -> Response:
        return without_secrets(hub, [*map(describe, await asyncio.to_thread(stored.listed))])

    @routes.get("/{name}")
    async def read_addition(name: str) -> Response:
        """With its source, or what it runs."""
        return without_secrets(hub, describe(await asyncio.to_thread(stored.named, name), whole=True))

    @routes.post("/{name}/share")
    async def share_addition(name: str, digest: Annotated[str | None, Body(embed=True)] = None) -> Response:
        """With a `digest`, only if it is still the one that you have read."""
        return await set_shared(name, True, digest)

    @routes.post("/{name}/unshare")
    async def unshare_addition(name: str) -> Response:
        return await set_shared(name, False)

    @routes.delete("/{name}")
    async def remove_addition(name: str) -> Response:
        await hub.additions.remove(removed := await asyncio.to_thread(stored.named, name))
        return without_secrets(hub, describe(removed))

    return routes
