"""The routes for calls, runs and scores."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from toolscore.gateway.call import Identity
from toolscore.gateway.hub import Hub
from toolscore.gateway.keys import Keys
from toolscore.gateway.scoring import explain_scores
from toolscore.kit.files import decode_text
from toolscore.protocol.messages import JsonObject, nests_too_deep
from toolscore.records.exporting import describe_run, find_runs, list_call
from toolscore.records.formats import Format, export
from toolscore.store.history import Filter

LARGEST_METADATA = 2**20
MOST_CALLS = 100_000


def own_run_routes(hub: Hub, calling_agent: Callable[..., Awaitable[str]]) -> APIRouter:
    routes, an_agent = APIRouter(prefix="/runs"), Depends(calling_agent)

    @routes.get("")
    async def list_own_runs(agent: Annotated[str, an_agent], pattern: str = "*") -> list[JsonObject]:
        return await _list_runs(hub, pattern, agent)

    @routes.get("/{label}")
    async def export_own_run(agent: Annotated[str, an_agent], label: str, format: Format = "jsonl") -> Response:
        """The label may be a pattern, with * and ?."""
        return await _export(hub, label, agent, format)

    @routes.put("/{label}")
    async def put_metadata(agent: Annotated[str, an_agent], label: str, request: Request) -> Response:
        """The body's keys are added to those that the run has. A null removes one."""
        try:
            Identity(agent, run=label).checked()
        except ValueError as error:
            raise HTTPException(400, str(error)) from None
        changes, recorder = await _metadata(request), hub.recorder

        def merge(stored: bytes | None) -> bytes:
            merged = {**msgspec.json.decode(stored or b"{}"), **changes}
            data = recorder.sealer.scrubber.json({key: value for key, value in merged.items() if value is not None})
            if len(data) > LARGEST_METADATA:
                raise _too_large()
            return data

        data = await asyncio.to_thread(hub.store.history.describe_run, recorder.source.id, agent, label, merge)
        return Response(
            b'{"label":%b,"metadata":%b}' % (msgspec.json.encode(label), data), media_type="application/json"
        )

    return routes


def admin_record_routes(hub: Hub, keys: Keys) -> APIRouter:
    routes = APIRouter()

    @routes.get("/calls")
    async def list_calls(
        agent: str | None = None,
        workspace: str | None = None,
        run: str | None = None,
        server: str | None = None,
        tool: str | None = None,
        outcome: str | None = None,
        failed: bool = False,
        since: Annotated[float | None, Query(allow_inf_nan=False)] = None,
        after: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
        limit: Annotated[int, Query(ge=0, le=MOST_CALLS)] = 1000,
        payloads: bool = True,
    ) -> Response:
        """The latest, oldest first; or with `after`, those that follow that position."""
        await hub.recorder.flush()
        wanted = Filter(agent, workspace, run, server, tool, outcome, failed, since, after, limit, payloads)
        data = await asyncio.to_thread(lambda: msgspec.json.encode([*map(list_call, hub.store.history.calls(wanted))]))
        return Response(data, media_type="application/json")

    @routes.get("/runs")
    async def list_runs(pattern: str = "*", agent: str | None = None) -> list[JsonObject]:
        return await _list_runs(hub, pattern, agent)

    @routes.get("/runs/{label}")
    async def export_run(label: str, agent: str | None = None, format: Format = "jsonl") -> Response:
        return await _export(hub, label, agent, format)

    @routes.get("/scores")
    async def list_scores(agent: str | None = None) -> list[JsonObject]:
        return await explain_scores(hub, agent and await keys.agent_named(agent))

    @routes.post("/records/flush")
    async def flush_records() -> JsonObject:
        """Store the calls that have ended, and say what could not be stored."""
        await hub.recorder.flush()
        return hub.recorder.state

    return routes


async def _list_runs(hub: Hub, pattern: str, agent: str | None) -> list[JsonObject]:
    await hub.recorder.flush()
    return [describe_run(each) for each in await asyncio.to_thread(hub.store.history.runs, pattern, agent)]


async def _export(hub: Hub, pattern: str, agent: str | None, kind: Format) -> Response:
    await hub.recorder.flush()
    if hub.recorder.state["trouble"]:
        raise HTTPException(
            503, "The latest calls cannot be stored just now, so an export would lack them. Retry later."
        )
    history = hub.store.history
    lines = await asyncio.to_thread(lambda: export(history, find_runs(history, pattern, agent), kind))
    return StreamingResponse(_in_chunks(lines), media_type="application/jsonl")


def _in_chunks(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Each step of this iterator costs a visit to a thread."""
    chunk = bytearray()
    for line in lines:
        chunk += line
        if len(chunk) > 2**16:
            yield bytes(chunk)
            chunk = bytearray()
    yield bytes(chunk)


async def _metadata(request: Request) -> JsonObject:
    body = b""
    async for data in request.stream():
        if len(body := body + data) > LARGEST_METADATA:
            raise _too_large()
    try:
        given = msgspec.json.decode(decode_text(body).text, type=JsonObject)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f'Send a JSON object, as in {{"prompt": "...", "reward": 1}}: {error}') from None
    if nests_too_deep(given):
        raise HTTPException(400, "The metadata nests too deeply. Send a flatter value.")
    return given


def _too_large() -> HTTPException:
    return HTTPException(413, "A run's metadata has at most 1 MiB. Keep larger things in the workspace.")
