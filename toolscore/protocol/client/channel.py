"""JSON-RPC with one server, the same in both eras."""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from toolscore.common.tasks import Background, mark_seen
from toolscore.common.threads import in_turn, pause
from toolscore.protocol import eras, limits, messages
from toolscore.protocol.calls import Caller
from toolscore.protocol.client.caller_tracker import CallerTracker
from toolscore.protocol.client.pending import PendingRequest
from toolscore.protocol.client.transport import NotSent, ServerFault, TimedOut, Transport
from toolscore.protocol.framing import OversizedFrame
from toolscore.protocol.huge_json import encode_in_steps
from toolscore.protocol.messages import JsonObject, MalformedMessage, Message, Result, RpcError


class MessageHandler(Protocol):
    """Gets everything from a server that is not a response."""

    def on_message(self, message: Message, parent: PendingRequest | None) -> None:
        """A request or notification from the server."""

    def on_stray_output(self, text: bytes) -> None: ...

    def on_lost(self, reason: str) -> None: ...


class RpcChannel:
    """Sends requests over a transport, matches the responses to them, and times them out or cancels them."""

    handler: MessageHandler

    def __init__(self, transport: Transport, on_session_forgotten: Callable[[], None]) -> None:
        self.on_session_forgotten = on_session_forgotten
        self.transport = transport
        self.pending: dict[int, PendingRequest] = {}
        self.callers = CallerTracker()
        self.background = Background()
        self.ended: str | None = None
        self._ids = itertools.count(1)
        self._loop = asyncio.get_running_loop()
        # One timer serves all deadlines, since one for each call was a twentieth of its cost.
        self._timer: asyncio.TimerHandle | None = None
        self._next_deadline = math.inf

    def share_server(self) -> None:
        """Other gateways use it too, and each hears all of its answers, so our ids must be unlike theirs."""
        self._ids = itertools.count(random.randrange(1, 2**31 - 2**27))

    def prepare(self, method: str, params: JsonObject, caller: Caller, timeout: float | None) -> PendingRequest:
        return PendingRequest(next(self._ids), method, params, caller, self._loop.create_future(), timeout or math.inf)

    @contextmanager
    def placeholder(self, caller: Caller) -> Iterator[PendingRequest]:
        """Stands for a call that goes on as a task, whose progress and questions come after its response."""
        call = self.prepare("tools/call", {}, caller, limits.TASK_SECONDS)
        self.pending[call.id] = call
        try:
            yield call
        finally:
            del self.pending[call.id]
            if not call.answer.cancel():
                mark_seen(call.answer)

    def find(self, request_id: object) -> PendingRequest | None:
        if isinstance(request_id, str) and request_id.isdecimal() and len(request_id) < 20:
            request_id = int(request_id)  # some servers turn our numbers into text
        return self.pending.get(request_id) if isinstance(request_id, int) else None

    async def send(self, call: PendingRequest) -> Result:
        if call.caller.request_bytes > limits.HUGE_BYTES:
            agent = call.caller.agent
            frame = await in_turn(agent, messages.encode_request, call.id, call.method, call.params, encode_in_steps)
        else:
            frame = messages.encode_request(call.id, call.method, call.params)
        if self.ended:
            raise NotSent(self.ended)
        self.pending[call.id] = call
        self.callers.note(call.caller)
        if call.deadline < self._next_deadline:
            self._wake_at(call.deadline)
        try:
            await self.transport.send(frame, call)
            result = await call.answer
            if call.is_huge:
                await pause()
            return result
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError):
                self._abandon(call, "The caller cancelled the request.")
            if not call.answer.cancel():
                mark_seen(call.answer)
            raise
        finally:
            del self.pending[call.id]

    def post(self, frame: bytes) -> None:
        """Send what expects no answer, without waiting."""

        async def deliver() -> None:
            with suppress(ServerFault):
                await self.transport.send(frame)

        if not self.ended:
            self.background.spawn(deliver())

    def receive(self, frame: bytes | OversizedFrame, parent: int | None = None) -> None:
        if isinstance(frame, OversizedFrame):
            size = limits.RESULT_BYTES // limits.MIB
            self._unreadable(frame, parent, f"sent a result larger than {size} MiB. Ask it for less at a time.")
            return
        try:
            if messages.is_batch(frame):
                batch = [messages.decode(part) for part in messages.split_batch(frame)]
            else:
                batch = [messages.decode(frame)]
        except MalformedMessage as error:
            self._unreadable(OversizedFrame(frame, frame), parent, f"sent an unreadable answer. {error}")
            return
        for message in batch:
            if message.method is not None:
                self.handler.on_message(message, self.find(parent))
            elif (call := self.find(message.id) or self.find(parent)) is None or call.answered:
                continue
            elif message.error is not None:
                call.answer.set_exception(RpcError.from_wire(message.error))
            else:
                call.is_huge = len(frame) > limits.HUGE_BYTES
                call.answer.set_result(message.result or {})

    def session_forgotten(self) -> None:
        self.on_session_forgotten()

    def lost(self, reason: str) -> None:
        if not self.ended:
            self._end(reason)
            self.handler.on_lost(reason)

    async def close(self) -> None:
        self._end(self.ended or "was stopped while the call was running.")
        await self.transport.close()

    def _end(self, reason: str) -> None:
        self.ended = reason
        self._wake_at(math.inf)
        self.background.cancel()
        for call in self.pending.values():
            call.fail(ServerFault(reason))

    def _wake_at(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._next_deadline = deadline
        if deadline < math.inf:
            self._timer = self._loop.call_later(max(deadline - time.monotonic(), 0.001), self._expire)

    def _expire(self) -> None:
        now = time.monotonic()
        for call in self.pending.values():
            if call.deadline <= now and call.questions:
                call.deadline = now + call.timeout
            elif call.deadline <= now and not call.answered:
                self._abandon(call, "The request timed out.")
                call.fail(_timed_out(call))
        self._wake_at(min((call.deadline for call in self.pending.values() if not call.answered), default=math.inf))

    def _abandon(self, call: PendingRequest, reason: str) -> None:
        if call.method in ("initialize", "server/discover"):
            return
        self.callers.abandon(call.caller)
        if not (call.stateless and self.transport.stream_per_request):  # there, closing the stream says it
            self.post(messages.encode_notification(eras.CANCELLED, {"requestId": call.id, "reason": reason}))

    def _unreadable(self, frame: OversizedFrame, parent: int | None, reason: str) -> None:
        # Text printed without a line break ends up in front of the next message.
        start = frame.head.find(b'{"')
        if start > 0 and frame.head is frame.tail and b'"jsonrpc"' in frame.head and frame.head[:1] not in b"{[":
            self.handler.on_stray_output(frame.head[:start])
            self.receive(frame.head[start:], parent)
            return
        is_answer = b'"method"' not in frame.head[:100] and b'"jsonrpc"' in frame.head[:100] + frame.tail[-100:]
        if call := self.find(messages.guess_id(frame.head, frame.tail) if is_answer else None) or self.find(parent):
            call.fail(ServerFault(reason))
        if frame.head.strip():
            self.handler.on_stray_output(frame.head)


def _timed_out(call: PendingRequest) -> TimedOut:
    seconds = call.timeout
    if call.deadline == call.last_deadline:
        cap = seconds * limits.PROGRESS_EXTENSION
        return TimedOut(f"timed out: it was still reporting progress after {cap:g} s, and was cancelled.")
    return TimedOut(f"timed out: it gave no answer within {seconds:g} s, and the call was cancelled.")
