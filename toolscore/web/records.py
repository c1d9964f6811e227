"""The routes for calls, runs and scores."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from toolscore.gateway.call import Identity
from toolscore.gateway.hub import Hub
from toolscore.gateway.keys import Keys
from toolscore.gateway.scoring import explain_scores
from toolscore.protocol.messages import JsonObject
from toolscore.records.exporting import describe_run, find_runs, list_call
from toolscore.records.formats import Format, export
from toolscore.store.history import Filter
from toolscore.web.bodies import read_object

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
        Identity(agent, run=label).checked()
        changes, recorder = await read_object(request, LARGEST_METADATA, '{"reward": 1}'), hub.recorder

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
        before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
        limit: Annotated[int, Query(ge=0, le=MOST_CALLS)] = 1000,
        payloads: bool = True,
    ) -> Response:
        """The latest, oldest first; or with `after`, those that follow that position."""
        await hub.flush()
        wanted = Filter(agent, workspace, run, server, tool, outcome, failed, since, after, limit, payloads, before)
        data = await asyncio.to_thread(lambda: msgspec.json.encode([*map(list_call, hub.store.history.calls(wanted))]))
        return Response(data, media_type="application/json")

    @routes.get("/calls/running")
    async def list_running_calls() -> list[JsonObject]:
        names, now = ("id", "parent", "agent", "workspace", "run", "tool"), time.time()
        return [
            {**{name: getattr(each, name) for name in names}, "durationMs": round((now - each.started) * 1000)}
            for each in itertools.islice(hub.running.values(), 1000)
        ]

    @routes.get("/runs")
    async def list_runs(
        pattern: str = "*", agent: str | None = None, latest: Annotated[int | None, Query(ge=1, le=10**9)] = None
    ) -> list[JsonObject]:
        return await _list_runs(hub, pattern, agent, latest)

    @routes.get("/runs/{label}")
    async def export_run(label: str, agent: str | None = None, format: Format = "jsonl") -> Response:
        return await _export(hub, label, agent, format)

    @routes.get("/scores")
    async def list_scores(agent: str | None = None) -> list[JsonObject]:
        return await explain_scores(hub, agent and await keys.agent_named(agent))

    @routes.get("/records")
    async def read_recording_state() -> JsonObject:
        """What could not be stored, after a try at storing the calls that have ended."""
        await hub.flush()
        return hub.recorder.state

    return routes


async def _list_runs(hub: Hub, pattern: str, agent: str | None, latest: int | None = None) -> list[JsonObject]:
    await hub.flush()
    return [describe_run(each) for each in await asyncio.to_thread(hub.store.history.runs, pattern, agent, (), latest)]


async def _export(hub: Hub, pattern: str, agent: str | None, kind: Format) -> Response:
    await hub.flush()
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


def _too_large() -> HTTPException:
    return HTTPException(413, "A run's metadata has at most 1 MiB. Keep larger things in the workspace.")
