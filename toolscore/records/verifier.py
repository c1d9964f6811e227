"""Sending a recording's calls to a gateway again, and comparing its answers with the recorded ones."""

import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable

from toolscore.client.gateway_client import GatewayClient
from toolscore.client.rest import path_segment
from toolscore.common.comparison import agrees, difference
from toolscore.common.threads import in_thread
from toolscore.protocol.messages import JsonObject, RpcError
from toolscore.records.builtin_calls import is_still_running, job_number, job_output, without_varying
from toolscore.records.export.files import object_lines
from toolscore.records.export.jsonl import encode_line
from toolscore.records.export.reader import RecordedRun
from toolscore.records.export.recorded_files import RecordedFiles
from toolscore.records.verify import (
    NOT_READ_ONLY,
    VerifyStep,
    comparable,
    comparable_error,
    first_text,
    is_read_only,
    steps_of,
)
from toolscore.sandbox.checkpoints.imports import ObjectReader, TreeChange
from toolscore.store.checkpoints import CheckpointStore

# The state of these is pages, variables and jobs, which only a run's own calls can bring about.
_STATEFUL_BUILTINS = ("browser", "code", "shell")
_TIMING = "its job or cell was still running, so its output depends on timing"


class _Workspace:
    """The workspace in which one recorded workspace's calls are repeated, and what has happened in it so far."""

    def __init__(self, name: str, files: RecordedFiles | None) -> None:
        self.name = name
        self.files = files  # None if it does not get the recorded files
        self.position: int | None = None  # in their history, once it has the first of them
        self.sent: set[str | None] = set()  # the ids of the recorded calls
        self.skipped: dict[str, str] = {}  # for each server, the first skipped tool that could have had an effect
        self.jobs: dict[int, int] = {}  # the numbers now, by the recorded ones
        self.outputs: dict[object, tuple[str, str]] = {}  # of each unfinished job or cell, then and now

    def arguments_for(self, step: VerifyStep) -> JsonObject:
        arguments: JsonObject = step.arguments
        if (job := self.job_named_by(step)) in self.jobs:
            return {**arguments, "job": self.jobs[job]}
        return arguments

    def job_named_by(self, step: VerifyStep) -> int:
        """0 if the call names none."""
        job = str(step.arguments.get("job")) if step.builtin == "shell" and isinstance(step.arguments, dict) else ""
        return int(job[:12]) if job.isdecimal() else 0

    def missing_state(self, step: VerifyStep, *, is_read: bool) -> str | None:
        """Why the call cannot be repeated here, if it cannot."""
        if step.builtin in _STATEFUL_BUILTINS and is_read and step.server in self.skipped:
            return f"it depends on a call of {self.skipped[step.server]} that was skipped"
        if (job := self.job_named_by(step)) and job not in self.jobs and job_number(first_text(step.expected)):
            return "its job was started by a call that was not sent"
        if self.files and step.builtin not in (None, "browser") and step.call not in self.files.before:
            return "the recording lacks the files from before it"
        return None

    def compare(self, step: VerifyStep, answer: JsonObject) -> JsonObject:
        expected = step.expected
        then, now = first_text(expected), first_text(answer)
        if step.builtin:
            expected, answer = without_varying(expected, step.builtin), without_varying(answer, step.builtin)
        is_same = agrees(expected, answer)
        if step.builtin in ("shell", "code"):
            job = job_number(then) if step.builtin == "shell" else None
            if job and (live_job := job_number(now)):
                self.jobs[job] = live_job
            earlier = self.outputs.pop(job or step.server, None)
            earlier_then, earlier_now = earlier or ("", "")
            if is_still_running(then) or is_still_running(now):
                self.outputs[job or step.server] = earlier_then + job_output(then), earlier_now + job_output(now)
                if not (is_same or answer.get("isError")):
                    return {"status": "skipped", "reason": _TIMING}
            elif earlier and not is_same:
                expected = {**expected, "content": without_varying(_whole_output(earlier_then, then), step.builtin)}
                answer = {**answer, "content": without_varying(_whole_output(earlier_now, now), step.builtin)}
                is_same = agrees(expected, answer)
        if is_same:
            return {"status": "same"}
        return {"status": "changed", "difference": difference(expected, answer), **self._caveats(step)}

    def _caveats(self, step: VerifyStep) -> JsonObject:
        notes = []
        if step.builtin and self.files is None:
            notes.append("It ran on the workspace's present files. `toolscore export --files` includes the run's own.")
        elif step.server in self.skipped and not step.builtin:
            notes.append(f"The cause may be that an earlier call of {self.skipped[step.server]} was skipped.")
        if self.files and step.builtin and step.call in self.files.inexact:
            notes.append(self.files.inexact[step.call])
        return {"notes": notes} if notes else {}


def _whole_output(earlier: str, last: str) -> str:
    """A job that has ended gives all of its output again. Where the pieces were cut makes no difference."""
    whole = last if job_output(last).startswith(earlier) else earlier + last
    return "\n".join(filter(None, whole.splitlines()))


class Verifier:
    """Repeats recorded calls, and compares the answers and the tools' definitions with the recorded ones.

    `content` has the content of the recorded files. With `workspace`, every call is made there.
    """

    def __init__(
        self,
        gateway: GatewayClient,
        content: CheckpointStore,
        workspace: str | None,
        warn: Callable[[str], None],
        *,
        calls_everything: bool,
    ) -> None:
        self._gateway = gateway
        self._content = content
        self._chosen_workspace = workspace
        self._warn = warn
        self._calls_everything = calls_everything
        self._run = time.strftime("verify-%Y%m%d-%H%M%S")

    async def verify(self, runs: list[RecordedRun]) -> list[JsonObject]:
        definitions = await self._definitions()
        uses_files = await self._may_use_files(runs)
        findings = []
        recorded_definitions = {}
        for run in runs:
            for gap in (*run.gaps, *(note for each in run.files.values() for note in each.notes)):
                self._warn(gap)
            async with self._workspaces_for(run, uses_files=uses_files) as workspaces:
                for step in steps_of(run):
                    finding = await self._check_call(step, definitions.get(step.tool), workspaces[step.workspace])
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

    async def _may_use_files(self, runs: list[RecordedRun]) -> bool:
        """The files in a workspace that the user has named are never replaced."""
        recorded = [each for run in runs for each in run.files]
        if not (recorded and self._chosen_workspace):
            return True
        route = f"workspaces/{path_segment(self._chosen_workspace)}"
        exists = (await self._gateway.rest.request("GET", route, accept=[404])).is_success
        if exists or len(recorded) > 1:
            self._warn(
                "The recorded files are not used, as --workspace takes only those of one workspace, if it is new."
            )
        return not exists and len(recorded) == 1

    @contextlib.asynccontextmanager
    async def _workspaces_for(self, run: RecordedRun, *, uses_files: bool) -> AsyncIterator[dict[str, _Workspace]]:
        """One for each recorded workspace. If the recording has its files, it is a fresh one, and is removed."""
        workspaces = {}
        async with contextlib.AsyncExitStack() as stack:
            for recorded in {call.workspace for call in run.recorded}:
                files = run.files.get(recorded) if uses_files else None
                name = self._chosen_workspace or recorded
                if files and not self._chosen_workspace:
                    name = f"verify-{os.urandom(6).hex()}"
                    stack.push_async_callback(self._gateway.rest.request, "DELETE", f"workspaces/{name}", accept=[404])
                workspaces[recorded] = _Workspace(name, files)
            yield workspaces

    async def _check_call(self, step: VerifyStep, live_definition: JsonObject | None, place: _Workspace) -> JsonObject:
        # The live server says whether a tool is read-only, because anyone can edit a file.
        is_read = is_read_only(live_definition or step.recorded_definition)
        reason = step.skip_reason or (None if self._calls_everything or is_read else NOT_READ_ONLY)
        if reason := reason or place.missing_state(step, is_read=is_read):
            if not is_read:
                place.skipped.setdefault(step.server, step.tool)
            return {"status": "skipped", "reason": reason}
        if live_definition is None:
            return {"status": "changed", "difference": ["It is not served now. `toolscore status` may say why."]}
        await self._bring_files_up_to(step, place)
        place.sent.add(step.call)
        try:
            arguments = place.arguments_for(step)
            answer = comparable(
                await self._gateway.call_tool(step.tool, arguments, workspace=place.name, run=self._run)
            )
        except RpcError as error:
            answer = comparable_error(error.message)
        return place.compare(step, answer)

    async def _bring_files_up_to(self, step: VerifyStep, place: _Workspace) -> None:
        """Make the recorded changes that the calls sent so far have not made, such as uploads and skipped writes."""
        if not (place.files and (before := place.files.checkpoint_before(step.call))):
            return
        if place.position is None:
            # Starting at the first gives the workspace a last change, for `workspace_diff` to show.
            first = place.files.checkpoints[0]
            changes, place.position = [TreeChange(None, first.root)], first.position
        else:
            changes = []
        changes += place.files.changes(
            place.position, before.position, lambda cause: cause.outer_call not in place.sent
        )
        place.position = max(place.position, before.position)
        if changes:
            await self._gateway.rest.post(f"workspaces/{path_segment(place.name)}/import", self._lines_for(changes))

    async def _lines_for(self, changes: list[TreeChange]) -> AsyncIterator[bytes]:
        batches = ObjectReader().of_changes(self._content, changes)
        while (objects := await in_thread(next, batches, None)) is not None:
            if objects:
                yield object_lines(objects)
        for change in changes:
            yield encode_line({"type": "change", **change._asdict()})
