"""The TCP connection that carries the multiplexed stream between a gateway and a pod. Both ends use this."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import cast

POD_PORT = 8770
IDENTITY_VARIABLE = "TOOLSCORE_POD_IDENTITY"
# A machine that dies closes no connection. With these options its peer notices in about 20 s.
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 20_000}


class PodConnection(asyncio.Protocol):
    """One end of the connection. It passes what arrives to `on_data`."""

    transport: asyncio.Transport

    def __init__(self, on_data: Callable[[bytes], None]) -> None:
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.writable = asyncio.Event()
        self.writable.set()
        self._on_data = on_data

    def write(self, data: bytes) -> bool:
        if self.transport.is_closing():
            return False
        self.transport.write(data)
        return True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        options = [(socket.IPPROTO_TCP, name, value) for name, value in _KEEPALIVE.items()]
        for level, name, value in [(socket.SOL_SOCKET, "SO_KEEPALIVE", 1), *options]:
            with contextlib.suppress(OSError, AttributeError):  # not every system has them all
                transport.get_extra_info("socket").setsockopt(level, getattr(socket, name), value)

    def data_received(self, data: bytes) -> None:
        self._on_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.writable.set()
        self.lost.set_result(None)

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()
