"""The open connections of one listening socket. One timer checks them all, so a request needs none of its own."""

import asyncio
import logging
import sys
import time
from collections import defaultdict
from typing import Protocol

from toolscore.common.text import count
from toolscore.protocol import limits

logger = logging.getLogger("toolscore")

CHECK_SECONDS = 1.0
CHECK_AFTER_BYTES = 16 * limits.MIB  # of large writes, so that a burst cannot go far over a budget between two checks
READING_SECONDS = 1.0  # a client that has taken anything this recently counts as reading
CLOSED_AT_ONCE = 32  # when room is needed, so that not every new connection has to look at all the others


class Connection(Protocol):
    """What the table needs to know about each connection."""

    owner: str | None  # the agent whose key it last carried
    unread: int  # the bytes that wait for its client
    last_read: float

    @property
    def is_idle(self) -> bool: ...

    def check_deadlines(self, now: float) -> None: ...

    def drop(self) -> None: ...


class ConnectionTable:
    """Caps the connections and the bytes that wait in them. Whoever has the most is the one who loses some."""

    def __init__(self) -> None:
        self.capacity = min(limits.CONNECTIONS, _open_file_limit() * 3 // 4)
        self.agent_capacity = self.capacity * 3 // 4
        self._by_owner: defaultdict[str | None, dict[Connection, None]] = defaultdict(dict)  # each has the oldest first
        self._size = 0
        self._written = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, connection: Connection) -> bool:
        """Returns False if every connection that there is room for is busy."""
        if self._size >= self.capacity:
            self._close_some(max(map(self._closable, self._by_owner), key=len, default=[]))
            if self._size >= self.capacity:
                return False
        self._by_owner[connection.owner][connection] = None
        self._size += 1
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check_on_time)
        return True

    def remove(self, connection: Connection) -> None:
        if connection in (owned := self._by_owner[connection.owner]):
            del owned[connection]
            self._size -= 1

    def assign(self, connection: Connection, owner: str) -> bool:
        """Returns False if the owner has as many busy connections as it may."""
        owned = self._by_owner[owner]
        if len(owned) >= self.agent_capacity:
            self._close_some(self._closable(owner))
            if len(owned) >= self.agent_capacity:
                return False
        if connection in (earlier := self._by_owner[connection.owner]):
            owned[connection] = earlier.pop(connection)
            connection.owner = owner
        return True

    def note_large_write(self, size: int) -> None:
        self._written += size
        if self._written >= CHECK_AFTER_BYTES:
            self._written = 0
            asyncio.get_running_loop().call_soon(self._check)

    def _closable(self, owner: str | None) -> list[Connection]:
        """A connection that has shown no key may be closed whatever it is doing."""
        return [each for each in self._by_owner[owner] if owner is None or each.is_idle]

    def _close_some(self, connections: list[Connection]) -> None:
        # The newest are spared, because they may be just about to show their keys.
        for each in connections[: min(CLOSED_AT_ONCE, len(connections) // 8 + 1)]:
            each.drop()

    def _check_on_time(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check_on_time) if self._size else None
        self._check()

    def _check(self) -> None:
        now = time.monotonic()
        waiting: dict[str | None, list[Connection]] = {}
        for owner, owned in self._by_owner.items():
            for each in list(owned):
                each.check_deadlines(now)
            if with_unread := [each for each in owned if each.unread]:
                waiting[owner] = sorted(with_unread, key=lambda each: each.last_read, reverse=True)
        self._keep_to_budgets(waiting, now)

    def _keep_to_budgets(self, waiting: dict[str | None, list[Connection]], now: float) -> None:
        """The last of each owner's connections is the one that has gone unread for longest."""
        sizes = {owner: sum(each.unread for each in owned) for owner, owned in waiting.items()}
        before = {owner: len(owned) for owner, owned in waiting.items()}

        def drop_one(owner: str | None) -> None:
            connection = waiting[owner].pop()
            sizes[owner] -= connection.unread
            connection.drop()

        for owner, owned in waiting.items():
            while sizes[owner] > limits.AGENT_UNREAD_BYTES and now - owned[-1].last_read >= READING_SECONDS:
                drop_one(owner)
        while sum(sizes.values()) > limits.ALL_UNREAD_BYTES:
            drop_one(max(sizes, key=sizes.__getitem__))
        for owner, owned in waiting.items():
            if dropped := before[owner] - len(owned):
                whose = owner or "clients without a key"
                logger.warning("Closed %s of %s: too much was left unread.", count(dropped, "connection"), whose)


def _open_file_limit() -> int:
    if sys.platform != "win32":
        import resource

        if (soft := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) != resource.RLIM_INFINITY:
            return soft
    return 2 * limits.CONNECTIONS
