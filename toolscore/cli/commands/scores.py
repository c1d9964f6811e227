"""`toolscore scores`."""

from typing import Annotated

import typer

from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import open_gateway
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import print_json, say
from toolscore.cli.tables import LOW_CERTAINTY, print_scores
from toolscore.common.text import count


@in_event_loop
async def scores(
    manifests: Manifests = None,
    agent: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Show the scores that this agent sees, with its own calls as the reasons."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show each tool's score, and the reasons for it."""
    async with open_gateway(manifests) as gateway:
        rows = await gateway.admin.get("scores", agent=agent, wait=gateway.is_in_process)
    if as_json:
        print_json(rows)
        return
    called = [row for row in rows if row["calls"] or row["callerFaults"]]
    if called:
        print_scores(called)
    if any(row["certainty"] < LOW_CERTAINTY for row in called):
        say("A score with ? comes from only a few calls, or from old ones.")
    if any(row.get("isFailing") for row in called):
        say("`toolscore report` says more about the tools that are failing.")
    if len(rows) > len(called):
        say(f"Not called yet: {count(len(rows) - len(called), 'tool')}.")
    elif not rows:
        say("There are no tools yet. Add a server with `toolscore add`.")
