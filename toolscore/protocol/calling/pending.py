"""One request that a server has yet to answer."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from toolscore.protocol import limits
from toolscore.protocol.calls import Caller
from toolscore.protocol.headers import Mirrors
from toolscore.protocol.messages import JsonObject, Result


class Pending:
    __slots__ = (
        "answer",
        "caller",
        "clock",
        "id",
        "last_deadline",
        "method",
        "mirrors",
        "params",
        "patience",
        "questions",
        "stateless",
    )

    def __init__(
        self, request_id: int, method: str, params: JsonObject, caller: Caller, patience: float | None
    ) -> None:
        loop = asyncio.get_running_loop()
        now = loop.time()
        self.id = request_id
        self.method = method
        self.params = params
        self.caller = caller
        self.mirrors: Mirrors = ()
        self.stateless = False
        self.answer: asyncio.Future[Result] = loop.create_future()
        self.patience = patience
        self.clock = asyncio.Timeout(now + patience if patience else None)
        self.last_deadline = now + (patience or 0) * limits.PROGRESS_EXTENSION
        self.questions = 0

    @property
    def answered(self) -> bool:
        return self.answer.done()

    def fail(self, error: Exception) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)

    def extend(self) -> None:
        """The server shows signs of life."""
        if self.patience and not self.questions:
            now = asyncio.get_running_loop().time()
            self._reschedule(min(now + self.patience, self.last_deadline))

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Time that the caller takes over a question does not count against the server."""
        loop = asyncio.get_running_loop()
        began = loop.time()
        self.questions += 1
        self._reschedule(None)
        try:
            yield
        finally:
            self.questions -= 1
            self.last_deadline += loop.time() - began
            self.extend()

    def _reschedule(self, when: float | None) -> None:
        if not self.answer.done() and not self.clock.expired():
            self.clock.reschedule(when)
