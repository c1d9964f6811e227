"""`toolscore report`."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated

import typer

from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import open_gateway
from toolscore.cli.history import parse_time
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import indented, local_time, print_json, print_table, say
from toolscore.common import shell_words
from toolscore.common.errors import UsageError
from toolscore.common.text import count, shorten
from toolscore.protocol.messages import JsonObject

DEFAULT_ROWS = 10
DEFAULT_JSON_ROWS = 1000


@in_event_loop
async def report(
    name: Annotated[
        str | None, typer.Argument(metavar="[TOOL|SERVER]", help="Report only on this. A tool can be a pattern.")
    ] = None,
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="The start of the period, as in 10m, 2h, 7d or 2026-12-25T14:00.")
    ] = "7d",
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="The end of the period, if it is not now.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Report only on this agent's calls.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "-n",
            "--limit",
            min=1,
            max=10_000,
            help=f"Show at most this many of each finding. The default is {DEFAULT_ROWS}, or 1,000 with --json.",
        ),
    ] = None,
    manifests: Manifests = None,
    as_json: AsJson = False,
) -> None:
    """Show what is failing, what callers get wrong, and what each tool costs."""
    query: JsonObject = {
        "since": max(parse_time(since, "--since"), 0),
        "until": until and max(parse_time(until, "--until"), 0),
        "agent": agent,
        "limit": limit or (DEFAULT_JSON_ROWS if as_json else DEFAULT_ROWS),
    }
    async with open_gateway(manifests) as gateway:
        query["wait"] = gateway.is_in_process
        if name:
            is_server = any(each["name"] == name for each in await gateway.admin.get("servers"))
            query["server" if is_server else "tool"] = name
        found = await gateway.admin.get("report", **query)
    if found.get("note"):
        raise UsageError(found["note"])
    if as_json:
        print_json(found)
    else:
        _print_report(found)


def _print_report(found: JsonObject) -> None:
    totals, period = found["totals"], f"From {local_time(found['since'])} to {local_time(found['until'])}"
    if totals["calls"]:
        failures, mistakes = count(totals["failures"], "failure"), count(totals["mistakes"], "mistake")
        say(f"{period}: {count(totals['calls'], 'call')}, with {failures} of tools and {mistakes} of callers.")
    else:
        say(f"{period}, there were no calls to report on.")
    if found["serverErrors"]:
        say("\nSERVERS THAT ARE DOWN")
    for each in found["serverErrors"]:
        say(indented(f"{each['server']} {each['error']}"))
    if totals["calls"] and not found["failing"]:
        say("No tool is failing now.")
    _print_section(found, "failing", "FAILING NOW", _failure_lines)
    _print_section(found, "recovered", "FAILED EARLIER, AND WORKING NOW", _failure_lines)
    _print_section(found, "mistakes", "CALLERS' MISTAKES", _mistake_lines)
    _print_section(found, "missingTools", "CALLS OF TOOLS THAT DO NOT EXIST", _missing_lines)
    _print_section(found, "missingArguments", "ARGUMENTS THAT THE TOOL DOES NOT HAVE", _missing_lines)
    _print_costs(found)
    _print_section(found, "unused", "NOT USED IN THIS PERIOD", _unused_lines)


def _print_section(found: JsonObject, key: str, title: str, lines_of: Callable[[JsonObject], list[str]]) -> None:
    if found[key]:
        say(f"\n{title}")
    for finding in found[key]:
        lines = [*lines_of(finding), f"Next: {finding['nextStep']}"]
        if "filter" in finding:
            lines.append(f"Calls: {_calls_command(finding['filter'])}")
        say(indented("\n".join(lines)))
    _print_omitted(found, key)


def _print_omitted(found: JsonObject, key: str) -> None:
    if omitted := found["omitted"].get(key):
        say(f"And {omitted:,} more, which -n shows.")


def _failure_lines(finding: JsonObject) -> list[str]:
    share = f"{finding['failures']:,} of {count(finding['calls'], 'call')}"
    heading = f"{finding['tool']}: {share} failed since {local_time(finding['since'])}"
    if finding["successesSince"]:
        heading += f", though the last {finding['successesSince']:,} worked"
    lines = [heading]
    for each in finding["errors"]:
        first, last = local_time(each["since"]), local_time(each["last"])
        period = f"at {first}" if first == last else f"from {first} to {last}"
        lines.append(f"{count(each['count'], 'time')} {period}: {each['error']}")
    return lines


def _mistake_lines(finding: JsonObject) -> list[str]:
    return [f"{finding['tool']}, {_frequency(finding)}", finding["error"]]


def _missing_lines(finding: JsonObject) -> list[str]:
    name = f'"{finding["argument"]}" passed to {finding["tool"]}' if "argument" in finding else finding["tool"]
    return [f"{name}, {_frequency(finding)}"]


def _frequency(finding: JsonObject) -> str:
    times, agents = count(finding["count"], "time"), count(finding["agents"], "agent")
    return f"{times} by {agents}, last at {local_time(finding['last'])}"


def _unused_lines(finding: JsonObject) -> list[str]:
    heading = f"{count(finding['count'], 'tool')} of {finding['server']}"
    tokens = count(finding["definitionTokens"], "token")
    return [f"{heading}, with about {tokens} of definitions", shorten(", ".join(finding["tools"]), 300)]


def _print_costs(found: JsonObject) -> None:
    if not found["costs"]:
        return
    say("\nCOSTS, WITH TOKENS ESTIMATED")
    headings = ("tool", "calls", "seconds", "ms a call", "definition tokens", "result tokens", "tokens a call")
    keys = ("calls", "seconds", "meanMs", "definitionTokens", "resultTokens", "meanResultTokens")
    print_table(headings, [(each["tool"], *(f"{round(each[key], 1):,}" for key in keys)) for each in found["costs"]])
    _print_omitted(found, "costs")
    for each in found["costs"]:
        if each["nextStep"]:
            say(f"{each['tool']}: {each['nextStep']}")


def _calls_command(query: JsonObject) -> str:
    words = ["toolscore", "calls"]
    for name in ("tool", "agent", "outcome", "shape", "argument"):
        if name in query:
            words += [f"--{name}", query[name]]
    for name, rounding in (("since", 0), ("until", 1)):
        if name in query:
            words += [f"--{name}", datetime.fromtimestamp(int(query[name]) + rounding).isoformat()]
    return shell_words.join(words)
