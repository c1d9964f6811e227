"""`verify`."""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolscore.cli.event_loop import run
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import print_json, say, warn
from toolscore.common.text import count, shorten
from toolscore.protocol.messages import JsonObject

if TYPE_CHECKING:
    from toolscore.cli.access import Access
    from toolscore.records.verify import VerifyStep


def verify(
    file: Annotated[Path, typer.Argument(help="A run, as `toolscore export` wrote it.")],
    manifests: Manifests = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also call the tools that are not marked read-only, with their effects.")
    ] = False,
    workspace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Make every call in this workspace. Default: the recorded one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send a run to the live servers, and show what changed. The exit status is 1 on a difference."""
    from toolscore.cli.access import open_access
    from toolscore.records.export.reader import read_recording
    from toolscore.records.verify import steps_of

    runs = read_recording(file)
    for gap in (gap for each in runs for gap in each.gaps):
        warn(gap)
    steps, label = [step for each in runs for step in steps_of(each)], time.strftime("verify-%Y%m%d-%H%M%S")

    async def send_all() -> list[JsonObject]:
        async with open_access(manifests, live=True) as access:
            live = {tool["name"]: tool for tool in await access.tools()}
            findings = [
                await _check(step, live.get(step.tool), access.within(workspace or step.workspace, label), everything)
                for step in steps
            ]
            sent = {step.tool: step for step, each in zip(steps, findings, strict=True) if each["status"] != "skipped"}
            return findings + _changed_definitions(sent, await access.tools())  # as the started servers have them

    findings = run(send_all())
    print_json(findings) if as_json else _report(findings)
    if all(each["status"] == "skipped" for each in findings):
        warn("Nothing was checked.")
    if any(each["status"] == "changed" for each in findings):
        raise typer.Exit(1)


async def _check(step: "VerifyStep", live: JsonObject | None, access: "Access", everything: bool) -> JsonObject:
    from toolscore.common.comparison import agrees, difference
    from toolscore.protocol.calls import Caller
    from toolscore.protocol.messages import RpcError
    from toolscore.records.verify import NOT_READ_ONLY, comparable, comparable_error, is_read_only

    finding = {"tool": step.tool, "arguments": step.arguments}
    # The live server's word counts, since anyone can edit a file.
    if step.skip_reason or not (everything or is_read_only(live or step.recorded_definition)):
        return {**finding, "status": "skipped", "reason": step.skip_reason or NOT_READ_ONLY}
    if live is None:
        return {**finding, "status": "changed", "difference": ["It is not served now. `toolscore status` may say why."]}
    try:
        answer = comparable(await access.call(live, step.arguments, Caller()))
    except RpcError as error:
        answer = comparable_error(error.message)
    if agrees(step.expected, answer):
        return {**finding, "status": "same"}
    return {**finding, "status": "changed", "difference": difference(step.expected, answer)}


def _changed_definitions(sent: dict[str, "VerifyStep"], live: list[JsonObject]) -> list[JsonObject]:
    from toolscore.common.comparison import agrees, difference

    pairs = [(sent[now["name"]].recorded_definition, now) for now in live if now["name"] in sent]
    return [
        {"tool": now["name"], "status": "changed", "definition": True, "difference": difference(then, now)}
        for then, now in pairs
        if not agrees(then, now)
    ]


def _report(findings: list[JsonObject]) -> None:
    from toolscore.common.comparison import canonical
    from toolscore.records.verify import NOT_READ_ONLY

    for each in findings:
        if each["status"] == "changed":
            what = "has a changed definition" if "definition" in each else shorten(canonical(each["arguments"]), 200)
            say("\n    ".join([f"{each['tool']} {what}", *each["difference"]]))
    skipped = Counter((each["tool"], each["reason"]) for each in findings if each["status"] == "skipped")
    for (tool, reason), times in skipped.items():
        say(f"Skipped {count(times, 'call')} of {tool}: {reason}.")
    tally = Counter(each["status"] for each in findings)
    legend = " (- recorded, + now)" if tally["changed"] else ""
    say(f"{tally['same']} same, {tally['changed']} changed{legend}, {tally['skipped']} skipped.")
    if any(reason == NOT_READ_ONLY for _, reason in skipped):
        say("--all sends those that are not marked read-only too.")
