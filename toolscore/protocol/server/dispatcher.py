"""Answering clients' messages, whatever carries them."""

import asyncio
import logging
import os
from collections import Counter
from typing import NamedTuple

from toolscore.protocol import eras, limits, messages
from toolscore.protocol.calls import McpService, Request
from toolscore.protocol.eras import Era
from toolscore.protocol.headers import Headers
from toolscore.protocol.messages import MalformedMessage, Message, Result, RpcError
from toolscore.protocol.server import handshake, stateless, version_compat
from toolscore.protocol.server.envelope import parse_request
from toolscore.protocol.server.inbound_request import InboundRequest
from toolscore.protocol.server.session import Emit, Session
from toolscore.protocol.server.suspended_calls import SuspendedCalls

logger = logging.getLogger("toolscore")


class DispatchResult(NamedTuple):
    frame: bytes | None  # None for a request that its client withdrew
    error: RpcError | None = None


class Dispatcher:
    def __init__(
        self, signing_key: bytes | None = None, *, names_parents: bool = False, replica: str | None = None
    ) -> None:
        self.closing = asyncio.Event()
        self._parking = SuspendedCalls(signing_key or os.urandom(32), replica)
        self._names_parents = names_parents
        self._in_flight: Counter[str] = Counter()

    def close(self) -> None:
        """End what would never end by itself. Running calls go on."""
        self.closing.set()
        self._parking.close()

    async def answer(
        self, message: Message, exchange: InboundRequest, service: McpService, http: Headers | None = None
    ) -> DispatchResult:
        task = exchange.task = asyncio.current_task()
        exchange.names_parent = self._names_parents
        request_id, principal, session = exchange.request_id, service.agent, exchange.session
        self._in_flight[principal] += 1
        if session:
            session.running.add(exchange)
        try:
            request = parse_request(message.method or "", message.params or {}, exchange, service, http)
            if self._in_flight[principal] > limits.CALLS_IN_FLIGHT:
                reason = f"{limits.CALLS_IN_FLIGHT} of your requests are running. Retry when one has ended."
                raise RpcError(messages.LIMIT_EXCEEDED, reason)
            if exchange.era is Era.STATELESS:
                result = await self._answer_stateless(request, service, exchange)
            else:
                result = await self._answer_handshake(request, service, session)
            return DispatchResult(messages.encode_result(request_id, result))
        except RpcError as error:
            fitted = version_compat.error_for_stateless(error) if exchange.era is Era.STATELESS else error
            return DispatchResult(messages.encode_error(request_id, fitted), error)
        except asyncio.CancelledError:
            if exchange.withdrawn and task and task.uncancel() == 0:
                return DispatchResult(None)
            raise
        except Exception as error:
            logger.exception("Could not answer %s: %r", message.method, error)
            failure = RpcError(messages.INTERNAL_ERROR, f"Internal error ({type(error).__name__}).")
            return DispatchResult(messages.encode_error(request_id, failure), failure)
        finally:
            exchange.emit = exchange.task = None
            self._in_flight[principal] -= 1
            if session:
                session.running.discard(exchange)

    def take(self, message: Message, service: McpService, session: Session) -> None:
        """A message that gets no answer: a notification, or the client's answer to a question."""
        if message.method is None:
            session.take_answer(message)
        elif message.method == eras.CANCELLED:
            session.cancel((message.params or {}).get("requestId"))
        elif message.method == eras.ROOTS_CHANGED:
            service.roots_changed()

    async def answer_frame(
        self, frame: bytes, service: McpService, session: Session, emit: Emit | None
    ) -> bytes | None:
        try:
            if messages.is_batch(frame):
                return await self._answer_batch(frame, service, session, emit)
            message = messages.decode(frame)
        except MalformedMessage as error:
            return messages.encode_error(error.request_id, error)
        if message.method is None or message.request_id is None:
            self.take(message, service, session)
            return None
        exchange = InboundRequest(message.request_id, service.owner, session, emit)
        return (await self.answer(message, exchange, service)).frame

    async def _answer_batch(
        self, frame: bytes, service: McpService, session: Session, emit: Emit | None
    ) -> bytes | None:
        parts = messages.split_batch(frame)
        if session.version != eras.BATCHING_VERSION or any(map(messages.is_batch, parts)):
            reason = f"Only revision {eras.BATCHING_VERSION} has batches. Send each message by itself."
            raise MalformedMessage(messages.INVALID_REQUEST, reason)
        answers = await asyncio.gather(*(self.answer_frame(part, service, session, emit) for part in parts))
        joined = b",".join(filter(None, answers))
        return b"[%b]" % joined if joined else None

    async def _answer_stateless(self, request: Request, service: McpService, exchange: InboundRequest) -> Result:
        if request.method in eras.SUBJECTS:
            result = await self._parking.run(service, request, exchange)
        elif request.method == "server/discover":
            result = await stateless.discover(service)
        elif request.method == "subscriptions/listen":
            result = await stateless.listen(request, service, exchange, self.closing)
        else:
            result = await service.handle(request)
        return version_compat.for_stateless(request.method, result)

    async def _answer_handshake(self, request: Request, service: McpService, session: Session | None) -> Result:
        if local := handshake.METHODS.get(request.method):
            if session:
                return await local(request, service, session)
            passing = Session()
            try:
                return await local(request, service, passing)
            finally:
                passing.close()
        version = session.version if session else eras.HANDSHAKE_VERSIONS[-1]
        return version_compat.for_handshake(request.method, await service.handle(request), version)
