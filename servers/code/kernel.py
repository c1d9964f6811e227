"""One kernel process, and the messages to and from it. `kernel_process/channel.py` describes them."""

import asyncio
import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from toolscore import ToolError

from .._shared.processes import TextStream, describe_status, signal_group, wait_for_exit
from .._shared.resource_limits import raise_oom_score
from .kernel_process.channel import MARK, MARKED, NO_IPYTHON

START_SECONDS = 120.0
_MAX_HELD_CHARS = 4 * 2**20


class NoIPython(ToolError):
    """The workspace's Python does not have IPython installed."""


class KernelListener(Protocol):
    """Receives a kernel's messages, and the text that it prints."""

    def on_message(self, message: dict[str, Any]) -> None: ...

    def on_text(self, text: str) -> None: ...


class Kernel:
    """An IPython kernel process, with a socket for messages and a pipe for what it prints."""

    exited: asyncio.Future[int]

    def __init__(self, python: str, cwd: Path, variables: Mapping[str, str]) -> None:
        self._socket, their_socket = socket.socketpair()
        self._output, their_output = os.pipe()
        self._streams: list[TextStream] = []
        self._partial: list[str] = []  # the pieces of a message whose end has not come yet
        self._held: deque[str] = deque()  # the text after each mark whose message has not come yet
        self._unsent = bytearray()
        try:
            self._process = subprocess.Popen(
                [python, str(Path(__file__).with_name("kernel_main.py")), str(their_socket.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=their_output,
                stderr=their_output,
                pass_fds=[their_socket.fileno()],
                env=variables,
                cwd=cwd,
                start_new_session=True,
                preexec_fn=raise_oom_score,
            )
        except OSError as error:
            self._release()
            raise ToolError(f"The kernel could not be started: {error}") from None
        finally:
            their_socket.close()
            os.close(their_output)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def status(self) -> int:
        return self._process.wait()

    def await_start(self, on_wait: Callable[[], None]) -> None:
        """Block until the kernel has sent the empty line which says that it is ready."""
        deadline = time.monotonic() + START_SECONDS
        while not select.select([self._socket], [], [], 1)[0]:
            on_wait()
            if not self.is_alive or time.monotonic() > deadline:
                raise self._failure()
        if not self._socket.recv(1):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(START_SECONDS)
            raise self._failure()
        self._socket.setblocking(False)
        self._startup_output()

    def listen(self, listener: KernelListener) -> None:
        self._loop = asyncio.get_running_loop()
        self._listener = listener
        self._printed = TextStream(self._output, self._on_text)
        self._streams = [TextStream(os.dup(self._socket.fileno()), self._on_messages), self._printed]
        self.exited = wait_for_exit(self._process)

    def execute(self, code: str, *, silent: bool = False) -> None:
        """A silent cell shows nothing, and its end is not reported."""
        self._unsent += json.dumps({"code": code, "silent": silent}).encode() + b"\n"
        self._send()

    def drain(self) -> None:
        """Pass everything that has been printed so far to the listener."""
        if self._streams:
            self._printed.drain()
        while self._held:
            self._listener.on_text(self._held.popleft())

    def interrupt(self) -> None:
        signal_group(self._process, signal.SIGINT)

    def kill(self) -> None:
        signal_group(self._process, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        for stream in self._streams:
            stream.drain()
        self.drain()
        self._release()

    def _release(self) -> None:
        if self._socket.fileno() < 0:
            return
        if self._streams:
            self._loop.remove_writer(self._socket)
        else:
            os.close(self._output)
        for stream in self._streams:
            stream.close()
        self._socket.close()

    def _send(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # it has died, which `exited` reports
            self._unsent.clear()
        if self._unsent:
            asyncio.get_running_loop().add_writer(self._socket, self._send)
        else:
            asyncio.get_running_loop().remove_writer(self._socket.fileno())

    def _on_messages(self, text: str) -> None:
        *ends, rest = text.split("\n")
        for end in ends:
            line = "".join([*self._partial, end])
            self._partial.clear()
            with contextlib.suppress(json.JSONDecodeError):  # an empty line, or one that an interrupt cut short
                self._on_message(json.loads(line))
        self._partial.append(rest)

    def _on_message(self, message: dict[str, Any]) -> None:
        is_marked = message["kind"] in MARKED
        if is_marked and not self._held:
            self._printed.drain()
        self._listener.on_message(message)
        if is_marked and self._held:
            self._listener.on_text(self._held.popleft())

    def _on_text(self, text: str) -> None:
        first, *marked = text.split(MARK)
        if not self._held:
            self._listener.on_text(first)
        else:
            self._held[-1] += first
        self._held += marked
        while self._held and len(self._held[-1]) > _MAX_HELD_CHARS:  # a mark that the cell printed itself
            self._listener.on_text(self._held.popleft())

    def _startup_output(self) -> str:
        os.set_blocking(self._output, False)
        try:
            return os.read(self._output, 65536).decode(errors="replace")
        except BlockingIOError:
            return ""

    def _failure(self) -> ToolError:
        status = self._process.poll()
        output_text = self._startup_output()[-2000:]
        self.close()
        self._process.wait()
        if status == NO_IPYTHON:
            return NoIPython("The workspace's Python has no IPython.")
        ending = f"no answer in {START_SECONDS:g} s" if status is None else describe_status(status)
        return ToolError(f"The kernel did not start ({ending}).\n{output_text}".rstrip())


def _parse(part: Any) -> dict[str, Any]:
    parsed: dict[str, Any] = json.loads(part.decode(errors="replace"))
    return parsed
