"""The admin routes for one server."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from toolscore.common.text import did_you_mean
from toolscore.common.threads import in_thread
from toolscore.gateway.middleware.circuit_breaker import CircuitBreakerMiddleware
from toolscore.records.masking import SecretMasker
from toolscore.sandbox.storage.folders import WorkspaceFolders
from toolscore.store.audit import AuditLog
from toolscore.upstream.log import read_log
from toolscore.upstream.manager import ServerManager
from toolscore.upstream.reset import reset_sandbox
from toolscore.upstream.server import Server
from toolscore.web.auth.actors import Admin
from toolscore.web.bodies import as_json, as_masked_json, body_schema, read_model


class ResetOptions(BaseModel):
    """The body of a request to reset a server's sandbox."""

    model_config = ConfigDict(extra="forbid")

    keep_files: bool = Field(default=False, alias="keepFiles")


def server_named(servers: ServerManager, name: str) -> Server:
    if (server := servers.find(name)) is None:
        raise HTTPException(404, f'There is no server named "{name}".{did_you_mean(name, servers.by_name)}')
    return server


def server_routes(
    servers: ServerManager,
    circuit_breaker: CircuitBreakerMiddleware,
    masker: SecretMasker,
    folders: WorkspaceFolders,
    audit: AuditLog,
) -> APIRouter:
    routes = APIRouter(prefix="/servers")

    @routes.get("/{name:path}/logs")
    async def read_server_log(name: str, lines: Annotated[int, Query(ge=0, le=10**6)] = 100) -> Response:
        return as_masked_json(masker, await in_thread(read_log, server_named(servers, name).log.path, lines))

    @routes.post("/{name:path}/restart", status_code=204)
    async def restart_server(name: str, by: Admin) -> None:
        """The server's running calls fail. This returns once the server has started again, or has failed to."""
        server = server_named(servers, name)
        circuit_breaker.reset(server)
        await audit.note(by, "server.restart", server.name)
        await asyncio.shield(server.restart())

    @routes.post("/{name:path}/reset", openapi_extra=body_schema(ResetOptions))
    async def reset_server(name: str, request: Request, by: Admin) -> Response:
        """Restart the server, and meanwhile delete what it has stored in its own sandbox."""
        options = await read_model(request, ResetOptions, '{"keepFiles": true}')
        server = server_named(servers, name)
        await asyncio.shield(reset_sandbox(server, folders, keep_files=options.keep_files))
        await audit.note(by, "server.reset", server.name, {"keepFiles": options.keep_files})
        circuit_breaker.reset(server)
        return as_json({"name": server.name})

    return routes
