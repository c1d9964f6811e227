"""Recognizing memories that may be versions of one fact, such as "The limit is 100" and "The limit is 500"."""

from collections.abc import Sequence

from toolscore.common.ranking.arrays import Mask
from toolscore.common.ranking.index import Match
from toolscore.common.ranking.similarity import Embedding, SimilarityScale
from toolscore.common.ranking.words import meaningful_terms

from .index import MemoryIndex

# These four limits were chosen with benchmarks/relevance. Two texts are alike if they reach either of the first two.
ALIKE_IN_MEANING = 0.5
ALIKE_IN_WORDS = 0.5
MIN_SCORE_RATIO = 0.85  # how much of the older version's score a newer one needs, to go first
MAX_MISSING_WORDS = 0.1  # the share of the query's words that only the older version may have
CANDIDATES = 30
COMPARED_CHARS = 2000


class Versions:
    """Compares the memories of an index with each other. It serves one call, while the index's lock is held."""

    def __init__(self, index: MemoryIndex, scale: SimilarityScale) -> None:
        self._index = index
        self._scale = scale
        self._terms: dict[int, set[str]] = {}

    def similar_to(self, row: int, among: Mask) -> list[int]:
        """The other rows that are alike, closest first."""
        text_index = self._index.text_index
        embedding = self._embedding(row)
        candidates = text_index.closest(embedding, CANDIDATES, among) if embedding else []
        by_words = text_index.matches(self._index.entries[row].text[:COMPARED_CHARS], None, CANDIDATES, among)
        candidates += [each.row for each in by_words]
        return [each for each in dict.fromkeys(candidates) if each != row and self._are_alike(row, each)]

    def newer_first(self, matches: Sequence[Match], limit: int) -> list[Match]:
        """`matches` come best first. Each place goes to the best one that is left, or to a newer version of it."""
        left = list(matches)
        placed: list[Match] = []
        while left and len(placed) < limit:
            newest_first = sorted(left, key=self._sequence, reverse=True)
            chosen = next(each for each in newest_first if each is left[0] or self._supersedes(each, left[0]))
            left.remove(chosen)
            placed.append(chosen)
        return placed

    def _supersedes(self, newer: Match, older: Match) -> bool:
        """A query that tells two like texts apart, as a name does, means the one that it fits better."""
        has_the_words = older.word_share - newer.word_share <= MAX_MISSING_WORDS
        # By words alone, texts with the same words of the query differ in score only by their length.
        scores_as_well = newer.is_by_words_alone or newer.score >= MIN_SCORE_RATIO * older.score
        return has_the_words and scores_as_well and self._are_alike(newer.row, older.row)

    def _are_alike(self, one: int, other: int) -> bool:
        first, second = self._embedding(one), self._embedding(other)
        if first and second and first.similarity(second) >= ALIKE_IN_MEANING:
            return True
        ours, theirs = self._terms_of(one), self._terms_of(other)
        return 2 * len(ours & theirs) >= ALIKE_IN_WORDS * max(len(ours) + len(theirs), 1)

    def _sequence(self, match: Match) -> int:
        return self._index.entries[match.row].sequence

    def _embedding(self, row: int) -> Embedding | None:
        vector = self._index.text_index.vector(row)
        return None if vector is None else Embedding(vector, self._scale)

    def _terms_of(self, row: int) -> set[str]:
        if row not in self._terms:
            self._terms[row] = set(meaningful_terms(self._index.entries[row].text[:COMPARED_CHARS]))
        return self._terms[row]
