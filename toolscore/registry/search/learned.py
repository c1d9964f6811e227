"""Lifting the tools that were used after similar searches.

A "use" is a query and the tool that an agent then called with success. A "lift" is added to a tool's relevance.
Three rules keep tools that nobody has used yet from losing their places:

- A query lifts only the one tool whose uses it resembles most.
- It must resemble those uses clearly more than it resembles any tool's description.
- The lift is limited by what the tool lacked to come first for those uses. A tool that led anyway only wins ties.

The numbers were chosen on the tuning half of benchmarks/search_learning.py.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from toolscore.common.ranking.arrays import Floats
from toolscore.common.ranking.similarity import Embedding, SimilarityScale
from toolscore.registry.tool import Tool
from toolscore.store.searches import Use

MARGIN = 0.075  # by which a query must be more similar to the uses than to any description
SLOPE = 4.0  # the lift for each unit of similarity beyond that
SAME_QUERY = 0.95  # a similarity that earns the whole lift
# The whole lift is a multiple of the use's shortfall. An unconfirmed use brings its tool close to the top, but no more.
CONFIRMED_SHARE = 1.5
UNCONFIRMED_SHARE = 0.99
TIE_BREAK = 0.01


class UseIndex:
    """Finds the uses that resemble a query. It is for one thread at a time."""

    def __init__(self) -> None:
        self._indexed: Sequence[Use] = ()
        self._groups: list[list[Use]] = []  # each has one agent's uses of one tool
        self._starts = np.zeros(0, np.intp)  # each group's first row in `_vectors`
        self._vectors: Floats = np.zeros((0, 0), np.float32)
        self._lengths = np.zeros(0)  # of the sum of each group's vectors

    def update(self, uses: Sequence[Use], model: str | None, scale: SimilarityScale) -> None:
        if uses is self._indexed:
            return
        self._indexed = uses
        usable = sorted((use for use in uses if use.vector and use.model == model), key=_agent_and_tool)
        self._groups = [list(group) for _, group in groupby(usable, _agent_and_tool)]
        if not usable:
            return
        sizes = np.array([len(group) for group in self._groups])
        self._starts = np.cumsum(sizes) - sizes
        vectors = np.frombuffer(b"".join(use.vector or b"" for use in usable), np.float32)
        self._vectors = vectors.reshape(len(usable), -1)
        # In some models all vectors are close together, so the lengths are worked out from similarities.
        pairs = sizes * (sizes - 1)
        mean_cosines = ((np.add.reduceat(self._vectors, self._starts) ** 2).sum(axis=1) - sizes) / np.maximum(pairs, 1)
        self._lengths = np.sqrt(sizes + pairs * np.interp(mean_cosines, scale.cosines, scale.similarities).clip(0))

    def lifts(
        self, query: Embedding, top_similarity: float, agent: str, among: Mapping[str, Tool]
    ) -> dict[Tool, float]:
        """What the agent's own uses say. If they say nothing, what at least two other agents agree on."""
        by_agent = self._lift_by_agent(query, top_similarity, among) if self._groups else {}
        if agent in by_agent:
            tool, lift = by_agent[agent]
            return {tool: lift} if lift > 0 else {}
        votes: dict[Tool, list[float]] = {}
        for tool, lift in by_agent.values():
            if lift > 0 and tool.server.entry.private_to is None:  # The others' tools only have the same name.
                votes.setdefault(tool, []).append(lift)
        # The highest is left out, so that no agent alone can move a tool for the others.
        return {tool: sorted(lifts)[-2] for tool, lifts in votes.items() if len(lifts) > 1}

    def _lift_by_agent(
        self, query: Embedding, top_similarity: float, among: Mapping[str, Tool]
    ) -> dict[str, tuple[Tool, float]]:
        similarities = query.similarities(self._vectors)
        to_nearest = np.maximum.reduceat(similarities, self._starts)
        to_centre = np.add.reduceat(similarities, self._starts) / self._lengths
        earned = SLOPE * ((to_nearest + to_centre) / 2 - top_similarity - MARGIN)
        earned[to_nearest >= SAME_QUERY] = np.inf

        def strength(number: int) -> tuple[float, bool, float]:
            """If one query has led to several tools, the latest confirmed use decides."""
            group, start = self._groups[number], self._starts[number]
            nearest = group[int(similarities[start : start + len(group)].argmax())]
            return earned[number], nearest.is_confirmed, nearest.used

        by_agent = {}
        for number in sorted(np.flatnonzero(earned > 0).tolist(), key=strength):  # so the strongest is written last
            group = self._groups[number]
            if tool := among.get(group[0].tool):
                by_agent[group[0].agent] = tool, min(float(earned[number]), max(map(_whole_lift, group)))
        return by_agent


def _agent_and_tool(use: Use) -> tuple[str, str]:
    return use.agent, use.tool


def _whole_lift(use: Use) -> float:
    return use.shortfall * CONFIRMED_SHARE + TIE_BREAK if use.is_confirmed else use.shortfall * UNCONFIRMED_SHARE
