"""Reading from, waiting for and signalling child processes.

This avoids threads, because at the workspace's process limit none can be started.
"""

import asyncio
import codecs
import contextlib
import os
import signal
import subprocess
from collections.abc import Callable
from typing import Any

from toolscore.common.process_exit import exit_descriptor

_CHUNK_BYTES = 256 * 1024


class TextStream:
    """Reads a child's pipe or terminal on the event loop, and passes the text to a callback.

    Bytes that are not UTF-8 arrive as lone surrogates, so that they can be decoded later.
    """

    def __init__(self, descriptor: int, on_text: Callable[[str], None]) -> None:
        """The stream takes ownership of `descriptor`."""
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._descriptor = descriptor
        self._on_text = on_text
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, self._read)

    def drain(self) -> None:
        """Read what has been written so far. The amount is bounded, since the writer may not stop."""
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


def wait_for_exit(process: subprocess.Popen[Any]) -> asyncio.Future[int]:
    """A future for the exit status of `process`."""
    loop = asyncio.get_running_loop()
    descriptor = exit_descriptor(process.pid)
    if descriptor is None:  # not Linux, or it has already been waited for
        return loop.run_in_executor(None, process.wait)
    exited: asyncio.Future[int] = loop.create_future()

    def collect() -> None:
        loop.remove_reader(descriptor)
        os.close(descriptor)
        exited.set_result(process.wait())

    loop.add_reader(descriptor, collect)
    return exited


def signal_group(process: subprocess.Popen[Any], number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(process.pid, number)


def describe_status(status: int) -> str:
    with contextlib.suppress(ValueError):
        if status < 0:
            return f"exit status {128 - status}, killed by {signal.Signals(-status).name}"
    return f"exit status {status}"
