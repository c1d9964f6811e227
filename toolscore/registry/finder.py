"""Searching the catalog. All the work is in threads of its own, so that calls never wait for it."""

import asyncio
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from toolscore.kit.ranking.index import Floats
from toolscore.kit.ranking.model import Model
from toolscore.kit.ranking.model_files import model_folder
from toolscore.kit.ranking.vectors import VectorCache
from toolscore.kit.tasks import Background
from toolscore.registry.catalog import Catalog
from toolscore.registry.ordering import Hit
from toolscore.registry.shelf import Tool
from toolscore.registry.tool_index import ToolIndex

T = TypeVar("T")

TEXTS_AT_ONCE = 32
QUERY_TOKENS = 24  # the model's time grows with them; ranking by words reads the rest
# A search waits for so few vectors, and so long at most. With more to come, it goes by words at once.
FEW_TEXTS = 300
PATIENCE_SECONDS = 10.0
_VALUE = re.compile(r"^\d+$|\d.*\d.*\d")


class Found(NamedTuple):
    hits: list[Hit]
    caveat: str | None


class Finder:
    def __init__(self, catalog: Catalog, cache_folder: Path) -> None:
        self.on_progress: Callable[[int], None] = lambda _: None  # with the number of texts that are left
        self._catalog = catalog
        self._index = ToolIndex()
        self._cache = VectorCache(cache_folder / "vectors.db")
        self._model = Model(model_folder())
        self._index_thread = ThreadPoolExecutor(1, "search")
        self._background = Background()
        self._followed: Mapping[str, Tool] = {}
        self._complete: Mapping[str, Tool] = {}  # the same, once every tool has its vector

    async def search(self, query: str, limit: int, among: Mapping[str, Tool], *, patient: bool = False) -> Found:
        if lacking := await self.catch_up():
            await self._background.wait(None if patient else PATIENCE_SECONDS if lacking <= FEW_TEXTS else 0)

        def rank() -> Found:
            # Ranks by meaning and by words alone cannot be compared, so it is all tools or none.
            left = len(self._index.lacking)
            vector = (
                None
                if left or not self._model.is_ready(PATIENCE_SECONDS)
                else self._model.embed(_wording(query), QUERY_TOKENS)
            )
            unfinished = f"Ranked by words alone for now: the meaning of {left:,} tools is still being indexed."
            caveat = self._model.caveat() or (unfinished if left else None)
            return Found(self._index.search(query, vector, limit, among), caveat)

        return await self._in_index_thread(rank)

    async def catch_up(self) -> int:
        """Index the catalog as it is now. Returns how many texts are left for the background to embed."""
        if (tools := self._catalog.everything) is self._complete:
            return 0

        def follow() -> int:
            self._index.follow(tools)
            if tools is not self._followed:
                self._followed = tools
                self._index.take(self._cache.read(list(self._index.lacking)))
            self._complete = {} if self._index.lacking else tools
            return len(self._index.lacking)

        if (lacking := await self._in_index_thread(follow)) and not self._background.tasks:
            self._background.spawn(self._embed_all())
        return lacking

    async def close(self) -> None:
        await self._background.close()
        self._index_thread.shutdown(wait=False, cancel_futures=True)

    async def _embed_all(self) -> None:
        if not await asyncio.to_thread(self._model.is_ready, 10 * PATIENCE_SECONDS):
            return
        while lacking := await self._in_index_thread(lambda: list(self._index.lacking)):
            self.on_progress(len(lacking))
            vectors = await asyncio.to_thread(self._embed, lacking[:TEXTS_AT_ONCE])
            await self._in_index_thread(self._index.take, vectors)

    def _embed(self, texts: list[str]) -> dict[str, Floats]:
        self._cache.write(vectors := {text: self._model.embed(text) for text in texts})
        return vectors

    async def _in_index_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._index_thread, work, *arguments)


def _wording(query: str) -> str:
    """Without punctuation, dates and ids, which take many tokens and say nothing of the tool that is wanted."""
    return " ".join(word for word in re.findall(r"[^\W_]+(?:'\w+)?", query) if not _VALUE.search(word)) or query
