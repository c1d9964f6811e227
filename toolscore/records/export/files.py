"""The lines that `export --files` adds to a run: objects, checkpoints, and the checkpoint before each call."""

import contextlib
import sys
from collections.abc import AsyncIterator, Iterator

import msgspec

from toolscore.common.errors import Failure
from toolscore.common.text import count
from toolscore.common.threads import in_thread
from toolscore.protocol.messages import JsonObject
from toolscore.records.builtin_calls import WORKSPACE_BUILTINS
from toolscore.records.encoder import read_toolset
from toolscore.records.export.call_files import CallFiles, find_call_files
from toolscore.records.export.jsonl import encode_line, read_again, run_lines
from toolscore.sandbox.checkpoints.changes import compare
from toolscore.sandbox.checkpoints.imports import ObjectReader, Objects
from toolscore.sandbox.checkpoints.left_out import name_left_out
from toolscore.sandbox.checkpoints.service import Checkpoints
from toolscore.sandbox.trees import Entry
from toolscore.store.checkpoints import CheckpointStore
from toolscore.store.history import CallFilter, CallHistory, Row

_GONE = (
    "It has been removed, and its checkpoints with it. An episode's workspace is removed when the episode ends, so "
    "export the run before that, or start the episode with keep."
)
_NO_CHECKPOINT = "Their checkpoints have been deleted, or none was taken. See sandbox.checkpoints in the manifest."


class RunFiles:
    """Reads the files of recorded runs from their workspaces' checkpoints."""

    def __init__(self, history: CallHistory, checkpoints: Checkpoints) -> None:
        self._history = history
        self._checkpoints = checkpoints

    def calls_by_workspace(self, run: Row) -> dict[str, list[Row]]:
        """This blocks. The calls have no payloads."""
        wanted = CallFilter(agent=run.agent, run=run.label, payloads=False, limit=sys.maxsize)
        found: dict[str, list[Row]] = {}
        for call in sorted(self._history.calls(wanted), key=lambda each: each.id):
            if (call.agent, call.run) == (run.agent, run.label):  # the filter takes a label for a pattern
                found.setdefault(call.workspace, []).append(call)
        return found

    @contextlib.asynccontextmanager
    async def open(self, calls: list[Row]) -> AsyncIterator[tuple[CheckpointStore | None, CallFiles]]:
        """The files before each of a run's calls in one workspace. There is no store if there is no such workspace."""
        async with self._checkpoints.up_to_date(f"{calls[0].agent}/{calls[0].workspace}") as store:
            yield store, await in_thread(find_call_files, store, calls) if store else CallFiles()

    async def export(self, runs: list[Row]) -> AsyncIterator[bytes]:
        """Each run's lines, and then its files. Content that is the same is there only once."""
        objects = ObjectReader()
        for run in runs:
            async for data in _from_thread(map(encode_line, run_lines(self._history, run))):
                yield data
            async for data in self._file_lines(run, objects):
                yield data

    async def _file_lines(self, run: Row, objects: ObjectReader) -> AsyncIterator[bytes]:
        by_workspace = await in_thread(self.calls_by_workspace, run)
        await in_thread(read_again, self._history, run)
        for workspace, calls in by_workspace.items():
            async with self.open(calls) as (store, files):
                if store is None:
                    yield encode_line(await in_thread(self._without_workspace, run, calls))
                    continue
                async for data in _from_thread(_workspace_lines(store, workspace, calls, files, objects)):
                    yield data

    def _without_workspace(self, run: Row, calls: list[Row]) -> JsonObject:
        workspace = calls[0].workspace
        tools = (tool for row in self._history.toolsets_of(run) for tool in read_toolset(row.compressed).tools)
        in_workspace = {tool.name for tool in tools if tool.builtin in WORKSPACE_BUILTINS}
        line = {"type": "files", "workspace": workspace, "before": {}, "inexact": {}, "notes": []}
        if any(call.checkpoint or call.tool in in_workspace for call in calls):
            return {**line, "notes": [f'The export has no files of the workspace "{workspace}". {_GONE}']}
        note = f'There is no workspace "{workspace}" now, and no call used one. It is exported as empty.'
        return {**line, "before": dict.fromkeys(each.id for each in calls), "notes": [note]}


async def _from_thread(lines: Iterator[bytes]) -> AsyncIterator[bytes]:
    def read_some() -> bytes:
        chunk = bytearray()
        while len(chunk) < 2**16 and (data := next(lines, None)) is not None:
            chunk += data
        return bytes(chunk)

    while data := await in_thread(read_some):
        yield data


def object_lines(objects: Objects) -> bytes:
    return b"".join(encode_line({"type": "object", "digest": digest, "data": data}) for digest, data in objects.items())


def _workspace_lines(
    store: CheckpointStore, workspace: str, calls: list[Row], files: CallFiles, objects: ObjectReader
) -> Iterator[bytes]:
    """The line about the calls comes last, so that a file that was cut short does not pass for a whole one."""
    exported: set[str] = set()
    left_out: dict[str, Entry] = {}
    last_root = None
    for checkpoint in files.history:
        try:
            yield from map(object_lines, objects.of_checkpoint(store, checkpoint.root))
            changes = compare(store, last_root, checkpoint.root)
        except Failure:  # it was deleted meanwhile, which the notes will say
            continue
        left_out |= {each.path: each.new for each in changes if each.new and each.new.is_left_out}
        exported.add(checkpoint.id)
        last_root = checkpoint.root
        yield encode_line({"type": "checkpoint", "workspace": workspace, **msgspec.to_builtins(checkpoint)})

    before = {call: checkpoint.id for call, checkpoint in files.before.items() if checkpoint.id in exported}
    place, notes = f'in the workspace "{workspace}"', []
    if unknown := [each.id for each in calls if each.id not in before]:
        lacking = f"{count(len(unknown), 'call')} {place}, the last of which is {unknown[-1]}"
        notes.append(f"The export lacks the files before {lacking}. {_NO_CHECKPOINT}")
    if files.inexact:
        call, reason = next(iter(files.inexact.items()))
        notes.append(f"The files before {count(len(files.inexact), 'call')} {place} may not be exact. {call}: {reason}")
    if left_out:
        notes.append(f"The export lacks {name_left_out(left_out)} {place}, which checkpoints could not keep.")
    line = {"type": "files", "workspace": workspace, "before": before, "inexact": files.inexact, "notes": notes}
    yield encode_line(line)
