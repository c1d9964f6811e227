"""The sandbox's side of taking a checkpoint: finding what has changed, and sending its content to the gateway.

A file is read only if its status differs from the one in the last scan. The work is done on the event loop, in short
slices, because a workspace that is at its limit of processes can start no thread.
"""

import asyncio
import contextlib
import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import BinaryIO, TypeAlias

from toolscore.common.paths import DRAFT_PREFIX, PathRefused
from toolscore.common.workspace import BusyLock
from toolscore.sandbox.inside.watcher import FolderWatcher
from toolscore.sandbox.multiplexer import Channel, ChannelClosed, Message
from toolscore.sandbox.trees import (
    CHUNK_BYTES,
    NO_ROOM,
    TOO_LARGE,
    TOP,
    UNREADABLE,
    Entry,
    child_path,
    decode_tree,
    digest_of,
    encode_tree,
    framed,
    parent_path,
    read_frames,
)

Status: TypeAlias = tuple[int, int, int, int, int, int]  # the first six fields of an `Entry`

_MODE, _CTIME = 0, 3  # places in a `Status`
_LIST_PERMISSIONS = stat.S_IRUSR | stat.S_IXUSR
_SLICE_SECONDS = 0.005
_STALE_DRAFT_SECONDS = 3600
_MIN_WATCHED_ENTRIES = 1000  # a smaller workspace is scanned in a few milliseconds
_MAX_WORK = 100
_SEND_BYTES = 256 * 1024
_ABOVE_TOP = ""  # the path of a checkpoint's root tree
_status_of = attrgetter("st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino", "st_nlink")


@dataclass
class _Folder:
    """One folder, as a scan found it."""

    statuses: dict[str, Status] = field(default_factory=dict)
    entries: dict[str, Entry] = field(default_factory=dict)
    subfolders: set[str] = field(default_factory=set)
    doubtful: set[str] = field(default_factory=set)  # the names to examine again, even if their status is the same
    kept_bytes: int = 0
    digest: str = ""  # empty until the tree has been encoded
    own_status: Status | None = None  # while this stays the same, the folder has the same names in it

    def copy(self) -> "_Folder":
        """The last scan's folders must stay as they are, in case this scan fails."""
        return replace(
            self, entries=dict(self.entries), subfolders=set(self.subfolders), doubtful=set(self.doubtful), digest=""
        )

    def add(self, name: str, entry: Entry, *, is_settled: bool = True) -> None:
        self.entries[name] = entry
        if not entry.is_left_out:
            self.kept_bytes += entry.size
        if entry.is_left_out or not is_settled:
            self.doubtful.add(name)

    def remove(self, name: str) -> None:
        entry = self.entries.pop(name, None)
        if entry and not entry.is_left_out:
            self.kept_bytes -= entry.size
        self.subfolders.discard(name)
        self.doubtful.discard(name)


@dataclass
class _Snapshot:
    """The whole workspace, as a scan found it."""

    started_ns: int = 0
    entries: int = 0
    folders: dict[str, _Folder] = field(default_factory=dict)  # by path, each before those in it

    @property
    def root(self) -> str | None:
        return self.folders[_ABOVE_TOP].digest if self.folders else None

    @property
    def is_whole(self) -> bool:
        doubtful = (folder.entries.get(name) for folder in self.folders.values() for name in folder.doubtful)
        return not any(entry and entry.is_left_out for entry in doubtful)

    def is_settled(self, ctime_ns: int) -> bool:
        """Whether a later write to a file of this age must change its status. One in the same clock tick would not."""
        has_coarse_clock = ctime_ns % 10**7 == 0
        return ctime_ns < self.started_ns - (3 * 10**9 if has_coarse_clock else 2 * 10**7)


class Scanner:
    """Serves the `scan` and `load` requests, and remembers the last scan."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._last = _Snapshot()
        self._watcher: FolderWatcher | None = None
        self._watched: _Snapshot | None = None  # a scan during which the watcher was given every folder
        self._lock = asyncio.Lock()  # a pod may have several gateways

    async def scan(self, channel: Channel, request: Message) -> Message:
        """Send the objects that the checkpoint `base` lacks, and answer with the new root."""
        async with self._lock:
            last = self._last if request["base"] else _Snapshot()
            if last.root != request["base"]:
                return {"needs_base": True}
            work = BusyLock.holders()[
                :_MAX_WORK
            ]  # what ends after this may still change files that the scan has passed
            if self._watcher is None and last.entries > _MIN_WATCHED_ENTRIES:
                self._watcher = FolderWatcher(self._root, len(last.folders))
            is_watched, self._watched = last is self._watched, None
            has_changed = self._watcher is None or self._watcher.has_seen_change()
            if has_changed or not (is_watched and request["may_skip"]):
                last = await _Scan(self._root, last, request, channel, self._watcher, is_watched=is_watched).run()
            self._last = last
            self._watched = last if self._watcher else None
            return {"root": last.root, "scanned_ns": last.started_ns, "is_whole": last.is_whole, "work": work}

    async def load(self, channel: Channel, request: Message) -> Message:
        """Take the trees of a stored checkpoint as the last scan, so that a restart does not read every file again."""
        trees = {digest_of(data): data async for data in read_frames(channel)}
        snapshot = _Snapshot(request["scanned_ns"])
        pending = [(_ABOVE_TOP, request["base"])]
        for path, digest in pending:
            folder = snapshot.folders[path] = _Folder(digest=digest)
            for name, entry in decode_tree(trees[digest]).items():
                folder.statuses[name] = entry[:6]  # a folder's has only its mode, so the next scan examines it
                folder.add(name, entry, is_settled=snapshot.is_settled(entry.ctime_ns))
                if entry.tree:
                    pending.append((child_path(path, name), entry.tree))
            await asyncio.sleep(0)
        self._last = snapshot
        return {}


class _Scan:
    """One scan. It lists the folders, then reads the files that have changed, and then encodes the changed trees."""

    def __init__(
        self,
        root: str,
        last: _Snapshot,
        request: Message,
        channel: Channel,
        watcher: FolderWatcher | None,
        *,
        is_watched: bool,
    ) -> None:
        """`is_watched` says that the watcher already has the folders of the `last` scan."""
        self._watcher = watcher
        self._is_watched = is_watched
        self._root = root
        self._last = last
        self._request = request
        self._channel = channel
        self._snapshot = _Snapshot(time.time_ns())
        self._unread: list[tuple[int, str, str]] = []  # the size, folder and name of each file to be read
        self._outdated: set[str] = set()  # the folders with a subfolder whose tree has changed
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
        top_status = _status_of(os.stat(self._root))
        folders[_ABOVE_TOP] = self._compare(_ABOVE_TOP, {TOP: top_status})
        pending = [(TOP, top_status)]
        for path, status in pending:
            try:
                if status[_MODE] & _LIST_PERMISSIONS != _LIST_PERMISSIONS:
                    modes_to_put_back.enter_context(_permitted(self._full_path(path), status[_MODE], _LIST_PERMISSIONS))
                names = self._known_names(path, status)
                if self._watcher and (names is None or not self._is_watched):
                    self._watcher.watch(self._full_path(path))
                statuses = list_folder(self._full_path(path), names)
            except OSError:
                if path == TOP:
                    raise
                self._outdated.add(parent_path(path))
                continue
            self._snapshot.entries += len(statuses)
            if self._snapshot.entries > self._request["max_entries"]:
                raise PathRefused(f"it has more than {self._request['max_entries']:,} files and folders")
            folder = folders[path] = self._compare(path, statuses)
            folder.own_status = status if self._snapshot.is_settled(status[_CTIME]) else None
            for name in folder.subfolders:
                pending.append((child_path(path, name), statuses[name]))
            if time.monotonic() > self._slice_ends:
                await self._pause()

    def _known_names(self, path: str, status: Status) -> Iterable[str] | None:
        last = self._last.folders.get(path)
        return last.statuses if last and last.own_status == status else None

    def _compare(self, path: str, statuses: dict[str, Status]) -> _Folder:
        """The last scan's folder if nothing in it has changed, and otherwise a copy without what has changed."""
        last = self._last.folders.get(path) or _Folder()
        if last.digest and last.statuses == statuses and not last.doubtful:
            return last
        folder = last.copy()
        folder.statuses = statuses
        changed = {name for name, status in statuses.items() if last.statuses.get(name) != status}
        for name in changed | last.doubtful | (last.statuses.keys() - statuses.keys()):
            folder.remove(name)
            if name not in statuses or child_path(path, name) in self._request["excluded"]:
                continue
            entry = Entry(*statuses[name])
            if name.startswith(DRAFT_PREFIX):
                folder.doubtful.add(name)
                self._remove_if_stale(child_path(path, name), entry)
            elif entry.is_folder:
                folder.subfolders.add(name)
            elif stat.S_ISREG(entry.mode) or stat.S_ISLNK(entry.mode):
                self._unread.append((entry.size, path, name))
            else:
                folder.add(name, entry)
        return folder

    async def _read_files(self) -> None:
        """The smallest files are read first, so that the largest are the ones for which there is no room."""
        folders = self._snapshot.folders
        room = self._request["max_bytes"] - sum(each.kept_bytes for each in folders.values())
        for size, path, name in sorted(self._unread):
            folder = folders[path]
            entry = Entry(*folder.statuses[name])
            try:
                if size > self._request["max_file_bytes"]:
                    entry = entry._replace(content=TOO_LARGE)
                elif size > max(room, 0):
                    entry = entry._replace(content=NO_ROOM)
                else:
                    entry = await self._read_file(path, name, entry)
                    room -= size
            except ChannelClosed:
                raise
            except FileNotFoundError:
                folder.doubtful.add(name)
                continue
            except OSError:
                entry = entry._replace(content=UNREADABLE)
            folder.add(name, entry, is_settled=self._snapshot.is_settled(entry.ctime_ns))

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
            if folder.digest and path not in self._outdated:
                continue
            if folder.digest:
                folder = folders[path] = folder.copy()
            for name in folder.subfolders:
                inner = folders.get(child_path(path, name))
                folder.add(name, Entry(folder.statuses[name][_MODE], content=inner.digest if inner else UNREADABLE))
            last = self._last.folders.get(path)
            if last and last.entries == folder.entries:
                folder.digest = last.digest
                continue
            data = encode_tree(folder.entries)
            folder.digest = digest_of(data)
            self._outdated.add(_ABOVE_TOP if path == TOP else parent_path(path))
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


def list_folder(path: str, names: Iterable[str] | None = None) -> dict[str, Status]:
    """The status of each entry, by its name. If the `names` are known, the folder itself is not read."""
    statuses = {}
    # With a descriptor, the kernel need not walk down the path for each entry. Windows has none for a folder.
    descriptor: int | None = None
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    prefix = f"{path}/" if descriptor is None else ""
    try:
        for name in os.listdir(prefix or descriptor) if names is None else names:
            try:  # noqa: SIM105 (`suppress` would slow every scan)
                statuses[name] = _status_of(os.lstat(prefix + name, dir_fd=descriptor))
            except FileNotFoundError:
                pass
    finally:
        if descriptor is not None:
            os.close(descriptor)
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
    with _permitted(path, mode, stat.S_IRUSR):
        return open(path, "rb", opener=lambda name, own_flags: os.open(name, own_flags | flags))


@contextlib.contextmanager
def _permitted(path: str, mode: int, needed: int) -> Iterator[None]:
    """Give the owner these permissions, for the length of the block."""
    if mode & needed == needed:
        yield
        return
    os.chmod(path, stat.S_IMODE(mode) | needed)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.chmod(path, stat.S_IMODE(mode))
