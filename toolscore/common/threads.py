"""Where blocking work runs, so that no call waits behind somebody else's.

- `asyncio.to_thread` is for short queries to the store. Calls wait for those, so nothing slow belongs there.
- `in_thread` is for work that mostly waits, for a disk, a lock, a process or another machine.
- `in_turn` is for work that grows with the data, such as a report, or redacting a large result.
- `paced` is for such work that has to stay on the event loop.

All but `paced` take turns by agent. No thread has a lower priority than the loop's: if it lost its processor while
it held the GIL, the loop would wait.
"""

import asyncio
import contextvars
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from toolscore.common.turns import Turns

P = ParamSpec("P")
T = TypeVar("T")

SLICE_SECONDS = 0.001
PAUSE_SECONDS = 0.005
HANDOVER_SECONDS = 0.00005

# The agent, or the admin, whose request this task serves. It is None for the gateway's own work.
current_owner: contextvars.ContextVar[str | None] = contextvars.ContextVar("current_owner", default=None)


class ThreadPool:
    """Threads that are kept for one kind of work. Each is started when it is first needed."""

    def __init__(self, name: str, size: int) -> None:
        self._executor = ThreadPoolExecutor(size, name)

    async def run(self, function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
        work = partial(contextvars.copy_context().run, function, *arguments, **options)
        return await asyncio.wrap_future(self._executor.submit(work))


class SharedThreadPool(ThreadPoolExecutor):
    """Threads that several owners share. One owner gets at most `per_owner` of them at a time."""

    def __init__(self, name: str, size: int, per_owner: int) -> None:
        super().__init__(size, name)
        self._turns = Turns(size, per_owner)

    def submit(self, function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> Future[T]:
        """The owner is the `current_owner`. This is how the event loop uses its default executor."""
        return self._submit_for(current_owner.get(), partial(function, *arguments, **options))

    async def run(self, owner: object, function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
        work = partial(contextvars.copy_context().run, function, *arguments, **options)
        return await asyncio.wrap_future(self._submit_for(owner, work))

    def _submit_for(self, owner: object, work: Callable[[], T]) -> Future[T]:
        """The turn ends with the work and not with its caller, or hanging up would get an owner more threads."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                if outcome.set_running_or_notify_cancel():
                    outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)
            finally:
                self._turns.give_back(owner)

        def start(granted: Future[None]) -> None:
            try:
                ThreadPoolExecutor.submit(self, run)
            except RuntimeError as error:  # The pool has been shut down, or no thread could be started.
                if outcome.set_running_or_notify_cancel():
                    outcome.set_exception(error)

        self._turns.ask(owner).add_done_callback(start)
        return outcome


class _QuickHandover:
    """While any thread is inside this, a thread that wants the GIL gets it at once.

    The event loop needs the GIL about ten times for one call. Always switching so often would make calls dearer.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads = 0
        self._usual_seconds = 0.0

    def __enter__(self) -> None:
        with self._lock:
            if not self._threads:
                self._usual_seconds = sys.getswitchinterval()
                sys.setswitchinterval(HANDOVER_SECONDS)
            self._threads += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._threads -= 1
            if not self._threads:
                sys.setswitchinterval(self._usual_seconds)


_QUICK_HANDOVER = _QuickHandover()
_WORKING = SharedThreadPool("working", 16, per_owner=1)
_WAITING = SharedThreadPool("waiting", 256, per_owner=64)


async def in_thread(function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
    return await _WAITING.run(current_owner.get(), function, *arguments, **options)


def with_quick_handover(function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
    """Call a function that computes for long, in a thread, without slowing the event loop."""
    with _QUICK_HANDOVER:
        return function(*arguments, **options)


async def in_turn(owner: object, function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
    """The `owner` is the agent that the work is for. For other work it is an object, or a name with a space in it."""
    return await _WORKING.run(owner, with_quick_handover, partial(function, *arguments, **options))


async def pause() -> None:
    """For between two long steps that hold the GIL. The calls that waited for the first can end before the second."""
    await asyncio.sleep(PAUSE_SECONDS)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Iterate, and let the event loop serve others whenever the work on the items has taken a millisecond."""
    deadline = time.perf_counter() + SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > deadline:
            await asyncio.sleep(0)
            deadline = time.perf_counter() + SLICE_SECONDS
