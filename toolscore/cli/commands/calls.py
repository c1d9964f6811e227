"""`toolscore calls`."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Annotated, NoReturn

import typer

from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import open_stored_data
from toolscore.cli.history import ManifestFilter, manifest_paths, parse_time, store_latest_calls
from toolscore.cli.options import AsJson
from toolscore.cli.output import local_time, print_json_list, print_table, say, warn
from toolscore.client.gateway_client import GatewayClient
from toolscore.common.errors import UsageError
from toolscore.common.text import did_you_mean
from toolscore.protocol.messages import JsonObject
from toolscore.store.record import Outcome

POLL_SECONDS = 0.25
POLLED_ROWS = 1000
DEFAULT_ROWS = 50
DEFAULT_JSON_ROWS = 1000
_PATTERNS = "It can be a pattern with * and ?."


@in_event_loop
async def calls(
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"List only the calls of this agent. {_PATTERNS}")
    ] = None,
    workspace: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"List only the calls in this workspace. {_PATTERNS}")
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="LABEL", help=f"List only the calls of this run. {_PATTERNS}")
    ] = None,
    server: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"List only the calls to this server. {_PATTERNS}")
    ] = None,
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"List only the calls of this tool. {_PATTERNS}")
    ] = None,
    outcome: Annotated[
        str | None, typer.Option(help="List only the calls with this outcome, or these, as in tool_error,server_fault.")
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="List only the calls that did not succeed, whoever was at fault.")
    ] = False,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="List only the calls since then, as in 10m, 2h, 7d or 2026-12-25T14:00."),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="List only the calls until then.")] = None,
    shape: Annotated[
        str | None, typer.Option(metavar="ID", help="List only the errors of this shape, which the report gives.")
    ] = None,
    argument: Annotated[
        str | None, typer.Option(metavar="NAME", help="List only the calls that passed this unknown argument.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "-n",
            "--limit",
            min=0,
            max=100_000,
            help=f"List at most this many calls. The default is {DEFAULT_ROWS}, or {DEFAULT_JSON_ROWS} with --json.",
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("-f", "--follow", help="Keep printing new calls. With --json, each call is one line.")
    ] = False,
    manifests: ManifestFilter = None,
    as_json: AsJson = False,
) -> None:
    """List the latest recorded calls."""
    default_limit = DEFAULT_JSON_ROWS if as_json else DEFAULT_ROWS
    query: JsonObject = {
        "agent": agent,
        "workspace": workspace,
        "run": run,
        "server": server,
        "tool": tool,
        "outcome": _checked_outcome(outcome),
        "failed": failed,
        "since": None if since is None else parse_time(since, "--since"),
        "until": None if until is None else parse_time(until, "--until"),
        "shape": shape,
        "argument": argument,
        "limit": default_limit if limit is None else limit,
        "payloads": as_json,
        "manifest": manifest_paths(manifests),
    }
    async with open_stored_data() as gateway:
        await store_latest_calls()
        if follow:
            await _follow(gateway, query, as_json=as_json)
        found = gateway.admin.items("calls", **query)
        listed = await print_json_list(found) if as_json else await _print_as_table(found)
    if limit is None and listed == default_limit:
        warn(f"These are the latest {listed:,}. -n shows more.")


async def _print_as_table(found: AsyncIterator[JsonObject]) -> int:
    if rows := [_cells(each) async for each in found]:
        print_table(("time", "id", "agent", "run", "tool", "outcome", "ms", "error"), rows)
    else:
        say("No such call has been recorded.")
    return len(rows)


async def _follow(gateway: GatewayClient, query: JsonObject, *, as_json: bool) -> NoReturn:
    latest = await gateway.admin.get("calls", limit=1, payloads=False)
    position = latest[0]["position"] if latest else 0
    while True:
        listed = 0
        async for call in gateway.admin.items("calls", **query):
            listed += 1
            say(json.dumps(call) if as_json else _as_line(call))
            position = max(position, call["position"])
        if listed < POLLED_ROWS:
            await asyncio.sleep(POLL_SECONDS)
        query = {**query, "after": position, "limit": POLLED_ROWS}


def _as_line(call: JsonObject) -> str:
    return "  ".join(" ".join(str(cell).split()) for cell in _cells(call))


def _cells(call: JsonObject) -> tuple[object, ...]:
    tool = f"> {call['tool']}" if call["parent"] else call["tool"]
    outcome = f"{call['outcome']} (retried)" if call["attempts"] > 1 else call["outcome"]
    notes = []
    if call["fallback"]:
        notes.append(f"({call['fallback']} answered)")
    if call["error"]:
        notes.append(call["error"])
    duration = f"{call['durationMs']:.0f}"
    started = local_time(call["startedAt"])
    return started, call["id"], call["agent"], call["run"], tool, outcome, duration, " ".join(notes)


def _checked_outcome(given: str | None) -> str | None:
    known = [str(outcome) for outcome in Outcome]
    for each in () if given is None else given.split(","):
        if each not in known:
            raise UsageError(f'--outcome: "{each}" is none of {", ".join(known)}.{did_you_mean(each, known)}')
    return given
