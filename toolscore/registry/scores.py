"""Each tool's score and the reasons for it, from the stored evidence and the calls that are not stored yet."""

import asyncio
import copy
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import msgspec

from toolscore.kit.errors import Failure
from toolscore.protocol.messages import JsonObject
from toolscore.registry.evidence import Evidence, certainty, estimate, pooled, total, trend
from toolscore.registry.shelf import Tool
from toolscore.store.batches import EvidenceRows
from toolscore.store.record import Outcome, Record

FRESH_SECONDS = 1.0  # after which other gateways' evidence is looked for again
_CLOCK_SLACK_SECONDS = 10.0
_CALLERS_FAULTS = (Outcome.BAD_ARGUMENTS, Outcome.CALLER_ERROR, Outcome.DENIED, Outcome.LIMITED, Outcome.CANCELLED)
_decode = msgspec.json.Decoder(Evidence).decode

ByAgent = dict[str, Evidence]


def fold(stored: EvidenceRows, records: Sequence[Record]) -> EvidenceRows:
    changed = {}
    for key, own in _grouped(records).items():
        evidence = _decode(stored[key]) if key in stored else Evidence()
        evidence.weigh(own)
        evidence.count(own)
        changed[key] = msgspec.json.encode(evidence)
    return changed


def _grouped(records: Iterable[Record]) -> dict[tuple[str, str], list[Record]]:
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        groups.setdefault((record.version or "", record.agent), []).append(record)
    return groups


class Scores:
    def __init__(self, read_since: Callable[[float], EvidenceRows]) -> None:
        self.unsaved: list[Record] = []
        # Held while records move from `unsaved` to the store, so that no reading finds them in both.
        self.moving = asyncio.Lock()
        self._read_since = read_since
        self._stored: dict[str, dict[str, bytes]] = {}
        self._read_at = 0.0

    def take(self, rows: EvidenceRows) -> None:
        for (version, agent), content in rows.items():
            self._stored.setdefault(version, {})[agent] = content

    async def refresh(self) -> None:
        if time.time() - self._read_at < FRESH_SECONDS or (self._read_at and self.moving.locked()):
            return
        async with self.moving:
            now = time.time()
            with suppress(Failure):  # the recorder reports the store's trouble
                self.take(await asyncio.to_thread(self._read_since, self._read_at - _CLOCK_SLACK_SECONDS))
            self._read_at = self._read_at if now < self._read_at else now

    def has_evidence(self, tool: Tool) -> bool:
        return tool.version in self._stored

    def of(self, tools: Sequence[Tool], agent: str) -> list[int]:
        now = time.time()
        return [_score(evidence, agent, now) for evidence in self._evidence(tools, in_full=False)]

    def explained(self, tools: Sequence[Tool], agent: str | None = None) -> list[JsonObject]:
        """With an agent: the score that it gets, and its own calls as the reasons."""
        now, rows = time.time(), []
        for tool, evidence in zip(tools, self._evidence(tools, in_full=True), strict=True):
            shown = [each for name, each in evidence.items() if agent in (None, name)]
            sure = round(certainty(total(each.weights(now) for each in shown)), 2)
            row = {"name": tool.full_name, "server": tool.server.name, "score": _score(evidence, agent, now)}
            rows.append({**row, "certainty": sure, **_reasons(shown)})
        return sorted(rows, key=lambda row: (not row["calls"], -row["score"], row["name"]))

    def _evidence(self, tools: Sequence[Tool], *, in_full: bool) -> list[ByAgent]:
        found = {
            tool.version: {agent: _decode(content) for agent, content in self._stored.get(tool.version, {}).items()}
            for tool in tools
        }
        for (version, agent), own in _grouped(each for each in self.unsaved if each.version in found).items():
            evidence = found[version].setdefault(agent, Evidence())
            evidence.weigh(own)
            if in_full:
                evidence.count([each if each.size else _without_error(each) for each in own])
        return [found[tool.version] for tool in tools]


def _without_error(unsealed: Record) -> Record:
    """Its text may still hold a secret."""
    (record := copy.copy(unsealed)).error = None
    return record


def _score(evidence: ByAgent, agent: str | None, now: float) -> int:
    weights = {name: each.weights(now) for name, each in evidence.items() if each.good or each.bad}
    if agent is None and len(weights) == 1:
        (agent,) = weights
    own = weights.pop(agent or "", (0.0, 0.0))
    return round(100 * estimate(own, prior=pooled(list(weights.values()))))


def _reasons(evidence: list[Evidence]) -> JsonObject:
    outcomes: Counter[str] = sum((Counter(each.outcomes) for each in evidence), Counter())
    calls = outcomes[Outcome.OK] + outcomes[Outcome.TOOL_ERROR] + outcomes[Outcome.SERVER_FAULT]
    durations = sorted(each / 1000 for one in evidence for each in one.microseconds)
    errors: dict[str, tuple[int, str]] = {}
    for kind, (times, text) in (item for each in evidence for item in each.errors.items()):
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
        "trend": trend(evidence),
    }
