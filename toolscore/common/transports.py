"""Helpers for asyncio transports."""

import asyncio


def abort_if_unread(transport: asyncio.WriteTransport, seconds: float) -> None:
    """Drop a connection that still has unsent data after `seconds`. Closing it would wait for ever for its reader."""

    def abort() -> None:
        if transport.get_write_buffer_size():
            transport.abort()

    asyncio.get_running_loop().call_later(seconds, abort)
