"""Ending the streams and calls of a key that is revoked while they are open."""

import asyncio
from contextlib import suppress
from typing import Any

from toolscore.common.errors import Failure
from toolscore.gateway.auth.keys import KeyChecker
from toolscore.protocol.server.http import HttpError

POLL_SECONDS = 0.4


class RevocationWatcher:
    """Cancels a request if its key is revoked between `enter` and `leave`."""

    def __init__(self, keys: KeyChecker) -> None:
        self._keys = keys
        self._open: dict[asyncio.Task[Any], tuple[bytes, str]] = {}
        self._watching: asyncio.Task[None] | None = None

    def enter(self, key: bytes | None, agent: str) -> asyncio.Task[Any] | None:
        if key is None or (task := asyncio.current_task()) is None:
            return None
        self._open[task] = key, agent
        if self._watching is None:
            self._watching = asyncio.create_task(self._watch())
        return task

    def leave(self, task: asyncio.Task[Any] | None) -> None:
        if task and self._open.pop(task, None) is None:
            task.uncancel()
            raise HttpError(401, "This key has been revoked.") from None

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def _watch(self) -> None:
        while self._open:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(Failure):  # new requests are refused meanwhile
                revoked = await self._keys.revoked_among(set(self._open.values())) if self._open else ()
                for task in [task for task, holder in self._open.items() if holder in revoked]:
                    del self._open[task]
                    task.cancel()
        self._watching = None
