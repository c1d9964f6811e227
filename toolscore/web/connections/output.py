"""What has been written to a connection, and how much of it the client has taken."""

import asyncio
import contextlib
import socket
import struct
import sys
from collections.abc import Callable

from toolscore.protocol import limits

if sys.platform == "linux":
    import fcntl
    import termios


class Output:
    """Stands in for the transport to which uvicorn writes responses, and counts their bytes."""

    def __init__(self, transport: asyncio.Transport, on_large_write: Callable[[int], None]) -> None:
        self.is_closing = transport.is_closing
        self.held = 0  # the bytes that are in memory because the client had not taken them at the last `measure`
        self._transport = transport
        self._on_large_write = on_large_write
        self._written = 0
        self._last_write = 0
        self._taken = 0
        self._call_soon = asyncio.get_running_loop().call_soon
        self._head = b""

    def write(self, data: bytes) -> None:
        """A response's head waits a moment for its body, since each system call is a tenth of a small call's cost."""
        if self._head and len(data) <= limits.SMALL_BYTES:
            data, self._head = self._head + data, b""
        elif self._head:
            self.flush()
        elif data.startswith(b"HTTP/1.1 200"):
            self._head = data
            self._call_soon(self.flush)
            return
        self._send(data)

    def flush(self) -> None:
        if head := self._head:
            self._head = b""
            self._send(head)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def _send(self, data: bytes) -> None:
        try:
            self._transport.write(data)
        except RuntimeError:  # it has closed, which uvicorn tells only the last of several pipelined requests
            return
        self._last_write = size = len(data)
        self._written += size
        if size > limits.SMALL_BYTES:
            self._on_large_write(size)

    def measure(self) -> bool:
        """Update `held`. Returns whether the client has taken everything, or anything since the last time."""
        if self._taken == self._written and not self.held:
            return True
        unsent = self._transport.get_write_buffer_size() + self._in_kernel()
        # The event loop keeps the whole of a write until the last of it is sent.
        self.held = max(unsent, self._last_write) if unsent else 0
        before, self._taken = self._taken, self._written - unsent
        return not unsent or self._taken != before

    def is_all_taken(self) -> bool:
        self.flush()
        return self._taken == self._written or not (self._transport.get_write_buffer_size() or self._in_kernel())

    def discard(self) -> None:
        """Reset the connection, so that the kernel forgets what is unsent too."""
        with contextlib.suppress(OSError, ValueError, AttributeError):  # it has closed already
            linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
            self._transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self._transport.abort()

    def _in_kernel(self) -> int:
        """The kernel takes more from us only after a megabyte or so, which would make a slow reader look stalled."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError, ValueError, AttributeError):
                descriptor = self._transport.get_extra_info("socket").fileno()
                return int.from_bytes(fcntl.ioctl(descriptor, termios.TIOCOUTQ, b"\0\0\0\0"), sys.byteorder)
        return 0
