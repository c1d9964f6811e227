"""The REST routes."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from toolscore import __version__
from toolscore.gateway.call import Identity
from toolscore.gateway.hub import Hub
from toolscore.gateway.keys import Keys
from toolscore.gateway.searching import MOST_RESULTS, USUAL_LIMIT, search_tools
from toolscore.gateway.status import server_statuses
from toolscore.gateway.view import View
from toolscore.kit.errors import Failure
from toolscore.kit.text import did_you_mean
from toolscore.protocol.messages import JsonObject
from toolscore.protocol.serving.http import Refusal
from toolscore.sandbox.transfers import list_workspaces
from toolscore.upstream.log import read_log
from toolscore.web.callers import identify
from toolscore.web.failures import answer_failure
from toolscore.web.records import admin_record_routes, own_run_routes
from toolscore.web.workspaces import workspace_routes

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def build_api(hub: Hub, keys: Keys, *, auth: bool) -> FastAPI:
    async def calling_agent(request: Request) -> str:
        try:
            return await identify(dict(request.headers.raw).get(b"authorization"), keys, auth=auth)
        except Refusal as refusal:
            challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else None
            raise HTTPException(refusal.status, refusal.error.message, challenge) from None

    async def named_agent(agent: str) -> str:
        return await keys.agent_named(agent)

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

    @admin.get("/workspaces")
    async def list_all_workspaces() -> list[JsonObject]:
        return list_workspaces(hub.workspaces)

    admin.include_router(admin_record_routes(hub, keys))
    admin.include_router(workspace_routes(hub.workspaces, named_agent), prefix="/agents/{agent}")
    api = FastAPI(title="ToolScore", version=__version__, docs_url=None, redoc_url=None, openapi_url=None)
    api.include_router(admin)
    api.include_router(workspace_routes(hub.workspaces, calling_agent), prefix="/api/v1")
    api.include_router(own_run_routes(hub, calling_agent), prefix="/api/v1")

    @api.get("/api/v1/search")
    async def search(
        agent: Annotated[str, Depends(calling_agent)],
        query: Annotated[str, Query(min_length=1)],
        limit: Annotated[int, Query(ge=1, le=MOST_RESULTS)] = USUAL_LIMIT,
        scores: bool = True,
    ) -> JsonObject:
        return await search_tools(View(hub, Identity(agent)), query, limit, use_scores=scores)

    api.add_exception_handler(Failure, answer_failure)
    return api
