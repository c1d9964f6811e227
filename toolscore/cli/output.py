"""Printing. Much of it is servers' text, which a terminal must show and never obey."""

import json
import logging
import os
import shutil
import sys
import time
import traceback
from collections.abc import Iterable, Sequence

from toolscore.common.text import printable


def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def indented(text: str) -> str:
    return text.replace("\n", "\n    ")


def iso_time(timestamp: float | None) -> str | None:
    return None if timestamp is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line to a row. On a terminal the last column is cut to fit. Rich's tables would add a tenth to a launch."""
    cells = [[" ".join(printable("-" if each is None else str(each)).split()) for each in row] for row in rows]
    cells.insert(0, [heading.upper() for heading in headings])
    widths = [max(map(_width, column)) + 2 for column in zip(*cells, strict=True)][:-1]
    is_terminal = sys.stdout.isatty()
    room = max(shutil.get_terminal_size().columns - sum(widths), len(headings[-1])) if is_terminal else 10_000
    lines = []
    for *padded, last in cells:
        start = "".join(cell + " " * (width - _width(cell)) for cell, width in zip(padded, widths, strict=True))
        lines.append((start + _cut(last, room)).rstrip())
    if is_terminal and os.environ.get("TERM", "dumb") != "dumb":
        lines[0] = f"\x1b[1m{lines[0]}\x1b[0m"
    print("\n".join(lines))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, room: int) -> str:
    if _width(text) <= room:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, room - 1) + "\u2026"


def hide_server_notices() -> None:
    """For a command that reports its servers' trouble itself, once."""
    logger = logging.getLogger("toolscore")
    if not logger.isEnabledFor(logging.DEBUG):
        logger.setLevel(logging.ERROR)


class TerminalLogHandler(logging.Handler):
    def __init__(self, debug: bool) -> None:
        super().__init__()
        self._debug = debug

    def emit(self, record: logging.LogRecord) -> None:
        text = indented(record.getMessage().strip())
        if record.exc_info and self._debug:
            text += "\n" + "".join(traceback.format_exception(*record.exc_info))
        try:
            warn(f"{time.strftime('%H:%M:%S')} {text}")
        except OSError:
            return  # the terminal has gone, and the gateway goes on
