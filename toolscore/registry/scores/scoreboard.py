"""Each tool's score, and the reasons for it."""

import asyncio
import copy
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import msgspec

from toolscore.common.errors import Failure
from toolscore.protocol.messages import JsonObject
from toolscore.registry.scores.stats import ScoreStats, certainty, estimate, pooled, total, trend
from toolscore.registry.tool import Tool
from toolscore.store.batches import EvidenceRows
from toolscore.store.record import Outcome, Record

FRESH_SECONDS = 1.0  # after which other gateways' statistics are looked for again
_CLOCK_SLACK_SECONDS = 10.0
_CALLERS_FAULTS = (Outcome.BAD_ARGUMENTS, Outcome.CALLER_ERROR, Outcome.DENIED, Outcome.LIMITED, Outcome.CANCELLED)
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
        for (version, agent), content in rows.items():
            self._stored.setdefault(version, {})[agent] = content

    async def refresh(self) -> None:
        if time.time() - self._read_at < FRESH_SECONDS or (self._read_at and self.save_lock.locked()):
            return
        async with self.save_lock:
            now = time.time()
            with suppress(Failure):  # the recorder reports the store's trouble
                self.update(await asyncio.to_thread(self._read_since, self._read_at - _CLOCK_SLACK_SECONDS))
            self._read_at = self._read_at if now < self._read_at else now

    def has_stats(self, tool: Tool) -> bool:
        return tool.version in self._stored

    def of(self, tools: Sequence[Tool], agent: str) -> list[int]:
        now = time.time()
        return [_score(stats, agent, now) for stats in self._stats(tools, in_full=False)]

    def explained(self, tools: Sequence[Tool], agent: str | None = None) -> list[JsonObject]:
        """With an agent: the score that it gets, and its own calls as the reasons."""
        now, rows = time.time(), []
        for tool, stats in zip(tools, self._stats(tools, in_full=True), strict=True):
            shown = [each for name, each in stats.items() if agent in (None, name)]
            sure = round(certainty(total(each.weights(now) for each in shown)), 2)
            row = {"name": tool.full_name, "server": tool.server.name, "score": _score(stats, agent, now)}
            rows.append({**row, "certainty": sure, **_reasons(shown)})
        return sorted(rows, key=lambda row: (not row["calls"], -row["score"], row["name"]))

    def _stats(self, tools: Sequence[Tool], *, in_full: bool) -> list[StatsByAgent]:
        found = {
            tool.version: {agent: _decode(content) for agent, content in self._stored.get(tool.version, {}).items()}
            for tool in tools
        }
        for (version, agent), own in _grouped(each for each in self.unsaved if each.version in found).items():
            stats = found[version].setdefault(agent, ScoreStats())
            stats.update_weights(own)
            if in_full:
                stats.update_counts([each if each.size else _without_error(each) for each in own])
        return [found[tool.version] for tool in tools]


def _without_error(unmasked: Record) -> Record:
    """The error of a record that has not been encoded yet may still hold a secret."""
    record = copy.copy(unmasked)
    record.error = None
    return record


def _score(stats: StatsByAgent, agent: str | None, now: float) -> int:
    weights = {name: each.weights(now) for name, each in stats.items() if each.good or each.bad}
    if agent is None and len(weights) == 1:
        (agent,) = weights
    own = weights.pop(agent or "", (0.0, 0.0))
    return round(100 * estimate(own, prior=pooled(list(weights.values()))))


def _reasons(stats: list[ScoreStats]) -> JsonObject:
    outcomes: Counter[str] = sum((Counter(each.outcomes) for each in stats), Counter())
    calls = outcomes[Outcome.OK] + outcomes[Outcome.TOOL_ERROR] + outcomes[Outcome.SERVER_FAULT]
    durations = sorted(each / 1000 for one in stats for each in one.microseconds)
    errors: dict[str, tuple[int, str]] = {}
    for kind, (times, text) in (item for each in stats for item in each.errors.items()):
        errors[kind] = errors.get(kind, (0, ""))[0] + times, text

    def percentile(share: float) -> float | None:
        return round(durations[math.ceil(share * len(durations)) - 1], 1) if durations else None

    return {
        "calls": calls,
        "successRate": round(outcomes[Outcome.OK] / calls, 4) if calls else None,
        "p50Ms": percentile(0.5),
        "p95Ms": percentile(0.95),
        "commonestError": max(errors.values())[1] if errors else None,
        "toolErrors": outcomes[Outcome.TOOL_ERROR],
        "serverFaults": outcomes[Outcome.SERVER_FAULT],
        "callerFaults": sum(outcomes[each] for each in _CALLERS_FAULTS),
        "trend": trend(stats),
    }
