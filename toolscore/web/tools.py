"""The tools over REST: the body is the arguments, and the reply the MCP result."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from toolscore.gateway.finding import Refusal
from toolscore.gateway.hub import Hub
from toolscore.gateway.searching import MOST_RESULTS, USUAL_LIMIT, search_tools
from toolscore.gateway.view import View
from toolscore.kit.tasks import first_of
from toolscore.protocol import calls, limits, stamps
from toolscore.protocol.messages import JsonObject, Result, RpcError, field, tool_failure
from toolscore.protocol.serving.fitting import without_stateless_fields
from toolscore.protocol.serving.reply import until_disconnect
from toolscore.store.record import Outcome
from toolscore.web.access import key_of
from toolscore.web.bodies import as_json, object_in, read_bytes
from toolscore.web.callers import identity_of, trace_headers
from toolscore.web.onward import require_workspace_here
from toolscore.web.revocations import Revocations

_STATUSES = {Outcome.PENDING: 202, Outcome.DENIED: 403, Outcome.LIMITED: 429}
_BODY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}


def tool_routes(hub: Hub, whose: Callable[..., Awaitable[str]], revocations: Revocations | None) -> APIRouter:
    """Without `revocations` these are the admin's, who acts as an agent and is shown no secret."""

    async def view_of(
        request: Request, agent: Annotated[str, Depends(whose)], workspace: str | None = None, run: str | None = None
    ) -> View:
        http = dict(request.headers.raw)
        return View(hub, identity_of(agent, request.scope["query_string"], http), None, trace_headers(http))

    def answer(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
        return as_json(value if revocations else msgspec.Raw(hub.recorder.sealer.scrubber.json(value)), status, headers)

    routes, a_view, running = APIRouter(), Depends(view_of), dict[str, int]()

    @routes.get("/tools")
    async def list_tools(view: Annotated[View, a_view]) -> Response:
        """The definitions of the tools that the agent may use."""
        await hub.additions.follow_others()
        return answer(await view.tool_definitions())

    @routes.get("/search")
    async def search(
        view: Annotated[View, a_view],
        query: Annotated[str, Query(min_length=1)],
        limit: Annotated[int, Query(ge=1, le=MOST_RESULTS)] = USUAL_LIMIT,
        scores: bool = True,
    ) -> Response:
        """The tools for a task, best first."""
        return answer(await search_tools(view, query, limit, use_scores=scores))

    @routes.post("/tools/{name}", openapi_extra=_BODY)
    async def call_tool(view: Annotated[View, a_view], name: str, request: Request) -> Response:
        """A tool that fails gives 200 and a result with `isError`."""
        agent = view.principal
        if running.get(agent, 0) >= limits.CALLS_IN_FLIGHT:
            reason = f"{limits.CALLS_IN_FLIGHT} of your requests are running. Retry when one has ended."
            raise HTTPException(429, reason, {"Retry-After": "1"})
        running[agent] = running.get(agent, 0) + 1
        watched = revocations.enter(key_of(request), agent) if revocations else None
        try:
            body = await read_bytes(request, limits.REQUEST_BYTES)
            arguments = object_in(body, '{"path": "notes.txt"}')
            if router := request.app.state.router:
                await require_workspace_here(request, await router.binding(view, name, arguments), body)
            result, status = await _until_hung_up(request, _call(view, name, arguments))
        finally:
            running[agent] -= 1
            if revocations:
                revocations.leave(watched)
        wait = field(result, "_meta")[stamps.RETRY_AFTER] if status == 429 else None
        return answer(without_stateless_fields("tools/call", result), status, wait and {"Retry-After": str(wait)})

    return routes


async def _call(view: View, name: str, arguments: JsonObject) -> tuple[Result, int]:
    request = calls.Request("tools/call", {"name": name, "arguments": arguments}, calls.Caller(view.owner))
    try:
        result = await view.hub.call_path(call := await view.begin_call(request))
    except Refusal as refusal:
        # A tool that the agent may not use is, to that agent, not there.
        raise HTTPException(403 if name in view.table else 404, refusal.message) from None
    except RpcError as error:
        return {**tool_failure(error.message), "_meta": {stamps.ERROR: error.to_wire()}}, 200
    return result, _STATUSES.get(call.record.outcome, 200)


async def _until_hung_up(request: Request, work: Awaitable[tuple[Result, int]]) -> tuple[Result, int]:
    task = asyncio.ensure_future(work)
    try:
        await first_of(asyncio.wait([task]), until_disconnect(request.receive))
        if not task.done():
            raise HTTPException(400, "The caller hung up.")
        return task.result()
    finally:
        task.cancel()
