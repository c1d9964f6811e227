"""The management routes for servers."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from toolscore.gateway.hub import Hub
from toolscore.gateway.status import server_statuses
from toolscore.kit.text import did_you_mean
from toolscore.upstream.log import read_log
from toolscore.upstream.server import Server
from toolscore.web.bodies import without_secrets


def server_routes(hub: Hub) -> APIRouter:
    routes = APIRouter()

    def server_named(name: str) -> Server:
        if (found := hub.server_named(name)) is None:
            raise HTTPException(404, f'There is no server named "{name}".{did_you_mean(name, hub.fleet.servers)}')
        return hub.fleet.servers[found]

    @routes.get("/servers")
    async def list_servers() -> Response:
        return without_secrets(hub, server_statuses(hub))

    @routes.get("/servers/{name:path}/logs")
    async def read_server_log(name: str, lines: Annotated[int, Query(ge=0, le=10**6)] = 100) -> Response:
        return without_secrets(hub, await asyncio.to_thread(read_log, server_named(name).log.path, lines))

    @routes.post("/servers/{name:path}/restart", status_code=204)
    async def restart_server(name: str) -> None:
        """Its running calls fail. This returns once it has started again, or failed to."""
        server = server_named(name)
        for key in [key for key in hub.circuits if key[0] is server]:
            del hub.circuits[key]
        await asyncio.shield(server.restart())

    return routes
