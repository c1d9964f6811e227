"""Reordering search results by score. Relevance comes first: a score only orders tools that fit about equally."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from toolscore.common.ranking.words import meaningful_terms
from toolscore.registry.search.similarity import act_differently, key_terms, share_a_subject, similarity
from toolscore.registry.tool import Tool

if TYPE_CHECKING:
    from toolscore.common.ranking.similarity import Embedding  # It imports numpy, which is slow.

# The leader is the most relevant tool. To overtake it, a rival must do the same job and have this share of its
# relevance:
NEAR_TIE = 0.97
CLOSE = 0.9  # if the leader is failing
TWIN = 0.7  # if the leader is failing, and the rival is described in nearly the same words

TWIN_SIMILARITY = 0.8
SAME_MEANING = 0.65  # the similarity of two tools' embeddings
FAILING = 70  # a score below this
CLEARLY_BETTER = 3  # points; so that a tool which has healed gets its place back


class Hit(NamedTuple):
    """One tool that a search found."""

    tool: Tool
    relevance: float
    embedding: "Embedding | None"  # None while ranking goes by words alone
    score: int | None = None
    lift: float = 0  # the part of `relevance` that was learned from use
    is_last_resort: bool = False  # a general tool, which takes the last place if it has no better one


def by_relevance(hits: Iterable[Hit]) -> list[Hit]:
    return sorted(hits, key=lambda hit: (-hit.relevance, hit.tool.name))


def rerank(hits: list[Hit], query: str, limit: int) -> list[Hit]:
    """Each place goes to the most relevant hit that is left, or to a rival of it."""
    asked, placed = set(meaningful_terms(query)), list[Hit]()
    left = by_relevance(map(_without_lift_if_failing, hits))
    while left and len(placed) < limit:
        best = left[0]
        for rival in left[1:]:
            if (rival.score or 0) >= (best.score or 0) + CLEARLY_BETTER and _fits_as_well(rival, left[0], asked):
                best = rival
        left = [each for each in left if each is not best]
        placed.append(best)
    return placed


def _without_lift_if_failing(hit: Hit) -> Hit:
    return hit._replace(relevance=hit.relevance - hit.lift, lift=0) if (hit.score or 0) < FAILING else hit


def _fits_as_well(rival: Hit, leader: Hit, asked: set[str]) -> bool:
    share, is_failing = rival.relevance / (leader.relevance or 1), (leader.score or 0) < FAILING
    if share < (TWIN if is_failing else NEAR_TIE) or act_differently(leader.tool, rival.tool):
        return False
    # A query for a GitLab issue is not about GitHub, however alike the two tools are.
    distinctive = {*meaningful_terms(leader.tool.server.label), *(() if share >= NEAR_TIE else key_terms(leader.tool))}
    if (asked & distinctive).difference(meaningful_terms(_own_words(rival.tool))):
        return False
    degree = similarity(leader.tool, rival.tool)
    if share < NEAR_TIE and leader.tool.server is rival.tool.server:
        return degree == 1  # one server's tools mostly do different things, in nearly the same words
    if share < CLOSE:
        return degree >= TWIN_SIMILARITY
    is_plausible = share_a_subject(leader.tool, rival.tool) or (share >= NEAR_TIE and is_failing)
    return degree > 0 or (is_plausible and _mean_the_same(leader, rival))


def _own_words(tool: Tool) -> str:
    return f"{tool.name} {tool.definition.get('description', '')[:2000]}"


def _mean_the_same(one: Hit, other: Hit) -> bool:
    if one.embedding is None or other.embedding is None or one.tool.server is other.tool.server:
        return False
    return one.embedding.similarity(other.embedding) >= SAME_MEANING
