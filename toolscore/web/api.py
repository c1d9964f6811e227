"""The management routes."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from toolscore import __version__
from toolscore.gateway.hub import Hub
from toolscore.gateway.keys import Keys
from toolscore.gateway.status import server_statuses
from toolscore.kit.text import did_you_mean
from toolscore.protocol.messages import JsonObject
from toolscore.upstream.log import read_log

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def build_api(hub: Hub, keys: Keys) -> FastAPI:
    async def require_admin(credentials: Credentials) -> None:
        if credentials is None or not keys.is_admin(credentials.credentials.encode()):
            reason = "This needs the admin token: TOOLSCORE_ADMIN_TOKEN, or the file admin-token in the home."
            raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})

    admin = APIRouter(prefix="/api/v1/admin", dependencies=[Depends(require_admin)])

    @admin.get("/servers")
    async def list_servers() -> list[JsonObject]:
        return server_statuses(hub)

    @admin.get("/manifest")
    async def read_manifest_state() -> JsonObject:
        return {"rejectedEdit": hub.rejected_edit}

    @admin.get("/servers/{name:path}/logs")
    async def read_server_log(name: str, lines: Annotated[int, Query(ge=0)] = 100) -> list[str]:
        if (found := hub.server_named(name)) is None:
            raise HTTPException(404, f'There is no server named "{name}".{did_you_mean(name, hub.fleet.servers)}')
        return await asyncio.to_thread(read_log, hub.fleet.servers[found].log.path, lines)

    api = FastAPI(title="ToolScore", version=__version__, docs_url=None, redoc_url=None, openapi_url=None)
    api.include_router(admin)
    return api
