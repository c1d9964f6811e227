"""The admin routes that list every tool with its score."""

from typing import Annotated, Literal, TypeAlias

from fastapi import APIRouter, HTTPException, Query, Response

from toolscore.common.text import did_you_mean, shorten
from toolscore.common.threads import in_turn, paced
from toolscore.gateway.tool_search import MAX_QUERY_LENGTH, ToolSearch
from toolscore.protocol.messages import JsonObject
from toolscore.records.recorder import Recorder
from toolscore.registry.catalog import Catalog
from toolscore.registry.scores.scoreboard import ScoreSnapshot
from toolscore.registry.search.similarity import summary_of
from toolscore.registry.tool import Tool
from toolscore.web.bodies import as_masked_json

MAX_SEARCH_HITS = 30

# A field of the rows. With a minus, the largest comes first.
Order: TypeAlias = Literal[
    "name", "-name", "score", "-score", "calls", "-calls", "successRate", "-successRate", "p95Ms", "-p95Ms"
]


def catalog_routes(catalog: Catalog, recorder: Recorder, tool_search: ToolSearch) -> APIRouter:
    routes = APIRouter(prefix="/tools")

    async def current_scores() -> ScoreSnapshot:
        await recorder.flush()
        await recorder.scores.refresh()
        return recorder.scores.snapshot()

    async def find(query: str) -> tuple[list[Tool], str | None]:
        all_tools = catalog.all_tools
        if not query:
            return list(all_tools.values()), None
        named = [tool async for name, tool in paced(all_tools.items()) if query.lower() in name.lower()]
        engine = await tool_search.engine()
        hits, note = await engine.search(query[:MAX_QUERY_LENGTH], MAX_SEARCH_HITS, all_tools)
        return list(dict.fromkeys([*named, *(hit.tool for hit in hits)])), note

    @routes.get("")
    async def list_all_tools(
        query: str = "",
        server: str | None = None,
        failing: bool = False,
        sort: Order | None = None,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    ) -> Response:
        """The tools with their scores. Without `sort`, the failing and the withheld ones come first.

        With `query`, those whose name contains it come first, and then what a search finds.
        """
        query = query.strip()
        found, note = await find(query)
        scores = await current_scores()

        def make_page() -> Response:
            tools = [tool for tool in found if server in (None, tool.server.name)]
            rows = _rows(scores, [tool for tool in tools if scores.has_stats(tool)])
            called = {name: row for name, row in rows.items() if row["calls"] or row["isFailing"]}
            if failing:
                tools = [tool for tool in tools if called.get(tool.full_name, {}).get("isFailing")]
            if sort:
                tools = _in_order(tools, called, sort)
            elif not query:
                tools.sort(key=lambda tool: _broken_first(tool, called.get(tool.full_name)))
            shown = tools[offset : offset + limit]
            rows |= _rows(scores, [tool for tool in shown if tool.full_name not in rows])
            page = [_describe(tool, rows[tool.full_name]) for tool in shown]
            return as_masked_json(recorder.masker, {"total": len(tools), "note": note, "tools": page})

        return await in_turn("the scores", make_page)

    @routes.get("/{name}")
    async def describe_tool(name: str) -> Response:
        if (tool := catalog.all_tools.get(name)) is None:
            raise HTTPException(404, f'There is no tool named "{name}".{did_you_mean(name, catalog.all_tools)}')
        [row] = await in_turn("the scores", (await current_scores()).explained, [tool])
        details = {
            "upstreamName": tool.upstream_name,
            "recordedName": tool.name,  # without the "@agent" of a private tool
            "definition": tool.definition,
            "change": tool.server.listing.changes.get(tool.upstream_name),
        }
        return as_masked_json(recorder.masker, _describe(tool, row) | details)

    return routes


def _rows(scores: ScoreSnapshot, tools: list[Tool]) -> dict[str, JsonObject]:
    return {row["name"]: row for row in scores.explained(tools)}


def _describe(tool: Tool, row: JsonObject) -> JsonObject:
    return {**row, "summary": shorten(summary_of(tool), 200), "withheld": tool.withheld}


def _broken_first(tool: Tool, row: JsonObject | None) -> tuple[int, int]:
    """Failing tools, then withheld ones, then the rest from the lowest score. Those never called have no `row`."""
    if row and row["isFailing"]:
        return 0, row["score"]
    if tool.withheld:
        return 1, 0
    return (2, row["score"]) if row else (3, 0)


def _in_order(tools: list[Tool], rows: dict[str, JsonObject], order: Order) -> list[Tool]:
    """A tool that has no value for the field comes last."""
    field, descends = order.removeprefix("-"), order.startswith("-")
    if field == "name":
        return sorted(tools, key=lambda tool: tool.full_name.lower(), reverse=descends)
    values = {name: row[field] for name, row in rows.items() if row[field] is not None}
    known = [tool for tool in tools if tool.full_name in values]
    unknown = [tool for tool in tools if tool.full_name not in values]
    known.sort(key=lambda tool: values[tool.full_name], reverse=descends)
    never_called_first = field == "calls" and not descends  # no calls is a number too
    return unknown + known if never_called_first else known + unknown
