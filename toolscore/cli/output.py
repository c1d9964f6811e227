"""Printing. Much of it is servers' text, which a terminal must show and never obey."""

import json
import logging
import sys
import time
import traceback
from collections.abc import Iterable, Sequence

from toolscore.kit.text import printable


def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def indented(text: str) -> str:
    return text.replace("\n", "\n    ")


def when(timestamp: float | None) -> str | None:
    return None if timestamp is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line to a row. On a terminal the last column is cut to fit."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    cells = [[Text(" ".join(printable("-" if each is None else str(each)).split())) for each in row] for row in rows]
    widths = [max(len(heading), *(row[index].cell_len for row in cells), 0) for index, heading in enumerate(headings)]
    room = max(console.width - sum(widths[:-1]) - 2 * (len(widths) - 1), len(headings[-1]))
    table = Table(*(heading.upper() for heading in headings), box=None, pad_edge=False, header_style="bold")
    for row in cells:
        row[-1].truncate(room, overflow="ellipsis")
        table.add_row(*row)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def hush_servers() -> None:
    """For a command that reports its servers' trouble itself, once."""
    logger = logging.getLogger("toolscore")
    if not logger.isEnabledFor(logging.DEBUG):
        logger.setLevel(logging.ERROR)


class Notices(logging.Handler):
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
