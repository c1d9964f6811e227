"""Writing a spreadsheet's sheet as lines of tab-separated cells, in the same way for every format."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .markup import note

MAX_COLUMNS = 16_384
_COUNTED_CELLS = 20_000  # are read before a sheet's heading is written, so that it can give the size
_MAX_TABS = 8  # A cell after a wider gap gets its address, because nobody can count that many tabs.


class Row(NamedTuple):
    """The cells of a row that are not empty, by column. Rows and columns count from 1."""

    number: int
    cells: dict[int, str]
    is_hidden: bool = False


@dataclass
class Sheet:
    """What is known about a sheet besides its rows. A reader fills it in while its rows are read."""

    name: str
    is_hidden: bool = False
    stated_rows: int = 0  # what the file says, which can be wrong
    hidden_columns: list[tuple[int, int]] = field(default_factory=list)
    merged: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # comments, links, charts and the like


def sheet_lines(sheet: Sheet, all_rows: Iterable[Row]) -> Iterator[str]:
    rows = (row for row in all_rows if row.cells)
    first_rows: list[Row] = []
    cells = 0
    while cells < _COUNTED_CELLS and (row := next(rows, None)):
        first_rows.append(row)
        cells += len(row.cells)
    yield _heading(sheet, first_rows, is_whole=cells < _COUNTED_CELLS)
    if sheet.hidden_columns:
        yield note("hidden columns", ", ".join(_column_range(*each) for each in sheet.hidden_columns))
    previous = 0
    for row in itertools.chain(first_rows, rows):
        if row.number != previous + 1:
            yield f"[row {row.number}]"
        previous = row.number
        yield _row_line(row)
    if sheet.merged:
        yield note("merged cells", ", ".join(sheet.merged))
    yield from filter(None, sheet.notes)


def not_calculated(formula: str) -> str:
    return f"{formula} [not calculated]"


def address(row: int, column: int) -> str:
    return f"{column_name(column)}{row}"


def column_name(column: int) -> str:
    name = ""
    while column > 0:
        column, letter = divmod(column - 1, 26)
        name = chr(ord("A") + letter) + name
    return name


@functools.lru_cache(maxsize=1024)
def column_number(letters: str) -> int:
    number = 0
    for letter in letters.upper()[:3]:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number


def _column_range(first: int, last: int) -> str:
    return column_name(first) if first == last else f"{column_name(first)}:{column_name(last)}"


def _heading(sheet: Sheet, rows: list[Row], is_whole: bool) -> str:
    facts = ["0 rows", "0 columns"]
    if rows:
        top, bottom = rows[0].number, rows[-1].number
        left, right = min(min(row.cells) for row in rows), max(max(row.cells) for row in rows)
        if is_whole:
            height = f"{bottom - top + 1:,}"
        elif sheet.stated_rows >= bottom:
            height = f"up to {sheet.stated_rows - top + 1:,}"
        else:
            height = f"at least {bottom - top + 1:,}"
        facts = [f"{height} rows", f"{'' if is_whole else 'at least '}{right - left + 1:,} columns"]
        if (top, left) != (1, 1):
            facts.append(f"from {address(top, left)}")
    return f"## Sheet {sheet.name} ({', '.join(facts)}){' [hidden sheet]' if sheet.is_hidden else ''}"


def _row_line(row: Row) -> str:
    pieces = ["[hidden row] "] if row.is_hidden else []
    previous = 1
    for column, text in sorted(row.cells.items()):
        gap = column - previous
        pieces.append("\t" * gap if gap <= _MAX_TABS else f"\t[{address(row.number, column)}] ")
        pieces.append(text if text.isprintable() else re.sub(r"\s", " ", text))
        previous = column
    return "".join(pieces)


def page_header(label: str, code: str, sheet: Sheet) -> str:
    """A note with Excel's header or footer for printing, in which `&` starts a field or a change of font."""
    fields = {"&": "&", "A": sheet.name, "P": "[page]", "N": "[pages]", "D": "[date]", "T": "[time]"}
    fields |= {"F": "[file]", "Z": "[folder]", "G": "[picture]", "L": " ", "C": " ", "R": " "}
    text = re.sub(r'&("[^"]*"|K.{6}|\d+|.)', lambda found: fields.get(found[1], ""), code)
    return note(label, " ".join(text.split())) if text.strip() else ""
