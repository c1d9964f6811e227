"""`toolscore export`."""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO, Annotated, Literal

import typer

from toolscore.cli.event_loop import run
from toolscore.cli.gateways import open_gateway, open_stored_data
from toolscore.cli.history import AgentFilter, ManifestFilter, manifest_paths, store_latest_calls
from toolscore.cli.output import say, warn
from toolscore.client.rest import path_segment
from toolscore.common.errors import Failure
from toolscore.common.grader_runs import is_grader_run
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
        Literal["jsonl", "chat", "atif"],
        typer.Option("--format", help="Choose jsonl to replay or verify the run, and chat or atif to train on it."),
    ] = "jsonl",
    files: Annotated[
        bool,
        typer.Option("--files", help="Include the workspace's files before each call. No secret in them is masked."),
    ] = False,
    agent: AgentFilter = None,
    manifests: ManifestFilter = None,
) -> None:
    """Write a recorded run as JSON Lines."""
    from toolscore.cli.trajectory_warnings import trajectory_warnings
    from toolscore.records.export.jsonl import trimming_note

    target = None if str(output) == "-" else output
    filters = {"agent": agent, "manifest": manifest_paths(manifests)}

    async def download(file: IO[bytes]) -> tuple[list[JsonObject], bool]:
        # Only a gateway can reach the checkpoints.
        async with open_gateway(manifests, skip_replays=True) if files else open_stored_data() as gateway:
            is_complete = await store_latest_calls()
            await gateway.admin.download(f"runs/{path_segment(pattern)}", file, format=format, files=files, **filters)
            if format == "jsonl":
                file.seek(0)
                headers = (json.loads(line) for line in file if line.startswith(b'{"type":"run"'))
                return [*map(_counts, headers)], is_complete
            listed = gateway.admin.items("runs", pattern=pattern, **filters)
            return [_counts(each) async for each in listed], is_complete

    with tempfile.TemporaryFile() as draft:  # so that a failure leaves an earlier file as it was
        runs, is_complete = run(download(draft))
        draft.seek(0)
        _write(draft, target)
        if files:
            _warn_about_files(draft)
        if format != "jsonl":
            runs = [each for each in runs if not is_grader_run(each["label"])]
            draft.seek(0)
            for warning in trajectory_warnings(draft):
                warn(f"Warning: {warning}")
    for each in runs:
        if each["trimmed"] and format == "jsonl":
            warn(trimming_note(each["label"], each["trimmed"]))
    if target:
        calls = sum(each["calls"] for each in runs)
        warn(f"Wrote {target}: {count(len(runs), 'run')}, {count(calls, 'call')}.")
    if not is_complete:
        raise Failure("The export may lack the latest calls. Export again once they are stored.")


def _counts(run: JsonObject) -> JsonObject:
    return {name: run[name] for name in ("label", "calls", "trimmed")}


def _warn_about_files(draft: IO[bytes]) -> None:
    draft.seek(0)
    lines = [json.loads(line) for line in draft if line.startswith(b'{"type":"files"')]
    if not lines:
        raise Failure("The export has no files. If the gateway is older than this command, upgrade it.")
    for note in (note for line in lines for note in line["notes"]):
        warn(note)
    warn("The files are as they were, with any secrets in them. Check before you share the export.")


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
