"""The routes for recorded calls and runs."""

import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, TypeAlias

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from toolscore.common.errors import UsageError
from toolscore.common.text import iso_time
from toolscore.common.threads import in_turn
from toolscore.gateway.identity import Identity
from toolscore.manifest.schema.agents import agent_name
from toolscore.protocol.messages import JsonObject
from toolscore.records.export.formats import Format, export
from toolscore.records.export.jsonl import describe_run, find_runs, list_call
from toolscore.records.run_metadata import MAX_METADATA_BYTES, RunMetadata
from toolscore.store.history import CallFilter, CallHistory, Row, RunPlace
from toolscore.store.portions import portions
from toolscore.store.record import Record
from toolscore.store.trajectories import TrajectoryStore
from toolscore.web.auth.access import AgentDependency
from toolscore.web.bodies import read_object
from toolscore.web.forwarding import require_workspace_here
from toolscore.web.lists import Offset, Page, as_list, as_object_with_list, link_to_next_page
from toolscore.web.streaming import JSON_LINES, BreakableResponse, reader_of, streamed

if TYPE_CHECKING:
    from toolscore.records.export.files import RunFiles

# Stores the calls that have ended, on every replica.
Flush: TypeAlias = Callable[[], Awaitable[None]]
# A FastAPI dependency that gives the agent whose records a request may read, or None for all agents.
AgentFilter: TypeAlias = Callable[..., Awaitable[str | None]]
Manifests = Annotated[tuple[str, ...], Query(description="Only what went through the manifests at these paths.")]
WithFiles = Annotated[bool, Query(description="Include the workspaces' files, in which no secret is masked.")]

MAX_CALLS = 100_000
# A page is large, because programs written for release 0.1.0 read only the first.
RUNS_IN_A_PAGE = 25_000
METADATA_BYTES_IN_A_PAGE = 4 * 2**20


def run_metadata_routes(metadata: RunMetadata, calling_agent: AgentDependency) -> APIRouter:
    routes, an_agent = APIRouter(prefix="/runs"), Depends(calling_agent)

    @routes.put("/{label}")
    async def put_metadata(agent: Annotated[str, an_agent], label: str, request: Request) -> Response:
        """The body's keys are added to those that the run has. A null removes one."""
        Identity(agent, run=label).checked()
        changes = await read_object(request, MAX_METADATA_BYTES, '{"reward": 1}')
        data = await metadata.update(agent, label, changes)
        return Response(
            b'{"label":%b,"metadata":%b}' % (msgspec.json.encode(label), data), media_type="application/json"
        )

    return routes


async def agent_in_query(agent: str | None = None) -> str | None:
    """The `AgentFilter` of the admin, who reads the records of all agents unless the query names one."""
    return agent and agent_name(agent)


def history_routes(
    history: CallHistory,
    trajectories: TrajectoryStore,
    flush: Flush,
    is_behind: Callable[[], bool],
    agent_filter: AgentFilter,
    run_files: "RunFiles | None" = None,
) -> APIRouter:
    """The routes that read the calls and runs in the store. Without `run_files`, they cannot export files."""
    routes, an_agent = APIRouter(), Depends(agent_filter)

    @routes.get("/calls")
    async def list_calls(
        request: Request,
        agent: Annotated[str | None, an_agent],
        workspace: str | None = None,
        run: str | None = None,
        server: str | None = None,
        tool: str | None = None,
        outcome: str | None = None,
        failed: bool = False,
        since: Annotated[float | None, Query(allow_inf_nan=False)] = None,
        until: Annotated[float | None, Query(allow_inf_nan=False)] = None,
        shape: str | None = None,
        argument: str | None = None,
        search: Annotated[str | None, Query(description="Part of the tool's name or of the error.")] = None,
        after: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
        before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
        limit: Annotated[int, Query(ge=0, le=MAX_CALLS)] = 1000,
        payloads: bool = True,
        manifest: Manifests = (),
    ) -> Response:
        """The latest calls, oldest first. With `after`, the calls that follow that position."""
        await flush()
        wanted = CallFilter(
            agent=agent,
            workspace=workspace,
            run=run,
            server=server,
            tool=tool,
            outcome=outcome,
            failed=failed,
            since=since,
            until=until,
            shape=shape,
            argument=argument,
            search=search,
            after=after,
            before=before,
            limit=limit,
            payloads=payloads,
        )
        return await as_list(request, map(list_call, history.calls(wanted, manifest)))

    @routes.get("/runs")
    async def list_runs(
        request: Request,
        agent: Annotated[str | None, an_agent],
        pattern: str = "*",
        latest: Annotated[int | None, Query(ge=1, le=10**9, description="That many, of those used last.")] = None,
        limit: Annotated[int, Query(ge=1, le=RUNS_IN_A_PAGE)] = RUNS_IN_A_PAGE,
        before: Annotated[str | None, Query(description="The `Link` header of a page gives this.")] = None,
        manifest: Manifests = (),
    ) -> Response:
        """A page of the latest runs, oldest first. If there are earlier ones, the `Link` header leads to them."""
        await flush()
        reader, headers = reader_of(request), None
        if latest:
            runs = await in_turn(reader, history.runs, pattern, agent, manifest, latest)
        else:
            found = await in_turn(reader, history.runs_before, pattern, agent, manifest, _place(before), limit + 1)
            runs = next(portions(((each, each.size) for each in found), limit, METADATA_BYTES_IN_A_PAGE), [])[::-1]
            if len(runs) < len(found):
                place = msgspec.json.encode([runs[0].started, runs[0].agent, runs[0].label])
                headers = link_to_next_page(request, before=place.hex())
        return await as_list(request, map(describe_run, history.with_metadata(runs)), headers)

    @routes.get("/runs/{label}")
    async def export_run(
        label: str,
        agent: Annotated[str | None, an_agent],
        request: Request,
        format: Format = "jsonl",
        manifest: Manifests = (),
        files: WithFiles = False,
    ) -> Response:
        """The label may be a pattern, with * and ?."""
        await flush()
        if is_behind():
            reason = "The latest calls cannot be stored just now, so an export would lack them. Retry later."
            raise HTTPException(503, reason)
        runs = await in_turn(reader_of(request), find_runs, history, label, agent, manifest)
        if not files:
            lines = await in_turn(reader_of(request), export, history, trajectories, runs, format)
            return await streamed(request, lines, JSON_LINES)
        if format != "jsonl" or run_files is None:
            raise UsageError("Only the jsonl format can have files. Leave out one of the two.")
        workspaces = await in_turn(reader_of(request), run_files.calls_by_workspace, runs[0])
        await require_workspace_here(request, next((Identity(runs[0].agent, each).owner for each in workspaces), None))
        return BreakableResponse(run_files.export(runs), media_type=JSON_LINES)

    @routes.get("/export")
    async def export_run_by_query(
        run: str,
        agent: Annotated[str | None, an_agent],
        request: Request,
        format: Format = "jsonl",
        files: WithFiles = False,
    ) -> Response:
        """The same as `runs/{label}`, for any label. A browser cannot put "." or ".." in a path."""
        return await export_run(run, agent, request, format, files=files)

    @routes.get("/run-summaries")
    async def list_run_summaries(
        request: Request,
        agent: Annotated[str | None, an_agent],
        search: Annotated[str, Query(description="Part of the label.")] = "",
        label: str | None = None,
        offset: Offset = 0,
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    ) -> Response:
        """One page of the runs, the last used first. Each has the number of its calls with each outcome."""
        await flush()
        read = partial(history.page_of_runs, search=search, agent=agent, label=label, offset=offset, limit=limit)
        runs, total = await in_turn(reader_of(request), read)
        summaries = (_summary(history, run) for run in history.with_metadata(runs))
        return await as_object_with_list(request, {"total": total}, "runs", summaries)

    return routes


def running_call_routes(running_calls: Mapping[str, Record], agent_filter: AgentFilter) -> APIRouter:
    routes = APIRouter()

    @routes.get("/calls/running")
    async def list_running_calls(agent: Annotated[str | None, Depends(agent_filter)], page: Page) -> list[JsonObject]:
        """Without a `limit`, a page has 1,000 calls."""
        names, now = ("id", "parent", "agent", "workspace", "run", "server", "tool"), time.time()
        page.limit = page.limit or 1000
        return [
            {**{name: getattr(each, name) for name in names}, "durationMs": round((now - each.started) * 1000)}
            for each in page.of([each for each in running_calls.values() if agent in (None, each.agent)])
        ]

    return routes


def _summary(history: CallHistory, run: Row) -> JsonObject:
    return {**describe_run(run), "lastUsedAt": iso_time(run.last_used), "outcomes": history.count_by_outcome(run)}


def _place(before: str | None) -> RunPlace | None:
    try:
        return None if before is None else msgspec.json.decode(bytes.fromhex(before), type=RunPlace)
    except ValueError:
        raise UsageError("`before` is not from a page of runs. Follow the Link header, or leave it out.") from None
