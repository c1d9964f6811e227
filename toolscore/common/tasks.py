"""Helpers for asyncio tasks."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
logger = logging.getLogger("toolscore")


class Background:
    """Holds tasks so that they are not collected, reports their errors, and ends them together."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def cancel(self) -> None:
        for task in self.tasks:
            task.cancel()

    async def wait(self, timeout: float | None = None) -> None:
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=timeout)

    async def close(self) -> None:
        self.cancel()
        await self.wait()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("Background work failed: %r", error, exc_info=error)


def mark_seen(future: asyncio.Future[Any]) -> None:
    """A done-callback that silences asyncio's warning about an error that nobody was left to await."""
    if not future.cancelled():
        future.exception()


async def first_of(*coroutines: Coroutine[Any, Any, Any]) -> None:
    """Run coroutines concurrently until one ends, and cancel the rest."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(mark_seen)  # two may fail at the same moment
