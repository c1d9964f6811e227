"""Tidying memory when no call has to wait for that.

A full garbage collection stops every thread, for about half a second with 50,000 tools, and Python would run several
while it loads them. And left alone, glibc keeps whatever a burst of calls freed below a block that is still in use.
"""

import asyncio
import gc
import sys
from collections.abc import Callable

QUIET_SECONDS = 2.0
WORTHWHILE_BYTES = 4 * 2**20
YOUNG_OBJECTS = 10_000  # with fewer, records that wait for their batch would set off a collection every few calls
PARTIAL_COLLECTIONS = 30  # of the middle generation, after which a full one is due: about a million objects
OVERDUE_SECONDS = 60.0
_NEVER = 2**30


class HeapCleaner:
    """Collects old garbage and returns freed memory to the system, once the gateway has been quiet for a moment.

    If it is never quiet, the garbage is collected a minute late.
    """

    def __init__(self, is_busy: Callable[[], bool]) -> None:
        """`is_busy` tells of work that has not reached `note_work` yet."""
        self._is_busy = is_busy
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._trimmed_size = 0
        self._is_collection_due = False
        self._overdue: asyncio.TimerHandle | None = None
        gc.set_threshold(YOUNG_OBJECTS, 2, _NEVER)
        gc.callbacks.append(self._on_collection)

    def note_work(self, work: object) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._postpone)

    def _on_collection(self, phase: str, details: object) -> None:
        """From any thread."""
        if not self._is_collection_due and gc.get_count()[2] >= PARTIAL_COLLECTIONS and not self._loop.is_closed():
            self._is_collection_due = True
            self._loop.call_soon_threadsafe(self._plan_collection)

    def _plan_collection(self) -> None:
        self._overdue = self._loop.call_later(OVERDUE_SECONDS, self._collect_if_due)
        self._postpone()

    def _collect_if_due(self) -> None:
        if self._overdue:
            self._overdue.cancel()
            gc.collect()
            self._overdue, self._is_collection_due = None, False

    def _postpone(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(QUIET_SECONDS, self._trim)

    def _trim(self) -> None:
        if self._is_busy():
            self._postpone()
            return
        self._collect_if_due()
        if sys.platform == "linux" and _resident() > self._trimmed_size + WORTHWHILE_BYTES:
            import ctypes

            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # musl has none, and needs none
                trim(ctypes.c_size_t(0))
            self._trimmed_size = _resident()


def _resident() -> int:
    import psutil

    return int(psutil.Process().memory_info().rss)
