"""The faults of servers, of the manifest and of clients."""

import asyncio
import contextlib
import itertools
import json
import random
import signal
import socket
import time

import httpx2
import psutil

from benchmarks.faults.calls import TROUBLED, Callers
from benchmarks.faults.gateway import Gateway
from benchmarks.faults.results import Results
from benchmarks.load import Client, WrongAnswer
from tests.support.control import manage
from tests.support.site import eventually, puppet
from tests.support.wire import text_of
from toolscore.protocol import limits

STALLED_SECONDS = limits.STALL_SECONDS + 15  # by when the gateway must have closed a stalled connection
_TCP_ESTABLISHED = 1


class Injector:
    """Causes one fault after every `interval` calls. Each round has every kind once, in an order from the seed."""

    def __init__(self, gateway: Gateway, callers: Callers, results: Results, interval: int, seed: int) -> None:
        self._gateway, self._callers, self._results, self._interval = gateway, callers, results, interval
        self._dice, self._edits = random.Random(seed), itertools.count()
        self._faults = {
            "server killed": self._kill,
            "server hung": self._hang,
            "server flooding": self._flood,
            "manifest edited": self._edit,
            "clients vanished": self._vanish,
            "reader stalled": self._stall_reader,
            "sender stalled": self._stall_sender,
        }
        self._round: list[str] = []
        self._stalled: dict[socket.socket, float] = {}

    @property
    def calls_per_round(self) -> int:
        return self._interval * (len(self._faults) + 1)

    async def run(self, stop: asyncio.Event) -> None:
        due = self._callers.total + self._interval
        try:
            while not stop.is_set():
                await asyncio.sleep(0.01)
                if self._callers.total >= due:
                    due += self._interval
                    self._round = self._round or self._dice.sample(list(self._faults), len(self._faults))
                    await self._faults[name := self._round.pop()]()
                    self._results.count("faults", name)
                    self._check_stalled()
        except (WrongAnswer, OSError, RuntimeError, httpx2.TransportError) as error:
            if not self._gateway.is_killed:
                self._results.breach("faults", f"the gateway did not answer: {error!r}")
        finally:
            while self._stalled:
                self._stalled.popitem()[0].close()

    def mend_servers(self) -> None:
        def has_first_manifest() -> bool:
            about = self._gateway.launched.post({}, "/api/v1/tools/edited_whoami").json()
            return "content" in about and not about.get("isError") and "EDIT" not in json.loads(text_of(about))["env"]

        self._gateway.write_manifest()
        eventually(has_first_manifest)
        for server in TROUBLED.keys() - {"absent"}:
            manage(self._gateway, f"servers/{server}/restart")

    async def _signal(self, server: str, number: int) -> None:
        status = await asyncio.to_thread(self._gateway.launched.status, server)
        for pid in status["pids"]:
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(pid).send_signal(number)
        if status["state"] == "failed":  # a crash loop
            await asyncio.to_thread(manage, self._gateway, f"servers/{server}/restart")

    async def _kill(self) -> None:
        await self._signal("killed", signal.SIGKILL)

    async def _hang(self) -> None:
        await self._signal("hung", signal.SIGSTOP)

    async def _flood(self) -> None:
        junk = 'not JSON\n{"jsonrpc": "2.0", "id": 0, "result": {}}\n{"jsonrpc": "2.0", "method": "nonsense"}\n' * 1000
        request = {"name": "flooded_babble", "arguments": {"stderr": 2_000_000, "stdout": junk}}
        await self._aside(lambda client: client.exchange("tools/call", request))

    async def _edit(self) -> None:
        """One server changes, another comes and goes, and now and then the file is broken."""
        number = next(self._edits)
        passing = {"passing": puppet()} if number % 2 else {}
        self._gateway.write_manifest(is_broken=number % 7 == 6, edited=puppet(env={"EDIT": number}), **passing)

    async def _vanish(self) -> None:
        async def hang_up(client: Client) -> None:
            holding = asyncio.create_task(client.exchange("tools/call", {"name": "new_hold", "arguments": {}}))
            await asyncio.wait([holding], timeout=self._dice.choice((0, 0.001, 0.1)))
            holding.cancel()
            await asyncio.gather(holding, return_exceptions=True)
            await client.end_session()

        for outcome in await asyncio.gather(*(self._aside(hang_up) for _ in range(5)), return_exceptions=True):
            if outcome:
                raise outcome
        self._send(self._request("new_echo", b"{}")[:-5]).close()

    async def _stall_reader(self) -> None:
        self._stalled[self._send(self._request("new_big", b'{"size": 1000000}'))] = time.monotonic()

    async def _stall_sender(self) -> None:
        """One stops in its headers, and one in a large body."""
        request = self._request("new_echo", json.dumps({"padding": "x" * 400_000}).encode())
        for length in (40, 20_000):
            self._stalled[self._send(request[:length])] = time.monotonic()

    def _check_stalled(self) -> None:
        for connection, since in list(self._stalled.items()):
            if connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != _TCP_ESTABLISHED:
                self._results.count("faults", "stalled connections that the gateway closed")
            elif time.monotonic() > since + STALLED_SECONDS:
                self._results.breach("leaks", f"a stalled connection was still open after {STALLED_SECONDS:g} s")
            else:
                continue
            del self._stalled[connection]
            connection.close()

    def _client(self, era: str) -> Client:
        return Client(era, self._gateway.port, self._dice.choice(self._callers.keys), "/mcp?run=aside")

    def _request(self, tool: str, arguments: bytes) -> bytes:
        return self._client("stateless").call_as_bytes(tool, arguments)

    def _send(self, data: bytes) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self._gateway.port))
        connection.sendall(data)
        return connection

    async def _aside(self, work) -> None:
        with contextlib.closing(self._client(self._dice.choice(("handshake", "stateless")))) as client:
            await client.open()
            await work(client)
