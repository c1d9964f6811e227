"""Reading an export back."""

import io
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from toolscore.common.errors import UsageError
from toolscore.common.files import read_text
from toolscore.common.text import count
from toolscore.protocol.messages import JsonObject, Result
from toolscore.records.encoder import RecordedTool
from toolscore.records.export.jsonl import FORMAT, FORMAT_VERSION, trimming_note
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

    @property
    def is_answered(self) -> bool:
        return self.outcome != Outcome.ASKED and (self.result is not None or self.protocol_error is not None)

    def answer(self) -> Result:
        return dict(self.result or {})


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


def read_recording(path: Path) -> list[RecordedRun]:
    try:
        runs = parse_recording(io.StringIO(read_text(path).text), str(path))
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{path} cannot be read ({getattr(error, 'strerror', error)}). {_MAKE_ONE}") from None
    if not runs:
        raise UsageError(f"{path} holds no run. {_MAKE_ONE}")
    if bare := next((run for run in runs if run.lacks_payloads), None):
        raise UsageError(
            f'{path}: the run "{bare.label}" has calls without their arguments and results. '
            'Record it again without "records": {"payloads": false}.'
        )
    return runs


def parse_recording(lines: Iterable[str], place: str) -> list[RecordedRun]:
    runs: list[RecordedRun] = []
    for number, written in enumerate(lines, 1):
        line = written.strip().lstrip("\ufeff").rstrip("\x1a")  # files that were joined keep their marks
        if not line or line.startswith(("#", "//")):
            continue
        try:
            _parse_line(line, runs)
        except msgspec.ValidationError as error:
            raise UsageError(f"{place}:{number}: {error}. Mend the line, or export the run again.") from None
        except (msgspec.DecodeError, RecursionError) as error:
            reason = f"This is not one whole JSON object ({error}). Each call is one line; export the run again."
            raise UsageError(f"{place}:{number}: {reason}") from None
        except ValueError as error:
            raise UsageError(f"{place}:{number}: {error}") from None
    return runs


def _parse_line(line: str, runs: list[RecordedRun]) -> None:
    kind = msgspec.json.decode(line, type=_LineHeader)
    if kind.type == "run" and kind.format == FORMAT:
        if kind.version > FORMAT_VERSION:
            raise ValueError(f"A newer ToolScore wrote this (format {kind.version}). Upgrade ToolScore.")
        runs.append(msgspec.json.decode(line, type=RecordedRun))
    elif kind.messages:
        raise ValueError("These are chat messages, which cannot be replayed. Export the run without --format chat.")
    elif not (runs and kind.type):
        raise ValueError(f"This is not a line of an exported run. {_MAKE_ONE}")
    elif kind.type == "call":  # a later version may add other kinds
        runs[-1].recorded.append(msgspec.json.decode(line, type=RecordedCall))
