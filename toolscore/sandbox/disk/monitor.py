"""Watching the disks of all of a gateway's sandboxes."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

from toolscore.common.owners import agent_of
from toolscore.common.tasks import Background
from toolscore.common.threads import in_thread
from toolscore.sandbox.disk.cap import DiskCap
from toolscore.sandbox.disk.free_space import FreeSpace
from toolscore.sandbox.disk.record import DiskRecord, read_record
from toolscore.sandbox.multiplexer import Multiplexer
from toolscore.sandbox.spec import SandboxSpec
from toolscore.sandbox.storage.base import FolderLease
from toolscore.sandbox.storage.folders import WorkspaceFolders

POLL_SECONDS = 0.1
BUSY_POLL_SECONDS = 0.02  # while a disk loses more than `_BUSY_BYTES` between two polls
_BUSY_BYTES = 2**20
_RECORDS_SECONDS = 2.0


class DiskMonitor:
    """Polls the free space of the disks that sandboxes write to, and has each cap checked when that is due."""

    def __init__(self, home: Path, folders: WorkspaceFolders) -> None:
        self._home = home
        self._folders = folders
        self._disks: dict[Path, FreeSpace] = {}
        self._caps: set[DiskCap] = set()
        self._seen_projects: set[Path] = set()
        self._recorded: dict[str, int] = {}  # the bytes of each workspace, read only while a disk is low
        self._recorded_at = 0.0
        self._background = Background()

    def watch(
        self, spec: SandboxSpec, lease: FolderLease, multiplexer: Multiplexer, stop: Callable[[str], Awaitable[None]]
    ) -> DiskCap:
        """Start holding a running sandbox to its cap. `stop` takes the cause."""
        folders = lease.folders
        paths = [self._home, folders.files] if folders.is_project else [self._home]
        for path in paths:
            if path not in self._disks:
                self._disks[path] = FreeSpace(path)
        # Each launch takes a project as it finds it, because its user may have added to it.
        is_first_use = folders.is_project and folders.files not in self._seen_projects
        if is_first_use:
            self._seen_projects.add(folders.files)
        disks = [self._disks[path] for path in paths]
        cap = DiskCap(spec, lease, multiplexer, disks, self._usage_if_largest, stop, ignores_saved_record=is_first_use)
        self._caps.add(cap)
        if not self._background.tasks:
            self._background.spawn(self._poll())
        return cap

    async def forget(self, cap: DiskCap) -> None:
        self._caps.discard(cap)
        await cap.close()
        self._recorded_at = 0

    async def close(self) -> None:
        await self._background.close()

    async def _poll(self) -> None:
        last_lost = 0
        while True:
            lost = gained = 0
            for disk in self._disks.values():
                disk.poll()
                lost, gained = lost + disk.lost, gained + disk.gained
            now = time.monotonic()
            for cap in self._caps:
                cap.check_if_due(lost + gained, now)
            is_busy, last_lost = lost > last_lost + _BUSY_BYTES, lost
            await asyncio.sleep(BUSY_POLL_SECONDS if is_busy else POLL_SECONDS)

    async def _usage_if_largest(self, asking: DiskCap) -> int:
        """The bytes in all the workspaces of this sandbox's agent, or 0 if another agent has more."""
        if time.monotonic() > self._recorded_at + _RECORDS_SECONDS:
            self._recorded = await in_thread(self._read_records)
            self._recorded_at = time.monotonic()
        held = Counter[str]()
        for owner, used in (self._recorded | {_owner_of(cap): cap.used for cap in self._caps}).items():
            held[agent_of(owner)] += used
        own = held[agent_of(_owner_of(asking))]
        return own if own >= max(held.values(), default=0) else 0

    def _read_records(self) -> dict[str, int]:
        folders = self._folders
        return {owner: (read_record(folders.folder(owner)) or DiskRecord()).used for owner in folders.owners()}


def _owner_of(cap: DiskCap) -> str:
    """A server's sandbox counts as an agent of its own."""
    return cap.owner or f"{id(cap)}/"
