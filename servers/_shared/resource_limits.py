"""Noticing that the workspace has hit a limit, which otherwise shows only as a kill or a failed fork."""

import contextlib
import os
import re

from toolscore.common.workspace import WorkspaceEnv

_MEMORY = ("memory.events", "memory/memory.oom_control")  # as cgroups 2 and 1 have them
_PROCESSES = ("pids.events", "pids/pids.events")
_COUNT = re.compile(rb"^(?:oom_kill|max) (\d+)", re.MULTILINE)


class ResourceLimits:
    """Reads the cgroup's counters of out-of-memory kills and refused forks."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self._counters: list[tuple[int, str]] = []
        if env.memory_mb:
            memory = f"The workspace ran out of its {env.memory_mb} MB of memory, and a process was killed."
            processes = f"The workspace hit its cap of {env.max_processes} processes and threads."
            self._open(_MEMORY, f"{memory} Work on less data at a time.")
            self._open(_PROCESSES, f"{processes} Run fewer at once.")

    def counts(self) -> list[bytes]:
        # The last match counts, because memory.events has a "max" of its own before "oom_kill".
        return [b"".join(_COUNT.findall(os.pread(each, 1024, 0))[-1:]) for each, _ in self._counters]

    def hit_since(self, earlier: list[bytes]) -> list[str]:
        """A message for each limit that was hit since `counts` returned `earlier`."""
        return [text for (_, text), old, new in zip(self._counters, earlier, self.counts(), strict=True) if old != new]

    def _open(self, names: tuple[str, ...], text: str) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                self._counters.append((os.open(f"/sys/fs/cgroup/{name}", os.O_RDONLY), text))


def raise_oom_score() -> None:
    """Called in a child, so that when memory runs out it is killed before the server that has to report it."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:  # noqa: PTH123
        file.write("1000")
