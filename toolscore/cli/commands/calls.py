"""`calls`, `runs` and `export`."""

import json
import re
import shutil
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import IO, Annotated, Literal

import typer

from toolscore.cli.event_loop import run
from toolscore.cli.options import AsJson
from toolscore.cli.output import print_json, print_table, say, warn
from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import count, did_you_mean, shorten
from toolscore.protocol.messages import JsonObject

FOLLOW_SECONDS = 0.25
USUAL_ROWS, USUAL_JSON_ROWS = 50, 1000
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

Through = Annotated[
    list[Path] | None,
    typer.Option("-c", "--config", metavar="MANIFEST", help="Only what went through this manifest. Default: any."),
]
Name = Annotated[str | None, typer.Option(metavar="NAME", help="A name, or a pattern with * and ?.")]
Whose = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's. Default: every agent's.")]


def calls(
    agent: Name = None,
    workspace: Name = None,
    label: Annotated[str | None, typer.Option("--run", metavar="LABEL", help="A label, or a pattern.")] = None,
    server: Name = None,
    tool: Name = None,
    outcome: Annotated[str | None, typer.Option(help="As in ok, tool_error or server_fault.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Any outcome but success.")] = False,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="As in 10m, 2h, 7d or 2026-12-25T14:00.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "-n", "--limit", min=0, max=100_000, help=f"How many. Default: {USUAL_ROWS}; {USUAL_JSON_ROWS} with --json."
        ),
    ] = None,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Go on printing; with --json, a call a line.")] = False,
    manifests: Through = None,
    as_json: AsJson = False,
) -> None:
    """List the latest recorded calls."""
    import asyncio
    from dataclasses import replace

    from toolscore.cli.history_access import open_history
    from toolscore.store.history import CallFilter

    most = (USUAL_JSON_ROWS if as_json else USUAL_ROWS) if limit is None else limit
    names = agent, workspace, label, server, tool, _checked_outcome(outcome)
    wanted = CallFilter(*names, failed, None if since is None else _moment(since), None, most, as_json)

    async def show() -> None:
        async with open_history(manifests) as history:
            latest = await history.calls(CallFilter(limit=1, payloads=False)) if follow else []
            found = await history.calls(wanted)
            if not follow:
                _print_calls(found, as_json, is_cut=limit is None and len(found) == most)
                return
            position = latest[0]["position"] if latest else 0
            while True:
                for each in found:
                    say(
                        _json_text(each) if as_json else "  ".join(" ".join(str(cell).split()) for cell in _cells(each))
                    )
                    position = max(position, each["position"])
                await asyncio.sleep(FOLLOW_SECONDS if len(found) < USUAL_JSON_ROWS else 0)
                found = await history.calls(replace(wanted, after=position, limit=USUAL_JSON_ROWS))

    run(show())


def _print_calls(found: list[JsonObject], as_json: bool, *, is_cut: bool) -> None:
    if as_json:
        print_json(json.loads(_json_text(found)))
    elif found:
        print_table(("time", "agent", "run", "tool", "outcome", "ms", "error"), map(_cells, found))
    else:
        say("No such call has been recorded.")
    if is_cut:
        warn(f"These are the latest {len(found):,}. -n shows more.")


def _json_text(value: object) -> str:
    import msgspec

    return json.dumps(json.loads(msgspec.json.encode(value)))


def _cells(call: JsonObject) -> tuple[object, ...]:
    tool = f"> {call['tool']}" if call["parent"] else call["tool"]
    remark = " ".join(filter(None, [call["fallback"] and f"({call['fallback']} answered)", call["error"]]))
    outcome = call["outcome"] + (" (retried)" if call["attempts"] > 1 else "")
    return _local(call["startedAt"]), call["agent"], call["run"], tool, outcome, f"{call['durationMs']:.0f}", remark


def _local(moment: str) -> str:
    return datetime.fromisoformat(moment).astimezone().strftime("%m-%d %H:%M:%S")


def _checked_outcome(given: str | None) -> str | None:
    from toolscore.store.record import Outcome

    known = list(map(str, Outcome))
    if given is not None and given not in known:
        raise UsageError(f'--outcome: "{given}" is none of {", ".join(known)}.{did_you_mean(given, known)}')
    return given


def _moment(text: str) -> float:
    if ago := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", text.strip()):
        return time.time() - float(ago[1]) * _UNITS[ago[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f'--since: expected 30s, 10m, 2h, 7d or a date such as 2026-12-25, not "{text}".') from None


def runs(
    pattern: Annotated[str, typer.Argument(help="A pattern with * and ?.")] = "*",
    agent: Whose = None,
    manifests: Through = None,
    as_json: AsJson = False,
) -> None:
    """List the recorded runs."""
    from toolscore.cli.history_access import open_history

    async def fetch() -> list[JsonObject]:
        async with open_history(manifests) as history:
            return await history.runs(pattern, agent)

    found = run(fetch())
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (each["label"], each["agent"], _local(each["startedAt"]), each["calls"], each["trimmed"], _about(each))
            for each in found
        ]
        print_table(("run", "agent", "started", "calls", "trimmed", "metadata"), rows)
    else:
        say("No such run has been recorded.")


def _about(described: JsonObject) -> str:
    return shorten(json.dumps(described["metadata"], ensure_ascii=False), 200) if described["metadata"] else ""


def export(
    pattern: Annotated[str, typer.Argument(metavar="RUN", help="A run's label, or a pattern with * and ? in quotes.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Default: standard output.")
    ] = None,
    kind: Annotated[
        Literal["jsonl", "chat"], typer.Option("--format", help="For replay and verify, or messages for training.")
    ] = "jsonl",
    agent: Whose = None,
    manifests: Through = None,
) -> None:
    """Write a run as JSON Lines."""
    from toolscore.cli.history_access import open_history
    from toolscore.records.export.jsonl import trimming_note

    async def write(file: IO[bytes]) -> tuple[list[JsonObject], bool]:
        async with open_history(manifests) as history:
            await history.export(pattern, agent, kind, file)
            return await history.runs(pattern, agent), history.is_behind

    with tempfile.TemporaryFile() as draft:  # so that a failure leaves an earlier file as it was
        exported, is_behind = run(write(draft))
        draft.seek(0)
        _deliver(draft, output)
    for each in exported:
        if each["trimmed"]:
            warn(trimming_note(each["label"], each["trimmed"]))
    if output and str(output) != "-":
        warn(f"Wrote {output}: {count(len(exported), 'run')}, {count(sum(e['calls'] for e in exported), 'call')}.")
    if is_behind:
        raise Failure("The export may lack the latest calls. Export again once they are stored.")


def _deliver(draft: IO[bytes], output: Path | None) -> None:
    if output and str(output) != "-":
        with output.open("wb") as file:
            shutil.copyfileobj(draft, file)
    elif sys.stdout.isatty():
        for line in draft:
            say(line.decode(errors="replace").rstrip("\n"))
    else:
        shutil.copyfileobj(draft, sys.stdout.buffer)
        sys.stdout.flush()
