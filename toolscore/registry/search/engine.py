"""Keeping the search index current, and querying it."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from toolscore.common.ranking.arrays import Floats
from toolscore.common.ranking.embedding.cache import VectorCache
from toolscore.common.ranking.embedding.model import EmbeddingModel
from toolscore.common.ranking.model_files import model_folder
from toolscore.common.redaction import MASK
from toolscore.common.tasks import Background
from toolscore.common.threads import in_thread, with_quick_handover
from toolscore.registry.catalog import Catalog
from toolscore.registry.search.index import Query, Relevance, ToolIndex
from toolscore.registry.search.learned import UseIndex
from toolscore.registry.search.rerank import Hit, by_relevance
from toolscore.registry.search.skills import SkillIndex
from toolscore.registry.search.spelling import corrected, corrections_for, words_of
from toolscore.registry.skill import Skill
from toolscore.registry.tool import Tool
from toolscore.store.searches import Use

T = TypeVar("T")

EMBEDDING_BATCH = 32
QUERY_TOKENS = 24  # the model's time grows with them; ranking by words reads the rest
# A search waits up to WAIT_SECONDS for this many embeddings. If more are missing, it ranks by words at once.
FEW_TEXTS = 300
WAIT_SECONDS = 10.0
MEASURED_HITS = 25  # as many as a search compares by default
_VALUE = re.compile(r"^\d+$|\d.*\d.*\d")


class SearchResult(NamedTuple):
    """The best tools for a query. `caveat` says which typos were corrected, and why meaning was not used, if so."""

    hits: list[Hit]
    caveat: str | None


class SearchEngine:
    """Ranks the catalog's tools by relevance to a query. It works in its own threads, so calls never wait for it."""

    def __init__(
        self,
        catalog: Catalog,
        cache_folder: Path,
        on_indexing: Callable[[int], None] | None = None,
        model_setting: str | None = None,
    ) -> None:
        self.model_setting = model_setting
        self._on_indexing = on_indexing  # is told before each batch how many texts are left
        self._catalog = catalog
        self._index = ToolIndex()
        self._use_index = UseIndex()
        self._task_vectors: dict[Sequence[str], Floats] = {}
        self._model = EmbeddingModel(model_folder(model_setting), model_setting)
        self._cache = VectorCache(cache_folder / "vectors.db", self._model)
        self._skill_index = SkillIndex(self._cache)
        self._index_thread = ThreadPoolExecutor(1, "search")
        self._background = Background()
        self._indexed: Mapping[str, Tool] = {}
        self._complete: Mapping[str, Tool] = {}  # the same, once every tool has its vector

    async def search(
        self, query: str, limit: int, among: Mapping[str, Tool], *, without_timeout: bool = False
    ) -> SearchResult:
        await self.prepare(without_timeout=without_timeout)
        return await self.rank(query, limit, among)

    async def prepare(self, *, without_timeout: bool = False) -> None:
        """Bring the index up to date, and wait for its embeddings if few are missing."""
        if pending := await self.update_index():
            timeout = WAIT_SECONDS if pending <= FEW_TEXTS else 0
            await self._background.wait(None if without_timeout else timeout)

    @property
    def model_id(self) -> str | None:
        """None until every tool has its embedding."""
        return None if self._index.texts_to_embed else self._model.id

    async def rank(
        self, query: str, limit: int, among: Mapping[str, Tool], agent: str = "", uses: Sequence[Use] = ()
    ) -> SearchResult:
        """Search the index as it is. `uses` lift the tools that `agent`, or several others, used for such queries."""
        return await self._in_index_thread(self._rank, query, limit, among, agent, uses)

    async def find_skills(self, query: str, limit: int, among: Sequence[Skill]) -> list[Skill]:
        def find() -> list[Skill]:
            is_ready = self._model.is_ready(WAIT_SECONDS)
            embedding = self._model.embed_query(_query_words(query), QUERY_TOKENS) if is_ready else None
            return self._skill_index.search(query, embedding, among, limit)

        return await self._in_index_thread(find) if among else []

    async def measure(self, use: Use) -> Use | None:
        """The use with its embedding and its shortfall. None if the model cannot be used yet."""
        return await self._in_index_thread(self._measure, use, self._catalog.tools_of(use.agent))

    async def update_index(self) -> int:
        """Index the catalog as it is now. Returns how many texts are left for the background to embed."""
        if (tools := self._catalog.searchable) is self._complete:
            return 0

        def update() -> int:
            self._index.update(tools)
            if tools is not self._indexed:
                self._indexed = tools
                self._index.add_vectors(self._cache.read(list(self._index.texts_to_embed)))
            self._complete = {} if self._index.texts_to_embed else tools
            return len(self._index.texts_to_embed)

        if (pending := await self._in_index_thread(update)) and not self._background.tasks:
            self._background.spawn(self._embed_all())
        return pending

    async def stop_indexing(self) -> None:
        await self._background.close()

    async def close(self) -> None:
        await self.stop_indexing()
        self._index_thread.shutdown(wait=False, cancel_futures=True)

    def _rank(self, text: str, limit: int, among: Mapping[str, Tool], agent: str, uses: Sequence[Use]) -> SearchResult:
        query = self._read(text, among)
        relevance = self._relevance(query, among, limit)
        hits = {hit.tool: hit for hit in relevance.hits}
        if uses and query.embedding:
            self._use_index.update(uses, self._model.id, query.embedding.scale)
            for tool, lift in self._use_index.lifts(query.embedding, relevance.top_similarity, agent, among).items():
                if tool in self._index:
                    hit = hits.get(tool) or relevance.hit_for(tool)
                    hits[tool] = hit._replace(relevance=hit.relevance + lift, lift=lift)
        return SearchResult(by_relevance(hits.values()), self._caveat(query))

    def _measure(self, use: Use, among: Mapping[str, Tool]) -> Use | None:
        query = self._read(use.query.replace(MASK, " "), among)
        if query.embedding is None:
            return None
        relevance, tool, shortfall = self._relevance(query, among, MEASURED_HITS), among.get(use.tool), 0.0
        if relevance.hits and tool and tool in self._index:
            own = next((hit for hit in relevance.hits if hit.tool is tool), None) or relevance.hit_for(tool)
            shortfall = relevance.hits[0].relevance - own.relevance
        vector = query.embedding.vector.astype(np.float32).tobytes()
        return use._replace(model=self._model.id, vector=vector, shortfall=shortfall)

    def _read(self, text: str, among: Mapping[str, Tool]) -> Query:
        # Ranks by meaning and by words alone cannot be compared, so it is all tools or none.
        can_use_meaning = not self._index.texts_to_embed and self._model.is_ready(WAIT_SECONDS)
        count_with = partial(self._index.count_with, among=among)
        words = words_of(text)
        unknown = [word for word in words if not count_with(word)]
        is_all_unknown = len(unknown) == len(words)
        if can_use_meaning:
            unknown = [word for word in unknown if not self._model.is_common_word(word)]
        elif not is_all_unknown:
            unknown = []  # Without the model a typo looks like any other word, so correcting it is a last resort.
        corrections = corrections_for(unknown, self._index.words, count_with)
        text = corrected(text, corrections)
        embedding = self._model.embed_query(_query_words(text), QUERY_TOKENS) if can_use_meaning else None
        may_be_nonsense = len(unknown) == len(words) and text.isascii() and not (corrections or count_with(text))
        return Query(text, embedding, corrections, may_be_nonsense)

    def _relevance(self, query: Query, among: Mapping[str, Tool], limit: int) -> Relevance:
        return self._index.relevance(query, among, limit, self._model.text_scale, self._embed_tasks)

    def _embed_tasks(self, tasks: Sequence[str]) -> Floats:
        if tasks not in self._task_vectors:
            self._task_vectors[tasks] = np.array(list(self._cache.embed(tasks).values()))
        return self._task_vectors[tasks]

    def _caveat(self, query: Query) -> str | None:
        notes = [f'"{typo}" was read as "{word}".' for typo, word in query.corrections.items()]
        if caveat := self._model.caveat():
            notes.append(caveat)
        elif left := len(self._index.texts_to_embed):
            notes.append(f"Ranked by words alone for now: the meaning of {left:,} tools is still being indexed.")
        return " ".join(notes) or None

    async def _embed_all(self) -> None:
        if not await in_thread(self._model.is_ready, 10 * WAIT_SECONDS):
            return
        while pending := await self._in_index_thread(lambda: list(self._index.texts_to_embed)):
            if self._on_indexing:
                self._on_indexing(len(pending))
            vectors = await in_thread(self._cache.embed, pending[:EMBEDDING_BATCH])
            await self._in_index_thread(self._index.add_vectors, vectors)

    async def _in_index_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(
            self._index_thread, with_quick_handover, partial(work, *arguments)
        )


def _query_words(query: str) -> str:
    """Without punctuation, dates and ids, which take many tokens and say nothing of the tool that is wanted."""
    return " ".join(word for word in re.findall(r"[^\W_]+(?:'\w+)?", query) if not _VALUE.search(word)) or query
