"""The first process in a pod: a supervisor that any gateway with the right certificate can attach to."""

import asyncio
import contextlib
import json
import os
import socket
import sys
import time
from pathlib import Path

from toolscore.common.tls import mutual_context
from toolscore.common.workspace import BusyLock
from toolscore.sandbox.inside.hardening import Restrictions, harden
from toolscore.sandbox.inside.residents import ResidentServers
from toolscore.sandbox.inside.supervisor import Supervisor, supervising
from toolscore.sandbox.multiplexer import Channel, Message
from toolscore.sandbox.pod_connection import IDENTITY_VARIABLE, POD_PORT, PodConnection

FIRST_GATEWAY_SECONDS = 120.0
POLL_SECONDS = 0.5


class _GatewayConnection(PodConnection):
    """The connection from one attached gateway."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(lambda data: self._multiplexer.feed(data))
        self._supervisor = supervisor

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._multiplexer = self._supervisor.new_multiplexer()
        self._multiplexer.connect(self.write, self.writable)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._supervisor.multiplexers.remove(self._multiplexer)
        self._multiplexer.end({})


class Pod:
    """Extends a supervisor for life in a pod, where gateways come and go, and decides when the pod ends."""

    def __init__(self, supervisor: Supervisor, marker: Path) -> None:
        """`marker` is a file on the volume. Only an orderly end removes it, so the next pod can detect a loss."""
        self.supervisor = supervisor
        self._marker = marker
        self._replaces_lost_pod = marker.exists()
        self._is_retired = False
        self._was_attached = False
        self._listen = supervisor.handlers["listen"]
        supervisor.set_handler("listen", self._greet)
        supervisor.set_handler("retire", self._retire)
        supervisor.set_handler("run", ResidentServers(supervisor).run)
        with contextlib.suppress(OSError):
            marker.touch()

    async def serve(self, server: asyncio.Server, idle_timeout: float | None, work_timeout: float) -> None:
        """Run until a gateway retires the pod, or until none has been attached for `idle_timeout`."""
        self._server = server
        last_attached = time.monotonic()
        while self.supervisor.multiplexers or not self._is_retired:
            await asyncio.sleep(POLL_SECONDS / 10 if self._is_retired else POLL_SECONDS)
            if self.supervisor.multiplexers:
                last_attached = time.monotonic()
            detached_seconds = time.monotonic() - last_attached
            timeout = idle_timeout if self._was_attached else FIRST_GATEWAY_SECONDS
            if timeout is None or detached_seconds <= timeout + POLL_SECONDS:
                continue
            is_working = detached_seconds < work_timeout and BusyLock.is_held()
            if not is_working:
                self._close()

    async def _greet(self, channel: Channel, request: Message) -> Message:
        """Answer a gateway's first request. Only the first gateway is told that an earlier pod was lost."""
        was_replaced = self._replaces_lost_pod
        self._replaces_lost_pod = False
        self._was_attached = True
        return {**await self._listen(channel, request), "replaced": was_replaced}

    async def _retire(self, channel: Channel, request: Message) -> Message:
        if self.supervisor.multiplexers == [channel.multiplexer]:
            self._close()
        return {"retired": self._is_retired}

    def _close(self) -> None:
        self._is_retired = True
        self._server.close()
        with contextlib.suppress(OSError):
            if not self._replaces_lost_pod:
                self._marker.unlink()


async def main(root: str, home: str, max_processes: int, idle_timeout: float | None, work_timeout: float) -> None:
    if os.getpid() == 1:
        harden(Restrictions(max_processes))
    context = mutual_context(*json.loads(os.environ.pop(IDENTITY_VARIABLE)), is_server=True)
    is_dual_stack = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual_stack else socket.AF_INET
    listening = socket.create_server(("", POD_PORT), family=family, dualstack_ipv6=is_dual_stack)
    async with supervising(root) as supervisor:
        pod = Pod(supervisor, Path(home, ".running"))
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: _GatewayConnection(supervisor), sock=listening, ssl=context)
        await pod.serve(server, idle_timeout, work_timeout)


if __name__ == "__main__":
    asyncio.run(main(*json.loads(sys.argv[1])))
