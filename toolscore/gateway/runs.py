"""Labels for the runs that callers do not label themselves."""

import os
import time

IDLE_SECONDS = 30 * 60
_SWEEP_ABOVE = 10_000


class Runs:
    def __init__(self) -> None:
        self._current: dict[str, tuple[str, float]] = {}

    def resume(self, owner: str, label: str, last_call: float) -> None:
        self._current[owner] = label, last_call

    def label(self, owner: str, now: float) -> str:
        label, last_call = self._current.get(owner) or ("", now)
        if not label or now - last_call > IDLE_SECONDS:
            label = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
            if len(self._current) > _SWEEP_ABOVE:
                self._current = {key: run for key, run in self._current.items() if now - run[1] <= IDLE_SECONDS}
        self._current[owner] = label, now
        return label
