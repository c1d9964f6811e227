"""The sandbox's side of its disk cap: measuring its files, and limiting the size of those that processes write."""

import asyncio
import contextlib
import os
import re
import signal
import stat
import sys
import time
from collections.abc import Container, Iterator

from toolscore.sandbox.multiplexer import Channel, Message

ENTRY_BYTES = 4096  # the least that a file counts for, because even an empty one takes an inode
_LONG_PATH = 3000
_ENTRIES_PER_TURN = 200


async def measure(channel: Channel, request: Message) -> Message:
    """The bytes on disk under the `roots`, with the deleted files that are still open, and the largest file's size."""
    began = time.thread_time()
    total = largest = 0
    counted = set()
    skipped = {*request["skipped"], *_foreign_mounts(request["roots"][0])}
    for index, status in enumerate(_files(request["roots"], skipped), 1):
        if index % _ENTRIES_PER_TURN == 0:
            await asyncio.sleep(0)
        if status.st_nlink != 1 and not stat.S_ISDIR(status.st_mode):  # it may be found again
            if (status.st_dev, status.st_ino) in counted:
                continue
            counted.add((status.st_dev, status.st_ino))
        total += max(status.st_blocks * 512, ENTRY_BYTES)
        largest = max(largest, status.st_size)
    return {"bytes": total, "largest": largest, "cpu_ms": round((time.thread_time() - began) * 1000)}


def _foreign_mounts(workspace: str) -> Iterator[str]:
    """The mount points, except the writable ones in the workspace, which pin folders of its own."""
    with open("/proc/self/mounts", "rb") as mounts:
        for _, escaped, _, options, *_ in map(bytes.split, mounts):
            path = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped))
            if not (path.startswith(f"{workspace}/") and options.startswith(b"rw")):
                yield path


def _files(roots: list[str], skipped: set[str]) -> Iterator[os.stat_result]:
    for root in roots:
        folders = [_entries(root, os.lstat(root))]
        while folders:
            path, status = next(folders[-1], ("", None))
            if status is None:
                folders.pop()
            elif path not in skipped:
                yield status
                if stat.S_ISDIR(status.st_mode):
                    folders.append(_entries(path, status))
    yield from _deleted_files()


def _entries(folder: str, status: os.stat_result) -> Iterator[tuple[str, os.stat_result]]:
    """Neither a folder's depth nor its permissions hide it, unless it is another user's."""
    if sys.platform != "linux":
        raise NotImplementedError
    with contextlib.ExitStack() as stack, contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        if status.st_mode & 0o500 != 0o500 and status.st_uid == os.getuid():
            with contextlib.suppress(OSError):  # it is mounted read-only
                os.chmod(folder, status.st_mode | 0o500)
                stack.callback(_restore_mode, folder, status.st_mode)
        if len(os.fsencode(folder)) > _LONG_PATH:
            descriptor = os.open(folder, os.O_PATH)
            stack.callback(os.close, descriptor)
            folder = f"/proc/self/fd/{descriptor}"
        for name in os.listdir(folder):
            try:
                yield f"{folder}/{name}", os.lstat(f"{folder}/{name}")
            except FileNotFoundError:
                continue


def _restore_mode(folder: str, mode: int) -> None:
    with contextlib.suppress(OSError):
        os.chmod(folder, mode)


def _deleted_files() -> Iterator[os.stat_result]:
    for pid in _other_processes():
        with contextlib.suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    target = os.readlink(link := f"/proc/{pid}/fd/{name}")
                    is_on_disk = target.endswith(" (deleted)") and not target.startswith(("/memfd:", "/dev/"))
                    if is_on_disk and (status := os.stat(link)).st_nlink == 0:
                        yield status


def _other_processes() -> list[int]:
    assert os.getpid() == 1, "Outside a sandbox, these would be the user's own processes."
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


class FileSizeLimit:
    """The RLIMIT_FSIZE of every process but the supervisor, whose own writes the gateway counts."""

    def __init__(self, servers: Container[int]) -> None:
        self._servers = servers
        self._soft: int | None = None
        self._hard: int | None = None

    async def change(self, channel: Channel, request: Message) -> Message:
        """With `kill`, this also kills all that the servers have started."""
        self._soft, self._hard = request["soft"], request["hard"]
        for _ in range(2):  # the second finds what was forked during the first
            for pid in _other_processes():
                self.apply_to(pid)
                if request["kill"] and pid not in self._servers:
                    _kill(pid)
        return {}

    def apply_to(self, pid: int) -> None:
        if self._soft is None or sys.platform != "linux":
            return
        import resource

        with contextlib.suppress(OSError):
            _, present = resource.prlimit(pid, resource.RLIMIT_FSIZE)
            limits = [each for each in (present, self._hard) if each is not None and each != resource.RLIM_INFINITY]
            hard = min(limits, default=resource.RLIM_INFINITY)
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (min([self._soft, *limits]), hard))


def _kill(pid: int) -> None:
    if sys.platform != "linux":
        raise NotImplementedError
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)
