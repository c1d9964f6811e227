"""Which gateway a command talks to. Whichever it is, the command gets a `GatewayClient`.

1. If TOOLSCORE_URL is set, it is the gateway at that URL.
2. Otherwise it is the gateway that is running on this machine for the command's manifest.
3. If there is none, it is a gateway inside the command.

A command on stored data skips the second step. A command that can act only on this machine calls
`warn_if_remote` or `refuse_if_remote`.
"""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from toolscore.cli.options import checked_workspace_dir, sources_of
from toolscore.cli.output import hide_server_notices, warn
from toolscore.client.address import URL_VARIABLE, Address, remote_address, remote_url
from toolscore.client.discovery import RunningGateway, find_gateway, running_gateways
from toolscore.client.gateway_client import GatewayClient
from toolscore.client.rest import path_segment
from toolscore.common import shell_words
from toolscore.common.errors import Failure, UsageError
from toolscore.manifest.sources import DEFAULT_MANIFEST, MANIFEST_NAME, LaunchFlags, Sources
from toolscore.protocol.messages import RpcError
from toolscore.store.home import Home

SLOW_TO_INDEX = 300  # tools


@asynccontextmanager
async def open_gateway(
    manifests: list[Path] | None,
    *,
    skip_replays: bool = False,
    long_running: bool = False,
    workspace_dir: Path | None = None,
) -> AsyncIterator[GatewayClient]:
    """A gateway inside the command starts only the servers that are needed.

    With `long_running`, it instead behaves like a launched one: it starts its servers and follows the manifest's edits.
    With `workspace_dir`, only a gateway whose default workspace is that folder will do.
    """
    home = Home.locate()
    hide_server_notices()
    flags = LaunchFlags(workspace_dir=workspace_dir and checked_workspace_dir(workspace_dir, home))
    if flags.workspace_dir:
        address = _find_by_workspace_dir(flags.workspace_dir, home)
    else:
        address = find_address(manifests, home, skip_replays=skip_replays)
    async with AsyncExitStack() as stack:
        if address:
            client = await stack.enter_async_context(GatewayClient(address))
        else:
            sources = replace(sources_of(manifests, home), flags=flags)
            client = await _start_gateway(stack, sources, home, long_running=long_running)
        try:
            yield client
        except RpcError as error:
            raise Failure(error.message) from None


@asynccontextmanager
async def open_stored_data() -> AsyncIterator[GatewayClient]:
    """A client for the admin routes of agents, approvals, additions, calls and runs. It needs no manifest."""
    home = Home.locate()
    if address := remote_address(home):
        async with GatewayClient(address) as client:
            yield client
        return
    from toolscore.app.store_api import open_store_client
    from toolscore.store.store import Store

    with Store(home) as store:
        async with open_store_client(store) as client:
            yield client


def agent_route(name: str) -> str:
    """An agent's admin route. An agent that uses tokens can be named by its claim, which may hold any character."""
    from toolscore.manifest.schema.agents import agent_name

    return f"agents/{path_segment(agent_name(name))}"


async def state_of(gateway: GatewayClient, route: str, name: str) -> str | None:
    """Whether this one of the `agents` or `admins` is "active" or "revoked". None if there is no such one."""
    from toolscore.manifest.schema.agents import agent_name

    with suppress(Failure):  # a gateway of release 0.1.0 has no named administrators
        states = {each["name"]: str(each["state"]) for each in await gateway.admin.get(route)}
        return states.get(agent_name(name))
    return None


def find_address(manifests: list[Path] | None, home: Home, *, skip_replays: bool = False) -> Address | None:
    """The address of the running gateway that the command should use, if there is one."""
    if address := remote_address(home):
        return address
    sources = sources_of(manifests, home)
    gateway = find_gateway(home, sources)
    if gateway is None:
        others = [each for each in running_gateways(home) if not (skip_replays and each.is_replay)]
        gateway = next((each for each in others if each.identity == sources.identity), None)
        if gateway is None and not manifests:
            gateway = _launched_in_this_folder(others)
            if gateway is None:
                mention_other_gateways(sources, others)
    if gateway is None:
        return None
    if gateway.is_replay:
        warn(f"Using the gateway that replays {gateway.flags[-1]}.")
    return gateway.address()


def _find_by_workspace_dir(folder: Path, home: Home) -> Address | None:
    if remote_url():
        raise UsageError(f"--workspace-dir names a folder on this machine. Leave it out, or unset {URL_VARIABLE}.")
    return next((each.address() for each in running_gateways(home) if str(folder) in each.flags), None)


def mention_other_gateways(sources: Sources, running: list[RunningGateway]) -> None:
    """The current folder decides which manifest a command means, and that is easily missed."""
    if not running or any(each.identity == sources.identity for each in running):
        return
    latest = running[-1]
    if latest.paths == [str(DEFAULT_MANIFEST)]:
        advice = "has the default manifest"
    else:
        advice = "is reached with " + shell_words.join(word for path in latest.paths for word in ("-c", path))
    warn(f"This is for {sources}. The gateway at {latest.url}, launched in {latest.cwd}, {advice}.")


def _launched_in_this_folder(running: list[RunningGateway]) -> RunningGateway | None:
    """After `toolscore launch my_tools.py`, a bare `toolscore tools` in that folder means that gateway."""
    here = [each for each in running if each.cwd == str(Path.cwd())]
    if not Path(MANIFEST_NAME).exists():
        return here[-1] if here else None
    serving_python = [each for each in here if any(re.search(r"\.(py|whl)(:\w+)?$", path) for path in each.paths)]
    if not serving_python:
        return None
    gateway = serving_python[-1]
    warn(f"Using the gateway that serves {', '.join(gateway.paths)}. For {MANIFEST_NAME}, name it with -c.")
    return gateway


async def _start_gateway(stack: AsyncExitStack, sources: Sources, home: Home, *, long_running: bool) -> GatewayClient:
    from toolscore.app.command_gateway import open_command_runtime, open_runtime_client

    if long_running:
        from toolscore.app.live_runtime import open_live_runtime

        runtime = await stack.enter_async_context(open_live_runtime(sources, home))
    else:
        runtime = await stack.enter_async_context(open_command_runtime(sources, home, _IndexingNotice()))
    return await stack.enter_async_context(open_runtime_client(runtime))


class _IndexingNotice:
    """Says once why the first search of a large catalog is slow."""

    def __init__(self) -> None:
        self._was_shown = False

    def __call__(self, tools_left: int) -> None:
        if tools_left > SLOW_TO_INDEX and not self._was_shown:
            self._was_shown = True
            warn(f"Indexing the meaning of {tools_left:,} tools. It is kept for the next time.")
