"""Handing memory back after a burst of calls. Left alone, glibc keeps whatever was freed below a block still in use."""

import asyncio
import sys

QUIET_SECONDS = 2.0
WORTHWHILE_BYTES = 4 * 2**20


class HeapTrimmer:
    """Returns freed memory to the system once the gateway has been quiet for a moment."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._trimmed_size = 0

    def note_work(self, work: object) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._postpone)

    def _postpone(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(QUIET_SECONDS, self._trim)

    def _trim(self) -> None:
        if sys.platform == "linux" and _resident() > self._trimmed_size + WORTHWHILE_BYTES:
            import ctypes

            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # musl has none, and needs none
                trim(ctypes.c_size_t(0))
            self._trimmed_size = _resident()


def _resident() -> int:
    import psutil

    return int(psutil.Process().memory_info().rss)
