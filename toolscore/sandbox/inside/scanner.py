"""The sandbox's side of taking a checkpoint: finding what has changed, and sending its content to the gateway.

A file is read only if its status differs from the one in the last scan. The work is done on the event loop, in short
slices, because a workspace that is at its limit of processes can start no thread.
"""

import asyncio
import contextlib
import os
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import BinaryIO, TypeAlias

from toolscore.common.paths import DRAFT_PREFIX, PathRefused
from toolscore.sandbox.multiplexer import Channel, Message
from toolscore.sandbox.trees import (
    CHUNK_BYTES,
    TOO_LARGE,
    TOP,
    UNREADABLE,
    Entry,
    child_path,
    decode_tree,
    digest_of,
    encode_tree,
    framed,
    read_frames,
)

Status: TypeAlias = tuple[int, int, int, int, int, int]  # the first six fields of an `Entry`

_SLICE_SECONDS = 0.005
_STALE_DRAFT_SECONDS = 3600
_SEND_BYTES = 256 * 1024
_ABOVE_TOP = ""  # the path of a checkpoint's root tree
_status_of = attrgetter("st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino", "st_nlink")


@dataclass
class _Folder:
    """One folder, as a scan found it."""

    statuses: dict[str, Status]
    entries: dict[str, Entry]
    subfolders: list[str]
    digest: str = ""  # empty until the tree has been encoded
    kept_bytes: int = 0
    has_left_out: bool = False
    newest_ctime_ns: int = 0

    def summarize(self) -> None:
        entries = self.entries.values()
        kept = [each.size for each in entries if not each.is_left_out]
        self.kept_bytes = sum(kept)
        self.has_left_out = len(kept) < len(entries)
        self.newest_ctime_ns = max((each.ctime_ns for each in entries), default=0)


@dataclass
class _Snapshot:
    """The whole workspace, as a scan found it."""

    started_ns: int = 0
    folders: dict[str, _Folder] = field(default_factory=dict)  # by path, each before those in it

    @property
    def root(self) -> str | None:
        return self.folders[_ABOVE_TOP].digest if self.folders else None

    def is_settled(self, ctime_ns: int) -> bool:
        """Whether a later write to a file of this age must change its status. One in the same clock tick would not."""
        has_coarse_clock = ctime_ns % 10**7 == 0
        return ctime_ns < self.started_ns - (3 * 10**9 if has_coarse_clock else 2 * 10**7)


class Scanner:
    """Serves the `scan` and `load` requests, and remembers the last scan."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._last = _Snapshot()

    async def scan(self, channel: Channel, request: Message) -> Message:
        """Send the objects that the checkpoint `base` lacks, and answer with the new root."""
        last = self._last if request["base"] else _Snapshot()
        if last.root != request["base"]:
            return {"needs_base": True}
        self._last = await _Scan(self._root, last, request, channel).run()
        return {"root": self._last.root, "scanned_ns": self._last.started_ns}

    async def load(self, channel: Channel, request: Message) -> Message:
        """Take the trees of a stored checkpoint as the last scan, so that a restart does not read every file again."""
        trees = {digest_of(data): data async for data in read_frames(channel)}
        snapshot = _Snapshot(request["scanned_ns"])
        pending = [(_ABOVE_TOP, request["base"])]
        for path, digest in pending:
            folder = snapshot.folders[path] = _Folder({}, decode_tree(trees[digest]), [], digest)
            folder.summarize()
            pending += [(child_path(path, name), each.tree) for name, each in folder.entries.items() if each.tree]
            await asyncio.sleep(0)
        self._last = snapshot
        return {}


class _Scan:
    """One scan. It lists the folders, then reads the files that have changed, and then encodes the changed trees."""

    def __init__(self, root: str, last: _Snapshot, request: Message, channel: Channel) -> None:
        self._root = root
        self._last = last
        self._request = request
        self._channel = channel
        self._snapshot = _Snapshot(time.time_ns())
        self._unread: list[tuple[int, str, str]] = []  # the size, folder and name of each file to be read
        self._unsent = bytearray()
        self._slice_ends = time.monotonic() + _SLICE_SECONDS

    async def run(self) -> _Snapshot:
        with contextlib.ExitStack() as modes_to_put_back:
            await self._list_folders(modes_to_put_back)
            await self._read_files()
        await self._encode_trees()
        if self._unsent:
            await self._channel.send(bytes(self._unsent))
        return self._snapshot

    async def _list_folders(self, modes_to_put_back: contextlib.ExitStack) -> None:
        folders = self._snapshot.folders
        folders[_ABOVE_TOP] = self._compare(_ABOVE_TOP, {TOP: _status_of(os.stat(self._root))})
        pending = [(TOP, folders[_ABOVE_TOP].statuses[TOP][0])]
        entries = 0
        for path, mode in pending:
            try:
                modes_to_put_back.enter_context(_readable(self._full_path(path), mode))
                statuses = list_folder(self._full_path(path))
            except OSError:
                if path == TOP:
                    raise
                continue
            entries += len(statuses)
            if entries > self._request["max_entries"]:
                raise PathRefused(f"it has more than {self._request['max_entries']:,} files and folders")
            folder = folders[path] = self._compare(path, statuses)
            pending += [(child_path(path, name), statuses[name][0]) for name in folder.subfolders]
            if time.monotonic() > self._slice_ends:
                await self._pause()

    def _compare(self, path: str, statuses: dict[str, Status]) -> _Folder:
        """The last scan's folder if nothing in it has changed, and otherwise a new one."""
        last = self._last.folders.get(path)
        if last and last.statuses == statuses and not last.has_left_out and self._last.is_settled(last.newest_ctime_ns):
            return last
        last_entries = last.entries if last else {}
        folder = _Folder(statuses, {}, [])
        for name, status in statuses.items():
            known = last_entries.get(name)
            if known and known[:6] == status and not known.is_left_out and self._last.is_settled(known.ctime_ns):
                folder.entries[name] = known
            elif name.startswith(DRAFT_PREFIX):
                self._remove_if_stale(child_path(path, name), Entry(*status))
            elif child_path(path, name) in self._request["excluded"]:
                continue
            elif stat.S_ISDIR(status[0]):
                folder.subfolders.append(name)
            elif stat.S_ISREG(status[0]) or stat.S_ISLNK(status[0]):
                self._unread.append((status[1], path, name))
            else:
                folder.entries[name] = Entry(*status)
        return folder

    async def _read_files(self) -> None:
        """The smallest files are read first, so that the largest are the ones for which there is no room."""
        if not self._unread:
            return
        folders = self._snapshot.folders
        room = self._request["max_bytes"]
        for folder in folders.values():
            room -= folder.kept_bytes if folder.digest else _kept_bytes(folder.entries)
        for size, path, name in sorted(self._unread):
            folder = folders[path]
            entry = Entry(*folder.statuses[name])
            try:
                if size > max(0, min(room, self._request["max_file_bytes"])):
                    folder.entries[name] = entry._replace(content=TOO_LARGE)
                else:
                    folder.entries[name] = await self._read_file(path, name, entry)
                    room -= size
            except FileNotFoundError:
                del folder.statuses[name]
            except OSError:
                if self._channel.closed.done():
                    raise
                folder.entries[name] = entry._replace(content=UNREADABLE)

    async def _read_file(self, folder: str, name: str, entry: Entry) -> Entry:
        """If the file changes meanwhile, the entry has its earlier status, and so the next scan reads it again."""
        last = self._last.folders.get(folder)
        stored = set(last.entries[name].chunks) if last and name in last.entries else set()
        digests = []
        size = 0
        for chunk in _chunks_of(self._full_path(child_path(folder, name)), entry):
            size += len(chunk)
            digests.append(digest := digest_of(chunk))
            if digest not in stored:
                stored.add(digest)
                await self._send(chunk)
            if time.monotonic() > self._slice_ends:
                await self._pause()
        return entry._replace(size=size, content=",".join(digests))

    async def _encode_trees(self) -> None:
        folders = self._snapshot.folders
        for path, folder in reversed(folders.items()):
            subfolders = {}
            for name in folder.subfolders:
                inner = folders.get(child_path(path, name))
                subfolders[name] = Entry(folder.statuses[name][0], content=inner.digest if inner else UNREADABLE)
            if folder.digest and subfolders.items() <= folder.entries.items():
                continue
            # This is a copy, because the last scan must stay as it is in case this one fails.
            folder = folders[path] = _Folder(folder.statuses, folder.entries | subfolders, folder.subfolders)
            folder.summarize()
            last = self._last.folders.get(path)
            if last and last.entries == folder.entries:
                folder.digest = last.digest
                continue
            data = encode_tree(folder.entries)
            folder.digest = digest_of(data)
            await self._send(data)

    async def _send(self, data: bytes) -> None:
        self._unsent += framed(data)
        if len(self._unsent) >= _SEND_BYTES:
            unsent, self._unsent = self._unsent, bytearray()
            await self._channel.send(bytes(unsent))

    async def _pause(self) -> None:
        """Let the supervisor relay the servers' messages."""
        await asyncio.sleep(0)
        self._slice_ends = time.monotonic() + _SLICE_SECONDS

    def _remove_if_stale(self, path: str, draft: Entry) -> None:
        if draft.mtime_ns < self._snapshot.started_ns - _STALE_DRAFT_SECONDS * 10**9:
            with contextlib.suppress(OSError):
                os.unlink(self._full_path(path))

    def _full_path(self, path: str) -> str:
        return self._root if path == TOP else f"{self._root}/{path}"


def _kept_bytes(entries: dict[str, Entry]) -> int:
    return sum(each.size for each in entries.values())


def list_folder(path: str) -> dict[str, Status]:
    """The status of each entry, by its name."""
    if os.listdir not in os.supports_fd:
        return _statuses_in(path, None)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        return _statuses_in("", descriptor)  # which spares the kernel a walk down the path for each entry
    finally:
        os.close(descriptor)


def _statuses_in(path: str, descriptor: int | None) -> dict[str, Status]:
    statuses = {}
    prefix = path and f"{path}/"
    for name in os.listdir(path if descriptor is None else descriptor):
        try:  # noqa: SIM105 (`suppress` would double the time of a scan)
            statuses[name] = _status_of(os.lstat(prefix + name, dir_fd=descriptor))
        except FileNotFoundError:
            pass
    return statuses


def _chunks_of(path: str, entry: Entry) -> Iterator[bytes]:
    if stat.S_ISLNK(entry.mode):
        yield os.fsencode(os.readlink(path))
        return
    left = entry.size
    if left:
        with _open(path, entry.mode) as file:
            while left and (chunk := file.read(min(left, CHUNK_BYTES))):
                left -= len(chunk)
                yield chunk


def _open(path: str, mode: int) -> BinaryIO:
    """The file may have been replaced since it was listed, so this follows no link and waits for no pipe."""
    flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    with _readable(path, mode):
        return open(path, "rb", opener=lambda name, own_flags: os.open(name, own_flags | flags))


@contextlib.contextmanager
def _readable(path: str, mode: int) -> Iterator[None]:
    """Give the owner the permission to read, for the length of the block."""
    needed = stat.S_IRUSR | stat.S_IXUSR if stat.S_ISDIR(mode) else stat.S_IRUSR
    if mode & needed == needed:
        yield
        return
    os.chmod(path, stat.S_IMODE(mode) | needed)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.chmod(path, stat.S_IMODE(mode))
