"""The figures that stand beside a score, to explain it."""

import math
from collections import Counter
from itertools import chain

from toolscore.common.text import iso_time
from toolscore.protocol.messages import JsonObject
from toolscore.registry.scores.failing import CLEAN_CALLS, RECENT_CALLS, is_failing
from toolscore.registry.scores.stats import ErrorCount, ScoreStats, latest_calls, trend
from toolscore.store.record import Outcome

_CALLERS_FAULTS = (Outcome.BAD_ARGUMENTS, Outcome.CALLER_ERROR, Outcome.DENIED, Outcome.LIMITED, Outcome.CANCELLED)


def reasons(stats: list[ScoreStats]) -> JsonObject:
    outcomes: Counter[str] = Counter()
    for one in stats:
        outcomes.update(one.outcomes)
    calls = outcomes[Outcome.OK] + outcomes[Outcome.TOOL_ERROR] + outcomes[Outcome.SERVER_FAULT]
    durations = sorted(chain.from_iterable(one.microseconds for one in stats))
    errors: dict[str, tuple[int, str]] = {}
    for shape, (times, text) in (item for each in stats for item in each.errors.items()):
        errors[shape] = errors.get(shape, (0, ""))[0] + times, text
    latest = latest_calls(stats)
    worked = [each for _, each in reversed(latest)][:RECENT_CALLS]
    fails_now = False in worked and is_failing(worked.index(False), worked.count(False))

    def percentile(share: float) -> float | None:
        return round(durations[math.ceil(share * len(durations)) - 1] / 1000, 1) if durations else None

    return {
        "calls": calls,
        "successRate": round(outcomes[Outcome.OK] / calls, 4) if calls else None,
        "p50Ms": percentile(0.5),
        "p95Ms": percentile(0.95),
        "commonestError": max(errors.values())[1] if errors else None,
        "isFailing": fails_now,
        "currentError": _current_error(stats, latest) if fails_now else None,
        "toolErrors": outcomes[Outcome.TOOL_ERROR],
        "serverFaults": outcomes[Outcome.SERVER_FAULT],
        "callerFaults": sum(outcomes[each] for each in _CALLERS_FAULTS),
        "trend": trend(stats),
    }


def _current_error(stats: list[ScoreStats], latest: list[tuple[float, bool]]) -> JsonObject | None:
    """Of the errors that the recent calls met, the commonest."""
    began = _start_of_spell(latest)
    merged: dict[str, ErrorCount] = {}
    own_errors = (item for each in stats for item in each.current_errors.items() if item[1].last >= began)
    for shape, own in sorted(own_errors, key=lambda item: item[1].last):
        earlier = merged.get(shape) or ErrorCount(0, own.first, 0, "")
        merged[shape] = ErrorCount(earlier.count + own.count, min(earlier.first, own.first), own.last, own.text)
    recently = latest[-RECENT_CALLS:][0][0]
    error = max(merged.values(), key=lambda each: (each.last >= recently, each.count, each.last), default=None)
    return {"text": error.text, "since": iso_time(error.first), "count": error.count} if error else None


def _start_of_spell(latest: list[tuple[float, bool]]) -> float:
    """When the last long run of successes ended. An agent that left before then knows only of older failures."""
    began, in_a_row = 0.0, 0
    for at, worked in latest:
        in_a_row = in_a_row + 1 if worked else 0
        if in_a_row >= CLEAN_CALLS:
            began = at
    return began
