"""`toolscore logs`."""

import asyncio
from typing import Annotated

import typer

from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import open_gateway
from toolscore.cli.options import AsJson, Manifests, ServerName
from toolscore.cli.output import print_json, say, warn
from toolscore.client.rest import escaped_path

POLL_SECONDS = 0.5
POLLED_LINES = 2000
MAX_LINES = 10**6  # the route's limit, which is more than a log holds


@in_event_loop
async def logs(
    server: ServerName,
    manifests: Manifests = None,
    lines: Annotated[int, typer.Option("-n", "--lines", min=0, help="Print this many of the last lines.")] = 100,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Keep printing new lines as they come.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a server's log. It has the server's standard error, and the gateway's notes on starts and failures."""
    route = f"servers/{escaped_path(server)}/logs"
    async with open_gateway(manifests) as gateway:
        seen = await gateway.admin.get(route, lines=min(max(lines, POLLED_LINES), MAX_LINES))
        to_print = seen[-lines:] if lines else []
        if as_json:
            print_json(to_print)
            return
        if not seen and not follow:
            warn(f"{server} has logged nothing yet. `toolscore status` shows whether it has started.")
        for line in to_print:
            say(line)
        while follow:
            await asyncio.sleep(POLL_SECONDS)
            latest = await gateway.admin.get(route, lines=POLLED_LINES)
            for line in _new_lines(seen, latest):
                say(line)
            seen = latest


def _new_lines(earlier: list[str], latest: list[str]) -> list[str]:
    """Both lists are the end of one log, so the later one begins somewhere inside the earlier one."""
    for start in range(len(earlier)):
        overlap = len(earlier) - start
        if latest[:1] == [earlier[start]] and latest[:overlap] == earlier[start:]:
            return latest[overlap:]
    return latest
