"""`status` and `logs`."""

from typing import Annotated, Any

import typer

from toolscore.cli.commands.tools import troubles
from toolscore.cli.event_loop import run
from toolscore.cli.options import AsJson, Manifests, sources_of
from toolscore.cli.output import indented, print_json, print_table, say, warn
from toolscore.common.text import count
from toolscore.store.home import Home

FOLLOW_SECONDS = 0.5
FOLLOWED_LINES = 2000


def print_servers(statuses: list[dict[str, Any]]) -> None:
    rows = [(each["name"], each["kind"], each["state"], each["tools"]) for each in statuses]
    print_table(("server", "kind", "state", "tools"), rows)


def status(manifests: Manifests = None, as_json: AsJson = False) -> None:
    """Show each server's state, and why one is failing."""
    from toolscore.cli.access import open_access

    async def fetch() -> tuple[str | None, list[dict[str, Any]], dict[str, Any], dict[str, Any]]:
        async with open_access(manifests) as access:
            return access.url, await access.statuses(), await access.manifest_state(), await access.recording()

    url, statuses, manifest, recording = run(fetch())
    if as_json:
        print_json(statuses)
    else:
        if url:
            say(f"Serving at {url}/mcp")
        else:
            say(f"No gateway is running for {sources_of(manifests, Home.locate())}.")
            say("`toolscore launch` starts one; `toolscore doctor` tries each server.")
        if statuses:
            say()
            print_servers(statuses)
        for trouble in troubles(statuses):
            say(f"\n{trouble}")
        for each in statuses:
            for tool, lines in each["changes"].items():
                say("\n" + indented("\n".join([f"{each['name']}: {tool} (- pinned, + offered now)", *lines])))
    for warning in manifest["warnings"]:
        warn(warning)
    if rejected := manifest["rejectedEdit"]:
        warn(indented("\n".join(["The last edit was not applied; the manifest before it is serving.", *rejected])))
    if recording["trouble"]:
        warn(f"The records of {count(recording['unsaved'], 'call')} wait in memory. {recording['trouble']}")
    if recording["lost"]:
        warn(f"The records of {count(recording['lost'], 'call')} were dropped while the store could not be used.")


def logs(
    server: Annotated[str, typer.Argument(help="The server's name in the manifest.")],
    manifests: Manifests = None,
    lines: Annotated[int, typer.Option("-n", "--lines", min=0, help="How many of the last lines.")] = 100,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Go on printing new lines.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a server's stderr, and what was done about it."""
    import asyncio

    from toolscore.cli.access import open_access

    async def show() -> None:
        async with open_access(manifests) as access:
            seen = await access.log(server, max(lines, FOLLOWED_LINES))
            shown = seen[-lines:] if lines else []
            if as_json:
                print_json(shown)
                return
            if not seen and not follow:
                warn(f"{server} has logged nothing yet. `toolscore status` shows whether it has started.")
            while True:
                for line in shown:
                    say(line)
                if not follow:
                    return
                await asyncio.sleep(FOLLOW_SECONDS)
                latest = await access.log(server, FOLLOWED_LINES)
                shown, seen = _added(seen, latest), latest

    run(show())


def _added(earlier: list[str], latest: list[str]) -> list[str]:
    """Both are the end of one log, so the later begins somewhere inside the earlier."""
    for start in range(len(earlier)):
        if latest[:1] == [earlier[start]] and latest[: len(earlier) - start] == earlier[start:]:
            return latest[len(earlier) - start :]
    return latest
