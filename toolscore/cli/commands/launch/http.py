"""`launch` without `--stdio`: running a gateway, and telling the user how to connect to it."""

import asyncio
import logging
import os
import sys

from toolscore.app.launch import LaunchOptions, RunningServer, listen
from toolscore.cli.commands.launch.json_logs import JsonLogHandler, log_calls
from toolscore.cli.output import say
from toolscore.cli.tables import print_servers
from toolscore.client.address import URL_VARIABLE
from toolscore.common import shell_words
from toolscore.common.tasks import Background
from toolscore.common.text import count
from toolscore.common.version import __version__
from toolscore.manifest.sources import Sources
from toolscore.sandbox.report import describe_sandbox, package_warning
from toolscore.store.home import AGENT_KEY, Home

logger = logging.getLogger("toolscore")


async def serve_http(sources: Sources, home: Home, options: LaunchOptions, *, logs_json: bool) -> None:
    if logs_json:
        logging.getLogger().handlers = [JsonLogHandler()]
    async with listen(sources, home, options) as server:
        background = Background()
        greeting = f"ToolScore {__version__} is listening on {server.url}/mcp"
        if logs_json:
            logger.info("%s", greeting)
            server.runtime.recorder.listeners.append(log_calls)
        else:
            say(greeting)
            background.spawn(_print_summary(server, sources, home, options))
        if os.environ.get(URL_VARIABLE, "").strip():
            logger.warning(
                "This gateway serves this machine's home. Other commands go to the one that %s names.", URL_VARIABLE
            )
        await server.until_stopped(with_last_client=options.for_stdio)
        await background.close()


async def _print_summary(server: RunningServer, sources: Sources, home: Home, options: LaunchOptions) -> None:
    runtime = server.runtime
    await runtime.servers.wait_for_lists(runtime.servers.by_name.values())
    if statuses := runtime.status.servers():
        tools = sum(status["tools"] or 0 for status in statuses)
        say(f"\nServing {count(tools, 'tool')} from {sources}\n")
        print_servers(statuses)
    else:
        say("\nThere are no servers yet. `toolscore add` puts one in the manifest, and it is served at once.")
    if any(each.entry.settings.sandbox for each in runtime.servers.by_name.values()):
        say(f"\nSandbox: {await describe_sandbox(runtime.sandboxes)}")
        if warning := await package_warning(runtime.sandboxes):
            say(f"Warning: {warning}")
    if router := server.app.router:
        others = count(len(router.members.peers), "other")
        say(f"Replica: at {router.members.own.url}, beside {others}, on {runtime.store.database.name}")
    say(f"\nConnect over HTTP   {server.url}/mcp\n                    {_key_advice(home, options)}")
    say(f"Connect over stdio  {shell_words.join([*options.stdio_command, *sources.arguments])}")
    if os.environ.get("TOOLSCORE_HOME"):
        say(f"                    with the variable  TOOLSCORE_HOME={shell_words.quote(str(home.path))}")
    say(f"Dashboard           {_dashboard_link(server)}\n")
    for warning in await asyncio.to_thread(runtime.status.manifest_warnings):
        logger.warning("%s", warning)


def _key_advice(home: Home, options: LaunchOptions) -> str:
    """The key itself is printed only on a terminal, so that it stays out of log files."""
    if not options.require_key:
        return "with no key"
    if sys.stdout.isatty():
        return f"with the header  Authorization: Bearer {home.key(AGENT_KEY)}"
    place = AGENT_KEY if os.environ.get(AGENT_KEY) else home.key_file(AGENT_KEY)
    return f"with the header  Authorization: Bearer KEY  (the key is in {place})"


def _dashboard_link(server: RunningServer) -> str:
    if sys.stdout.isatty():
        return server.url + server.app.logins.link()
    return f"{server.url}/  (`toolscore dashboard` prints a link that logs in)"
