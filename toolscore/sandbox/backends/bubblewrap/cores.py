"""The CPU cap where no cgroup can hold it: each sandbox runs on only a few of the machine's cores."""

import math
import os
import sys
from collections import Counter


def usable_cores() -> list[int]:
    if sys.platform != "linux":
        raise NotImplementedError
    return sorted(os.sched_getaffinity(0))


class CoreAssignments:
    """Spreads sandboxes evenly over the cores."""

    def __init__(self) -> None:
        self._sandboxes = Counter[int]()  # on each core

    def take(self, cpus: float) -> list[int]:
        """The cores for one sandbox, or none if its cap allows it all of them."""
        cores = sorted(usable_cores(), key=lambda core: self._sandboxes[core])
        chosen = cores[: math.ceil(cpus)] if math.ceil(cpus) < len(cores) else []
        self._sandboxes.update(chosen)
        return chosen

    def give_back(self, cores: list[int]) -> None:
        self._sandboxes.subtract(cores)
