"""Searching for the tools that fit a task, among those that a caller may use."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from toolscore.gateway.caller_view import CallerView
from toolscore.protocol.messages import JsonObject
from toolscore.registry.catalog import Catalog
from toolscore.registry.scores.scoreboard import Scoreboard
from toolscore.registry.search.rerank import Hit, rerank
from toolscore.upstream.manager import ServerManager

if TYPE_CHECKING:
    from toolscore.registry.search.engine import SearchEngine

DEFAULT_RESULTS = 5
MAX_RESULTS = 50
MAX_QUERY_LENGTH = 2000
EXTRA_CANDIDATES = 20  # a good score can lift a tool into the results from this far below the last place


class ToolSearch:
    """Ranks a caller's tools by their relevance to a query, and then by their scores."""

    def __init__(
        self,
        catalog: Catalog,
        servers: ServerManager,
        scores: Scoreboard,
        cache_folder: Path,
        on_indexing: Callable[[int], None] | None,
    ) -> None:
        self._catalog = catalog
        self._servers = servers
        self._scores = scores
        self._cache_folder = cache_folder
        self._on_indexing = on_indexing
        self._uses_scores = True
        self._model_setting: str | None = None
        self._engine: SearchEngine | None = None

    def configure(self, *, use_scores: bool, model: str | None) -> None:
        self._model_setting = model
        self._uses_scores = use_scores

    async def search(
        self, view: CallerView, query: str, limit: int, *, use_scores: bool = True, without_timeout: bool = False
    ) -> JsonObject:
        """`{"tools": [...]}`, best first, with a `note` if the embedding model could not be used."""
        engine = await self.engine()
        await self._servers.wait_for_lists(self._servers.by_name.values(), without_timeout=without_timeout)
        hits, caveat = await engine.search(
            query[:MAX_QUERY_LENGTH], limit + EXTRA_CANDIDATES, view.tools, without_timeout=without_timeout
        )
        if use_scores and self._uses_scores:
            await self._scores.refresh()
            scores = self._scores.of([hit.tool for hit in hits], view.agent)
            scored = [hit._replace(score=score) for hit, score in zip(hits, scores, strict=True)]
            hits = rerank(scored, query, limit)
        found: JsonObject = {"tools": [_describe(hit) for hit in hits[:limit]]}
        if caveat:
            found["note"] = caveat
        return found

    async def engine(self) -> "SearchEngine":
        """It is loaded on first use, and in a thread, because numpy is slow to import."""
        if self._engine is None:
            await asyncio.to_thread(_import_engine)
        if self._engine is None or self._engine.model_setting != self._model_setting:
            outdated = self._engine
            self._engine = _import_engine()(self._catalog, self._cache_folder, self._on_indexing, self._model_setting)
            if outdated:
                await outdated.stop_indexing()  # Searches that have begun can still finish with it.
        return self._engine

    async def close(self) -> None:
        if self._engine:
            await self._engine.close()


def _import_engine() -> type["SearchEngine"]:
    from toolscore.registry.search.engine import SearchEngine

    return SearchEngine


def _describe(hit: Hit) -> JsonObject:
    return {
        "name": hit.tool.name,
        "server": hit.tool.server.label,
        "description": hit.tool.definition.get("description", ""),
        "inputSchema": hit.tool.definition["inputSchema"],
        "score": hit.score,
    }
