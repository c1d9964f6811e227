"""Answering clients' messages, whatever carries them."""

import asyncio
import logging
import os
from collections import Counter
from typing import NamedTuple

from toolscore.common.threads import in_turn
from toolscore.protocol import eras, limits, messages
from toolscore.protocol.calls import McpService, Request
from toolscore.protocol.eras import Era
from toolscore.protocol.headers import Headers
from toolscore.protocol.huge_json import encode_in_steps, has_huge_field
from toolscore.protocol.messages import MalformedMessage, Message, Result, RpcError
from toolscore.protocol.server import handshake, stateless, version_compat
from toolscore.protocol.server.envelope import parse_request
from toolscore.protocol.server.inbound_request import InboundRequest
from toolscore.protocol.server.request_budget import RequestBudget
from toolscore.protocol.server.session import Emit, Session
from toolscore.protocol.server.suspended_calls import SuspendedCalls

logger = logging.getLogger("toolscore")


class DispatchResult(NamedTuple):
    """The encoded response to a request, and the error in it, if there is one."""

    frame: bytes | None  # None for a request that its client cancelled
    error: RpcError | None = None


class Dispatcher:
    """Passes each client message to a service and encodes the response, whatever transport carries them.

    With `tags_logs`, each log line names the request that caused it, which stdio otherwise cannot show.
    """

    def __init__(
        self, signing_key: bytes | None = None, *, tags_logs: bool = False, replica: str | None = None
    ) -> None:
        self.closing = asyncio.Event()
        self.replica = replica
        self.request_budget = RequestBudget()
        self._suspended_calls = SuspendedCalls(signing_key or os.urandom(32), replica)
        self._tags_logs = tags_logs
        self._in_flight: Counter[str] = Counter()

    def close(self) -> None:
        """End what would never end by itself. Running calls go on."""
        self.closing.set()
        self._suspended_calls.close()

    async def answer(
        self, message: Message, inbound: InboundRequest, service: McpService, http: Headers | None = None
    ) -> DispatchResult:
        task = inbound.task = asyncio.current_task()
        inbound.tags_logs = self._tags_logs
        request_id, agent, session = inbound.request_id, service.agent, inbound.session
        self._in_flight[agent] += 1
        if session:
            session.running.add(inbound)
        try:
            request = parse_request(message.method or "", message.params or {}, inbound, service, http)
            if self._in_flight[agent] > limits.CALLS_IN_FLIGHT:
                reason = f"{limits.CALLS_IN_FLIGHT} of your requests are running. Retry when one has ended."
                raise RpcError(messages.LIMIT_EXCEEDED, reason)
            if inbound.era is Era.STATELESS:
                result = await self._answer_stateless(request, service, inbound)
            else:
                result = await self._answer_handshake(request, service, session)
            if has_huge_field(result):
                return DispatchResult(await in_turn(agent, messages.encode_result, request_id, result, encode_in_steps))
            return DispatchResult(messages.encode_result(request_id, result))
        except RpcError as error:
            adapted = version_compat.error_for_stateless(error) if inbound.era is Era.STATELESS else error
            return DispatchResult(messages.encode_error(request_id, adapted), error)
        except asyncio.CancelledError:
            if inbound.is_cancelled and task and task.uncancel() == 0:
                return DispatchResult(None)
            raise
        except Exception as error:
            logger.exception("Could not answer %s: %r", message.method, error)
            failure = RpcError(messages.INTERNAL_ERROR, f"Internal error ({type(error).__name__}).")
            return DispatchResult(messages.encode_error(request_id, failure), failure)
        finally:
            inbound.emit = inbound.task = None
            self._in_flight[agent] -= 1
            if session:
                session.running.discard(inbound)

    def receive(self, message: Message, service: McpService, session: Session) -> None:
        """A message that gets no answer: a notification, or the client's answer to a question."""
        if message.method is None:
            session.receive_answer(message)
        elif message.method == eras.CANCELLED:
            session.cancel((message.params or {}).get("requestId"))
        else:
            service.notify(message.method, message.params or {})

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
            self.receive(message, service, session)
            return None
        inbound = InboundRequest(message.request_id, service.owner, session, emit)
        inbound.request_bytes = len(frame)
        return (await self.answer(message, inbound, service)).frame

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

    async def _answer_stateless(self, request: Request, service: McpService, inbound: InboundRequest) -> Result:
        if request.method in eras.SUBJECTS:
            result = await self._suspended_calls.run(service, request, inbound)
        elif request.method == "server/discover":
            result = await stateless.discover(service)
        elif request.method == "subscriptions/listen":
            result = await stateless.listen(request, service, inbound, self.closing)
        else:
            result = await service.handle(request)
        return version_compat.for_stateless(request.method, result)

    async def _answer_handshake(self, request: Request, service: McpService, session: Session | None) -> Result:
        if handler := handshake.METHODS.get(request.method):
            if session:
                return await handler(request, service, session)
            temporary = Session()
            try:
                return await handler(request, service, temporary)
            finally:
                temporary.close()
        version = session.version if session else eras.HANDSHAKE_VERSIONS[-1]
        return version_compat.for_handshake(request.method, await service.handle(request), version)
