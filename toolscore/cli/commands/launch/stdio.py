"""`launch --stdio`: carrying this process's input and output to the manifest's gateway, starting one if need be.

The whole conversation travels in one HTTP request and its response, a message to a line, so nothing
here reads MCP. httpx cannot send a request while it receives the response; h11 can.
"""

import asyncio
import contextlib
import json
import os
import select
import subprocess
import sys
from urllib.parse import quote, urlencode, urlsplit

import h11
from filelock import FileLock

from toolscore.cli.address import Address, address_of, configured_address
from toolscore.client.discovery import find_gateway
from toolscore.common.errors import Failure, UsageError
from toolscore.common.tasks import Background, first_of
from toolscore.manifest.sources import Sources
from toolscore.protocol.stdio import StandardStreams
from toolscore.store.home import Home

START_SECONDS = 60.0
LOOK_SECONDS = 0.02


class Unreachable(Failure):
    pass


async def attach(sources: Sources, home: Home, flags: list[str], server: str | None, workspace: str | None) -> None:
    if sys.stdin.isatty():
        print("Waiting for MCP messages on standard input. This command is for a client to run.", file=sys.stderr)
    streams, route = StandardStreams(), f"/mcp/{quote(server, safe='')}" if server else "/mcp"
    # Under a label of its own, each client hears a recording from its start.
    chosen = {"workspace": workspace, "run": sources.flags.replay and f"replay-{os.urandom(4).hex()}"}
    route += f"?{query}" if (query := urlencode({name: each for name, each in chosen.items() if each})) else ""
    if not sources.flags.replay and (configured := configured_address(home)):
        await _converse(configured, route, streams)
        return
    for patience in (0.2, 0.5, 1.0):  # a gateway may be on its way out just as we find it
        with contextlib.suppress(Unreachable):
            await _converse(await _find_or_start(sources, home, flags), route, streams)
            return
        await asyncio.sleep(patience)
    await _converse(await _find_or_start(sources, home, flags), route, streams)


async def _find_or_start(sources: Sources, home: Home, flags: list[str]) -> Address:
    with FileLock(home.folder("locks") / f"start-{sources.identity}"):  # clients that open together share one
        if running := find_gateway(home, sources):
            return address_of(running)
        log = home.folder("logs", sources.identity) / "gateway.log"
        command = [sys.executable, "-P", "-m", "toolscore", "launch", "--for-stdio"]
        with log.open("wb") as output:
            gateway = subprocess.Popen(
                [*command, *flags, *sources.arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # our client ends our process group, and others may still need it
            )
        for _ in range(int(START_SECONDS / LOOK_SECONDS)):
            if running := find_gateway(home, sources):
                print(f"ToolScore started a gateway for {sources}. Its log: {log}", file=sys.stderr)
                return address_of(running)
            if gateway.poll() is not None:
                reason = log.read_text(errors="replace").strip() or "The gateway did not start."
                raise UsageError(reason) if gateway.returncode == UsageError.exit_status else Failure(reason)
            await asyncio.sleep(LOOK_SECONDS)
        gateway.kill()
        raise Failure(f"The gateway did not start within {START_SECONDS:g} s. See {log}.")


class _Duplex:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.CLIENT)

    async def send(self, event: h11.Event) -> None:
        self._writer.write(self._http.send(event) or b"")
        await self._writer.drain()

    async def receive(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(256 * 1024))
        return event


async def _converse(address: Address, route: str, streams: StandardStreams) -> None:
    url = urlsplit(address.url)
    is_secure = url.scheme == "https"
    headers = [
        ("host", url.netloc),
        ("authorization", f"Bearer {address.key}"),
        ("content-type", "application/jsonl"),
        ("transfer-encoding", "chunked"),
    ]
    try:
        reader, writer = await asyncio.open_connection(
            url.hostname, url.port or (443 if is_secure else 80), ssl=is_secure or None
        )
    except OSError as error:
        raise Unreachable(f"The gateway at {address.url} cannot be reached ({error}). Is it running?") from None
    with contextlib.closing(writer):
        link = _Duplex(reader, writer)
        try:
            await link.send(h11.Request(method="POST", target=url.path + route, headers=headers))
            response = await link.receive()
            if not isinstance(response, h11.Response) or response.status_code != 200:
                raise _refusal(address, response, await link.receive())
        except (OSError, h11.ProtocolError) as error:
            raise Unreachable(f"The gateway at {address.url} hung up ({error}).") from None
        await _pump(link, streams)


def _refusal(address: Address, response: object, body: object) -> Failure:
    status = getattr(response, "status_code", None)
    try:
        reason = json.loads(getattr(body, "data", b""))["error"]["message"]
    except (ValueError, KeyError, TypeError):
        reason = f"It answered HTTP {status}."
    return (Unreachable if status == 503 else Failure)(f"The gateway at {address.url} refused the connection. {reason}")


async def _pump(link: _Duplex, streams: StandardStreams) -> None:
    input_ended, sending = asyncio.Event(), Background()

    async def forward_input() -> None:
        with contextlib.suppress(OSError, RuntimeError):  # the other direction reports a broken link
            async for chunk in streams.chunks():
                await link.send(h11.Data(chunk))
            input_ended.set()
            await link.send(h11.EndOfMessage())

    async def forward_output() -> None:
        with contextlib.suppress(OSError, h11.ProtocolError):
            while isinstance(event := await link.receive(), h11.Data):
                streams.write(event.data)
        if not input_ended.is_set():
            raise Failure("The gateway has stopped. Connect again to start a new one.")

    async def until_nobody_reads() -> None:
        """A client that has died waits for no answers, and its calls should be cancelled at once."""
        await input_ended.wait()
        while not _is_broken(streams.output):
            await asyncio.sleep(LOOK_SECONDS)

    sending.spawn(forward_input())
    try:
        await first_of(forward_output(), until_nobody_reads())
    finally:
        sending.cancel()


def _is_broken(descriptor: int) -> bool:
    if not hasattr(select, "poll"):
        return False
    watcher = select.poll()
    watcher.register(descriptor, select.POLLERR | select.POLLHUP)
    return bool(watcher.poll(0))
