"""The admin routes that list every tool with its score."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from toolscore.common.text import did_you_mean, shorten
from toolscore.gateway.tool_search import MAX_QUERY_LENGTH, ToolSearch
from toolscore.protocol.messages import JsonObject
from toolscore.records.recorder import Recorder
from toolscore.registry.catalog import Catalog
from toolscore.registry.search.similarity import summary_of
from toolscore.registry.tool import Tool
from toolscore.web.bodies import as_masked_json

MAX_SEARCH_HITS = 30


def catalog_routes(catalog: Catalog, recorder: Recorder, tool_search: ToolSearch) -> APIRouter:
    routes, scores = APIRouter(prefix="/tools"), recorder.scores

    async def with_scores(tools: list[Tool]) -> list[JsonObject]:
        await recorder.flush()
        await scores.refresh()
        by_name = {row["name"]: row for row in scores.explained(tools)}
        return [
            {**by_name[tool.full_name], "summary": shorten(summary_of(tool), 200), "withheld": tool.withheld}
            for tool in tools
        ]

    @routes.get("")
    async def list_all_tools(
        query: str = "",
        server: str | None = None,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    ) -> Response:
        """The tools with their scores. Those whose name contains `query` come first, and then what a search finds."""
        all_tools, note = catalog.all_tools, None
        tools = [tool for name, tool in all_tools.items() if query.strip().lower() in name.lower()]
        if query.strip():
            engine = await tool_search.engine()
            hits, note = await engine.search(query[:MAX_QUERY_LENGTH], MAX_SEARCH_HITS, all_tools)
            tools = list(dict.fromkeys([*tools, *(hit.tool for hit in hits)]))
        else:
            await scores.refresh()
            tools.sort(key=lambda tool: not (tool.withheld or scores.has_stats(tool)))
        tools = [tool for tool in tools if server in (None, tool.server.name)]
        page = await with_scores(tools[offset : offset + limit])
        return as_masked_json(recorder.masker, {"total": len(tools), "note": note, "tools": page})

    @routes.get("/{name}")
    async def describe_tool(name: str) -> Response:
        if (tool := catalog.all_tools.get(name)) is None:
            raise HTTPException(404, f'There is no tool named "{name}".{did_you_mean(name, catalog.all_tools)}')
        change = tool.server.listing.changes.get(tool.upstream_name)
        [scored] = await with_scores([tool])
        return as_masked_json(recorder.masker, {**scored, "definition": tool.definition, "change": change})

    return routes
