"""Whether one tool could stand in for another, judged by the words of their definitions."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from toolscore.common.ranking.words import meaningful_terms
from toolscore.registry.tool import Tool

MIN_SIMILARITY = 0.5
MIN_SIMILARITY_ON_ONE_SERVER = 0.75  # whose tools share their vocabulary, and mostly do different things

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
_VAGUE = {*_ACTIONS, *meaningful_terms("up all any given specified specific current existing details information")}
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|\n\s*\n")


_PREPOSITION = re.compile(r"[,:;(]|\s(?:for|in|on|of|to|from|with|by|at|using|via|that|which)\s", re.IGNORECASE)


class _Terms(NamedTuple):
    action: int | None
    name: frozenset[str]
    summary: frozenset[str]
    subject: frozenset[str]  # "label", in "Create a label for the issues"


def summary_of(tool: Tool) -> str:
    return _first_sentence(tool.definition.get("description", ""))


def act_differently(one: Tool, other: Tool) -> bool:
    first, second = _terms_of(one).action, _terms_of(other).action
    return None not in (first, second) and first != second


def share_a_subject(one: Tool, other: Tool) -> bool:
    first, second = _terms_of(one).subject, _terms_of(other).subject
    return first == second or (one.server is not other.server and (bool(first & second) or not (first and second)))


def key_terms(tool: Tool) -> frozenset[str]:
    gist = _terms_of(tool)
    return gist.name | gist.summary


def similarity(one: Tool, other: Tool) -> float:
    """From 0 to 1, and 0 unless they are alike enough."""
    first, second = _terms_of(one), _terms_of(other)
    shared = _overlap(first.name | first.summary, second.name | second.summary)
    if len(first.summary) > 1:  # names often only tell two makes of one thing apart
        shared = max(shared, _overlap(first.summary, second.summary))
    is_alike = shared >= (MIN_SIMILARITY_ON_ONE_SERVER if one.server is other.server else MIN_SIMILARITY)
    return shared if is_alike and share_a_subject(one, other) and not act_differently(one, other) else 0


def _terms_of(tool: Tool) -> _Terms:
    return _parse_terms(tool.definition["name"], tool.definition.get("description", ""))


@lru_cache(maxsize=50_000)
def _parse_terms(name: str, description: str) -> _Terms:
    summary = _first_sentence(description)
    in_name, in_summary = meaningful_terms(name), meaningful_terms(summary)
    action = next((_ACTIONS[term] for term in (*in_name, *in_summary[:1]) if term in _ACTIONS), None)
    phrases = (meaningful_terms(each) for each in _PREPOSITION.split(summary.partition(" ")[2]))
    subject = next((terms for terms in phrases if set(terms) - _VAGUE), [])
    return _Terms(action, *(frozenset(terms) - _VAGUE for terms in (in_name, in_summary, subject)))


def _first_sentence(text: str) -> str:
    return " ".join(_SENTENCE_END.split(text.strip()[:2000], 1)[0].split())


def _overlap(one: frozenset[str], other: frozenset[str]) -> float:
    return len(one & other) / math.sqrt(len(one) * len(other)) if one and other else 0
