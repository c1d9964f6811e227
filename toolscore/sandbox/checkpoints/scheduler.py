"""When a running workspace's checkpoints are taken, and which call each one is credited to."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.sandbox.checkpoints.writer import CheckpointWriter
from toolscore.store.checkpoints import Cause, Checkpoint

OUTSIDE = Cause("outside")


class CheckpointScheduler:
    """Takes one checkpoint at a time, for any number of calls.

    A checkpoint's changes are credited to a call that has just ended, or else to one that is running. With neither,
    they were made outside any call.
    """

    def __init__(self, writer: CheckpointWriter, ended: list[Cause]) -> None:
        """`ended` has any call after which an earlier sandbox of this workspace could take no checkpoint."""
        self.writer = writer
        self.running: list[Cause] = []
        self.ended = ended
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

    async def take(self) -> Checkpoint:
        """Call this only within `exclusive`."""
        ended = len(self.ended)
        checkpoint = await self.writer.take((self.ended or self.running or [OUTSIDE])[-1])
        del self.ended[:ended]
        return checkpoint

    async def close(self) -> None:
        """The sandbox has stopped, so whatever is under way fails soon."""
        await self._background.wait()
        async with self._lock:
            self.writer.store.close()

    async def _take_in_turn(self) -> Checkpoint | Failure:
        async with self.exclusive():
            self._next = None
            try:
                return await self.take()
            except Failure as failure:
                return failure
