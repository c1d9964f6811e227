"""`launch --log-format json`: one object a line on standard error, and one for each call."""

import json
import logging
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolscore.store.record import Record

_OF_A_CALL = ("id", "parent", "agent", "workspace", "run", "server", "tool", "outcome", "attempts", "error")


class JsonLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        trace = {"traceback": "".join(traceback.format_exception(*record.exc_info))} if record.exc_info else {}
        _write([_line(record.created, record.levelname.lower(), record.getMessage().strip(), **trace)])


def log_calls(records: Iterable["Record"]) -> None:
    _write(
        _line(
            each.started + each.seconds,
            "info",
            "call",
            **{name: getattr(each, name) for name in _OF_A_CALL},
            durationMs=round(each.seconds * 1000, 3),
        )
        for each in records
    )


def _line(moment: float, level: str, message: str, **more: object) -> str:
    time = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return json.dumps({"time": time, "level": level, "message": message, **more}) + "\n"


def _write(lines: Iterable[str]) -> None:
    with suppress(OSError):  # the reader has gone, and the gateway goes on
        sys.stderr.write("".join(lines))
        sys.stderr.flush()
