"""An in-memory index that combines BM25 scores with the cosines of embeddings."""

import math
from array import array
from collections import Counter
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from toolscore.common.ranking.words import query_terms, terms

Floats: TypeAlias = NDArray[np.float32]
Mask: TypeAlias = NDArray[np.bool_]

DIMENSIONS = 384
WORDS_WEIGHT = 0.3
MIN_COSINE = 0.1  # a text with no word in common and a smaller cosine is no answer
_ROWS_FOR_BLAS = 20_000
_K1, _B = 1.2, 0.75


class TextIndex:
    """Ranks texts for a query. A row is the number that `add` returned. It is not thread-safe."""

    def __init__(self, words_weight: float = WORDS_WEIGHT) -> None:
        self._words_weight = words_weight
        self.size = 0  # removed rows included
        self.count = 0
        self._postings: dict[str, tuple[array[int], array[float]]] = {}
        self._lengths: Floats = np.zeros(0, np.float32)
        self._vectors: Floats = np.zeros((0, DIMENSIONS), np.float32)
        self._alive: Mask = np.zeros(0, np.bool_)
        self._embedded: Mask = np.zeros(0, np.bool_)
        self._total_length = 0.0

    @property
    def alive(self) -> Mask:
        return self._alive[: self.size]

    @property
    def is_mostly_removed(self) -> bool:
        """Whether the index should be rebuilt, since the space of removed rows is never reused."""
        return self.size > 2 * self.count + 1000

    def rows_without_vectors(self) -> list[int]:
        rows: list[int] = np.flatnonzero(self.alive & ~self._embedded[: self.size]).tolist()
        return rows

    def add(self, *fields: tuple[str, float]) -> int:
        """Add a text, and return its row. Each field is a part of the text, with the weight of its words."""
        if (row := self.size) == len(self._alive):
            self._grow(row + max(row // 2, 64))
        weights: dict[str, float] = {}
        for text, weight in fields:
            for term, times in Counter(terms(text)).items():
                weights[term] = weights.get(term, 0) + times * weight
        for term, weight in weights.items():
            if (posting := self._postings.get(term)) is None:
                posting = self._postings[term] = array("i"), array("f")
            posting[0].append(row)
            posting[1].append(weight)
        self._lengths[row] = length = sum(weights.values())
        self._alive[row] = True
        self.size += 1
        self.count += 1
        self._total_length += length
        return row

    def set_vector(self, row: int, vector: Floats) -> None:
        self._vectors[row] = vector
        self._embedded[row] = True

    def vector(self, row: int) -> Floats:
        vector: Floats = self._vectors[row]
        return vector

    def remove(self, row: int) -> None:
        self._alive[row] = False
        self.count -= 1
        self._total_length -= float(self._lengths[row])

    def search(
        self, query: str, vector: Floats | None, limit: int, among: Mask | None = None, *, keep_ties: bool = False
    ) -> list[tuple[int, float]]:
        """Rows and their scores from 0 to 1, best first. Without the query's `vector`, words alone decide.

        With `keep_ties`, rows that are as good as the last one come too, for the caller to choose among.
        """
        allowed = self.alive if among is None else self.alive & among
        scores = self._by_words(query) * allowed
        is_answer = scores > 0
        scores /= scores.max(initial=0) or 1
        if vector is not None and (compared := allowed & self._embedded[: self.size]).any():
            cosines = _products(self._vectors[: self.size], vector)
            is_answer |= compared & (cosines >= MIN_COSINE)
            # The range includes zero. Otherwise, among a few texts, a tiny difference would span all of it.
            known = cosines[compared]
            lowest = min(float(known.min()), 0.0)
            meaning = (cosines - lowest) / (max(float(known.max()), MIN_COSINE) - lowest)
            scores = np.where(compared, self._words_weight * scores + (1 - self._words_weight) * meaning, scores)
        rows = np.flatnonzero(is_answer)
        if len(rows) > limit and keep_ties:
            rows = rows[scores[rows] >= np.partition(scores[rows], -limit)[-limit] - 1e-5]
        elif len(rows) > limit:
            rows = rows[np.argpartition(-scores[rows], limit)[:limit]]
        return sorted(((int(row), float(scores[row])) for row in rows), key=lambda hit: (-hit[1], hit[0]))

    def _by_words(self, query: str) -> Floats:
        scores = np.zeros(self.size, np.float32)
        average_length = max(self._total_length, 1) / max(self.count, 1)
        for term in query_terms(query):
            if posting := self._postings.get(term):
                rows, weights = np.array(posting[0], np.intp), np.array(posting[1], np.float32)
                row_count = int(np.count_nonzero(self._alive[rows]))
                rarity = math.log(1 + (self.count - row_count + 0.5) / (row_count + 0.5))
                damping = _K1 * (1 - _B + _B * self._lengths[rows] / average_length)
                scores[rows] += rarity * weights * (_K1 + 1) / (weights + damping)
        return scores

    def _grow(self, capacity: int) -> None:
        for name in ("_lengths", "_vectors", "_alive", "_embedded"):
            old = getattr(self, name)
            new = np.zeros((capacity, *old.shape[1:]), old.dtype)
            new[: len(old)] = old
            setattr(self, name, new)


def _products(rows: Floats, vector: Floats) -> Floats:
    """The dot product of each row with `vector`. With few rows, BLAS's threads cost more than they save."""
    products: Floats = rows @ vector if len(rows) > _ROWS_FOR_BLAS else np.einsum("ij,j->i", rows, vector)
    return products
