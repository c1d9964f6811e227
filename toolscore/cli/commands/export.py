"""`toolscore export`."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO, Annotated, Literal

import typer

from toolscore.cli.event_loop import run
from toolscore.cli.gateways import open_stored_data
from toolscore.cli.history import AgentFilter, ManifestFilter, manifest_paths, store_latest_calls
from toolscore.cli.output import say, warn
from toolscore.client.rest import path_segment
from toolscore.common.errors import Failure
from toolscore.common.text import count
from toolscore.protocol.messages import JsonObject


def export(
    pattern: Annotated[
        str, typer.Argument(metavar="RUN", help="This is a run's label, or a pattern with * and ? in quotes.")
    ],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write to this file instead of stdout.")
    ] = None,
    format: Annotated[
        Literal["jsonl", "chat"],
        typer.Option("--format", help="Choose jsonl to replay or verify the run, or chat for messages to train on."),
    ] = "jsonl",
    agent: AgentFilter = None,
    manifests: ManifestFilter = None,
) -> None:
    """Write a recorded run as JSON Lines."""
    from toolscore.records.export.jsonl import trimming_note

    target = None if str(output) == "-" else output
    filters = {"agent": agent, "manifest": manifest_paths(manifests)}

    async def download(file: IO[bytes]) -> tuple[list[JsonObject], bool]:
        async with open_stored_data() as gateway:
            is_complete = await store_latest_calls()
            await gateway.admin.download(f"runs/{path_segment(pattern)}", file, format=format, **filters)
            return await gateway.admin.get("runs", pattern=pattern, **filters), is_complete

    with tempfile.TemporaryFile() as draft:  # so that a failure leaves an earlier file as it was
        runs, is_complete = run(download(draft))
        draft.seek(0)
        _write(draft, target)
    for each in runs:
        if each["trimmed"]:
            warn(trimming_note(each["label"], each["trimmed"]))
    if target:
        calls = sum(each["calls"] for each in runs)
        warn(f"Wrote {target}: {count(len(runs), 'run')}, {count(calls, 'call')}.")
    if not is_complete:
        raise Failure("The export may lack the latest calls. Export again once they are stored.")


def _write(draft: IO[bytes], target: Path | None) -> None:
    if target:
        with target.open("wb") as file:
            shutil.copyfileobj(draft, file)
    elif sys.stdout.isatty():
        for line in draft:
            say(line.decode(errors="replace").rstrip("\n"))
    else:
        shutil.copyfileobj(draft, sys.stdout.buffer)
        sys.stdout.flush()
