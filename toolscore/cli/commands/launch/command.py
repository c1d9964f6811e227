"""`launch`."""

import asyncio
import logging
import os
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolscore import __version__
from toolscore.cli.commands.launch.json_logs import JsonLines, log_calls
from toolscore.cli.commands.status import print_servers
from toolscore.cli.event_loop import run
from toolscore.cli.options import Backend, Manifests, checked_project
from toolscore.cli.output import say
from toolscore.common.addresses import is_loopback
from toolscore.common.errors import UsageError
from toolscore.common.text import count
from toolscore.manifest.sources import LaunchFlags, Sources, absolute
from toolscore.store.home import AGENT_KEY, Home

if TYPE_CHECKING:
    from toolscore.app.launch import LaunchOptions, RunningServer

logger = logging.getLogger("toolscore")

DEFAULT_PORT = 8765


def launch(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE.py", help="Files of @tool functions. Without -c, they are all that runs."),
    ] = None,
    manifests: Manifests = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help=f"The port; 0 for any free one. Default: {DEFAULT_PORT}."),
    ] = None,
    stdio: Annotated[
        bool,
        typer.Option("--stdio", help="Serve on stdin and stdout, through the manifest's shared gateway."),
    ] = False,
    server: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With --stdio: only this server, as /mcp/NAME serves it."),
    ] = None,
    workspace: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --stdio: the workspace that this client's calls are in.")
    ] = None,
    builtins: Annotated[bool, typer.Option("--builtins", help="Add the built-in servers to whatever runs.")] = False,
    sandbox: Backend = None,
    workspace_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Your own folder, as the default workspace. Agents can change it."),
    ] = None,
    replay: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Serve an exported run in place of the manifest. No server is started."),
    ] = None,
    no_auth: Annotated[
        bool,
        typer.Option("--no-auth", help="Take callers without a key as the default agent. Loopback only."),
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another host name by which clients reach the gateway."),
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A web origin whose pages may call the gateway.")
    ] = None,
    log_format: Annotated[
        Literal["text", "json"], typer.Option(help="With json: an object a line on stderr, and one for each call.")
    ] = "text",
    drain: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, max=86400, help="On SIGTERM: how long running calls may take.")
    ] = 10,
    drain_notice: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            max=86400,
            help="Before that: how long it is not ready and still takes requests. Default: 2 among replicas, else 0.",
        ),
    ] = None,
    replica_address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="On PostgreSQL: where other replicas reach this one. Either part will do."
        ),
    ] = None,
    for_stdio: Annotated[bool, typer.Option("--for-stdio", hidden=True)] = False,
) -> None:
    """Run the manifest's servers behind one MCP endpoint."""
    if no_auth and not is_loopback(host):
        raise UsageError(f"--no-auth is for loopback only: on {host} anyone could call your tools. Drop one of them.")
    if (server or workspace) and not stdio:
        raise UsageError("--server and --workspace go with --stdio. Over HTTP, connect to /mcp/SERVER?workspace=NAME.")
    if replay and (files or builtins):
        raise UsageError("--replay serves only the recording. Leave out the Python files and --builtins.")
    home = Home.locate()
    sources = Sources.choose([*(manifests or ()), *(files or ())], home.path)
    project = workspace_dir and checked_project(workspace_dir, home)
    sources = replace(sources, flags=LaunchFlags(builtins, sandbox, project, replay and absolute(replay)))
    if stdio:
        from toolscore.cli.commands.launch.stdio import attach

        flags = [f"--host={host}", f"--port={port or 0}", *(["--no-auth"] if no_auth else [])]
        flags += [f"--allow-host={each}" for each in allow_host or ()]
        flags += [f"--allow-origin={each}" for each in allow_origin or ()]
        flags += [f"--log-format={log_format}"]
        run(attach(sources, home, flags, server, workspace))
        return

    from toolscore.app.launch import LaunchOptions

    port = DEFAULT_PORT if port is None else port
    allowed = tuple(allow_host or ()), tuple(allow_origin or ())
    binding = LaunchOptions(
        host,
        port,
        not no_auth,
        *allowed,
        for_stdio,
        drain,
        drain_notice,
        replica_address,
        (*own_command(), "launch", "--stdio", *sources.arguments),
    )
    run(_serve(sources, home, binding, as_json=log_format == "json"))


async def _serve(sources: Sources, home: Home, binding: "LaunchOptions", *, as_json: bool) -> None:
    from toolscore.app.launch import listen
    from toolscore.common.tasks import Background

    if as_json:
        logging.getLogger().handlers = [JsonLines()]
    async with listen(sources, home, binding) as listener:
        runtime, background = listener.runtime, Background()
        (logger.info if as_json else say)(f"ToolScore {__version__} is listening on {listener.url}/mcp")
        if as_json:
            runtime.recorder.listeners.append(log_calls)
        else:
            background.spawn(_introduce(listener, sources, home, binding))
        await listener.until_stopped(with_last_client=binding.for_stdio)
        await background.close()


async def _introduce(listener: "RunningServer", sources: Sources, home: Home, binding: "LaunchOptions") -> None:
    from toolscore.sandbox.report import describe_sandbox

    runtime = listener.runtime
    await runtime.servers.wait_for_lists(runtime.servers.by_name.values())
    if statuses := runtime.status.servers():
        say(f"\nServing {count(sum(each['tools'] or 0 for each in statuses), 'tool')} from {sources}\n")
        print_servers(statuses)
    else:
        say("\nThere are no servers yet. `toolscore add` puts one in the manifest, and it is served at once.")
    if any(server.entry.settings.sandbox for server in runtime.servers.by_name.values()):
        say(f"\nSandbox: {await describe_sandbox(runtime.workspaces.sandboxes)}")
    if router := listener.app.router:
        members = router.members
        others = count(len(members.peers), "other")
        say(f"Replica: at {members.own.url}, beside {others}, on {runtime.store.database.name}")
    if not binding.require_key:
        key = "with no key"
    elif sys.stdout.isatty():
        key = f"with the header  Authorization: Bearer {home.key(AGENT_KEY)}"
    else:
        place = AGENT_KEY if os.environ.get(AGENT_KEY) else home.key_file(AGENT_KEY)
        key = f"with the header  Authorization: Bearer KEY  (the key is in {place})"
    link = listener.url + listener.app.logins.link()
    page = link if sys.stdout.isatty() else f"{listener.url}/  (`toolscore dashboard` prints a link that logs in)"
    say(f"\nConnect over HTTP   {listener.url}/mcp\n                    {key}")
    say(f"Connect over stdio  {shlex.join(binding.stdio_command)}\nDashboard           {page}\n")
    for warning in await asyncio.to_thread(runtime.status.manifest_warnings):
        logger.warning("%s", warning)


def own_command() -> list[str]:
    """How to run this installation from anywhere, whatever the PATH."""
    script = Path(sys.executable).with_name("toolscore.exe" if sys.platform == "win32" else "toolscore")
    return [str(script)] if script.exists() else [sys.executable, "-P", "-m", "toolscore"]
