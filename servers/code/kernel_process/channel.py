"""The kernel's end of its socket to the `code` server. Each message is a line of JSON.

The server sends cells, as `{"code", "silent"}`. The kernel sends an empty line when it is ready, and then these kinds:

| kind | fields |
|---|---|
| display | `data`: a value in each of its formats, by MIME type |
| error | `name` and `traceback` |
| done | `has_failed` |

What a cell prints goes straight down the kernel's own pipe, as its children's output does. So the two stay in order,
and nothing waits in a buffer when the kernel crashes. A display or an error leaves a mark in that pipe, to show where
it belongs.
"""

from __future__ import annotations

import binascii
import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

NO_IPYTHON = 66  # an exit status
MARK = "\x1b]toolscore\x07"
MARKED = ("display", "error")


class ServerSocket:
    """Receives cells from the server, and sends it messages from any thread."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._output = os.dup(1)  # a cell may redirect the original
        self._lock = threading.RLock()
        self._pid = os.getpid()

    @property
    def is_in_forked_child(self) -> bool:
        return os.getpid() != self._pid

    def cells(self) -> Iterator[dict[str, Any]]:
        """Say that the kernel is ready, and yield each request until the server has gone."""
        with contextlib.suppress(OSError):
            self._socket.sendall(b"\n")
            yield from map(json.loads, self._socket.makefile("rb"))

    def send(self, kind: str, **fields: Any) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # a cell may have closed or replaced it
                stream.flush()
        # The first newline ends any message that an interrupt cut short.
        line = "\n" + json.dumps({"kind": kind, **fields}, default=_as_text, skipkeys=True) + "\n"
        with self._lock:
            if kind in MARKED:
                os.write(self._output, MARK.encode())
            self._socket.sendall(line.encode())


def _as_text(value: object) -> str:
    return binascii.b2a_base64(value, newline=False).decode() if isinstance(value, bytes) else str(value)
