"""What is remembered of one client between its messages."""

import asyncio
import itertools
import time
from collections.abc import Callable
from typing import Protocol, TypeAlias

from toolscore.protocol import eras, limits
from toolscore.protocol.calls import McpService, Unsubscribe
from toolscore.protocol.messages import (
    UNANSWERED,
    JsonObject,
    Message,
    RequestId,
    Result,
    RpcError,
    encode_notification,
    encode_request,
)

Emit: TypeAlias = Callable[[bytes], None]


class RunningRequest(Protocol):
    """What a session needs to know about each of its requests."""

    request_id: RequestId
    is_listen_stream: bool

    def cancel(self) -> None: ...


def wants_log(threshold: str | None, params: JsonObject) -> bool:
    level = params.get("level")
    if threshold is None or level not in eras.LOG_LEVELS:
        return True
    return eras.LOG_LEVELS.index(level) >= eras.LOG_LEVELS.index(threshold)


class Session:
    """One client's running requests, open questions and subscriptions, and what its handshake agreed."""

    def __init__(self, first_question: int = 1) -> None:
        self.version = eras.BATCHING_VERSION  # what the specification assumes of a client that does not say
        self.initialized = False
        self.capabilities: JsonObject = {}
        self.info: JsonObject | None = None
        self.log_level: str | None = None
        self.running: set[RunningRequest] = set()
        self.subscriptions: dict[str, Unsubscribe] = {}
        self.stream: Emit | None = None  # for messages that belong to no request
        self.last_seen = time.monotonic()
        self._missed: set[str] = set()  # the list changes that came while it had no stream
        self._questions: dict[RequestId, asyncio.Future[Result]] = {}
        self._question_ids = itertools.count(first_question)
        self._stop_watching: Unsubscribe | None = None

    def watch(self, service: McpService) -> None:
        self._stop_watching = self._stop_watching or service.watch(self.notify)

    def open_stream(self, stream: Emit) -> None:
        self.stream = stream
        while self._missed:
            self.notify(self._missed.pop(), {})

    def notify(self, method: str, params: JsonObject) -> None:
        if self.stream is None:
            if method in eras.LIST_CHANGES:
                self._missed.add(method)
        elif method != eras.LOG or wants_log(self.log_level, params):
            self.stream(encode_notification(method, params))

    async def ask(self, emit: Emit, method: str, params: JsonObject) -> Result:
        question_id = next(self._question_ids)
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._questions[question_id] = answer
        emit(encode_request(question_id, method, params))
        try:
            async with asyncio.timeout(limits.QUESTION_SECONDS):
                return await answer
        except TimeoutError:
            raise RpcError(UNANSWERED, "The client did not answer in time.") from None
        finally:
            del self._questions[question_id]
            if answer.cancelled():
                emit(encode_notification(eras.CANCELLED, {"requestId": question_id}))

    def receive_answer(self, message: Message) -> None:
        answer = None if message.request_id is None else self._questions.get(message.request_id)
        if answer is None or answer.done():
            return
        if message.error is not None:
            answer.set_exception(RpcError.from_wire(message.error))
        else:
            answer.set_result(message.result or {})

    def cancel(self, request_id: object) -> None:
        for inbound in self.running:
            if inbound.request_id == request_id:
                inbound.cancel()

    def close(self) -> None:
        self.stream = None
        for inbound in self.running:
            inbound.cancel()
        for answer in self._questions.values():
            if not answer.done():
                answer.set_exception(RpcError(UNANSWERED, "The client left without answering."))
        while self.subscriptions:
            _, unsubscribe = self.subscriptions.popitem()
            unsubscribe()
        if self._stop_watching:
            self._stop_watching()
            self._stop_watching = None
