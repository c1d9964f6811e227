"""Each tool's score, and the reasons for it."""

import asyncio
import copy
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import msgspec

from toolscore.common.errors import Failure
from toolscore.common.threads import ThreadPool, in_turn
from toolscore.protocol.messages import JsonObject
from toolscore.registry.scores.reasons import reasons
from toolscore.registry.scores.stats import (
    ScoreStats,
    Weights,
    certainty,
    estimate,
    latest_calls,
    pooled,
    total,
    unexcused_mistakes,
    with_calls,
)
from toolscore.registry.tool import Tool
from toolscore.store.batches import EvidenceRows
from toolscore.store.record import Correction, Record

FRESH_SECONDS = 1.0  # after which other gateways' statistics are looked for again
CORRECTIONS_PER_AGENT = 4
FEW_STATS = 100  # so many are decoded sooner than a thread would start on them
_CLOCK_SLACK_SECONDS = 10.0
_READER = ThreadPool("scores", 2)  # The recorder waits for a reading, which must therefore wait for no agent's work.
_decode = msgspec.json.Decoder(ScoreStats).decode

StatsByAgent = dict[str, ScoreStats]


def update_stats(stored: EvidenceRows, records: Sequence[Record]) -> EvidenceRows:
    changed = {}
    for key, own in _grouped(records).items():
        stats = _decode(stored[key]) if key in stored else ScoreStats()
        stats.update_weights(own)
        stats.update_counts(own)
        changed[key] = msgspec.json.encode(stats)
    return changed


def _grouped(records: Iterable[Record]) -> dict[tuple[str, str], list[Record]]:
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        groups.setdefault((record.version or "", record.agent), []).append(record)
    return groups


class Scoreboard:
    """Computes scores from the stored statistics and from the calls that have not been stored yet."""

    def __init__(self, read_since: Callable[[float], EvidenceRows]) -> None:
        self.unsaved: list[Record] = []
        # Held while records move from `unsaved` to the store, so that no reading finds them in both.
        self.save_lock = asyncio.Lock()
        self._read_since = read_since
        self._stored: dict[str, dict[str, bytes]] = {}
        self._read_at = 0.0

    def update(self, rows: EvidenceRows) -> None:
        changed: dict[str, dict[str, bytes]] = {}  # copies, since a snapshot may hold the originals
        for (version, agent), content in rows.items():
            if version not in changed:
                changed[version] = dict(self._stored.get(version, ()))
            changed[version][agent] = content
        self._stored.update(changed)

    async def refresh(self) -> None:
        if time.time() - self._read_at < FRESH_SECONDS or (self._read_at and self.save_lock.locked()):
            return
        async with self.save_lock:
            now = time.time()
            with suppress(Failure):  # the recorder reports the store's trouble
                self.update(await _READER.run(self._read_since, self._read_at - _CLOCK_SLACK_SECONDS))
            self._read_at = self._read_at if now < self._read_at else now

    def has_stats(self, tool: Tool) -> bool:
        return tool.version in self._stored

    def snapshot(self) -> "ScoreSnapshot":
        return ScoreSnapshot(self._stored.copy(), self.unsaved.copy())

    async def of(self, tools: Sequence[Tool], agent: str) -> list[int]:
        """The scores that this agent gets."""
        if sum(len(self._stored.get(tool.version, ())) for tool in tools) <= FEW_STATS:
            return ScoreSnapshot(self._stored, self.unsaved).of(tools, agent)
        return await in_turn(agent, self.snapshot().of, tools, agent)

    def corrections(self, tool: Tool, shape: str) -> list[Correction]:
        """How callers corrected this mistake. Only each agent's last few count, so that none outvotes the rest."""
        by_agent = {agent: _decode(each).corrections for agent, each in self._stored.get(tool.version, {}).items()}
        for record in self.unsaved:
            if record.correction and record.version == tool.version:
                by_agent.setdefault(record.agent, []).append(record.correction)
        if holder := tool.server.entry.holder:  # what worked with another's credential is not for this agent
            by_agent = {holder.agent: by_agent.get(holder.agent, [])}
        of_shape = ([each for each in own if each.shape == shape] for own in by_agent.values())
        return [each for own in of_shape for each in own[-CORRECTIONS_PER_AGENT:]]


class ScoreSnapshot:
    """The statistics at one moment. A thread can compute scores from it, which takes long with many agents."""

    def __init__(self, stored: Mapping[str, Mapping[str, bytes]], unsaved: Iterable[Record]) -> None:
        self._stored = stored
        self._unsaved: dict[str, list[Record]] = {}
        for record in unsaved:
            self._unsaved.setdefault(record.version or "", []).append(record)

    def has_stats(self, tool: Tool) -> bool:
        return tool.version in self._stored

    def of(self, tools: Sequence[Tool], agent: str) -> list[int]:
        now = time.time()
        return [_score_for_agent(self._stats(tool, in_full=False), agent, now) for tool in tools]

    def overall(self, tool: Tool) -> int:
        """The score over all traffic."""
        return round(100 * estimate(_weights_of_all_traffic(self._stats(tool, in_full=True), time.time())))

    def explained(self, tools: Sequence[Tool], agent: str | None = None) -> list[JsonObject]:
        """The scores over all traffic. With an agent: the scores that it gets, and its own calls as the reasons."""
        now, rows = time.time(), []
        for tool in tools:
            stats = self._stats(tool, in_full=True)
            shown = [each for name, each in stats.items() if agent in (None, name)]
            if agent is None:
                weights = _weights_of_all_traffic(stats, now)
                score = round(100 * estimate(weights))
            else:
                weights = _weights(stats, now).get(agent, (0.0, 0.0))
                score = _score_for_agent(stats, agent, now)
            row: JsonObject = {"name": tool.full_name, "server": tool.server.name, "score": score}
            row["certainty"] = round(certainty(weights), 2)
            row["mistakesCounted"] = sum(agent in (None, name) for _, name in unexcused_mistakes(stats))
            rows.append({**row, **reasons(shown)})
        return sorted(rows, key=lambda row: (not row["calls"], -row["score"], row["name"]))

    def _stats(self, tool: Tool, *, in_full: bool) -> StatsByAgent:
        found = {agent: _decode(content) for agent, content in self._stored.get(tool.version, {}).items()}
        for (_, agent), own in _grouped(self._unsaved.get(tool.version, ())).items():
            stats = found.setdefault(agent, ScoreStats())
            stats.update_weights(own)
            if in_full:
                stats.update_counts([each if each.size else _without_error(each) for each in own])
        if tool.server.entry.settings.runs_callers_code:  # Tests that fail 20 times do not make a shell bad.
            for stats in found.values():
                stats.mistakes = []
        return found


def _without_error(unmasked: Record) -> Record:
    """The error of a record that has not been encoded yet may still hold a secret."""
    record = copy.copy(unmasked)
    record.error = None
    return record


def _weights(stats: StatsByAgent, now: float) -> dict[str, Weights]:
    weights = {name: each.weights(now) for name, each in stats.items()}
    for at, name in unexcused_mistakes(stats):
        weights[name] = with_calls(weights[name], [(at, False)], now)
    return {name: each for name, each in weights.items() if any(each)}


def _score_for_agent(stats: StatsByAgent, agent: str, now: float) -> int:
    weights = _weights(stats, now)
    own = weights.pop(agent, (0.0, 0.0))
    return round(100 * estimate(own, prior=pooled(list(weights.values()))))


def _weights_of_all_traffic(stats: StatsByAgent, now: float) -> Weights:
    """What a person is shown: the weights as they would be had one agent made every call."""
    weights = _weights(stats, now)
    if len(weights) <= 1:
        return total(weights.values())
    mistakes = [(at, False) for at, _ in unexcused_mistakes(stats)]
    return with_calls((0.0, 0.0), sorted(latest_calls(stats.values()) + mistakes), now)
