"""Putting the REST routes together, each with the parts of the runtime that it needs."""

from fastapi import APIRouter, Depends, FastAPI

from toolscore.app.runtime import Runtime
from toolscore.gateway.reports import Reports
from toolscore.records.export.files import RunFiles
from toolscore.records.trajectories import Trajectories
from toolscore.web.asgi import GatewayApp
from toolscore.web.auth.access import AccessControl, AgentDependency
from toolscore.web.auth.logins import person_logins
from toolscore.web.auth.revocations import RevocationWatcher
from toolscore.web.body_limits import UncheckedBodyLimit
from toolscore.web.framework import new_api
from toolscore.web.openapi import ADMIN_PREFIX
from toolscore.web.routes.additions import addition_routes
from toolscore.web.routes.admins import admin_routes
from toolscore.web.routes.agent_protocol import agent_protocol_routes
from toolscore.web.routes.agent_secrets import agent_secret_routes
from toolscore.web.routes.agents import agent_routes
from toolscore.web.routes.approvals import approval_routes
from toolscore.web.routes.audit import audit_routes
from toolscore.web.routes.catalog import catalog_routes
from toolscore.web.routes.checkpoints import checkpoint_routes
from toolscore.web.routes.credentials import callback_routes, credential_routes
from toolscore.web.routes.discovery import discovery_routes
from toolscore.web.routes.episodes import episode_routes
from toolscore.web.routes.logins import admin_login_routes, login_link_routes, person_login_routes
from toolscore.web.routes.metrics import metrics_routes
from toolscore.web.routes.oauth import sign_in_routes
from toolscore.web.routes.openid import openid_routes
from toolscore.web.routes.pages import page_routes
from toolscore.web.routes.pins import pin_routes
from toolscore.web.routes.previews import preview_routes
from toolscore.web.routes.records import (
    AgentFilter,
    agent_in_query,
    history_routes,
    run_metadata_routes,
    running_call_routes,
)
from toolscore.web.routes.report import report_routes
from toolscore.web.routes.run_files import run_file_routes
from toolscore.web.routes.servers import server_routes
from toolscore.web.routes.status import status_routes
from toolscore.web.routes.tasks import admin_task_routes, own_task_routes
from toolscore.web.routes.tools import tool_routes
from toolscore.web.routes.trajectories import trajectory_routes
from toolscore.web.routes.workspaces import admin_workspace_routes, workspace_routes
from toolscore.web.task_runner import TaskRunner


def build_rest_api(runtime: Runtime, app: GatewayApp) -> FastAPI:
    store, recorder, masker, keys = runtime.store, runtime.recorder, runtime.masker, runtime.keys
    audit = store.audit
    access = AccessControl(keys, app.logins, person_logins(store), require_key=app.requires_key)
    flush_records = app.router.flush_all if app.router else recorder.flush
    tasks = TaskRunner(
        store.tasks, store.approvals, recorder, keys, app, app.closing, runtime.background, lambda: runtime.manifest
    )
    run_files = RunFiles(store.history, runtime.checkpoints)

    def tools(agent_of_request: AgentDependency, revocations: RevocationWatcher | None) -> APIRouter:
        return tool_routes(
            runtime.gateway_for,
            runtime.agent_servers,
            runtime.tool_search,
            masker,
            audit,
            agent_of_request,
            revocations,
        )

    def workspaces(agent_of_request: AgentDependency) -> APIRouter:
        routes = APIRouter()
        routes.include_router(workspace_routes(runtime.workspaces, runtime.checkpoints, audit, agent_of_request))
        routes.include_router(
            checkpoint_routes(runtime.workspaces, runtime.checkpoints, runtime.forks, audit, agent_of_request)
        )
        routes.include_router(preview_routes(runtime.previews, runtime.workspaces, audit, agent_of_request))
        return routes

    def records(agent_filter: AgentFilter) -> APIRouter:
        routes = history_routes(
            store.history, store.trajectories, flush_records, lambda: recorder.is_behind, agent_filter, run_files
        )
        routes.include_router(running_call_routes(runtime.running_calls, agent_filter))
        return routes

    for_agents = APIRouter(prefix="/api/v1", tags=["agent"])
    for_agents.include_router(tools(access.calling_agent, app.revocations))
    for_agents.include_router(workspaces(access.calling_agent))
    for_agents.include_router(records(access.calling_agent))
    for_agents.include_router(
        run_file_routes(store.history, run_files, runtime.checkpoints, flush_records, access.calling_agent)
    )
    own_servers = runtime.servers_with_credential
    for_agents.include_router(agent_secret_routes(store, own_servers, access.calling_agent))
    for_agents.include_router(credential_routes(store, runtime.credentials, own_servers, access.calling_agent))
    for_agents.include_router(run_metadata_routes(runtime.run_metadata, access.calling_agent))
    trajectories = Trajectories(store.trajectories, recorder)
    for_agents.include_router(trajectory_routes(trajectories, access.calling_agent))
    for_agents.include_router(episode_routes(app.episode_addresses, trajectories, access.calling_agent))
    for_agents.include_router(own_task_routes(tasks, access.calling_agent))

    for_admin = APIRouter(prefix=ADMIN_PREFIX, tags=["admin"], dependencies=[Depends(access.require_admin)])
    for_admin.include_router(status_routes(runtime.status, app.status_reports, keys, app.router))
    for_admin.include_router(login_link_routes(app.logins, audit))
    for_admin.include_router(admin_routes(store.admins))
    for_admin.include_router(audit_routes(audit))
    for_admin.include_router(
        server_routes(runtime.servers, runtime.circuit_breaker, masker, runtime.sandboxes.folders, audit)
    )
    for_admin.include_router(
        pin_routes(runtime.servers, runtime.read_manifest, lambda: runtime.sources.lock_path, masker, audit)
    )
    for_admin.include_router(catalog_routes(runtime.catalog, recorder, runtime.tool_search))
    for_admin.include_router(agent_routes(store.agents, runtime.policies, runtime.catalog))
    for_admin.include_router(approval_routes(store.approvals))
    for_admin.include_router(records(agent_in_query))
    reports = Reports(store, recorder, runtime.catalog, runtime.servers, runtime.policies)
    for_admin.include_router(report_routes(reports, flush_records, masker))
    for_admin.include_router(addition_routes(store.additions, runtime.agent_servers.refresh, masker, audit))
    for_admin.include_router(admin_task_routes(tasks, keys, audit))
    for_admin.include_router(admin_workspace_routes(runtime.workspaces))
    for_admin.include_router(agent_secret_routes(store, own_servers, access.named_agent), prefix="/agents/{agent}")
    for_admin.include_router(workspaces(access.named_agent), prefix="/agents/{agent}")
    for_admin.include_router(tools(access.named_agent, None), prefix="/agents/{agent}")

    api = new_api()
    api.state.router = app.router
    api.state.request_budget = app.request_budget
    api.add_middleware(UncheckedBodyLimit)
    api.include_router(agent_protocol_routes(tasks, runtime.workspaces, access.calling_agent))
    api.include_router(for_agents)
    api.include_router(for_admin)
    api.include_router(discovery_routes(api, runtime.gateway_for, runtime.catalog, access, masker))
    api.include_router(
        metrics_routes(recorder, runtime.catalog, runtime.status, store.approvals, runtime.running_calls, access)
    )
    api.include_router(admin_login_routes(access, audit))
    api.include_router(person_login_routes(access))
    api.include_router(sign_in_routes(store, access, runtime.sandboxes.rules))
    api.include_router(openid_routes(store, access))
    api.include_router(callback_routes())
    api.include_router(page_routes())
    return api
