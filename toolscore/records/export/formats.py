"""The bytes of an export, in either format."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from toolscore.common.errors import Failure
from toolscore.records.export.chat import as_chat
from toolscore.records.export.jsonl import encode_line, run_lines
from toolscore.records.export.reader import parse_recording
from toolscore.store.history import CallHistory, Row

Format: TypeAlias = Literal["jsonl", "chat"]


class NoPayloads(Failure):
    """A run that was recorded without arguments and results, and so cannot be exported as chat messages."""


def export(history: CallHistory, runs: list[Row], kind: Format) -> Iterator[bytes]:
    """This blocks, and so does the iterator. Whatever would stop it is raised here, before its first line."""
    if kind == "chat" and (bare := next(filter(history.lacks_payloads, runs), None)):
        raise NoPayloads(f'The run "{bare.label}" was recorded without payloads, so it has no messages. Leave it out.')
    return (line for run in runs for line in _lines(history, run, kind))


def _lines(history: CallHistory, run: Row, kind: Format) -> Iterator[bytes]:
    lines = map(encode_line, run_lines(history, run))
    if kind == "jsonl":
        return lines
    return (encode_line(as_chat(each)) for each in parse_recording(map(bytes.decode, lines), run.label))
