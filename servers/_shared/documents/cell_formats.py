"""The number formats of the cells that a chart draws. A chart shows its numbers in them, but may not store them."""

import bisect
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .sheets import column_number

_CELL = re.compile(r"\(?\$?('(?:[^']|'')+'|[^!']+(?=!)|[^.']+)[!.]\$?([A-Z]{1,3})\$?(\d{1,7})")

FormatOfCells = Callable[[str], str]  # gives the code for a range of cells, or "" if it knows none


def no_format(cells: str) -> str:
    """For a chart that is not in a spreadsheet."""
    return ""


class Cell(NamedTuple):
    """A cell's place. Rows and columns count from 1."""

    sheet: str
    row: int
    column: int


def first_cell(cells: str) -> Cell | None:
    """The start of a range such as `'My data'!$A$2:$A$9`, or `Data.A2:Data.A9` in OpenDocument."""
    if not (found := _CELL.match(cells)):
        return None
    name = found[1][1:-1].replace("''", "'") if found[1].startswith("'") else found[1]
    return Cell(name, int(found[3]), column_number(found[2]))


class CellFormats:
    """Looks up formats. It takes from `cells`, which gives each with its format in order, only as far as it must."""

    def __init__(self, cells: Iterator[tuple[Cell, str]]) -> None:
        self._cells = cells
        self._rows_reached: dict[str, int] = {}
        self._changes: dict[tuple[str, int], list[tuple[int, str]]] = {}  # the rows at which a column's format changes

    def code(self, wanted: Cell) -> str:
        while self._rows_reached.get(wanted.sheet, 0) <= wanted.row and (found := next(self._cells, None)):
            cell, code = found
            self._rows_reached[cell.sheet] = cell.row
            changes = self._changes.setdefault((cell.sheet, cell.column), [(0, "")])
            if code != changes[-1][1]:
                changes.append((cell.row, code))
        changes = self._changes.get((wanted.sheet, wanted.column), [(0, "")])
        return changes[bisect.bisect(changes, wanted.row, key=lambda change: change[0]) - 1][1]
