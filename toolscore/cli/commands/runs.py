"""`toolscore runs`."""

import json
from typing import Annotated

import typer

from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import open_stored_data
from toolscore.cli.history import AgentFilter, ManifestFilter, manifest_paths, store_latest_calls
from toolscore.cli.options import AsJson
from toolscore.cli.output import local_time, print_json, print_table, say
from toolscore.common.text import shorten
from toolscore.protocol.messages import JsonObject


@in_event_loop
async def runs(
    pattern: Annotated[str, typer.Argument(help="List only the runs whose label matches this, with * and ?.")] = "*",
    agent: AgentFilter = None,
    manifests: ManifestFilter = None,
    as_json: AsJson = False,
) -> None:
    """List the recorded runs."""
    async with open_stored_data() as gateway:
        await store_latest_calls()
        listed = gateway.admin.items("runs", pattern=pattern, agent=agent, manifest=manifest_paths(manifests))
        found = [each if as_json else _in_brief(each) async for each in listed]
    found.sort(key=lambda each: each["startedAt"])  # the later pages have the earlier runs
    if as_json:
        print_json(found)
    elif found:
        print_table(("run", "agent", "started", "calls", "trimmed", "metadata"), map(_cells, found))
    else:
        say("No such run has been recorded.")


def _in_brief(run: JsonObject) -> JsonObject:
    return {**run, "metadata": shorten(json.dumps(run["metadata"], ensure_ascii=False), 200) if run["metadata"] else ""}


def _cells(run: JsonObject) -> tuple[object, ...]:
    return run["label"], run["agent"], local_time(run["startedAt"]), run["calls"], run["trimmed"], run["metadata"]
