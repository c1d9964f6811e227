"""Counts of this process's calls, for metrics. They are added in the recorder's thread."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

from toolscore.store.record import Record

BUCKET_SECONDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)


class CallCounters:
    """Counts calls by tool, agent and outcome, and keeps a histogram of their durations."""

    def __init__(self) -> None:
        self.by_tool: Counter[tuple[str, str, str]] = Counter()  # server, tool, outcome
        self.by_agent: Counter[tuple[str, str]] = Counter()  # agent, outcome
        self.durations: dict[tuple[str, str], list[float]] = {}  # a count for each bucket, and then the sum

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            key = (record.server, record.tool) if record.server else ("", "")  # callers must not invent labels
            self.by_tool[*key, record.outcome] += 1
            self.by_agent[record.agent, record.outcome] += 1
            if (durations := self.durations.get(key)) is None:
                durations = self.durations[key] = [0] * (len(BUCKET_SECONDS) + 2)
            durations[bisect_left(BUCKET_SECONDS, record.seconds)] += 1
            durations[-1] += record.seconds
