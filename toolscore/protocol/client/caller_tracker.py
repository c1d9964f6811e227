"""Who may hear a question or a log line that names no request.

On a shared stream such a message could be anybody's. It is delivered only when every call that
could have caused it comes from the same client.
"""

import time
from collections.abc import Collection

from toolscore.protocol.calls import Caller
from toolscore.protocol.client.pending import PendingRequest

# A cancelled call gets no answer, so nothing shows when the server really stops working on it.
ABANDONED_SECONDS = 300.0


class CallerTracker:
    """Remembers who has used a connection, to work out whom a server's message is for."""

    def __init__(self) -> None:
        self.resident: Caller | None = None  # the latest caller, on a connection that only one owner uses
        self._owners: set[str] = set()
        self._abandoned: dict[str, float] = {}

    def note(self, caller: Caller) -> None:
        if caller.owner:
            if len(self._owners) < 2:  # all that matters is whether there has been a second
                self._owners.add(caller.owner)
            if self.resident is not None:
                self.resident = caller

    def abandon(self, caller: Caller) -> None:
        if caller.owner:
            self._abandoned[caller.owner] = time.monotonic() + ABANDONED_SECONDS

    @property
    def only_owner(self) -> str | None:
        """The owner of every call so far, if there is just one."""
        return next(iter(self._owners)) if len(self._owners) == 1 else None

    def possible_senders(self, pending: Collection[PendingRequest]) -> list[PendingRequest] | None:
        """The calls that a message may belong to, newest first; None if they are not all one client's."""
        now = time.monotonic()
        self._abandoned = {owner: until for owner, until in self._abandoned.items() if until > now}
        calls = [call for call in pending if call.caller.owner and not call.answered]
        if len({call.caller.owner for call in calls} | self._abandoned.keys()) > 1:
            return None
        return calls[::-1] if all(call.caller.client == calls[0].caller.client for call in calls) else None
