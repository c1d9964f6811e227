"""The management routes for every tool, with its score."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from toolscore.gateway.hub import Hub
from toolscore.kit.text import did_you_mean, shorten
from toolscore.protocol.messages import JsonObject
from toolscore.registry.likeness import summary_of
from toolscore.registry.shelf import Tool
from toolscore.web.bodies import without_secrets

BY_MEANING = 30


def catalog_routes(hub: Hub) -> APIRouter:
    routes, scores = APIRouter(), hub.recorder.scores

    async def described(tools: list[Tool]) -> list[JsonObject]:
        await hub.recorder.flush()
        await scores.refresh()
        reasons = {row["name"]: row for row in scores.explained(tools)}
        return [
            {**reasons[tool.full_name], "summary": shorten(summary_of(tool), 200), "withheld": tool.withheld}
            for tool in tools
        ]

    @routes.get("/tools")
    async def list_all_tools(
        query: str = "",
        server: str | None = None,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    ) -> Response:
        """With their scores. Those whose name holds the query come first, and then what a search finds."""
        table, note = hub.catalog.everything, None
        tools = [tool for name, tool in table.items() if query.strip().lower() in name.lower()]
        if query.strip():
            hits, note = await (await hub.finder()).search(query[:2000], BY_MEANING, table)
            tools = list(dict.fromkeys([*tools, *(hit.tool for hit in hits)]))
        else:
            await scores.refresh()
            tools.sort(key=lambda tool: not (tool.withheld or scores.has_evidence(tool)))
        tools = [tool for tool in tools if server in (None, tool.server.name)]
        return without_secrets(
            hub, {"total": len(tools), "note": note, "tools": await described(tools[offset : offset + limit])}
        )

    @routes.get("/tools/{name}")
    async def describe_tool(name: str) -> Response:
        if (tool := hub.catalog.everything.get(name)) is None:
            raise HTTPException(404, f'There is no tool named "{name}".{did_you_mean(name, hub.catalog.everything)}')
        change = tool.server.listing.changes.get(tool.original)
        return without_secrets(hub, {**(await described([tool]))[0], "definition": tool.definition, "change": change})

    return routes
