"""`search` and `scores`."""

from pathlib import Path
from typing import Annotated

import typer

from toolscore.cli.commands.tools import summary
from toolscore.cli.event_loop import run
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import print_json, print_table, say, warn
from toolscore.common.errors import UsageError
from toolscore.common.text import count
from toolscore.protocol.messages import JsonObject

UNCERTAIN = 0.5


def search(
    words: Annotated[list[str], typer.Argument(metavar="QUERY", help="What you want done, in plain words.")],
    manifests: Manifests = None,
    limit: Annotated[int, typer.Option("-n", "--limit", min=1, max=50, help="How many tools.")] = 5,
    no_scores: Annotated[bool, typer.Option("--no-scores", help="Rank by relevance alone.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find the tools for a task, best first."""
    from toolscore.cli.access import open_access

    if not (query := " ".join(words).strip()):
        raise UsageError('The query is empty. Say what you want done, as in `toolscore search "read a file"`.')

    async def fetch() -> JsonObject:
        async with open_access(manifests) as access:
            return await access.search(query, limit, use_scores=not no_scores)

    found = run(fetch())
    if as_json:
        print_json(found["tools"])
    elif found["tools"]:
        print_found(found["tools"])
        say("The best fit is first. Scores order only tools that fit about equally.")
    else:
        say("No tool matches. Try other words; `toolscore tools` lists them all.")
    if "note" in found:
        warn(found["note"])


def print_found(tools: list[JsonObject]) -> None:
    print_table(("tool", "score", "description"), [(each["name"], each["score"], summary(each)) for each in tools])


def scores(
    manifests: Manifests = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="The scores that this agent gets, with its own calls as reasons.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show each tool's score, and the reasons for it."""
    rows = run(_fetch_scores(manifests, agent))
    if as_json:
        print_json(rows)
        return
    if called := [each for each in rows if each["calls"] or each["callerFaults"]]:
        print_scores(called)
    if any(each["certainty"] < UNCERTAIN for each in called):
        say("? rests on few calls, or on old ones.")
    if agent is None and any(each["calls"] >= 10 and each["score"] > 100 * each["successRate"] + 30 for each in called):
        say("A score weighs recent calls most, and leaves out what only one of several agents met. See --agent.")
    if rest := len(rows) - len(called):
        say(f"Not called yet: {count(rest, 'tool')}.")
    elif not rows:
        say("There are no tools yet. Add a server with `toolscore add`.")


async def _fetch_scores(manifests: list[Path] | None, agent: str | None) -> list[JsonObject]:
    from toolscore.cli.access import open_access

    async with open_access(manifests) as access:
        return await access.scores(agent)


def print_scores(rows: list[JsonObject]) -> None:
    headings = ("tool", "score", "calls", "success", "p50 ms", "p95 ms", "caller faults", "commonest error")
    print_table(headings, map(_cells, rows))


def _cells(row: JsonObject) -> tuple[object, ...]:
    score = f"{row['score']}{'?' if row['certainty'] < UNCERTAIN else ''}"
    success = (
        None if row["successRate"] is None else f"{int(row['successRate'] * 100 + 0.5)}%"
    )  # as the dashboard rounds
    return (
        row["name"],
        score,
        row["calls"],
        success,
        row["p50Ms"],
        row["p95Ms"],
        row["callerFaults"],
        row["commonestError"],
    )
