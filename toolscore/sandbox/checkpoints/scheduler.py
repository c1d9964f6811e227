"""When a running workspace's checkpoints are taken, and which call each one is credited to."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from msgspec.structs import replace

from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.common.threads import in_thread
from toolscore.sandbox.checkpoints.stores import close_store
from toolscore.sandbox.checkpoints.writer import CheckpointWriter
from toolscore.store.checkpoints import Cause, Checkpoint, UnfinishedWork


class CheckpointScheduler:
    """Takes one checkpoint at a time, for any number of calls.

    A checkpoint's changes are credited to a call that has just ended, or else to one that is running. With neither,
    they were made outside any call, perhaps by a cell or a job that a call has left running.
    """

    def __init__(self, writer: CheckpointWriter, unfinished: UnfinishedWork) -> None:
        """`unfinished` is what the workspace's last sandbox was doing when it ended."""
        self.writer = writer
        self.unfinished = unfinished  # as the store has it
        self.running: list[Cause] = []
        self.ended: list[Cause] = []
        self._jobs = {"": unfinished.call} if unfinished.call else {}  # the call behind each cell and job, by its id
        self._lock = asyncio.Lock()
        self._busy_since: float | None = None
        self._next: asyncio.Task[Checkpoint | Failure] | None = None
        self._background = Background()

    @property
    def busy_seconds(self) -> float:
        """How long the checkpoint or restore that is under way has taken so far."""
        return 0 if self._busy_since is None else time.monotonic() - self._busy_since

    def schedule(self) -> asyncio.Task[Checkpoint | Failure]:
        """A checkpoint that begins after this moment. Those who ask before it has begun share it."""
        if self._next is None:
            self._next = self._background.spawn(self._take_in_turn())
        return self._next

    @contextlib.asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """No checkpoint is taken or deleted during the block, except by `take`."""
        async with self._lock:
            self._busy_since = time.monotonic()
            try:
                yield
            finally:
                self._busy_since = None
                await self.writer.prune_if_needed()

    async def take(self, *, may_skip: bool = False) -> Checkpoint:
        """Call this only within `exclusive`."""
        ended = len(self.ended)
        cause = self._current_cause()
        checkpoint = await self.writer.take(cause, may_skip=may_skip)
        del self.ended[:ended]
        work = self.writer.running_work
        self._jobs = {each: call for each, call in self._jobs.items() if each in work}
        if cause.kind == "call":
            self._jobs |= dict.fromkeys(work - self._jobs.keys(), cause)
        return checkpoint

    async def save_unfinished_call(self) -> None:
        """Only the user's own folder needs this, where a change outside any call would be taken for the user's."""
        call = next(reversed([*self._jobs.values(), *self.ended, *self.running]), None)
        if self.writer.sandbox.folders.is_project and call != self.unfinished.call:
            with contextlib.suppress(Failure):  # the next checkpoint reports a broken store
                await self.save_unfinished(replace(self.unfinished, call=call))

    async def save_unfinished(self, work: UnfinishedWork) -> None:
        self.unfinished = work
        await in_thread(self.writer.store.set_unfinished_work, work)

    async def close(self) -> None:
        """The sandbox has stopped, so whatever is under way fails soon."""
        await self._background.wait()
        async with self._lock:
            await close_store(self.writer.store)

    async def _take_in_turn(self) -> Checkpoint | Failure:
        async with self.exclusive():
            self._next = None
            try:
                checkpoint = await self.take(may_skip=not self.ended)
            except Failure as failure:
                return failure
            await self.save_unfinished_call()
            return checkpoint

    def _current_cause(self) -> Cause:
        if calls := self.ended or self.running:
            return replace(calls[-1], is_beside_job=bool(self._jobs))
        if job := next(reversed(self._jobs.values()), None):
            return Cause("outside", job.summary, job.tool, outer_call=job.outer_call)
        return Cause("outside")
