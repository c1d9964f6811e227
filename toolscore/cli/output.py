"""Printing to the terminal. Much of the text comes from servers, so its control characters are escaped."""

import json
import logging
import os
import shutil
import sys
import time
import traceback
from collections.abc import AsyncIterable, Iterable, Sequence
from datetime import UTC, datetime

from toolscore.common.text import printable


def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


async def print_json_list(items: AsyncIterable[object]) -> int:
    """Print what `print_json` would, one item at a time. Returns their number."""
    printed = 0
    async for item in items:
        print(",\n " if printed else "[\n ", json.dumps(item, indent=2).replace("\n", "\n  "), end="")
        printed += 1
    print("\n]" if printed else "[]")
    return printed


def indented(text: str) -> str:
    return text.replace("\n", "\n    ")


def iso_time(timestamp: float | None) -> str | None:
    return None if timestamp is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp))


def local_time(timestamp: str | float) -> str:
    """`timestamp` is in ISO 8601, or in seconds since 1970."""
    moment = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else datetime.fromtimestamp(timestamp, UTC)
    return moment.astimezone().strftime("%m-%d %H:%M:%S")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row is one line, and on a terminal its last cell is cut to fit. Rich's tables would slow a launch by 10%."""
    table = [[heading.upper() for heading in headings]]
    table += [[_cell_text(value) for value in row] for row in rows]
    *padded_columns, _ = zip(*table, strict=True)
    widths = [max(map(_width, column)) + 2 for column in padded_columns]
    is_terminal = sys.stdout.isatty()
    last_width = 10_000
    if is_terminal:
        last_width = max(shutil.get_terminal_size().columns - sum(widths), len(headings[-1]))
    lines = []
    for *cells, last_cell in table:
        start = "".join(cell + " " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=True))
        lines.append((start + _cut(last_cell, last_width)).rstrip())
    if is_terminal and os.environ.get("TERM", "dumb") != "dumb":
        lines[0] = f"\x1b[1m{lines[0]}\x1b[0m"  # bold
    print("\n".join(lines))


def _cell_text(value: object) -> str:
    return "-" if value is None else " ".join(printable(str(value)).split())


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "\u2026"


def hide_server_notices() -> None:
    """This is for a command that reports its servers' problems itself, so that they are not printed twice."""
    logger = logging.getLogger("toolscore")
    if not logger.isEnabledFor(logging.DEBUG):
        logger.setLevel(logging.ERROR)


class TerminalLogHandler(logging.Handler):
    """Prints each log message to standard error, with the time."""

    def __init__(self, *, shows_tracebacks: bool) -> None:
        super().__init__()
        self._shows_tracebacks = shows_tracebacks

    def emit(self, record: logging.LogRecord) -> None:
        text = indented(record.getMessage().strip())
        if record.exc_info and self._shows_tracebacks:
            text += "\n" + "".join(traceback.format_exception(*record.exc_info))
        try:
            warn(f"{time.strftime('%H:%M:%S')} {text}")
        except OSError:
            return  # the gateway goes on even if its terminal has gone
