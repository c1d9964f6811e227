"""Cutting byte streams into messages: lines for stdio, server-sent events for HTTP."""

import io
from dataclasses import dataclass

ENDS_KEPT = 300


@dataclass(frozen=True)
class OversizedFrame:
    """The two ends of a frame that went over the limit; the rest was never held."""

    head: bytes
    tail: bytes


def one_line(frame: bytes) -> bytes:
    """In JSON a raw line break can only be white space, so blanking it changes no value."""
    return frame.replace(b"\n", b" ").replace(b"\r", b" ")


def line(frame: bytes) -> bytes:
    return b"".join((one_line(frame), b"\n"))  # unlike +, this releases the GIL if the frame is long


def event(frame: bytes, event_id: bytes = b"") -> bytes:
    id_line = b"id: %b\n" % event_id if event_id else b""
    return b"event: message\n%bdata: %b\n\n" % (id_line, one_line(frame))


class LineSplitter:
    """Cuts a byte stream into lines. Of a line over the limit it keeps only the two ends."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = io.BytesIO()  # unlike a bytearray, it gives its bytes without copying them
        self._head: bytes | None = None

    @property
    def unfinished_bytes(self) -> int:
        return self._partial.tell()

    def feed(self, data: bytes) -> list[bytes | OversizedFrame]:
        lines: list[bytes | OversizedFrame] = []
        start = 0
        while (end := data.find(b"\n", start)) >= 0:
            if self._partial.tell() or end - start > self._limit:
                self._hold(data[start:end])
                lines.append(self.flush())
            else:
                lines.append(data[start:end])
            start = end + 1
        if start < len(data):
            self._hold(data[start:])
        return lines

    def flush(self) -> bytes | OversizedFrame:
        """Whatever came after the last line break."""
        held, head = self._partial.getvalue(), self._head
        self._partial, self._head = io.BytesIO(), None
        return held if head is None else OversizedFrame(head, held)

    def give_up_line(self) -> None:
        """Treat the unfinished line as one that is over the limit."""
        held, self._partial = self._partial.getvalue(), io.BytesIO()
        if self._head is None:
            self._head = held[:ENDS_KEPT]
        self._partial.write(held[-ENDS_KEPT:])

    def _hold(self, piece: bytes) -> None:
        self._partial.write(piece)
        if self._head is not None or self._partial.tell() > self._limit:
            self.give_up_line()


@dataclass(frozen=True)
class ServerSentEvent:
    """One event of a server-sent event stream."""

    kind: str
    data: bytes | OversizedFrame


class EventParser:
    """Cuts a byte stream into server-sent events, and leaves their data as bytes."""

    _oversized: OversizedFrame | None

    def __init__(self, limit: int) -> None:
        self.last_id: str | None = None
        self.retry_seconds = 1.0
        self._limit = limit
        self.restart()

    def restart(self) -> None:
        """Drop a half-read event, and keep the place to resume from."""
        self._lines = LineSplitter(self._limit + len(b"data: "))
        self._after_cr = False
        self._first_line = True
        self._begin_event()

    def feed(self, data: bytes) -> list[ServerSentEvent]:
        if not data:
            return []
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        events = []
        for text in self._lines.feed(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            if isinstance(text, OversizedFrame):
                self._oversized = OversizedFrame(text.head.partition(b":")[2], text.tail)
            elif text:
                self._read_field(text.removeprefix(b"\xef\xbb\xbf") if self._first_line else text)
            else:
                self.last_id = self._id or self.last_id
                if payload := self._oversized or b"\n".join(self._data):
                    events.append(ServerSentEvent(self._kind, payload))
                self._begin_event()
            self._first_line = False
        return events

    def _begin_event(self) -> None:
        self._kind = "message"
        self._id: str | None = None
        self._data: list[bytes] = []
        self._size = 0
        self._oversized = None

    def _read_field(self, text: bytes) -> None:
        name, _, value = text.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            separator = 1 if self._data else 0  # the line break that will join the lines
            self._size += separator + len(value)
            self._data.append(value)
            if self._size > self._limit:
                del self._data[1:]
                self._oversized = OversizedFrame(self._data[0][:ENDS_KEPT], value[-ENDS_KEPT:])
        elif name == b"event":
            self._kind = value.decode(errors="replace") or "message"
        elif name == b"id":
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit():
            self.retry_seconds = int(value[:6]) / 1000
