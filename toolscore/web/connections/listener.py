"""Closing a listening socket without resetting a connection that its client takes to be open."""

import asyncio
import contextlib
import socket
import struct
import sys

HANDSHAKE_SECONDS = 0.005  # for the handshakes that have begun to end, on a local network
_SO_ATTACH_FILTER = 26
# A classic BPF program, which sees each packet from its TCP header on.
_DROP_SYN = (
    (0x30, 0, 0, 13),  # load the byte with the flags
    (0x45, 0, 1, 0x02),  # if SYN is set,
    (0x06, 0, 0, 0),  # drop the packet,
    (0x06, 0, 0, 0xFFFFFFFF),  # and otherwise keep all of it
)


async def close_listener(listening: socket.socket) -> list[socket.socket]:
    """Returns the connections that were in its queue, which closing would have reset.

    No call both empties the queue and closes it. So on Linux the socket first ignores new clients, who ask again a
    second later and are then refused. A balancer passes a refused request on to another replica, but not a reset one.
    """
    waiting = []
    with listening:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                _ignore_new_clients(listening)
            await asyncio.sleep(HANDSHAKE_SECONDS)
        listening.setblocking(False)
        with contextlib.suppress(OSError):
            while True:
                waiting.append(listening.accept()[0])
    return waiting


def _ignore_new_clients(listening: socket.socket) -> None:
    import ctypes

    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in _DROP_SYN))
    described = struct.pack("HP", len(_DROP_SYN), ctypes.addressof(program))
    listening.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, described)
