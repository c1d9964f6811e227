"""An in-memory index that combines BM25 scores with the cosines of embeddings."""

import math
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolscore.common.ranking.arrays import Floats, Mask
from toolscore.common.ranking.similarity import Embedding
from toolscore.common.ranking.words import query_terms, terms

WORDS_WEIGHT = 0.3
MIN_SIMILARITY = 0.1  # a text with no word in common and a smaller similarity is no answer
# The numbers below were chosen with benchmarks/relevance. A text probably answers a query if it reaches a good score.
_GOOD_SCORE_BY_WORDS = 0.55
_TEXT_COUNTS, _GOOD_SCORES = (30, 1000), (0.25, 0.35)  # Among more texts, chance matches score higher.
_USUAL_CHANCE_SIMILARITY = 0.2  # of the closest text to an unrelated query, in the default model
_SAMPLE_ROWS = 500
_RARE_WORD_BM25 = 7.0  # about what a word gives that one text in a thousand has
_K1, _B = 1.2, 0.75


class Match(NamedTuple):
    """A row that may answer a query. Both of its measures go from 0 to 1."""

    row: int
    score: float
    word_share: float  # how much of the query's words it has, with rare words counting more
    is_by_words_alone: bool
    is_good: bool  # whether the score is high enough for it to be a probable answer


class Ranking(NamedTuple):
    """How all the rows compare for one query."""

    best_rows: list[int]  # Rows that are as good as the last one come too, for the caller to choose among.
    scores: Floats  # of every row
    top_similarity: float  # of the row that is closest in meaning


class _WordScores(NamedTuple):
    """How well each row matches a query's words."""

    bm25: Floats
    share: Floats
    full_bm25: float  # that of a text of average length with each of the query's words once

    def absolute(self) -> Floats:
        """From 0 to 1. It is high if a text has most of the query's words, or has rare ones such as an id."""
        for_most_words = np.tanh(self.bm25 / self.full_bm25) * self.share
        for_rare_words = self.bm25**2 / (self.bm25**2 + _RARE_WORD_BM25**2)
        scores: Floats = np.maximum(for_most_words, for_rare_words)
        return scores


class TextIndex:
    """Ranks texts for a query. A row is the number that `add` returned. It is not thread-safe."""

    def __init__(self, words_weight: float = WORDS_WEIGHT) -> None:
        self._words_weight = words_weight
        self.size = 0  # removed rows included
        self.count = 0
        self._postings: dict[str, tuple[array[int], array[float]]] = {}
        self._lengths: Floats = np.zeros(0, np.float32)
        self._vectors: Floats = np.zeros((0, 0), np.float32)  # The first vector decides the width.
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
        if not self._vectors.shape[1]:
            self._vectors = np.zeros((len(self._alive), len(vector)), np.float32)
        self._vectors[row] = vector
        self._embedded[row] = True

    def vector(self, row: int) -> Floats | None:
        return self._vectors[row] if self._embedded[row] else None

    def remove(self, row: int) -> None:
        self._alive[row] = False
        self.count -= 1
        self._total_length -= float(self._lengths[row])

    def matches(
        self,
        query: str,
        embedding: Embedding | None,
        limit: int,
        among: Mask | None = None,
        sample_queries: Sequence[Embedding] = (),
    ) -> list[Match]:
        """The best rows, with scores that mean the same for every query. Without `embedding`, words alone decide."""
        allowed = self.alive if among is None else self.alive & among
        words = self._by_words(query)
        is_answer = allowed & (words.share > 0)
        scores = words.absolute()
        compared = allowed & self._embedded[: self.size] & (embedding is not None)
        if embedding is not None and compared.any():
            meaning = embedding.similarities(self._vectors[: self.size]).clip(0, 1)
            is_answer |= compared & (meaning >= MIN_SIMILARITY)
            scores = np.where(compared, self._blend(scores, meaning), scores)
        good_score = self._good_score(np.flatnonzero(compared), sample_queries)
        found = []
        for row, score in _best(scores, is_answer, limit):
            is_good = score >= (good_score if compared[row] else _GOOD_SCORE_BY_WORDS)
            found.append(Match(row, score, float(words.share[row]), not compared[row], is_good))
        return found

    def rank(self, query: str, embedding: Embedding | None, limit: int, among: Mask | None = None) -> Ranking:
        """Scores that are relative to the best row's. Without `embedding`, words alone decide."""
        allowed = self.alive if among is None else self.alive & among
        scores = self._by_words(query).bm25 * allowed
        is_answer = scores > 0
        scores /= scores.max(initial=0) or 1
        top_similarity = 0.0
        if embedding is not None and (compared := allowed & self._embedded[: self.size]).any():
            similarities = embedding.similarities(self._vectors[: self.size])
            is_answer |= compared & (similarities >= MIN_SIMILARITY)
            # The range includes zero. Otherwise, among a few texts, a tiny difference would span all of it.
            known = similarities[compared]
            lowest, top_similarity = min(float(known.min()), 0.0), float(known.max())
            meaning = (similarities - lowest) / (max(top_similarity, MIN_SIMILARITY) - lowest)
            scores = np.where(compared, self._blend(scores, meaning), scores)
        return Ranking([row for row, _ in _best(scores, is_answer, limit, keep_ties=True)], scores, top_similarity)

    def count_with(self, term: str, among: Mask | None = None) -> int:
        """How many rows have the term."""
        if term not in self._postings:
            return 0
        allowed = self.alive if among is None else self.alive & among
        return int(np.count_nonzero(allowed[np.array(self._postings[term][0], np.intp)]))

    def closest(self, embedding: Embedding, limit: int, among: Mask) -> list[int]:
        """The rows that are closest in meaning, closest first."""
        compared = self.alive & among & self._embedded[: self.size]
        if not compared.any():
            return []
        return [row for row, _ in _best(embedding.similarities(self._vectors[: self.size]), compared, limit)]

    def _good_score(self, rows: NDArray[np.intp], sample_queries: Sequence[Embedding]) -> float:
        """The score that is unlikely by chance. In some models, such as E5, long texts are close to every query."""
        score = float(np.interp(np.log1p(len(rows)), np.log1p(_TEXT_COUNTS), _GOOD_SCORES))
        if len(rows) and sample_queries:
            sample = self._vectors[rows[:: len(rows) // _SAMPLE_ROWS + 1]]
            by_chance = float(np.median([each.similarities(sample).max() for each in sample_queries]))
            score += (1 - self._words_weight) * max(by_chance - _USUAL_CHANCE_SIMILARITY, 0)
        return score

    def _blend(self, words: Floats, meaning: Floats) -> Floats:
        return self._words_weight * words + (1 - self._words_weight) * meaning

    def _by_words(self, query: str) -> _WordScores:
        bm25, share = np.zeros(self.size, np.float32), np.zeros(self.size, np.float32)
        average_length = max(self._total_length, 1) / max(self.count, 1)
        total_rarity = 1e-9  # A query may have no terms.
        for term in query_terms(query):
            posting = self._postings.get(term, ((), ()))
            rows, weights = np.array(posting[0], np.intp), np.array(posting[1], np.float32)
            row_count = int(np.count_nonzero(self._alive[rows]))
            rarity = math.log(1 + (self.count - row_count + 0.5) / (row_count + 0.5))
            damping = _K1 * (1 - _B + _B * self._lengths[rows] / average_length)
            bm25[rows] += rarity * weights * (_K1 + 1) / (weights + damping)
            share[rows] += rarity
            total_rarity += rarity
        return _WordScores(bm25, share / total_rarity, total_rarity)

    def _grow(self, capacity: int) -> None:
        for name in ("_lengths", "_vectors", "_alive", "_embedded"):
            old = getattr(self, name)
            new = np.zeros((capacity, *old.shape[1:]), old.dtype)
            new[: len(old)] = old
            setattr(self, name, new)


def _best(scores: Floats, is_answer: Mask, limit: int, *, keep_ties: bool = False) -> list[tuple[int, float]]:
    rows = np.flatnonzero(is_answer)
    if len(rows) > limit and keep_ties:
        rows = rows[scores[rows] >= np.partition(scores[rows], -limit)[-limit] - 1e-5]
    elif len(rows) > limit:
        rows = rows[np.argpartition(-scores[rows], limit)[:limit]]
    return sorted(((int(row), float(scores[row])) for row in rows), key=lambda hit: (-hit[1], hit[0]))
