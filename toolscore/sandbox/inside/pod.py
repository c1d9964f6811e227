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
from toolscore.sandbox.inside.residents import ResidentServers
from toolscore.sandbox.inside.supervisor import Supervisor, supervising
from toolscore.sandbox.multiplexer import Channel, Message
from toolscore.sandbox.pod_connection import IDENTITY_VARIABLE, POD_PORT, PodConnection

FIRST_GATEWAY_SECONDS = 120.0
LOOK_SECONDS = 0.5


class _Gateway(PodConnection):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(lambda data: self._link.feed(data))
        self._supervisor = supervisor

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._link = self._supervisor.new_multiplexer()
        self._link.connect(self.write, self.writable)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._supervisor.multiplexers.remove(self._link)
        self._link.end({})


class Pod:
    def __init__(self, supervisor: Supervisor, mark: Path) -> None:
        """The `mark` is on the volume. Only an orderly end takes it away, so the next pod can tell."""
        self.supervisor = supervisor
        self._mark = mark
        self._replaces_lost = mark.exists()
        self._is_retired = False
        self._was_attached = False
        self._listen = supervisor.services["listen"]
        supervisor.services |= {"listen": self._greet, "retire": self._retire}
        ResidentServers(supervisor)
        with contextlib.suppress(OSError):
            mark.touch()

    async def serve(self, server: asyncio.Server, idle_timeout: float | None, work_timeout: float) -> None:
        """Until it is retired, or no gateway has been attached for `idle_timeout`."""
        self._server, attended = server, time.monotonic()
        while self.supervisor.multiplexers or not self._is_retired:
            await asyncio.sleep(LOOK_SECONDS / 10 if self._is_retired else LOOK_SECONDS)
            attended = time.monotonic() if self.supervisor.multiplexers else attended
            alone, allowed = time.monotonic() - attended, idle_timeout if self._was_attached else FIRST_GATEWAY_SECONDS
            if (
                allowed is not None
                and alone > allowed + LOOK_SECONDS
                and not (alone < work_timeout and BusyLock.is_held())
            ):
                self._close()

    async def _greet(self, channel: Channel, request: Message) -> Message:
        is_news, self._replaces_lost, self._was_attached = self._replaces_lost, False, True
        return {**await self._listen(channel, request), "replaced": is_news}

    async def _retire(self, channel: Channel, request: Message) -> Message:
        if self.supervisor.multiplexers == [channel.multiplexer]:
            self._close()
        return {"retired": self._is_retired}

    def _close(self) -> None:
        self._is_retired = True
        self._server.close()
        with contextlib.suppress(OSError):
            if not self._replaces_lost:
                self._mark.unlink()


async def main(root: str, home: str, max_processes: int, idle_timeout: float | None, work_timeout: float) -> None:
    context = mutual_context(*json.loads(os.environ.pop(IDENTITY_VARIABLE)), is_server=True)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    listening = socket.create_server(("", POD_PORT), family=family, dualstack_ipv6=both)
    async with supervising(root, max_processes) as supervisor:
        pod, loop = Pod(supervisor, Path(home, ".running")), asyncio.get_running_loop()
        server = await loop.create_server(lambda: _Gateway(supervisor), sock=listening, ssl=context)
        await pod.serve(server, idle_timeout, work_timeout)


if __name__ == "__main__":
    asyncio.run(main(*json.loads(sys.argv[1])))
