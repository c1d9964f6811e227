"""What a campaign has counted, and the checks that have failed."""

import sys
import threading
from collections import Counter, defaultdict

BREACHES_KEPT = 50


class Results:
    """Any thread may add to it. A breach is a failed check."""

    def __init__(self) -> None:
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.breaches: list[str] = []
        self._lock = threading.Lock()

    def count(self, kind: str, what: str, number: int = 1) -> None:
        with self._lock:
            self.counts[kind][what] += number

    def breach(self, kind: str, what: str) -> None:
        self.count(kind, "BREACHES")
        if len(self.breaches) < BREACHES_KEPT:
            self.breaches.append(f"{kind}: {what[:1000]}")
            print(f"BREACH in {self.breaches[-1]}", file=sys.stderr, flush=True)

    def table(self) -> str:
        rows = [
            f"| {kind} | {'; '.join(f'{what}: {number:,}' for what, number in sorted(counts.items()))} |"
            for kind, counts in sorted(self.counts.items())
        ]
        return "\n".join(["| kind | counts |", "|---|---|", *rows])
