"""One kernel process, and the Jupyter protocol with it.

jupyter_client starts it and writes and signs the messages. Its clients are not used: they need a thread
or a poller for each wait, and parse every date of every message, which together cost more than a cell.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from toolscore import ToolError

from .._shared.processes import TextStream, describe_status, signal_group, wait_for_exit
from .._shared.resource_limits import raise_oom_score
from .kernel_main import MARK, MARKED, NO_IPYKERNEL

START_SECONDS = 120.0
_MESSAGES_PER_BATCH = 200  # messages, so that a flood does not hold up the loop
_MAX_HELD_CHARS = 4 * 2**20


class NoIpykernel(ToolError):
    """The workspace's Python does not have ipykernel installed."""


class KernelListener(Protocol):
    """Receives a kernel's Jupyter messages, and the text that it prints."""

    def on_message(self, kind: str, parent: str | None, content: dict[str, Any]) -> None: ...

    def on_text(self, text: str) -> None: ...


class Kernel:
    """An IPython kernel process, and the sockets that lead to it."""

    exited: asyncio.Future[int]

    def __init__(self, python: str, cwd: Path, variables: Mapping[str, str]) -> None:
        import zmq
        from jupyter_client.connect import ConnectionFileMixin
        from jupyter_client.launcher import launch_kernel

        self._folder = Path(tempfile.mkdtemp(prefix=".kernel-", dir="/tmp"))  # a socket's path must be short
        connection = ConnectionFileMixin(transport="ipc", ip=str(self._folder / "socket"))
        connection.connection_file = str(self._folder / "kernel.json")
        connection.context = zmq.Context.instance()
        for option, value in ((zmq.RCVHWM, 0), (zmq.RECONNECT_IVL, 10)):
            zmq.Context.instance().setsockopt(option, value)
        connection.write_connection_file()
        self._connection = connection
        self._session = connection.session
        self._shell, self._iopub = connection.connect_shell(), connection.connect_iopub()
        self._output, theirs = os.pipe()
        self._stream: TextStream | None = None
        self._held: deque[str] = deque()  # the text after each mark whose message has not come yet
        command = [
            python,
            "-X",
            "frozen_modules=off",
            str(Path(__file__).with_name("kernel_main.py")),
            connection.connection_file,
        ]
        try:
            self._process: subprocess.Popen[bytes] = launch_kernel(
                command, stdout=theirs, stderr=theirs, env=dict(variables), cwd=str(cwd), preexec_fn=raise_oom_score
            )
        except OSError as error:
            self._release()
            raise ToolError(f"The kernel could not be started: {error}") from None
        finally:
            os.close(theirs)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def status(self) -> int:
        return self._process.wait()

    def await_start(self, on_wait: Callable[[], None]) -> None:
        """Block until the kernel has run a cell and its messages reach us, so that no later output is missed."""
        deadline = time.monotonic() + START_SECONDS
        is_subscribed = False
        while not is_subscribed:
            self.execute("None", silent=True)
            while not self._shell.poll(250):
                on_wait()
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise self._failure()
            self._shell.recv_multipart()
            is_subscribed = bool(self._iopub.poll(50))
        self._connection.cleanup_connection_file()
        os.set_blocking(self._output, False)
        self._startup_output()

    def listen(self, listener: KernelListener) -> None:
        self._loop = asyncio.get_running_loop()
        self._listener = listener
        self._stream = TextStream(self._output, self._on_text)
        self.exited = wait_for_exit(self._process)
        for socket in (self._iopub, self._shell):
            self._loop.add_reader(socket.FD, self._receive, socket)
            self._loop.call_soon(self._receive, socket)

    def execute(self, code: str, *, silent: bool = False) -> str:
        content = {
            "code": code,
            "silent": silent,
            "store_history": not silent,
            "user_expressions": {},
            "allow_stdin": False,
            "stop_on_error": False,
        }
        message = self._session.send(self._shell, "execute_request", content)
        assert message
        if self._stream:
            self._loop.call_soon(self._receive, self._shell)  # Sending may have consumed ZeroMQ's read event.
        return str(message["msg_id"])

    def drain(self) -> None:
        """Pass everything that has been printed so far to the listener."""
        if self._stream:
            self._stream.drain()
        while self._held:
            self._listener.on_text(self._held.popleft())

    def interrupt(self) -> None:
        signal_group(self._process, signal.SIGINT)

    def kill(self) -> None:
        signal_group(self._process, signal.SIGKILL)
        shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        self.kill()
        if self._stream and not self._shell.closed:
            self._receive(self._iopub)
            self.drain()
            for socket in (self._iopub, self._shell):
                self._loop.remove_reader(socket.FD)
        self._release()

    def _release(self) -> None:
        if not self._shell.closed:
            if self._stream:
                self._stream.close()
            else:
                os.close(self._output)
            self._shell.close(linger=0)
            self._iopub.close(linger=0)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _receive(self, socket: Any) -> None:
        import zmq

        for _ in range(_MESSAGES_PER_BATCH):
            if socket.closed or not socket.getsockopt(zmq.EVENTS) & zmq.POLLIN.value:
                return
            _, header, parent, _, content, *_ = self._session.feed_identities(socket.recv_multipart())[1]
            kind = _parse(header)["msg_type"]
            is_marked = kind in MARKED
            if is_marked and self._stream and not self._held:
                self._stream.drain()
            self._listener.on_message(kind, _parse(parent).get("msg_id"), _parse(content))
            if is_marked and self._held:
                self._listener.on_text(self._held.popleft())
        self._loop.call_soon(self._receive, socket)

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
        try:
            return os.read(self._output, 65536).decode(errors="replace")
        except BlockingIOError:
            return ""

    def _failure(self) -> ToolError:
        status = self._process.poll()
        os.set_blocking(self._output, False)
        output_text = self._startup_output()[-2000:]
        self.close()
        self._process.wait()
        if status == NO_IPYKERNEL:
            return NoIpykernel("The workspace's Python has no ipykernel.")
        ending = f"no answer in {START_SECONDS:g} s" if status is None else describe_status(status)
        return ToolError(f"The kernel did not start ({ending}).\n{output_text}".rstrip())


def _parse(part: Any) -> dict[str, Any]:
    parsed: dict[str, Any] = json.loads(part.decode(errors="replace"))
    return parsed
