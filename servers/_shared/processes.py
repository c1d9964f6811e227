"""Reading a child's pipe or terminal on the event loop."""

import asyncio
import codecs
import os
from collections.abc import Callable

_CHUNK_BYTES = 256 * 1024


class TextStream:
    def __init__(self, descriptor: int, on_text: Callable[[str], None]) -> None:
        """It takes the descriptor over."""
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._descriptor = descriptor
        self._on_text = on_text
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, self._read)

    def drain(self) -> None:
        """Take in what has been written so far. Bounded, since a writer may still be at it."""
        for _ in range(64):
            if not self._read():
                return

    def close(self) -> None:
        if not self.ended.done():
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
            self.ended.set_result(None)
            if rest := self._decoder.decode(b"", final=True):
                self._on_text(rest)

    def _read(self) -> bool:
        try:
            data = b"" if self.ended.done() else os.read(self._descriptor, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # how a terminal ends
            data = b""
        if data:
            self._on_text(self._decoder.decode(data))
        else:
            self.close()
        return bool(data)
