"""The formula for a score. A success or a failure weighs less with each later call, and with age."""

import re
from collections.abc import Iterable, Sequence

import msgspec

from toolscore.store.record import FAILURES, Outcome, Record

FADE_PER_CALL = 0.9
FULL_WEIGHT = 1 / (1 - FADE_PER_CALL)  # what endless calls add up to
HALF_LIFE_SECONDS = 7 * 86400
UNTRIED = 0.8  # the score of a tool that nobody has called, as a fraction
PRIOR_WEIGHT = 2

DURATIONS_KEPT = 200
TREND_CALLS = 40
ERRORS_KEPT = 8
_NUMBERS = re.compile(r"\b[0-9a-f-]*\d[0-9a-f-]*")

Weights = tuple[float, float]  # of successes, and of failures


class ScoreStats(msgspec.Struct):
    """What one agent's calls have shown about one version of a tool. It is stored as JSON, under these names."""

    good: float = 0
    bad: float = 0
    at: float = 0  # when the weights were as they are here
    outcomes: dict[str, int] = {}
    microseconds: list[int] = []
    recent: list[tuple[int, bool]] = []  # when each of the last calls began, in milliseconds, and whether it worked
    errors: dict[str, tuple[int, str]] = {}  # by their text without its numbers: how often, and the latest

    def weights(self, now: float) -> Weights:
        left = 0.5 ** (max(now - self.at, 0) / HALF_LIFE_SECONDS)
        return self.good * left, self.bad * left

    def update_weights(self, records: Sequence[Record]) -> None:
        now = max(records[-1].started + records[-1].seconds, self.at)
        good, bad = self.weights(now)
        for record in records:
            # A retry that succeeded hides a failure from the caller, but not from the score.
            failed_attempts = record.attempts if record.outcome in FAILURES else record.attempts - 1
            for _ in range(failed_attempts):
                good, bad = good * FADE_PER_CALL, bad * FADE_PER_CALL + 1
            if record.outcome is Outcome.OK:
                good, bad = good * FADE_PER_CALL + 1, bad * FADE_PER_CALL
        self.good, self.bad, self.at = good, bad, now

    def update_counts(self, records: Sequence[Record]) -> None:
        for record in records:
            outcome = record.outcome
            self.outcomes[outcome] = self.outcomes.get(outcome, 0) + 1
            if outcome is Outcome.OK or outcome in FAILURES:
                self.microseconds.append(int(max(record.seconds - record.waited, 0) * 1e6))
                self.recent.append((int(record.started * 1000), outcome is Outcome.OK))
            if outcome in FAILURES:
                self._count_error(record.error or outcome.replace("_", " "))
        del self.microseconds[:-DURATIONS_KEPT], self.recent[:-TREND_CALLS]

    def _count_error(self, text: str) -> None:
        kind = _NUMBERS.sub("#", text)
        if kind not in self.errors and len(self.errors) >= ERRORS_KEPT:
            del self.errors[min(self.errors, key=lambda each: self.errors[each][0])]
        self.errors[kind] = self.errors.get(kind, (0, ""))[0] + 1, text


def estimate(weights: Weights, prior: float = UNTRIED) -> float:
    """The prior fades as evidence does, and comes back as that grows old."""
    good, bad = weights
    prior_weight = PRIOR_WEIGHT * (1 - certainty(weights))
    return (good + prior_weight * prior) / (good + bad + prior_weight)


def certainty(weights: Weights) -> float:
    return min(sum(weights) / FULL_WEIGHT, 1)


def total(weights: Iterable[Weights]) -> Weights:
    good, bad = zip((0.0, 0.0), *weights, strict=True)
    return sum(good), sum(bad)


def pooled(weights: Sequence[Weights]) -> float:
    """The estimate from several agents. The one that lowers it most is left out, so one agent cannot ruin a score."""
    good, bad = total(weights)
    return max(estimate((good - own_good, bad - own_bad)) for own_good, own_bad in [(0.0, 0.0), *weights])


def trend(stats: Iterable[ScoreStats]) -> list[int]:
    """The score after each of the last calls, had one agent made those and no others."""
    calls = sorted((call for each in stats for call in each.recent), key=lambda call: call[0])
    good, bad, scores = 0.0, 0.0, []
    for _, worked in calls[-TREND_CALLS:]:
        good, bad = good * FADE_PER_CALL + worked, bad * FADE_PER_CALL + (not worked)
        scores.append(round(100 * estimate((good, bad))))
    return scores
