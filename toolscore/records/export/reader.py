"""Reading an export back."""

import io
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Raw

from toolscore.common.errors import Failure, UsageError
from toolscore.common.files import read_text
from toolscore.common.text import count
from toolscore.protocol.messages import JsonObject, Result, texts_of
from toolscore.records.encoder import RecordedTool
from toolscore.records.export.jsonl import FORMAT, FORMAT_VERSION, trimming_note
from toolscore.records.export.recorded_files import RecordedFiles
from toolscore.sandbox.checkpoints.imports import ObjectWriter, check_complete
from toolscore.store.checkpoints import Checkpoint, CheckpointStore
from toolscore.store.record import Outcome

_MAKE_ONE = "`toolscore export RUN` writes one."


class RecordedCall(msgspec.Struct, rename="camel"):
    """One call of an exported run."""

    tool: str
    id: str = ""
    parent: str | None = None
    route: str | None = None
    workspace: str = "default"
    outcome: str = Outcome.OK
    started_at: datetime | None = None
    duration_ms: float = 0
    arguments: Any = UNSET
    result: dict[str, Raw] | None = None
    protocol_error: JsonObject | None = None
    whole_result: dict[str, Raw] | None = None

    @property
    def is_answered(self) -> bool:
        return self.outcome != Outcome.ASKED and (self.result is not None or self.protocol_error is not None)

    def answer(self) -> Result:
        return dict(self.result or {})

    @property
    def text(self) -> str:
        return "\n".join(texts_of(self.answer())[:1])


class RecordedRun(msgspec.Struct):
    """An exported run: its first line, and its calls in `recorded`."""

    label: str
    agent: str = "default"
    calls: int = 0
    trimmed: int = 0
    metadata: JsonObject = {}
    instructions: dict[str, str] = {}
    tools: list[RecordedTool] = []
    recorded: list[RecordedCall] = []
    files: dict[str, RecordedFiles] = {}  # by workspace, if it was exported with its files

    @property
    def top_level(self) -> list[RecordedCall]:
        """The calls that the agent made itself, and got an answer to."""
        return [call for call in self.recorded if call.parent is None and call.is_answered]

    @property
    def gaps(self) -> list[str]:
        """The reasons why this is not the whole run."""
        gaps = []
        if self.trimmed:
            gaps.append(trimming_note(self.label, self.trimmed))
        if len(self.recorded) < self.calls:
            had = count(self.calls, "call")
            gaps.append(f'The run "{self.label}" had {had}, and the file has {len(self.recorded):,} of them.')
        return gaps

    @property
    def lacks_payloads(self) -> bool:
        return any(call.arguments is UNSET for call in self.recorded)


class _LineHeader(msgspec.Struct):
    type: str = ""
    format: str = ""
    version: int = 0
    messages: Raw = Raw()
    schema_version: str = ""  # of ATIF


class _ObjectLine(msgspec.Struct):
    data: bytes


class _CheckpointLine(msgspec.Struct):
    workspace: str
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=32)]
    position: Annotated[int, msgspec.Meta(ge=1, le=2**48)]


class _FileLines:
    """Reads the lines that `export --files` adds."""

    def __init__(self, add_object: Callable[[bytes], None]) -> None:
        self._add_object = add_object
        self._checkpoints: dict[str, list[Checkpoint]] = {}  # by workspace, until its `files` line comes

    def parse(self, kind: str, line: str, run: RecordedRun) -> None:
        if kind == "object":
            self._add_object(msgspec.json.decode(line, type=_ObjectLine).data)
        elif kind == "checkpoint":
            head = msgspec.json.decode(line, type=_CheckpointLine)
            earlier = self._checkpoints.setdefault(head.workspace, [])
            if earlier and earlier[-1].position >= head.position:
                raise ValueError("This checkpoint is out of order. Export the run again.")
            earlier.append(msgspec.json.decode(line, type=Checkpoint))
        elif kind == "files":
            files = msgspec.json.decode(line, type=RecordedFiles)
            files.checkpoints = self._checkpoints.pop(files.workspace, [])
            if not {None, *(each.id for each in files.checkpoints if not each.is_kept)} >= {*files.before.values()}:
                raise ValueError("This line names a checkpoint that the file lacks. Export the run again.")
            run.files[files.workspace] = files


def read_recording(path: Path, store: CheckpointStore | None = None) -> list[RecordedRun]:
    """With a `store`, the runs' files are read too, and their content is put there."""
    objects = ObjectWriter(store) if store else None
    add_object = objects.add if objects else None
    try:
        try:
            # A file with the content of workspaces can be large, so it is read whole only in an unusual encoding.
            with path.open(encoding="utf-8", newline="\n") as lines:
                runs = parse_recording(_without_nulls(lines), str(path), add_object)
        except UnicodeError:
            runs = parse_recording(io.StringIO(read_text(path).text), str(path), add_object)
        if objects:
            objects.flush()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{path} cannot be read ({getattr(error, 'strerror', error)}). {_MAKE_ONE}") from None
    if not runs:
        raise UsageError(f"{path} holds no run. {_MAKE_ONE}")
    if bare := next((run for run in runs if run.lacks_payloads), None):
        raise UsageError(
            f'{path}: the run "{bare.label}" has calls without their arguments and results. '
            'Record it again without "records": {"payloads": false}.'
        )
    try:
        if store:
            check_complete(
                store, (each.root for run in runs for files in run.files.values() for each in files.checkpoints)
            )
    except Failure:
        raise UsageError(f"{path}: some of the files in it are missing or damaged. Export the run again.") from None
    return runs


def _without_nulls(lines: Iterable[str]) -> Iterable[str]:
    """UTF-16 with no byte order mark can pass for UTF-8."""
    for line in lines:
        if "\0" in line[:4]:
            raise UnicodeError
        yield line


def parse_recording(
    lines: Iterable[str], place: str, add_object: Callable[[bytes], None] | None = None
) -> list[RecordedRun]:
    runs: list[RecordedRun] = []
    file_lines = _FileLines(add_object) if add_object else None
    for number, written in enumerate(lines, 1):
        line = written.strip().lstrip("\ufeff").rstrip("\x1a")  # files that were joined keep their marks
        if not line or line.startswith(("#", "//")):
            continue
        try:
            _parse_line(line, runs, file_lines)
        except msgspec.ValidationError as error:
            raise UsageError(f"{place}:{number}: {error}. Mend the line, or export the run again.") from None
        except (msgspec.DecodeError, RecursionError) as error:
            reason = f"This is not one whole JSON object ({error}). Each call is one line; export the run again."
            raise UsageError(f"{place}:{number}: {reason}") from None
        except ValueError as error:
            raise UsageError(f"{place}:{number}: {error}") from None
    return runs


def _parse_line(line: str, runs: list[RecordedRun], file_lines: _FileLines | None) -> None:
    kind = msgspec.json.decode(line, type=_LineHeader)
    if kind.type == "run" and kind.format == FORMAT:
        if kind.version > FORMAT_VERSION:
            raise ValueError(f"A newer ToolScore wrote this (format {kind.version}). Upgrade ToolScore.")
        runs.append(msgspec.json.decode(line, type=RecordedRun))
        runs[-1].files = {}  # only their own lines are checked
    elif kind.type == "error":
        raise ValueError("The export broke off here, so it is not whole. Export the run again.")
    elif kind.messages:
        raise ValueError("These are chat messages, which cannot be replayed. Export the run without --format chat.")
    elif kind.schema_version:
        raise ValueError("This is ATIF, which cannot be replayed. Export the run without --format atif.")
    elif not (runs and kind.type):
        raise ValueError(f"This is not a line of an exported run. {_MAKE_ONE}")
    elif kind.type == "call":  # a later version may add other kinds
        runs[-1].recorded.append(msgspec.json.decode(line, type=RecordedCall))
    elif file_lines:
        file_lines.parse(kind.type, line, runs[-1])
