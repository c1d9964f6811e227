"""The free space of one file system, and the part of it that no sandbox may take."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

from toolscore.sandbox.inside.disk_usage import ENTRY_BYTES

MAX_RESERVE_BYTES = 2 * 2**30
_BYTES_PER_INODE = 16384  # as ext4 is usually made


class FreeSpace:
    """One file system's free space.

    The agent that uses the most may not write into the last `reserve` bytes, and no agent into the last `floor` bytes.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes = self._inodes = 0
        self.free = self.reserve = self.floor = 0
        self.lost = self.gained = 0  # the sums of all falls and of all rises
        self.poll()

    @property
    def room(self) -> int:
        """The most that one file may take. That stops a little inside the reserve, where the disk counts as low."""
        return max(self.free - self.reserve * 9 // 10, (self.free - self.floor) // 2, 0)

    def poll(self) -> None:
        with contextlib.suppress(OSError):  # a project's folder may have been removed
            total, free, inodes = self._read()
            for change in (free - self._bytes, ((inodes or 0) - self._inodes) * ENTRY_BYTES):
                self.gained += max(change, 0)
                self.lost += max(-change, 0)
            self._bytes, self._inodes = free, inodes or 0
            self.free = free if inodes is None else min(free, inodes * _BYTES_PER_INODE)
            self.reserve = min(MAX_RESERVE_BYTES, total // 5)
            self.floor = self.reserve // 8

    def _read(self) -> tuple[int, int, int | None]:
        """Its size, its free bytes, and its free inodes if it has a fixed number of them."""
        if sys.platform != "linux":
            usage = shutil.disk_usage(self._path)
            return usage.total, usage.free, None
        status = os.statvfs(self._path)
        inodes = status.f_favail if status.f_files else None
        return status.f_blocks * status.f_frsize, status.f_bavail * status.f_frsize, inodes
