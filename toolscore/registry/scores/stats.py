"""The formula for a score. A success or a failure weighs less with each later call, and with age."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from toolscore.registry.scores.failing import CLEAN_CALLS
from toolscore.store.record import FAILURES, MISTAKES, Correction, Outcome, Record

FADE_PER_CALL = 0.9
FULL_WEIGHT = 1 / (1 - FADE_PER_CALL)  # what endless calls add up to
HALF_LIFE_SECONDS = 7 * 86400
UNTRIED = 0.8  # the score of a tool that nobody has called, as a fraction
PRIOR_WEIGHT = 2
# So many mistakes since a tool last worked are its callers' own. Any more count as its failures.
EXCUSED_MISTAKES = 20
EXCUSED_MISTAKES_IF_NEVER_WORKED = 8

DURATIONS_KEPT = 200
TREND_CALLS = 40
ERRORS_KEPT = 8
MISTAKES_KEPT = 60
CORRECTIONS_KEPT = 40

Weights = tuple[float, float]  # of successes, and of failures


class ErrorCount(msgspec.Struct):
    """How often errors of one shape came, from when to when, and the text of the latest."""

    count: int
    first: float
    last: float
    text: str


class ScoreStats(msgspec.Struct):
    """What one agent's calls have shown about one version of a tool. It is stored as JSON, under these names."""

    good: float = 0
    bad: float = 0
    at: float = 0  # when the weights were as they are here
    outcomes: dict[str, int] = {}
    microseconds: list[int] = []
    recent: list[tuple[int, bool]] = []  # when each of the last calls began, in milliseconds, and whether it worked
    errors: dict[str, tuple[int, str]] = {}  # by their shape: how often, and the latest
    current_errors: dict[str, ErrorCount] = {}  # by their shape, since the last `CLEAN_CALLS` successes in a row
    successes_in_a_row: int = 0
    last_success: float = 0
    mistakes: list[float] = []  # when each of the mistakes since then was made
    corrections: list[Correction] = []

    def weights(self, now: float) -> Weights:
        left = _left_after(now - self.at)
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
                self.last_success = record.started
            elif record.outcome in MISTAKES:
                self.mistakes.append(record.started)
        self.mistakes = [each for each in self.mistakes[-MISTAKES_KEPT:] if each > self.last_success]
        self.good, self.bad, self.at = good, bad, now

    def update_counts(self, records: Sequence[Record]) -> None:
        for record in records:
            outcome = record.outcome
            self.outcomes[outcome] = self.outcomes.get(outcome, 0) + 1
            if outcome is Outcome.OK or outcome in FAILURES:
                self.microseconds.append(int(max(record.seconds - record.waited, 0) * 1e6))
                self.recent.append((int(record.started * 1000), outcome is Outcome.OK))
            if outcome in FAILURES:
                self._count_error(record)
            elif outcome is Outcome.OK:
                self.successes_in_a_row += 1
                if self.successes_in_a_row == CLEAN_CALLS:
                    self.current_errors = {}
            if record.correction:
                self.corrections.append(record.correction)
        del self.microseconds[:-DURATIONS_KEPT], self.recent[:-TREND_CALLS], self.corrections[:-CORRECTIONS_KEPT]

    def _count_error(self, record: Record) -> None:
        text = record.error or record.outcome.replace("_", " ")
        shape = record.shape or text
        self.successes_in_a_row = 0
        if shape not in self.errors and len(self.errors) >= ERRORS_KEPT:
            del self.errors[min(self.errors, key=lambda each: self.errors[each][0])]
        self.errors[shape] = self.errors.get(shape, (0, ""))[0] + 1, text
        current = self.current_errors
        if shape not in current and len(current) >= ERRORS_KEPT:
            del current[min(current, key=lambda each: current[each].last)]
        earlier = current.get(shape) or ErrorCount(0, record.started, 0, "")
        current[shape] = ErrorCount(earlier.count + 1, earlier.first, record.started, text)


def _left_after(seconds: float) -> float:
    return float(0.5 ** (max(seconds, 0) / HALF_LIFE_SECONDS))


def unexcused_mistakes(stats: Mapping[str, ScoreStats]) -> list[tuple[float, str]]:
    """The mistakes that count against a tool because nobody has managed to call it since: when, and whose."""
    last_success = max((each.last_success for each in stats.values()), default=0)
    since = sorted((at, agent) for agent, each in stats.items() for at in each.mistakes if at > last_success)
    has_worked = any(each.good for each in stats.values())
    return since[EXCUSED_MISTAKES if has_worked else EXCUSED_MISTAKES_IF_NEVER_WORKED :]


def with_calls(weights: Weights, calls: Iterable[tuple[float, bool]], now: float) -> Weights:
    """The weights after more calls, each given as its time and whether it worked."""
    good, bad = weights
    for at, worked in calls:
        weight = _left_after(now - at)
        good, bad = good * FADE_PER_CALL + weight * worked, bad * FADE_PER_CALL + weight * (not worked)
    return good, bad


def latest_calls(stats: Iterable[ScoreStats]) -> list[tuple[float, bool]]:
    """The last calls of all these agents, oldest first: when each began, and whether it worked."""
    calls = sorted((call for each in stats for call in each.recent), key=lambda call: call[0])
    return [(milliseconds / 1000, worked) for milliseconds, worked in calls[-TREND_CALLS:]]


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
    good, bad, scores = 0.0, 0.0, []
    for _, worked in latest_calls(stats):
        good, bad = good * FADE_PER_CALL + worked, bad * FADE_PER_CALL + (not worked)
        scores.append(round(100 * estimate((good, bad))))
    return scores
