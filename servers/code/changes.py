"""Finding the files that a cell made or changed."""

import contextlib
import os
import sys
import time
from pathlib import Path

from toolscore.common.text import file_size

MAX_ENTRIES = 5000  # looked at, nearest the top first, so that a large project does not slow every cell
MAX_NAMED = 20
_SKIPPED_FOLDERS = frozenset({"node_modules", "__pycache__", "site-packages"})
_COARSE_CLOCK = 5


def file_time() -> int:
    """The time by the clock that stamps files, which on Linux lags the precise one."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(_COARSE_CLOCK)
    return time.time_ns()


class FileChanges:
    """Reports the files in a workspace that have changed since a given time."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._reported: set[tuple[str, int, int]] = set()  # that clock may not have moved since the last cell

    def since(self, moment: int) -> list[str]:
        folders = [self._root]
        changed = []
        left = MAX_ENTRIES
        for folder in folders:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    left -= 1
                    if left < 0:
                        break
                    if entry.is_dir(follow_symlinks=False):
                        if not (entry.name.startswith(".") or entry.name in _SKIPPED_FOLDERS):
                            folders.append(entry.path)
                    elif (status := entry.stat(follow_symlinks=False)).st_ctime_ns >= moment:
                        changed.append((entry.path[len(self._root) + 1 :], status.st_size, status.st_ctime_ns))
            if left < 0:
                break
        new = sorted(set(changed) - self._reported)
        self._reported = set(changed)
        if not new:
            return []
        named = ", ".join(f"{name} ({file_size(size)})" for name, size, _ in new[:MAX_NAMED])
        if len(new) > MAX_NAMED:
            named += f", and {len(new) - MAX_NAMED:,} more"
        elif left < 0:
            named += ", perhaps more"
        return [f"Files written: {named}"]
