"""Streamable HTTP for clients of both eras, as plain ASGI."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from toolscore.common.tasks import first_of
from toolscore.common.threads import in_thread, in_turn, pause
from toolscore.protocol import headers, limits, messages
from toolscore.protocol.calls import McpService
from toolscore.protocol.eras import Era
from toolscore.protocol.headers import Headers
from toolscore.protocol.messages import MalformedMessage, RpcError
from toolscore.protocol.server.dispatcher import Dispatcher
from toolscore.protocol.server.envelope import BadEnvelope, names_stateless_version
from toolscore.protocol.server.exchange import Exchange, ExchangeWatcher
from toolscore.protocol.server.inbound_request import InboundRequest
from toolscore.protocol.server.reply import (
    LINE_STREAM,
    HeaderList,
    HttpReply,
    Receive,
    Send,
    respond,
    until_disconnect,
)
from toolscore.protocol.server.request_budget import RequestBudget
from toolscore.protocol.server.resumable import EventId, ResumableStreams, last_event_id
from toolscore.protocol.server.session import Session
from toolscore.protocol.server.session_ids import SignedSessionIds
from toolscore.protocol.server.session_table import SessionTable
from toolscore.protocol.server.stream import request_too_large, serve_stream

_STATELESS_STATUS = {
    messages.HEADER_MISMATCH: 400,
    messages.MISSING_CAPABILITY: 400,
    messages.UNSUPPORTED_VERSION: 400,
    messages.METHOD_NOT_FOUND: 404,
}


class HttpError(Exception):
    """A request that is refused with an HTTP status, before any service sees it."""

    def __init__(self, status: int, reason: str | RpcError, headers: HeaderList = ()) -> None:
        self.status = status
        self.error = RpcError(messages.REFUSED, reason) if isinstance(reason, str) else reason
        self.headers = headers

    async def send(self, send: Send) -> None:
        request_id = self.error.request_id if isinstance(self.error, MalformedMessage) else None
        await respond(send, self.status, messages.encode_error(request_id, self.error), self.headers)


class HttpEndpoint:
    """The Streamable HTTP transport. It has a method for each HTTP verb, and keeps the clients' sessions."""

    def __init__(self, dispatcher: Dispatcher, signed_ids: SignedSessionIds | None = None) -> None:
        self.dispatcher = dispatcher
        self.sessions = SessionTable(signed_ids)
        self._watcher = ExchangeWatcher()
        self._resumable = ResumableStreams(dispatcher.replica)
        self._streams: Counter[str] = Counter()
        self._stream_ends: dict[Session, asyncio.Event] = {}

    async def post(self, http: Headers, receive: Receive, send: Send, service: McpService) -> None:
        if not http.get(b"content-type", b"").lower().startswith(b"application/json"):
            raise HttpError(415, "Send the request with Content-Type: application/json.")
        if (body := await read_body(http, receive, self.dispatcher.request_budget, service.agent)) is None:
            return
        if messages.is_batch(body):
            await self._post_batch(body, http, receive, send, service, self._session_of(http, service))
            return
        try:
            if len(body) > limits.HUGE_BYTES:
                message = await in_turn(service.agent, messages.decode, body)
                await pause()
            else:
                message = messages.decode(body)
        except MalformedMessage as error:
            raise HttpError(400, error) from None
        request_id, is_initialize = message.request_id, message.method == "initialize"
        session = self.sessions.new_session() if is_initialize else self._session_of(http, service)
        if message.method is None or request_id is None:
            if session:
                self.dispatcher.receive(message, service, session)
            await respond(send, 202)
            return
        exchange = Exchange(http, receive, send, service, session, self._resumable)
        exchange.may_open_early = not is_initialize  # its headers must have the session's id
        emit = exchange.emit if exchange.takes_events else None
        inbound = exchange.inbound = InboundRequest(request_id, service.owner, session, emit)
        inbound.request_bytes = len(body)
        self._watcher.add(exchange)
        try:
            frame, error_sent = await self.dispatcher.answer(message, inbound, service, http)
            extra = self._register(service, session) if is_initialize and session and session.initialized else ()
            await exchange.finish(frame, _status(error_sent, inbound) if error_sent else 200, extra)
        finally:
            self._watcher.discard(exchange)
            exchange.close()

    async def get(self, http: Headers, receive: Receive, send: Send, service: McpService) -> None:
        """Resume a request's stream, or open the one for the messages that belong to none of a client's requests."""
        if place := last_event_id(http):
            await self._resume(place, http, receive, send, service)
            return
        session = self._required_session(http, service)
        self._end_stream(session)  # a client that reconnects may not have closed the old one
        reply, ended = HttpReply(send), asyncio.Event()
        with self._counted_stream(service, reply):
            self._stream_ends[session] = ended
            reply.open()
            session.open_stream(reply.push_if_room)
            try:
                await first_of(until_disconnect(receive), ended.wait(), self.dispatcher.closing.wait())
            finally:
                if not ended.is_set():
                    self._end_stream(session)
            await reply.finish(None)

    async def delete(self, http: Headers, receive: Receive, send: Send, service: McpService) -> None:
        self._end_stream(self._required_session(http, service))
        self.sessions.remove(service, http[headers.SESSION])
        await respond(send, 200)

    async def lines(self, receive: Receive, send: Send, service: McpService) -> None:
        """Carry the stdio transport inside one HTTP request and its response. `launch --stdio` connects this way."""
        reply, gone, input_ended = HttpReply(send, LINE_STREAM), asyncio.Event(), asyncio.Event()

        async def chunks() -> AsyncIterator[bytes]:
            while (event := await receive())["type"] == "http.request":
                yield event.get("body", b"")
                if not event.get("more_body"):
                    input_ended.set()
                    return
                await reply.drained.wait()
            gone.set()

        async def hang_up() -> None:
            await input_ended.wait()
            await until_disconnect(receive)

        with self._counted_stream(service, reply):
            reply.open()
            budget = self.dispatcher.request_budget
            serving = serve_stream(self.dispatcher, service, chunks(), reply.push, reply.push_if_room, budget=budget)
            await first_of(serving, gone.wait(), hang_up())
            await reply.finish(None)

    async def _post_batch(
        self,
        body: bytes,
        http: Headers,
        receive: Receive,
        send: Send,
        service: McpService,
        found: Session | None,
    ) -> None:
        session = found or Session()
        if not found:
            session.version = http.get(headers.VERSION, session.version.encode()).decode("latin-1")
        exchange = Exchange(http, receive, send, service, session, self._resumable)
        self._watcher.add(exchange)
        try:
            frame = await self.dispatcher.answer_frame(body, service, session, exchange.emit)
            if frame is None:
                await exchange.finish(b"", 202)
            else:
                await exchange.finish(frame, 200 if messages.is_batch(frame) else 400)
        finally:
            self._watcher.discard(exchange)
            exchange.close()
            if not found:
                session.close()

    async def _resume(self, place: EventId, http: Headers, receive: Receive, send: Send, service: McpService) -> None:
        self._session_of(http, service)
        if reply := await self._resumable.resume(place, service, send):
            try:
                await first_of(reply.until_sent(), until_disconnect(receive))
            finally:
                reply.abandon()

    def _register(self, service: McpService, session: Session) -> HeaderList:
        try:
            return [(headers.SESSION, self.sessions.add(service, session))]
        except RpcError as error:
            session.close()
            raise HttpError(429, error) from None

    def _session_of(self, http: Headers, service: McpService) -> Session | None:
        session_id = http.get(headers.SESSION)
        if session_id is None:
            return None
        try:
            session = self.sessions.find(service, session_id)
        except RpcError as error:
            raise HttpError(429, error) from None
        if session is None and not names_stateless_version(http):
            raise HttpError(404, "This session has ended. Send initialize again, without Mcp-Session-Id.")
        return session

    def _required_session(self, http: Headers, service: McpService) -> Session:
        if session := self._session_of(http, service):
            return session
        raise HttpError(405, "This is an MCP endpoint: POST JSON-RPC messages to it.", [(b"allow", b"POST")])

    def _end_stream(self, session: Session) -> None:
        if ended := self._stream_ends.pop(session, None):
            session.stream = None
            ended.set()

    @contextmanager
    def _counted_stream(self, service: McpService, reply: HttpReply) -> Iterator[None]:
        if self.dispatcher.closing.is_set():
            raise HttpError(503, "The gateway is stopping.")
        if self._streams[service.agent] >= limits.STREAMS:
            reason = f"{limits.STREAMS} of your streams are open. Close some."
            raise HttpError(429, RpcError(messages.LIMIT_EXCEEDED, reason))
        self._streams[service.agent] += 1
        try:
            yield
        finally:
            self._streams[service.agent] -= 1
            reply.abandon()


def _status(error: RpcError, inbound: InboundRequest) -> int:
    if isinstance(error, BadEnvelope):
        return 400
    return _STATELESS_STATUS.get(error.code, 200) if inbound.era is Era.STATELESS else 200


def hold_request(budget: RequestBudget, agent: str, size: int) -> None:
    try:
        budget.hold(agent, size)
    except RpcError as error:
        raise HttpError(429, error, [(b"retry-after", b"1")]) from None


async def read_body(http: Headers, receive: Receive, budget: RequestBudget, agent: str) -> bytes | None:
    """A large body is held in the budget, until whoever serves the request releases it."""
    declared = http.get(b"content-length", b"")
    if declared.isdigit() and int(declared) > limits.REQUEST_BYTES:
        raise HttpError(413, request_too_large())
    pieces, size = [], 0
    while (event := await receive())["type"] == "http.request":
        pieces.append(event.get("body", b""))
        size += len(pieces[-1])
        if size > limits.REQUEST_BYTES:
            raise HttpError(413, request_too_large())
        if size > limits.SMALL_BYTES:
            hold_request(budget, agent, size)
        if not event.get("more_body"):
            return await in_thread(b"".join, pieces) if size > limits.HUGE_BYTES else b"".join(pieces)
    return None
