"""Searching for the tools that fit a task, among those that a caller may use."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from toolscore.common.threads import in_thread
from toolscore.gateway.caller_view import CallerView
from toolscore.gateway.resource_aliases import shown_uri
from toolscore.gateway.search_learning import SearchLearning
from toolscore.protocol.messages import JsonObject
from toolscore.registry.catalog import Catalog
from toolscore.registry.scores.scoreboard import Scoreboard
from toolscore.registry.scores.stats import UNTRIED
from toolscore.registry.search.rerank import Hit, rerank
from toolscore.upstream.manager import ServerManager

if TYPE_CHECKING:
    from toolscore.registry.search.engine import SearchEngine

DEFAULT_RESULTS = 5
MAX_RESULTS = 50
MAX_SKILLS = 3
MAX_QUERY_LENGTH = 2000
EXTRA_CANDIDATES = 20  # a good score can lift a tool into the results from this far below the last place


class ToolSearch:
    """Ranks a caller's tools by their relevance to a query, by what earlier searches led to, and by their scores."""

    def __init__(
        self,
        catalog: Catalog,
        servers: ServerManager,
        scores: Scoreboard,
        learning: SearchLearning,
        cache_folder: Path,
        on_indexing: Callable[[int], None] | None,
    ) -> None:
        self._catalog = catalog
        self._servers = servers
        self._scores = scores
        self._learning = learning
        self._cache_folder = cache_folder
        self._on_indexing = on_indexing
        self._uses_scores = True
        self._keeps_queries = False
        self._model_setting: str | None = None
        self._engine: SearchEngine | None = None

    def configure(self, *, use_scores: bool, model: str | None, keeps_queries: bool) -> None:
        self._keeps_queries = keeps_queries
        self._model_setting = model
        self._uses_scores = use_scores

    async def search(
        self, view: CallerView, query: str, limit: int, *, use_scores: bool = True, without_timeout: bool = False
    ) -> JsonObject:
        """`{"tools": [...]}`, best first, with `skills` if any fit, and a `note` if a typo was corrected, say."""
        engine = await self.engine()
        await self._servers.wait_for_lists(self._servers.serving(view.agent), without_timeout=without_timeout)
        self._catalog.servers_of(view.agent)  # this adds the agent's own tools, if it is new, to what is indexed
        await engine.prepare(without_timeout=without_timeout)
        query, use_scores = query[:MAX_QUERY_LENGTH], use_scores and self._uses_scores
        if view.identity.is_in_episode:  # every attempt at a task must get the same answer
            use_scores = False
        uses = await self._learning.uses(engine, without_timeout=without_timeout) if use_scores else ()
        hits, caveat = await engine.rank(query, limit + EXTRA_CANDIDATES, await view.load_tools(), view.agent, uses)
        if use_scores:
            await self._scores.refresh()
            scores = await self._scores.of([hit.tool for hit in hits], view.agent)
            hits = [hit._replace(score=score) for hit, score in zip(hits, scores, strict=True)]
        shown = _with_last_resort(rerank(hits, query, limit) if use_scores else hits[:limit], hits)
        if use_scores and self._keeps_queries:
            names, is_led_by_score = [hit.tool.name for hit in shown], bool(shown) and shown[0].tool is not hits[0].tool
            self._learning.add_search(view.identity, query, names, is_led_by_score=is_led_by_score)
        found: JsonObject = {"tools": [self._describe(hit) for hit in shown]}
        if skills := await _find_skills(engine, view, query, min(limit, MAX_SKILLS)):
            found["skills"] = skills
        if caveat:
            found["note"] = caveat
        return found

    async def engine(self) -> "SearchEngine":
        """It is loaded on first use, and in a thread, because numpy is slow to import."""
        if self._engine is None:
            await in_thread(_import_engine)
        if self._engine is None or self._engine.model_setting != self._model_setting:
            outdated = self._engine
            self._engine = _import_engine()(self._catalog, self._cache_folder, self._on_indexing, self._model_setting)
            if outdated:
                await outdated.stop_indexing()  # Searches that have begun can still finish with it.
        return self._engine

    async def close(self) -> None:
        await self._learning.close()
        if self._engine:
            await self._engine.close()

    def _describe(self, hit: Hit) -> JsonObject:
        # A call that has not been stored yet is in the score, but not in the statistics.
        is_untried = hit.score == round(100 * UNTRIED) and not self._scores.has_stats(hit.tool)
        return {
            "name": hit.tool.name,
            "server": hit.tool.server.label,
            "description": hit.tool.definition.get("description", ""),
            "inputSchema": hit.tool.definition["inputSchema"],
            "score": hit.score,
            "untried": None if hit.score is None else is_untried,
        }


async def _find_skills(engine: "SearchEngine", view: CallerView, query: str, limit: int) -> list[JsonObject]:
    catalogs = view.catalogs()
    owners = {skill: catalog for catalog in catalogs for skill in catalog.skills}
    return [
        {
            "name": skill.name,
            "server": skill.server.label,
            "description": skill.description,
            "uri": shown_uri(catalogs, owners[skill], skill.uri),
        }
        for skill in await engine.find_skills(query, limit, list(owners))
    ]


def _import_engine() -> type["SearchEngine"]:
    from toolscore.registry.search.engine import SearchEngine

    return SearchEngine


def _with_last_resort(shown: list[Hit], hits: list[Hit]) -> list[Hit]:
    """A general tool that is on offer takes the last place, unless that is the only one."""
    last_resort = next((hit for hit in hits if hit.is_last_resort), None)
    if last_resort is None or len(shown) < 2 or any(hit.is_last_resort for hit in shown):
        return shown
    return [*shown[:-1], last_resort]
