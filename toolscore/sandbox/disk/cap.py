"""One sandbox's disk cap.

Quotas take root, so the sandbox's supervisor measures its files instead. A sandbox cannot have grown by more than its
disk has lost, so it is measured only when that loss comes near the room that it had. When it is full, a limit on the
size of files makes writes fail, while deleting still works. If it grows all the same, its processes are killed.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from msgspec.structs import replace

from toolscore.common.errors import Failure
from toolscore.common.threads import in_thread
from toolscore.sandbox.disk.free_space import FreeSpace
from toolscore.sandbox.disk.record import DiskRecord, read_record, write_record
from toolscore.sandbox.mounts import HOME, WORKSPACE
from toolscore.sandbox.multiplexer import Message, Multiplexer
from toolscore.sandbox.spec import SandboxSpec
from toolscore.sandbox.storage.base import FolderLease

logger = logging.getLogger("toolscore")

MB = 2**20
SMALL_FILE_BYTES = 64 * 1024  # what a full sandbox may still write to a file, because even cleaning up takes some
MAX_KILLS = 3  # the last of them stops the sandbox, which then runs no code until it has room
WAIT_SECONDS = 2.0  # that a call waits for a measurement
FIRST_WAIT_SECONDS = 0.5
MEASURE_SECONDS = 300.0
REFRESH_SECONDS = 60.0  # at least, between measurements that nothing calls for
_CHEAP_RATIO = 30  # a measurement is cheap beside a call or a pause that takes this many times as long
_LEAST_CHANGE_BYTES = 256 * 1024
_NOTABLE_BYTES = 4 * MB  # after a call in which the disk lost this much, the record is brought up to date


class DiskFull(Failure):
    """A workspace has no room for what was to be written to it."""


class DiskCap:
    """Holds one running sandbox to `sandbox.diskMb`, and keeps it out of the last of the disk's free space."""

    def __init__(
        self,
        spec: SandboxSpec,
        lease: FolderLease,
        multiplexer: Multiplexer,
        disks: list[FreeSpace],
        usage_if_largest: Callable[["DiskCap"], Awaitable[int]],
        stop: Callable[[str], Awaitable[None]],
        *,
        ignores_saved_record: bool,
    ) -> None:
        """`usage_if_largest` gives the bytes that this sandbox's agent uses, or 0 if another agent uses more."""
        self._spec = spec
        self._cap = spec.disk_mb * MB
        self._cap_in_words = f"a cap of {spec.disk_mb:,} MB (sandbox.diskMb)"
        self._lease = lease
        self._multiplexer = multiplexer
        self._disks = disks
        self._usage_if_largest = usage_if_largest
        self._stop = stop
        self._ignores_saved_record = ignores_saved_record
        self._record = DiskRecord()
        self._saved: DiskRecord | None = None
        self._has_checked = self._is_checking_growth = False
        self._measure_seconds = 0.0  # of CPU
        self._largest_file = 0
        self._hard_limit: int | None = None  # on a file's size. It is known after the first measurement
        self._soft_limit: int | None = None
        self._reserved = 0  # by transfers that are under way
        self._transferred = 0  # by those that have ended since the last measurement
        self._why_full: str | None = None
        self._used_when_full = 0
        self._lost = self._gained = self._room = 0  # as they were at the last measurement
        self._next_check_allowed_at = self._next_refresh_at = 0.0
        self._change_for_next_check = 0  # until the disks' total change reaches this, it cannot have filled
        self._first_deadline = time.monotonic() + FIRST_WAIT_SECONDS
        self._poll()
        self._limit_files(self._file_limit())
        self._checking = asyncio.create_task(self._check())

    @property
    def owner(self) -> str | None:
        return self._lease.folders.owner

    @property
    def used(self) -> int:
        return self._record.used + self._reserved

    async def before_call(self, *, runs_code: bool) -> None:
        """Notice room that has been made. Raises `DiskFull` if the workspace may run no code."""
        await self._await_first_check()
        if self._why_full:
            await self._check_now(WAIT_SECONDS)
        if runs_code and self._record.kills >= MAX_KILLS:
            raise DiskFull(
                f"{self._why_full or 'The workspace is full.'} It kept growing all the same, so it runs no code for "
                "now. Make room with files_delete or workspace_restore, or remove the workspace."
            )

    async def after_call(self, seconds: float) -> str | None:
        """What to tell the agent, if the workspace is full. The call took this many seconds."""
        if not self._has_checked:
            return None
        self._poll()
        # Another program's deletions can hide growth, so it is also measured whenever that costs next to nothing.
        is_cheap = seconds > _CHEAP_RATIO * self._measure_seconds
        if self._why_full or self._may_have_filled() or is_cheap:
            await self._check_now(WAIT_SECONDS)
        elif self._growth() > _NOTABLE_BYTES and time.monotonic() >= self._next_check_allowed_at:
            self._start_check()
        if not self._why_full:
            return None
        killed = " It went on growing, so its jobs and cells were killed." if self._record.kills else ""
        return (
            f'[{self._why_full}{killed} Until you delete files, all but small writes fail with "File too large" or '
            f"SIGXFSZ. Nothing was deleted for you. To find them: du -ah {WORKSPACE} ~ /tmp | sort -h | tail. A "
            "deleted file counts while a process has it open.]"
        )

    async def room(self) -> int:
        """The bytes that may still be written, as measured now."""
        await self._check_now(None)
        return 0 if self._why_full else self._room_now()

    @contextlib.asynccontextmanager
    async def transfer(self) -> AsyncIterator[Callable[[int], Awaitable[None]]]:
        """For what the supervisor itself writes. Call the function with each size first. It may raise `DiskFull`."""
        total = 0

        async def reserve(size: int) -> None:
            nonlocal total
            await self._await_first_check()
            self._poll()
            if self._why_full or self._may_have_filled() or size + self._growth() > self._room_now():
                room = await self.room()
                if size > room:
                    raise DiskFull(self._describe_refusal(total + room))
            total += size
            self._reserved += size

        try:
            yield reserve
        finally:
            self._reserved -= total
            self._transferred += total
            self._change_for_next_check = 0

    def check_if_due(self, total_change: int, now: float) -> None:
        """`total_change` is the sum of all changes to the free space of any disk. This is called at every poll."""
        if total_change < self._change_for_next_check and now < self._next_refresh_at:
            return
        if not self._checking.done():
            if any(disk.free < disk.floor for disk in self._disks):  # this cannot wait for a long measurement
                self._limit_files(min(SMALL_FILE_BYTES, self._file_limit()))
        elif now < self._next_refresh_at and (margin := self._margin()) > 0:
            self._change_for_next_check = total_change + margin
        elif now >= self._next_check_allowed_at:
            self._start_check()

    async def close(self) -> None:
        """Call this once the sandbox has stopped, which ends any measurement."""
        await asyncio.wait([self._checking])

    async def _await_first_check(self) -> None:
        """A large project takes long to measure, so only a workspace that was full waits for more than a moment."""
        if not self._has_checked:
            was_full = self._record.used >= self._cap
            seconds = WAIT_SECONDS if was_full else self._first_deadline - time.monotonic()
            if seconds > 0:
                await asyncio.wait([self._checking], timeout=seconds)

    def _poll(self) -> None:
        for disk in self._disks:
            disk.poll()

    def _growth(self) -> int:
        """The most that it can have grown since it was last measured."""
        return sum(disk.lost for disk in self._disks) - self._lost + self._transferred

    def _room_now(self) -> int:
        return max(min(self._cap - self.used, *(disk.room for disk in self._disks)), 0)

    def _may_have_filled(self) -> bool:
        return self._is_checking_growth or self._growth() >= self._threshold()

    def _margin(self) -> int:
        """How much more the disks must change before that can have filled it, or have given it room that it lacks."""
        lacks_room = self._why_full or self._room < self._cap - self.used
        gained = sum(disk.gained for disk in self._disks) - self._gained if lacks_room else 0
        return self._threshold() - max(self._growth(), gained)

    def _threshold(self) -> int:
        return max(self._room // 2, _LEAST_CHANGE_BYTES)

    def _start_check(self) -> None:
        if self._checking.done() and self._multiplexer.outcome is None:
            self._is_checking_growth = self._may_have_filled()
            self._change_for_next_check = 0
            self._checking = asyncio.create_task(self._check())

    async def _check_now(self, timeout: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await asyncio.wait([self._checking])  # one that is under way may have missed the latest changes
                self._start_check()
                await asyncio.wait([self._checking])

    async def _check(self) -> None:
        if self._hard_limit is None and not self._ignores_saved_record:
            self._saved = await in_thread(read_record, self._lease.folders.home.parent)
            self._record = self._saved or self._record
        await self._measure()
        was_full, self._why_full = self._why_full, await self._find_why_full()
        if not self._why_full:
            self._record = replace(self._record, kills=0)
            self._limit_files(self._file_limit())
        elif not was_full:
            logger.warning("%s: %s", self.owner or "A server's sandbox", self._why_full)
            await self._block_writes(kill=False)
        elif self._record.used > self._used_when_full + max(MB, self._cap // 100):
            self._record = replace(self._record, kills=self._record.kills + 1)
            await self._block_writes(kill=True)
            if self._record.kills >= MAX_KILLS:
                await self._stop("was stopped, because it kept growing though its disk was full")
        self._room = 0 if self._why_full else self._room_now()
        self._has_checked, self._is_checking_growth = True, False
        await self._save()

    async def _block_writes(self, *, kill: bool) -> None:
        self._limit_files(self._file_limit(), kill=kill)
        await self._measure()  # what was written before the limit took hold is no further growth
        self._used_when_full = self._record.used

    async def _measure(self) -> None:
        self._poll()
        growth, self._transferred = self._growth(), 0
        self._lost = sum(disk.lost for disk in self._disks)
        self._gained = sum(disk.gained for disk in self._disks)
        skipped = [each.target for each in self._spec.user_mounts]
        with self._multiplexer.open(do="measure", roots=[WORKSPACE, HOME, "/tmp"], skipped=skipped) as channel:
            await asyncio.wait([channel.closed], timeout=MEASURE_SECONDS)
            reply = channel.closed.result() if channel.closed.done() else {}
        total, largest, cpu_ms = (_number(reply, key) for key in ("bytes", "largest", "cpu_ms"))
        earlier = self._record.used
        if reply.get("done"):
            self._record_measurement(total, largest)
        elif self._multiplexer.outcome is None:
            self._record = replace(self._record, used=earlier + growth)  # it cannot be measured, so assume the worst
        # Others' writes must not keep a large workspace measuring itself, nor must an idle one cost anything.
        seconds = self._measure_seconds = min(max(cpu_ms, 1) / 1000, MEASURE_SECONDS)
        pause = 0 if self._record.used > earlier else min(_CHEAP_RATIO * seconds, 30)
        self._next_check_allowed_at = time.monotonic() + pause
        self._next_refresh_at = time.monotonic() + max(REFRESH_SECONDS, 10_000 * seconds)

    def _record_measurement(self, total: int, largest: int) -> None:
        initial = self._record.initial
        if self._hard_limit is None:
            self._hard_limit = self._cap + largest
            if self._saved is None:
                initial = total
            elif self._lease.folders.is_project:  # what has come since its sandbox stopped is the user's
                initial = max(initial, total - self._record.used)
        self._largest_file = largest
        self._record = replace(self._record, initial=initial, used=max(total - initial, 0))

    async def _find_why_full(self) -> str | None:
        if (used := self._record.used) >= self._cap:
            return f"The workspace is full: it uses {used // MB:,} MB of disk, and has {self._cap_in_words}."
        for disk in self._disks:
            low = f"The machine's disk is nearly full: it has {disk.free // MB:,} MB left"
            if disk.free < disk.reserve and (usage := await self._usage_if_largest(self)) > disk.free:
                return f"{low}, and your workspaces together use {usage // MB:,} MB, more than any other agent's."
            if disk.free < disk.floor:
                return f"{low}, which is kept for the gateway. Whoever runs it may have to make room."
        return None

    def _describe_refusal(self, room: int) -> str:
        if self._why_full:
            cause = self._why_full
        elif self.used + self._room_now() >= self._cap:
            cause = f"The workspace has room for {room // MB:,} MB more, under {self._cap_in_words}."
        else:
            cause = f"The machine's disk has room for only {room // MB:,} MB more."
        return f"{cause} Nothing was written. Delete some files, and try again."

    def _file_limit(self) -> int:
        if self._why_full:
            return 0 if self._record.kills else SMALL_FILE_BYTES
        room = min(disk.room for disk in self._disks)
        return min(self._hard_limit or self._cap, max(room + self._largest_file, SMALL_FILE_BYTES))

    def _limit_files(self, soft: int, *, kill: bool = False) -> None:
        if kill or soft != self._soft_limit:
            self._soft_limit = soft if self._hard_limit else None  # so that it is sent again with the hard limit
            self._multiplexer.open(do="limit_files", soft=soft, hard=self._hard_limit, kill=kill)

    async def _save(self) -> None:
        record = self._record
        if self._hard_limit and record != self._saved:
            is_written = await in_thread(write_record, self._lease.folders.home.parent, record)
            self._saved = record if is_written else self._saved


def _number(reply: Message, key: str) -> int:
    value = reply.get(key)
    return value if isinstance(value, int) and 0 <= value < 2**62 else 0
