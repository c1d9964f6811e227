"""Keeping the search index current, and querying it."""

import asyncio
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from toolscore.common.ranking.embedding.cache import VectorCache
from toolscore.common.ranking.embedding.model import EmbeddingModel
from toolscore.common.ranking.model_files import model_folder
from toolscore.common.tasks import Background
from toolscore.registry.catalog import Catalog
from toolscore.registry.search.index import ToolIndex
from toolscore.registry.search.rerank import Hit
from toolscore.registry.tool import Tool

T = TypeVar("T")

EMBEDDING_BATCH = 32
QUERY_TOKENS = 24  # the model's time grows with them; ranking by words reads the rest
# A search waits up to WAIT_SECONDS for this many embeddings. If more are missing, it ranks by words at once.
FEW_TEXTS = 300
WAIT_SECONDS = 10.0
_VALUE = re.compile(r"^\d+$|\d.*\d.*\d")


class SearchResult(NamedTuple):
    """The best tools for a query. `caveat` says why they were ranked by words alone, if they were."""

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
        self._model = EmbeddingModel(model_folder(model_setting), model_setting)
        self._cache = VectorCache(cache_folder / "vectors.db", self._model)
        self._index_thread = ThreadPoolExecutor(1, "search")
        self._background = Background()
        self._indexed: Mapping[str, Tool] = {}
        self._complete: Mapping[str, Tool] = {}  # the same, once every tool has its vector

    async def search(
        self, query: str, limit: int, among: Mapping[str, Tool], *, without_timeout: bool = False
    ) -> SearchResult:
        if pending := await self.update_index():
            timeout = WAIT_SECONDS if pending <= FEW_TEXTS else 0
            await self._background.wait(None if without_timeout else timeout)

        def rank() -> SearchResult:
            # Ranks by meaning and by words alone cannot be compared, so it is all tools or none.
            left = len(self._index.texts_to_embed)
            can_use_meaning = not left and self._model.is_ready(WAIT_SECONDS)
            embedding = self._model.embed_query(_query_words(query), QUERY_TOKENS) if can_use_meaning else None
            unfinished = f"Ranked by words alone for now: the meaning of {left:,} tools is still being indexed."
            caveat = self._model.caveat() or (unfinished if left else None)
            return SearchResult(self._index.search(query, embedding, self._model.text_scale, limit, among), caveat)

        return await self._in_index_thread(rank)

    async def update_index(self) -> int:
        """Index the catalog as it is now. Returns how many texts are left for the background to embed."""
        if (tools := self._catalog.all_tools) is self._complete:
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

    async def _embed_all(self) -> None:
        if not await asyncio.to_thread(self._model.is_ready, 10 * WAIT_SECONDS):
            return
        while pending := await self._in_index_thread(lambda: list(self._index.texts_to_embed)):
            if self._on_indexing:
                self._on_indexing(len(pending))
            vectors = await asyncio.to_thread(self._cache.embed, pending[:EMBEDDING_BATCH])
            await self._in_index_thread(self._index.add_vectors, vectors)

    async def _in_index_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._index_thread, work, *arguments)


def _query_words(query: str) -> str:
    """Without punctuation, dates and ids, which take many tokens and say nothing of the tool that is wanted."""
    return " ".join(word for word in re.findall(r"[^\W_]+(?:'\w+)?", query) if not _VALUE.search(word)) or query
