"""The tools over REST: the body is the arguments, and the reply the MCP result."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from toolscore.gateway.lookup import CallRejected, ToolsNotListed
from toolscore.gateway.scoped_gateway import GatewayFactory, ScopedGateway
from toolscore.gateway.tool_search import DEFAULT_RESULTS, MAX_RESULTS, ToolSearch
from toolscore.protocol import calls, limits, meta_keys
from toolscore.protocol.messages import JsonObject, Result, RpcError, field, tool_failure
from toolscore.protocol.server.version_compat import without_stateless_fields
from toolscore.records.masking import SecretMasker
from toolscore.store.actors import Actor
from toolscore.store.audit import AuditLog
from toolscore.store.record import Outcome
from toolscore.upstream.agent_servers.service import AgentServers
from toolscore.web.auth.access import AgentDependency, key_of
from toolscore.web.auth.actors import actor_among
from toolscore.web.auth.callers import identity_of, trace_headers
from toolscore.web.auth.revocations import RevocationWatcher
from toolscore.web.bodies import as_json, as_json_list, parse_in_turn, read_bytes
from toolscore.web.disconnects import cancel_on_disconnect
from toolscore.web.forwarding import require_workspace_here

_STATUSES = {Outcome.PENDING: 202, Outcome.DENIED: 403, Outcome.LIMITED: 429}
_BODY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}


def tool_routes(
    gateway_for: GatewayFactory,
    added_servers: AgentServers,
    tool_search: ToolSearch,
    masker: SecretMasker,
    audit: AuditLog,
    agent_of_request: AgentDependency,
    revocations: RevocationWatcher | None,
) -> APIRouter:
    """Without `revocations`, these are the routes by which the admin acts as an agent. Secrets are masked in them."""

    async def gateway_of(
        request: Request,
        agent: Annotated[str, Depends(agent_of_request)],
        workspace: str | None = None,
        run: str | None = None,
    ) -> ScopedGateway:
        http = dict(request.headers.raw)
        return gateway_for(identity_of(agent, request.scope["query_string"], http), None, trace_headers(http))

    def answer(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
        return as_json(value if revocations else msgspec.Raw(masker.json(value)), status, headers)

    routes, a_gateway, running = APIRouter(), Depends(gateway_of), dict[str, int]()

    @routes.get("/tools")
    async def list_tools(gateway: Annotated[ScopedGateway, a_gateway], wait: bool = False) -> Response:
        """The definitions of the tools that the agent may use. With `wait`, slow servers are not left out."""
        await added_servers.refresh_if_replicated()
        definitions = await gateway.tool_definitions(without_timeout=wait)
        return await as_json_list(definitions, msgspec.json.encode if revocations else masker.json)

    @routes.get("/search")
    async def search(
        gateway: Annotated[ScopedGateway, a_gateway],
        query: Annotated[str, Query(min_length=1)],
        limit: Annotated[int, Query(ge=1, le=MAX_RESULTS)] = DEFAULT_RESULTS,
        scores: bool = True,
        wait: bool = False,
    ) -> Response:
        """The tools for a task, best first. With `wait`, servers that are slow to start are not left out."""
        return answer(await tool_search.search(gateway.view, query, limit, use_scores=scores, without_timeout=wait))

    @routes.post("/tools/{name}", openapi_extra=_BODY)
    async def call_tool(
        gateway: Annotated[ScopedGateway, a_gateway],
        by: Annotated[Actor, Depends(actor_among(agent_of_request))],
        name: str,
        request: Request,
    ) -> Response:
        """A tool that fails gives 200 and a result with `isError`."""
        agent = gateway.agent
        if running.get(agent, 0) >= limits.CALLS_IN_FLIGHT:
            reason = f"{limits.CALLS_IN_FLIGHT} of your requests are running. Retry when one has ended."
            raise HTTPException(429, reason, {"Retry-After": "1"})
        running[agent] = running.get(agent, 0) + 1
        watched = revocations.enter(key_of(request), agent) if revocations else None
        try:
            body = await read_bytes(request, limits.REQUEST_BYTES)
            arguments = await parse_in_turn(agent, body, '{"path": "notes.txt"}')
            if router := request.app.state.router:
                await require_workspace_here(request, await router.placement_key(gateway.view, name, arguments), body)
            note = None if revocations else partial(audit.note, by, "tool.call")
            result, status = await cancel_on_disconnect(request, _call(gateway, name, arguments, note))
        finally:
            running[agent] -= 1
            if revocations:
                revocations.leave(watched)
        wait = field(result, "_meta")[meta_keys.RETRY_AFTER] if status == 429 else None
        return answer(without_stateless_fields("tools/call", result), status, wait and {"Retry-After": str(wait)})

    return routes


async def _call(
    gateway: ScopedGateway, name: str, arguments: JsonObject, note: Callable[[str, JsonObject], Awaitable[None]] | None
) -> tuple[Result, int]:
    """`note` puts the call in the audit log before it runs. Its arguments are in the call's own record."""
    request = calls.Request("tools/call", {"name": name, "arguments": arguments}, calls.Caller(gateway.owner))
    try:
        call = await gateway.pipeline.prepare(gateway.view, request)
        if note:
            record = call.record
            details = {"agent": record.agent, "workspace": record.workspace, "run": record.run, "call": record.id}
            await note(record.tool, details)
        result = await gateway.pipeline.run(call)
    except ToolsNotListed as rejection:
        return tool_failure(rejection.message), 200
    except CallRejected as rejection:
        # A tool that the agent may not use is, to that agent, not there.
        raise HTTPException(403 if name in gateway.view.tools else 404, rejection.message) from None
    except RpcError as error:
        return {**tool_failure(error.message), "_meta": {meta_keys.ERROR: error.to_wire()}}, 200
    return result, _STATUSES.get(call.record.outcome, 200)
