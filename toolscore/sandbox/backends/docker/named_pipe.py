"""The connection to a container on Windows, where the Docker engine listens on a named pipe."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

assert sys.platform == "win32"

import pywintypes
import win32con
from docker.transport.npipesocket import NpipeSocket


class NamedPipe(NpipeSocket):
    """The SDK's pipe, made to act as a socket: its errors are `OSError`s, and its sending half can be closed alone."""

    def __init__(self, pipe: Any) -> None:
        super().__init__(pipe._handle)
        self._has_messages = pipe.flags & win32con.PIPE_TYPE_MESSAGE

    def recv(self, bufsize: int, flags: int = 0) -> Any:
        """The SDK's does not wait for the read to complete."""
        buffer = bytearray(bufsize)
        with _as_os_errors():
            return bytes(buffer[: self.recv_into(buffer)])

    def sendall(self, string: Any, flags: int = 0) -> int:
        with _as_os_errors():
            return self.send(string) if string else 0

    def shutdown(self, how: object) -> None:
        """The engine takes an empty message for the end of the input. The SDK's would close the output too."""
        if self._has_messages:
            with _as_os_errors():
                self.send(b"")  # type: ignore[arg-type]  # the stubs say that it takes text


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except pywintypes.error as error:
        raise ConnectionError(str(error)) from None
