"""Two-way byte streams. A connection into a workspace is one, and so is a TCP connection."""

import asyncio
from typing import Protocol

from toolscore.common.transports import abort_if_unread

STALL_SECONDS = 60.0  # how long the other end may leave data unread
_CHUNK_BYTES = 64 * 1024


class Stream(Protocol):
    """Carries bytes in both directions. Either method may raise `OSError`."""

    async def read(self) -> bytes:
        """Returns empty bytes once the other end has no more data."""

    async def send(self, data: bytes) -> None: ...


class TcpStream:
    """A `Stream` on a TCP connection."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def read(self) -> bytes:
        return await self._reader.read(_CHUNK_BYTES)

    async def send(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()

    def close(self) -> None:
        self._writer.close()
        abort_if_unread(self._writer.transport, STALL_SECONDS)


async def copy(source: Stream, target: Stream) -> None:
    while data := await source.read():
        async with asyncio.timeout(STALL_SECONDS):
            await target.send(data)
