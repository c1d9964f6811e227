"""`toolscore verify`."""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import open_gateway
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import print_json, say, warn
from toolscore.client.gateway_client import GatewayClient
from toolscore.common.comparison import agrees, canonical, difference
from toolscore.common.text import count, shorten
from toolscore.gateway.identity import Identity
from toolscore.protocol.messages import JsonObject, RpcError
from toolscore.store.home import DEFAULT_AGENT

if TYPE_CHECKING:
    from toolscore.records.verify import VerifyStep


@in_event_loop
async def verify(
    file: Annotated[Path, typer.Argument(help="This is a run, as `toolscore export` wrote it.")],
    manifests: Manifests = None,
    everything: Annotated[
        bool,
        typer.Option("--all", help="Also call the tools that are not marked read-only. Their effects will happen."),
    ] = False,
    workspace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Make every call in this workspace instead of the recorded one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send a run's calls to the live servers again, and show what changed. The exit status is 1 if anything did."""
    steps = _read_steps(file)
    for name in {workspace or step.workspace for step in steps}:
        Identity(DEFAULT_AGENT, name).checked()
    async with open_gateway(manifests, skip_replays=True) as gateway:
        findings = await _Verifier(gateway, workspace, calls_everything=everything).verify(steps)
    if as_json:
        print_json(findings)
    else:
        _print_findings(findings)
    if all(finding["status"] == "skipped" for finding in findings):
        warn("Nothing was checked.")
    if any(finding["status"] == "changed" for finding in findings):
        raise typer.Exit(1)


def _read_steps(file: Path) -> list["VerifyStep"]:
    from toolscore.records.export.reader import read_recording
    from toolscore.records.verify import steps_of

    steps: list[VerifyStep] = []
    for run in read_recording(file):
        for gap in run.gaps:
            warn(gap)
        steps += steps_of(run)
    return steps


class _Verifier:
    """Repeats recorded calls, and compares the answers and the tools' definitions with the recorded ones."""

    def __init__(self, gateway: GatewayClient, workspace: str | None, *, calls_everything: bool) -> None:
        self._gateway = gateway
        self._workspace = workspace
        self._calls_everything = calls_everything
        self._run = time.strftime("verify-%Y%m%d-%H%M%S")

    async def verify(self, steps: list["VerifyStep"]) -> list[JsonObject]:
        definitions = await self._definitions()
        findings = []
        recorded_definitions = {}
        for step in steps:
            finding = await self._check_call(step, definitions.get(step.tool))
            findings.append({"tool": step.tool, "arguments": step.arguments, **finding})
            if finding["status"] != "skipped":
                recorded_definitions[step.tool] = step.recorded_definition
        # The tools are listed again, because the first list may have come from a cache and not from the servers.
        for name, live in (await self._definitions()).items():
            if name in recorded_definitions and not agrees(recorded_definitions[name], live):
                changes = difference(recorded_definitions[name], live)
                findings.append({"tool": name, "status": "changed", "definition": True, "difference": changes})
        return findings

    async def _definitions(self) -> dict[str, JsonObject]:
        tools = await self._gateway.list_tools(wait=self._gateway.is_in_process)
        return {tool["name"]: tool for tool in tools}

    async def _check_call(self, step: "VerifyStep", live_definition: JsonObject | None) -> JsonObject:
        from toolscore.records.verify import NOT_READ_ONLY, comparable, comparable_error, is_read_only

        # The live server says whether a tool is read-only, because anyone can edit a file.
        may_call = self._calls_everything or is_read_only(live_definition or step.recorded_definition)
        if step.skip_reason or not may_call:
            return {"status": "skipped", "reason": step.skip_reason or NOT_READ_ONLY}
        if live_definition is None:
            return {"status": "changed", "difference": ["It is not served now. `toolscore status` may say why."]}
        workspace = self._workspace or step.workspace
        try:
            result = await self._gateway.call_tool(step.tool, step.arguments, workspace=workspace, run=self._run)
            answer = comparable(result)
        except RpcError as error:
            answer = comparable_error(error.message)
        if agrees(step.expected, answer):
            return {"status": "same"}
        return {"status": "changed", "difference": difference(step.expected, answer)}


def _print_findings(findings: list[JsonObject]) -> None:
    from toolscore.records.verify import NOT_READ_ONLY

    for each in findings:
        if each["status"] == "changed":
            what = "has a changed definition" if "definition" in each else shorten(canonical(each["arguments"]), 200)
            say("\n    ".join([f"{each['tool']} {what}", *each["difference"]]))
    skipped = Counter((each["tool"], each["reason"]) for each in findings if each["status"] == "skipped")
    for (tool, reason), times in skipped.items():
        say(f"Skipped {count(times, 'call')} of {tool}: {reason}.")
    totals = Counter(each["status"] for each in findings)
    legend = " (- recorded, + now)" if totals["changed"] else ""
    say(f"{totals['same']} same, {totals['changed']} changed{legend}, {totals['skipped']} skipped.")
    if any(reason == NOT_READ_ONLY for _, reason in skipped):
        say("--all sends those that are not marked read-only too.")
