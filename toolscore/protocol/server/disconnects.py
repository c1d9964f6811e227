"""Noticing that an HTTP client has gone while its request runs.

Under ASGI that takes a task for each request. Most calls end before it would matter, so a request
gets its watcher only once it has lasted a moment.
"""

import asyncio

from toolscore.protocol.server.inbound_request import InboundRequest
from toolscore.protocol.server.reply import Receive, until_disconnect

WATCH_AFTER_SECONDS = 0.05


class DisconnectWatcher:
    """Cancels each request whose HTTP client has disconnected."""

    def __init__(self) -> None:
        self._unwatched: dict[InboundRequest, Receive] = {}
        self._watchers: dict[InboundRequest, asyncio.Task[None]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, inbound: InboundRequest, receive: Receive) -> None:
        self._unwatched[inbound] = receive
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(WATCH_AFTER_SECONDS, self._watch_all)

    def discard(self, inbound: InboundRequest) -> None:
        if self._unwatched.pop(inbound, None) is None and (watcher := self._watchers.pop(inbound, None)):
            watcher.cancel()

    def _watch_all(self) -> None:
        self._timer = None
        while self._unwatched:
            inbound, receive = self._unwatched.popitem()
            self._watchers[inbound] = asyncio.create_task(_watch(inbound, receive))


async def _watch(inbound: InboundRequest, receive: Receive) -> None:
    await until_disconnect(receive)
    inbound.cancel()
