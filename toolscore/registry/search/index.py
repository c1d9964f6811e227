"""The search index of the catalog's tools."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from toolscore.common.ranking.arrays import Floats, Mask
from toolscore.common.ranking.index import TextIndex
from toolscore.common.ranking.similarity import Embedding, SimilarityScale
from toolscore.common.ranking.words import meaningful_terms, spelled_out
from toolscore.registry.schemas import properties_of
from toolscore.registry.search.rerank import Hit
from toolscore.registry.search.similarity import summary_of
from toolscore.registry.tool import Tool

WORDS_WEIGHT = 0.4
MAX_FIELD_LENGTH = 4000


class ToolIndex:
    """Indexes tools by their words and by their embeddings. Its methods block, and are for one thread at a time."""

    def __init__(self) -> None:
        self._index = TextIndex(WORDS_WEIGHT)
        self._indexed: Mapping[str, Tool] = {}
        self._rows: dict[Tool, int] = {}
        self._tools: dict[int, Tool] = {}
        self._waiting: dict[str, list[int]] = {}

    @property
    def texts_to_embed(self) -> Collection[str]:
        """The texts that have no vector yet."""
        return self._waiting.keys()

    def update(self, tools: Mapping[str, Tool]) -> None:
        if tools is self._indexed:
            return
        wanted = {tool for tool in tools.values() if not (tool.withheld or tool.traits.is_meta_tool)}
        if self._index.is_mostly_removed:
            self._index, self._rows, self._tools = TextIndex(WORDS_WEIGHT), {}, {}
        for tool in self._rows.keys() - wanted:
            self._index.remove(row := self._rows.pop(tool))
            del self._tools[row]
        for tool in wanted - self._rows.keys():
            row = self._rows[tool] = self._index.add(*_fields(tool))
            self._tools[row] = tool
        self._indexed, self._waiting = tools, {}
        for row in self._index.rows_without_vectors():
            self._waiting.setdefault(_embedding_text(self._tools[row]), []).append(row)

    def add_vectors(self, vectors: Mapping[str, Floats]) -> None:
        for text, vector in vectors.items():
            for row in self._waiting.pop(text, ()):
                self._index.set_vector(row, vector)

    def search(
        self,
        query: str,
        embedding: Embedding | None,
        text_scale: SimilarityScale,
        limit: int,
        among: Mapping[str, Tool],
    ) -> list[Hit]:
        hits = []
        for row, relevance in self._index.rank(query, embedding, limit, self._mask(among)):
            vector = self._index.vector(row)
            own = Embedding(vector, text_scale) if embedding and vector is not None else None
            hits.append(Hit(self._tools[row], round(relevance, 5), own))
        # Among many tools with the same few words, "create an issue" means the one that says just that.
        asked, best = set(meaningful_terms(query)), max((hit.relevance for hit in hits), default=0)
        hits = [
            hit._replace(relevance=best + hit.relevance / 1000) if _matches_exactly(hit.tool, asked) else hit
            for hit in hits
        ]
        return sorted(hits, key=lambda hit: (-hit.relevance, hit.tool.name))[:limit]

    def _mask(self, among: Mapping[str, Tool]) -> Mask | None:
        if among is self._indexed:
            return None
        mask = np.zeros(self._index.size, np.bool_)
        mask[[self._rows[tool] for tool in among.values() if tool in self._rows]] = True
        return mask


def _matches_exactly(tool: Tool, asked: set[str]) -> bool:
    return len(asked) > 1 and any(asked == set(meaningful_terms(text)) for text in (summary_of(tool), tool.name))


def _embedding_text(tool: Tool) -> str:
    """The first sentence says what a tool does. The rest, and its arguments, blur that."""
    return f"{spelled_out(tool.server.label)} {spelled_out(tool.definition['name'])}: {summary_of(tool)}"


def _fields(tool: Tool) -> list[tuple[str, float]]:
    definition = tool.definition
    arguments = properties_of(definition["inputSchema"])
    weighted = [
        (tool.server.label, 1),
        (definition["name"], 4),
        (f"{definition.get('title', '')} {definition.get('description', '')}", 1),
        (" ".join(arguments), 0.5),
        (" ".join(text for schema in arguments.values() for text in _prose(schema)), 0.3),
    ]
    return [(text[:MAX_FIELD_LENGTH], weight) for text, weight in weighted]


def _prose(schema: object) -> Iterator[str]:
    if isinstance(schema, dict):
        choices = schema.get("enum")
        for text in (schema.get("description"), *(choices if isinstance(choices, list) else ())):
            if isinstance(text, str):
                yield text
