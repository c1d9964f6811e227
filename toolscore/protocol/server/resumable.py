"""Response streams that a handshake-era client can come back to with `Last-Event-ID`."""

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import NamedTuple

import msgspec
from itsdangerous import BadData, base64_decode, base64_encode

from toolscore.protocol import framing, limits, messages
from toolscore.protocol.calls import McpService
from toolscore.protocol.headers import Headers
from toolscore.protocol.messages import RequestId, RpcError
from toolscore.protocol.server.reply import HttpReply, Send, respond

_LONGEST_REQUEST_ID = 200  # an event id must fit in a header
_FORGOTTEN = RpcError(
    messages.SERVER_UNAVAILABLE,
    "This request's answer is no longer kept, or the gateway has restarted. The request may have had effects.",
)


class EventId(NamedTuple):
    """A place in a stream. It names the request that is still unanswered there, and the replica that has it."""

    stream: str
    number: int
    unanswered: RequestId | None
    replica: str | None

    def encode(self) -> bytes:
        return base64_encode(msgspec.json.encode(self))


def last_event_id(http: Headers) -> EventId | None:
    """None unless the request has a `Last-Event-ID` that a gateway gave out."""
    try:
        return msgspec.json.decode(base64_decode(http.get(b"last-event-id", b"")), type=EventId)
    except (BadData, msgspec.DecodeError, UnicodeError):
        return None


class ResumableStream:
    """The latest events of one request's response, and the connection that carries them now."""

    def __init__(self, address: Hashable, request_id: RequestId | None, replica: str | None, reply: HttpReply) -> None:
        self.id = os.urandom(12).hex()
        self.address = address
        self.size = 0
        self.has_ended = False
        self._unanswered = request_id if len(str(request_id)) <= _LONGEST_REQUEST_ID else None
        self._replica = replica
        self._reply = reply
        self._events: deque[tuple[int, bytes]] = deque()
        self._count = 0

    def prime(self) -> None:
        """Give the client a place to come back to, and the milliseconds to wait before it does."""
        self._reply.write(b"id: %b\nretry: 1000\ndata: \n\n" % self._event_id())

    def push(self, frame: bytes) -> None:
        event = self._keep(frame)
        if self._reply.has_room:
            self._reply.write(event)

    def end(self, answer: bytes | None) -> None:
        self.has_ended = True
        self._unanswered = None
        if answer:
            self._reply.write(self._keep(answer))
        self._reply.end()

    def events_after(self, number: int) -> list[bytes]:
        return [event for each, event in self._events if each > number]

    def move_to(self, reply: HttpReply, after: int) -> None:
        """Go on in another connection. The client may not have closed the old one."""
        self._reply.end()
        self._reply = reply
        reply.open()
        for event in self.events_after(after):
            reply.write(event)
        if self.has_ended:
            reply.end()

    def _keep(self, frame: bytes) -> bytes:
        while self.size > limits.REPLAY_BYTES:
            self.size -= len(self._events.popleft()[1])
        self._count += 1
        event = framing.event(frame, self._event_id())
        self._events.append((self._count, event))
        self.size += len(event)
        return event

    def _event_id(self) -> bytes:
        return EventId(self.id, self._count, self._unanswered, self._replica).encode()


class _EndedStreams:
    """One agent's streams that have their answer, oldest first, each with the timer that forgets it."""

    def __init__(self) -> None:
        self.timers: dict[str, asyncio.TimerHandle] = {}
        self.size = 0


class ResumableStreams:
    """Keeps each stream while its request runs, and for a while after, because a sent answer may not have arrived."""

    def __init__(self, replica: str | None) -> None:
        self._replica = replica
        self._streams: dict[str, ResumableStream] = {}
        self._ended: defaultdict[str, _EndedStreams] = defaultdict(_EndedStreams)
        self._ended_size = 0

    def begin(self, service: McpService, request_id: RequestId | None, reply: HttpReply) -> ResumableStream:
        stream = ResumableStream(service.address, request_id, self._replica, reply)
        self._streams[stream.id] = stream
        return stream

    def end(self, service: McpService, stream: ResumableStream, answer: bytes | None) -> None:
        stream.end(answer)
        ended = self._ended[service.agent]
        while ended.timers and (ended.size + stream.size > limits.RESULT_BYTES or len(ended.timers) >= limits.STREAMS):
            self._forget(ended, next(iter(ended.timers)))
        loop = asyncio.get_running_loop()
        ended.timers[stream.id] = loop.call_later(limits.REPLAY_SECONDS, self._forget, ended, stream.id)
        ended.size += stream.size
        self._ended_size += stream.size
        while self._ended_size > limits.ALL_RESUMABLE_BYTES:
            largest = max(self._ended.values(), key=lambda each: each.size)
            self._forget(largest, next(iter(largest.timers)))

    async def resume(self, place: EventId, service: McpService, send: Send) -> HttpReply | None:
        """The reply in which the stream goes on, or None if the response is complete already."""
        stream = self._streams.get(place.stream)
        if stream and stream.address != service.address:
            stream = None
        reply = HttpReply(send)
        if stream and (not stream.has_ended or stream.events_after(place.number)):
            stream.move_to(reply, place.number)
        elif stream is None and place.unanswered is not None:
            error = messages.encode_error(place.unanswered, _FORGOTTEN)
            reply.write(framing.event(error, place._replace(unanswered=None).encode()))
            reply.end()
        else:
            await respond(send, 204)  # to a reader of events, this means "do not come back"
            return None
        return reply

    def _forget(self, ended: _EndedStreams, stream_id: str) -> None:
        ended.timers.pop(stream_id).cancel()
        size = self._streams.pop(stream_id).size
        ended.size -= size
        self._ended_size -= size
