"""`launch --stdio`: finding or starting the gateway that a manifest's stdio clients share, and connecting to it."""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlencode

from filelock import FileLock

from toolscore.cli.commands.launch.flags import ParsedFlags
from toolscore.cli.commands.launch.stdio_relay import relay
from toolscore.cli.output import warn
from toolscore.client.address import URL_VARIABLE, remote_address
from toolscore.client.discovery import RunningGateway, announced_flags, find_gateway
from toolscore.client.errors import GatewayUnreachable
from toolscore.common.errors import Failure, UsageError
from toolscore.manifest.sources import Sources
from toolscore.process.detached import start_detached
from toolscore.protocol.stdio import StandardStreams
from toolscore.store.home import Home

START_TIMEOUT_SECONDS = 60.0
POLL_SECONDS = 0.02
RETRY_DELAYS = (0.2, 0.5, 1.0)  # a gateway may be stopping just as we find it


async def serve_stdio(
    sources: Sources, home: Home, flags: ParsedFlags, *, server: str | None, workspace: str | None
) -> None:
    if sys.stdin.isatty():
        warn("Waiting for MCP messages on standard input. This command is for a client to run.")
    streams = StandardStreams()
    is_replay = sources.flags.replay is not None
    route = _route(server, workspace, is_replay=is_replay)
    if remote := remote_address(home):
        if not is_replay:
            _warn_of_unused(flags.given(), f"{URL_VARIABLE} names a gateway that is already running at {remote.url}")
            await relay(remote, route, streams)
            return
        warn(f"The recording is served from this machine, and not by the gateway that {URL_VARIABLE} names.")
    for delay in RETRY_DELAYS:
        with contextlib.suppress(GatewayUnreachable):
            gateway = await _find_or_start(sources, home, flags)
            await relay(gateway.address(), route, streams)
            return
        await asyncio.sleep(delay)
    gateway = await _find_or_start(sources, home, flags)
    await relay(gateway.address(), route, streams)


def _route(server: str | None, workspace: str | None, *, is_replay: bool) -> str:
    path = f"/mcp/{quote(server, safe='')}" if server else "/mcp"
    query = {}
    if workspace:
        query["workspace"] = workspace
    if is_replay:  # with a run of its own, each client gets the recording from its start
        query["run"] = f"replay-{os.urandom(4).hex()}"
    return f"{path}?{urlencode(query)}" if query else path


def _warn_of_unused(flags: list[str], reason: str) -> None:
    if flags:
        warn(f"{reason}, so these have no effect: {', '.join(flags)}. They apply only when a gateway starts.")


async def _find_or_start(sources: Sources, home: Home, flags: ParsedFlags) -> RunningGateway:
    with FileLock(home.folder("locks") / f"start-{sources.identity}"):  # so that clients that open together share one
        gateway = find_gateway(home, sources)
        if gateway is None:
            return await _start(sources, home, flags.gateway_command())
    unmet = flags.unmet_by(gateway.url, announced_flags(home, gateway))
    _warn_of_unused(unmet, f"A gateway for {sources} is already running at {gateway.url}")
    return gateway


async def _start(sources: Sources, home: Home, command: list[str]) -> RunningGateway:
    log = home.folder("logs", sources.identity) / "gateway.log"
    with log.open("wb") as output:
        # Our client ends our process group, and other clients may still need the gateway.
        process = start_detached(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    for _ in range(int(START_TIMEOUT_SECONDS / POLL_SECONDS)):
        if gateway := find_gateway(home, sources):
            process.returncode = 0  # it is meant to outlive this process, so Popen need not warn that it is running
            warn(f"ToolScore started a gateway for {sources}. Its log: {log}")
            return gateway
        if process.poll() is not None:
            raise _start_failure(process.returncode, log)
        await asyncio.sleep(POLL_SECONDS)
    process.kill()
    process.wait()
    raise Failure(f"The gateway did not start within {START_TIMEOUT_SECONDS:g} s. See {log}.")


def _start_failure(exit_status: int, log: Path) -> Failure:
    reason = log.read_text("utf-8", "replace").strip() or "The gateway did not start."
    return UsageError(reason) if exit_status == UsageError.exit_status else Failure(reason)
