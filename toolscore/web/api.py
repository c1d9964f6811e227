"""The REST routes, put together."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING, Any

import msgspec
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response

from toolscore import __version__
from toolscore.gateway.call import Identity
from toolscore.gateway.hub import Hub
from toolscore.gateway.status import manifest_warnings
from toolscore.gateway.view import View
from toolscore.protocol.messages import JsonObject
from toolscore.sandbox.transfers import list_workspaces
from toolscore.web import openapi
from toolscore.web.access import Access, key_of
from toolscore.web.additions import addition_routes
from toolscore.web.agent_protocol import agent_protocol_routes
from toolscore.web.bodies import as_json
from toolscore.web.callers import METADATA_PATH, resource_metadata
from toolscore.web.catalog import catalog_routes
from toolscore.web.dashboard import dashboard_routes
from toolscore.web.failures import HANDLERS
from toolscore.web.people import people_routes
from toolscore.web.records import admin_record_routes, own_run_routes
from toolscore.web.revocations import Revocations
from toolscore.web.servers import server_routes
from toolscore.web.task_host import TaskHost
from toolscore.web.tasks import admin_task_routes, own_task_routes
from toolscore.web.tools import tool_routes
from toolscore.web.workspaces import workspace_routes

if TYPE_CHECKING:
    from toolscore.replication.routing import Router


def build_api(hub: Hub, access: Access, revocations: Revocations, tasks: TaskHost, router: "Router | None") -> FastAPI:
    # Its own telemetry would send addresses, a login link among them, and the text of exceptions.
    quiet: Any = dict.fromkeys(("tracing", "metrics", "logs", "operation_spans", "auto_configure"), False)
    api = FastAPI(
        title="ToolScore", version=__version__, openapi_url=None, exception_handlers=HANDLERS, telemetry=quiet
    )
    api.state.router = router
    own = APIRouter(prefix="/api/v1", tags=["agent"])
    own.include_router(tool_routes(hub, access.calling_agent, revocations))
    own.include_router(workspace_routes(hub.workspaces, access.calling_agent))
    own.include_router(own_run_routes(hub, access.calling_agent))
    own.include_router(own_task_routes(tasks, access.calling_agent))
    api.include_router(agent_protocol_routes(tasks, hub.workspaces, access.calling_agent))
    for routes in (
        own,
        _admin_routes(api, hub, access, tasks),
        _site_routes(api, hub, access),
        dashboard_routes(access),
    ):
        api.include_router(routes)
    return api


def _admin_routes(api: FastAPI, hub: Hub, access: Access, tasks: TaskHost) -> APIRouter:
    admin = APIRouter(prefix=openapi.ADMIN_PREFIX, tags=["admin"], dependencies=[Depends(access.require_admin)])

    @admin.get("/manifest")
    async def read_manifest_state() -> JsonObject:
        """What is being served, and what is wrong with it."""
        warnings = await asyncio.to_thread(manifest_warnings, hub)
        return {
            "version": __version__,
            "stdio": hub.stdio_command,
            "jwt": access.keys.jwt is not None,
            "rejectedEdit": hub.rejected_edit,
            "warnings": warnings,
        }

    @admin.get("/replicas")
    async def list_replicas() -> list[JsonObject]:
        """Those that this one knows, itself first. On SQLite there are none."""
        return api.state.router.members.describe() if api.state.router else []

    @admin.get("/workspaces")
    async def list_all_workspaces() -> list[JsonObject]:
        return await list_workspaces(hub.workspaces)

    @admin.post("/login-link")
    async def make_login_link() -> JsonObject:
        """A path that logs a browser in to the dashboard, for an hour."""
        return {"path": access.logins.link()}

    @admin.get("/openapi.json", include_in_schema=False)
    async def read_whole_document() -> Response:
        return await _document(api, hub, _every_tool(hub), for_admin=True)

    for routes in (server_routes(hub), catalog_routes(hub), people_routes(hub), admin_record_routes(hub, access.keys)):
        admin.include_router(routes)
    admin.include_router(addition_routes(hub))
    admin.include_router(admin_task_routes(tasks, access.keys))
    admin.include_router(workspace_routes(hub.workspaces, access.named_agent), prefix="/agents/{agent}")
    admin.include_router(tool_routes(hub, access.named_agent, None), prefix="/agents/{agent}")
    return admin


def _site_routes(api: FastAPI, hub: Hub, access: Access) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/openapi.json")
    async def read_document(request: Request) -> Response:
        """It names no tool to a caller without a key."""
        if (key := key_of(request)) is not None and access.keys.is_admin(key):
            return await _document(api, hub, _every_tool(hub), for_admin=True)
        if key is None and access.needs_keys:
            return await _document(api, hub, [], for_admin=True)
        view = View(hub, Identity(await access.calling_agent(request, None)))
        return await _document(api, hub, await view.tool_definitions(), for_admin=False)

    @routes.get("/metrics", dependencies=[Depends(access.require_admin)])
    async def read_metrics() -> Response:
        metrics = await asyncio.to_thread(import_module, "toolscore.web.metrics")
        await hub.recorder.flush()
        await hub.recorder.scores.refresh()
        snapshot = metrics.Snapshot(hub, await asyncio.to_thread(hub.store.approvals.count_pending))
        return Response(await asyncio.to_thread(snapshot.text), media_type=metrics.MEDIA_TYPE)

    @routes.get(METADATA_PATH + "{path:path}")
    async def read_resource_metadata(request: Request, path: str) -> JsonObject:
        if access.keys.jwt is None:
            raise HTTPException(404, 'This gateway takes only its own keys. For tokens, set "jwt" in its manifest.')
        return resource_metadata(request.scope, access.keys.jwt, path)

    return routes


def _every_tool(hub: Hub) -> list[JsonObject]:
    return [{**tool.definition, "name": name} for name, tool in hub.catalog.tools.items() if not tool.withheld]


async def _document(api: FastAPI, hub: Hub, tools: list[JsonObject], *, for_admin: bool) -> Response:
    def build() -> bytes:
        return hub.recorder.sealer.scrubber.json(openapi.document(api.openapi(), tools, for_admin=for_admin))

    return as_json(msgspec.Raw(await asyncio.to_thread(build)))
