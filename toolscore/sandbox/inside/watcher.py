"""Knowing that nothing in a large workspace has changed, without looking at every file.

inotify misses a write through a memory mapping, or through a hard link that lies elsewhere. So it only spares the scan
before a call, and the scan after a call always looks at every file.
"""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

# On any other, such as a folder that is shared with a virtual machine, not every change causes an event.
_LOCAL_FILE_SYSTEMS = frozenset({"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "tmpfs"})
# IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE and IN_DELETE
_EVENTS = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200
_SHARE_OF_WATCHES = 0.1  # of the user's limit, which editors and development servers need too


class FolderWatcher:
    """Notices changes in the folders that it is given, through inotify. Wherever that fails, it reports a change."""

    def __init__(self, root: str, folders: int) -> None:
        """`folders` is about how many it will be given."""
        self._descriptor: int | None = None
        self._max_watches = 0
        if sys.platform == "linux":
            with contextlib.suppress(OSError, ValueError):
                limit = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
                self._max_watches = int(limit * _SHARE_OF_WATCHES)
                if folders <= self._max_watches and _is_local(root):
                    self._libc = ctypes.CDLL(None)
                    descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
                    self._descriptor = descriptor if descriptor >= 0 else None

    def watch(self, folder: str) -> None:
        """Call this before listing the folder."""
        if sys.platform == "linux" and self._descriptor is not None:
            number = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), _EVENTS)
            if not 0 <= number <= self._max_watches:
                self.close()

    def has_seen_change(self) -> bool:
        """Whether anything may have changed since the last time that this was asked."""
        if self._descriptor is None:
            return True
        has_events = False
        with contextlib.suppress(BlockingIOError):
            for _ in range(64):  # which is enough to empty a full queue, and ends under a flood
                has_events = bool(os.read(self._descriptor, 2**16))
        return has_events

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _is_local(root: str) -> bool:
    """Whether the folder, and every mount inside it, is on a local file system."""
    lines = Path("/proc/self/mounts").read_text(errors="replace").splitlines()
    types = {Path(fields[1]): fields[2] for fields in map(str.split, lines)}
    own_mount = next(each for each in (Path(root), *Path(root).parents, None) if each is None or each in types)
    inner = [kind for path, kind in types.items() if path == own_mount or path.is_relative_to(root)]
    # That file spells a space in a path differently, so such a mount could not be found.
    return " " not in root and bool(inner) and _LOCAL_FILE_SYSTEMS.issuperset(inner)
