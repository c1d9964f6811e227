"""This process's own standard streams, as a protocol channel."""

import asyncio
import contextlib
import io
import os
import select
import stat
import sys
import threading
from collections.abc import AsyncIterator

from toolscore.common.errors import is_broken_pipe
from toolscore.protocol.framing import line

_CHUNK_BYTES = 256 * 1024


class StandardStreams:
    """Reserves stdin and stdout for the protocol, so that `print`, `input` and child processes cannot reach them."""

    def __init__(self) -> None:
        self.input, self.output = os.dup(0), os.dup(1)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        os.dup2(2, 1)
        sys.stdout.flush()  # what was printed earlier and is still buffered now goes to stderr too
        sys.stdout = sys.stderr
        if sys.platform == "win32" and isinstance(sys.stderr, io.TextIOWrapper):
            sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")  # as logs are read

    def send(self, frame: bytes) -> None:
        self.write(line(frame))

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self.output, rest) :]
        except OSError as error:
            if not (is_broken_pipe(error) or isinstance(error, ConnectionError)):  # after those, reading ends next
                raise

    def chunks(self) -> AsyncIterator[bytes]:
        mode = os.fstat(self.input).st_mode
        can_wait = sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))
        return self._read_on_the_loop() if can_wait else self._read_in_a_thread()

    async def _read_on_the_loop(self) -> AsyncIterator[bytes]:
        if sys.platform == "win32":
            raise NotImplementedError
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        watcher = select.poll()
        watcher.register(self.input, select.POLLIN)
        loop.add_reader(self.input, readable.set)
        try:
            while True:
                await readable.wait()
                readable.clear()
                if watcher.poll(0):  # the loop may have seen what the last read took, and a read would block
                    if not (chunk := os.read(self.input, _CHUNK_BYTES)):
                        return
                    yield chunk
        except ConnectionError:
            return
        finally:
            loop.remove_reader(self.input)

    async def _read_in_a_thread(self) -> AsyncIterator[bytes]:
        """Event loops cannot wait on a redirected file, or on a pipe in Windows."""
        loop = asyncio.get_running_loop()
        arrived: asyncio.Queue[bytes] = asyncio.Queue()
        room = threading.Semaphore(16)

        def read() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                with contextlib.suppress(OSError):
                    while room.acquire() and (chunk := os.read(self.input, _CHUNK_BYTES)):
                        loop.call_soon_threadsafe(arrived.put_nowait, chunk)
                loop.call_soon_threadsafe(arrived.put_nowait, b"")

        threading.Thread(target=read, name="stdin", daemon=True).start()
        while chunk := await arrived.get():
            room.release()
            yield chunk
