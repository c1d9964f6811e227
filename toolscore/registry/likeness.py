"""Whether one tool could stand in for another, judged by the words of their definitions."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from toolscore.kit.ranking.words import meaningful_terms
from toolscore.registry.shelf import Tool

ALIKE = 0.5
ALIKE_ON_ONE_SERVER = 0.75  # whose tools share their vocabulary, and mostly do different things

# "Create an issue" and "Delete an issue" have all but one word in common.
_ACTIONS = {
    term: number
    for number, verbs in enumerate(
        (
            "get list read show fetch find search look lookup query retrieve return view check tell give report",
            "create add new insert make post put write save store upload send",
            "update edit set modify change patch rename move",
            "delete remove drop destroy clear purge",
            "start enable open resume",
            "stop disable close cancel kill pause",
        )
    )
    for term in meaningful_terms(verbs)
}
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|\n\s*\n")


class _Gist(NamedTuple):
    action: int | None
    name: frozenset[str]
    summary: frozenset[str]


def summary_of(tool: Tool) -> str:
    return " ".join(_SENTENCE_END.split(tool.definition.get("description", "").strip()[:2000], 1)[0].split())


def act_differently(one: Tool, other: Tool) -> bool:
    first, second = (_gist(tool.definition["name"], summary_of(tool)).action for tool in (one, other))
    return None not in (first, second) and first != second


def likeness(one: Tool, other: Tool) -> float:
    """From 0 to 1, and 0 unless they are alike enough."""
    first, second = (_gist(tool.definition["name"], summary_of(tool)) for tool in (one, other))
    if act_differently(one, other):
        return 0
    shared = _overlap(first.name | first.summary, second.name | second.summary)
    if len(first.summary) > 1:  # names often only tell two makes of one thing apart
        shared = max(shared, _overlap(first.summary, second.summary))
    return shared if shared >= (ALIKE_ON_ONE_SERVER if one.server is other.server else ALIKE) else 0


@lru_cache(maxsize=50_000)
def _gist(name: str, summary: str) -> _Gist:
    in_name, in_summary = meaningful_terms(name), meaningful_terms(summary)
    action = next((_ACTIONS[term] for term in (*in_name, *in_summary[:1]) if term in _ACTIONS), None)
    return _Gist(action, *(frozenset(terms).difference(_ACTIONS) for terms in (in_name, in_summary)))


def _overlap(one: frozenset[str], other: frozenset[str]) -> float:
    return len(one & other) / math.sqrt(len(one) * len(other)) if one and other else 0
