"""`launch --log-format json`: one JSON object on standard error for each log message and for each call."""

import json
import logging
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from toolscore.store.record import Record

_CALL_FIELDS = ("id", "parent", "agent", "workspace", "run", "server", "tool", "outcome", "attempts", "error")


class JsonLogHandler(logging.Handler):
    """Writes each log message as one line of JSON."""

    def emit(self, record: logging.LogRecord) -> None:
        fields: dict[str, object] = {}
        if record.exc_info:
            fields["traceback"] = "".join(traceback.format_exception(*record.exc_info))
        _write(_json_line(record.created, record.levelname.lower(), record.getMessage().strip(), fields))


def log_calls(records: Iterable[Record]) -> None:
    _write("".join(map(_call_line, records)))


def _call_line(record: Record) -> str:
    fields = {name: getattr(record, name) for name in _CALL_FIELDS}
    fields["durationMs"] = round(record.seconds * 1000, 3)
    return _json_line(record.started + record.seconds, "info", "call", fields)


def _json_line(timestamp: float, level: str, message: str, fields: dict[str, object]) -> str:
    time = datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return json.dumps({"time": time, "level": level, "message": message, **fields}) + "\n"


def _write(text: str) -> None:
    with suppress(OSError):  # the gateway goes on even if its log's reader has gone
        sys.stderr.write(text)
        sys.stderr.flush()
