"""One request that a server has yet to answer."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from toolscore.protocol import limits
from toolscore.protocol.calls import Caller
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import JsonObject, Result


class PendingRequest:
    """A request that has been sent, with its deadline and the future of its response."""

    __slots__ = (
        "answer",
        "caller",
        "deadline",
        "id",
        "is_huge",
        "last_deadline",
        "method",
        "on_own_route",
        "param_headers",
        "params",
        "questions",
        "stateless",
        "timeout",
    )

    def __init__(
        self,
        request_id: int,
        method: str,
        params: JsonObject,
        caller: Caller,
        answer: asyncio.Future[Result],
        timeout: float,
    ) -> None:
        now = time.monotonic()
        self.id = request_id
        self.method = method
        self.params = params
        self.caller = caller
        self.answer = answer
        self.param_headers: ParamHeaders = ()
        self.is_huge = False  # its response is
        self.stateless = False
        self.on_own_route = False
        self.timeout = timeout  # infinite for a request without a timeout
        self.deadline = now + timeout
        self.last_deadline = now + timeout * limits.PROGRESS_EXTENSION
        self.questions = 0

    @property
    def answered(self) -> bool:
        return self.answer.done()

    @property
    def has_timeout(self) -> bool:
        return self.timeout < math.inf

    def fail(self, error: Exception) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)

    def extend(self) -> None:
        """The server shows signs of life."""
        self.deadline = min(time.monotonic() + self.timeout, self.last_deadline)

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Time that the caller takes over a question does not count against the server."""
        began = time.monotonic()
        self.questions += 1
        try:
            yield
        finally:
            self.questions -= 1
            self.last_deadline += time.monotonic() - began
            self.extend()
