"""The sandbox's side of a preview: connecting the gateway to a port that is served in the workspace."""

import asyncio
import contextlib
import errno
from collections.abc import Container
from typing import TYPE_CHECKING

from toolscore.common.transports import abort_if_unread
from toolscore.sandbox.multiplexer import Channel, Message, splice

if TYPE_CHECKING:
    import psutil

CONNECT_SECONDS = 10.0
LAST_DATA_SECONDS = 5.0  # for the server to read what is left, once the gateway has closed the connection
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # the address at which a wildcard address is reached


class PortConnector:
    """Serves the gateway's requests for a TCP connection to the sandbox's loopback.

    `own_ports` are those on which the supervisor itself listens. They lead out of the workspace, and are refused.
    """

    def __init__(self, own_ports: Container[int]) -> None:
        self._own_ports = own_ports
        self._last_server: psutil.Process | None = None

    async def connect(self, channel: Channel, request: Message) -> Message:
        port = request["port"]
        if port in self._own_ports:
            return {"reserved": True}
        hosts = list(_LOOPBACK_FOR.values())
        if request["shares_host_network"]:
            hosts = await asyncio.to_thread(self._hosts_of_own_server, port)
        if (connection := await _connect_to_first(hosts, port)) is None:
            return {"listening": False}
        reader, writer = connection
        channel.answer({"connected": True})
        channel.closed.add_done_callback(lambda _: abort_if_unread(writer.transport, LAST_DATA_SECONDS))
        await splice(channel, reader, writer)
        return {}

    def _hosts_of_own_server(self, port: int) -> list[str]:
        """The addresses at which a process of this workspace serves the port.

        Without a sandbox the loopback is the host's, and a link must not publish the host's other servers.
        """
        import psutil

        if self._last_server and self._last_server.is_running() and (hosts := _hosts_of(self._last_server, port)):
            return hosts
        for process in psutil.Process().children(recursive=True):
            if hosts := _hosts_of(process, port):
                self._last_server = process
                return hosts
        return []


async def _connect_to_first(hosts: list[str], port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
    for host in hosts:
        try:
            return await asyncio.wait_for(asyncio.open_connection(host, port), CONNECT_SECONDS)
        except TimeoutError:
            raise OSError(errno.ETIMEDOUT, "its server accepts no more connections") from None
        except OSError:
            continue
    return None


def _hosts_of(process: "psutil.Process", port: int) -> list[str]:
    import psutil

    with contextlib.suppress(psutil.Error):
        listening = [each.laddr for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
        return [_LOOPBACK_FOR.get(each.ip, each.ip) for each in listening if each.port == port]
    return []
