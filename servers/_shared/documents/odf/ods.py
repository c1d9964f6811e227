"""The sheets of an OpenDocument spreadsheet, read a row at a time. Each cell stores the text that it shows."""

import contextlib
import datetime
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .. import markup, number_formats
from ..archive import Archive, integer
from ..markup import Emphasis
from ..sheets import MAX_COLUMNS, Row, Sheet, address, not_calculated, sheet_lines
from .content import ContentReader
from .styles import Styles

_MAX_REPEATED_CELLS = 20_000
_LEFT_OUT = {"conditional-formats": "conditional colours, bars and icons", "sparkline-groups": "sparklines"}
_VALUES = ("value", "date-value", "time-value", "boolean-value", "string-value")


def read(archive: Archive) -> Iterator[str]:
    styles = Styles(archive)
    content = ContentReader(archive, styles)
    elements = archive.stream("content.xml", "automatic-styles", "table-column", "table-row", "table")
    for element, ancestors in elements:
        if element.tag == "automatic-styles":
            styles.add(element)
        elif table := [each for each in (*ancestors, element) if each.tag == "table"]:
            reader = _SheetReader(table[0], content, styles)
            yield from sheet_lines(reader.sheet, reader.rows(element, (each for each, _ in elements)))


class _SheetReader:
    """Reads one sheet, and keeps count of its rows and columns, which do not store their own numbers."""

    def __init__(self, table: Element, content: ContentReader, styles: Styles) -> None:
        is_hidden = styles.setting("table", table.get("style-name"), "table-properties", "display") == "false"
        self.sheet = Sheet(table.get("name", ""), is_hidden)
        self._table = table
        self._content = content
        self._styles = styles
        self._row = self._column = 1

    def rows(self, element: Element, following: Iterator[Element]) -> Iterator[Row]:
        """Read from `element` to the end of the sheet."""
        self._content.learn(self._table)
        while element is not self._table:
            is_hidden = element.get("visibility", "visible") != "visible"
            if element.tag == "table-column":
                first, self._column = self._column, self._column + integer(element.get("number-columns-repeated"), 1)
                self.sheet.hidden_columns += [(first, self._column - 1)] * is_hidden
            elif element.tag == "table-row":
                yield from self._repeated_rows(element, is_hidden)
            element = next(following)
        self.sheet.notes += [self._content.text(self._table), self._content.note_on_shapes(), *self._margins()]
        self.sheet.notes += [markup.left_out(what) for tag, what in _LEFT_OUT.items() if element.find(tag) is not None]

    def _margins(self) -> list[str]:
        page = self._styles.setting("table", self._table.get("style-name"), ".", "master-page-name")
        self._content.fields = {"sheet-name": self.sheet.name, "page-number": "[page]", "page-count": "[pages]"}
        self._content.fields |= {"date": "[date]", "time": "[time]", "file-name": "[file]"}
        margins = [(kind, each) for kind in ("header", "footer") for each in self._styles.margins([page], kind)]
        texts = [(kind, markup.one_line(self._content.text(each))) for kind, each in margins]
        self._content.fields = {}
        defaults = (self.sheet.name, "Page [page]")
        return [markup.note_if_any(kind, text) for kind, text in dict.fromkeys(texts) if text not in defaults]

    def _repeated_rows(self, element: Element, is_hidden: bool) -> Iterator[Row]:
        cells = self._cells(element)
        first, count = self._row, integer(element.get("number-rows-repeated"), 1)
        self._row += count
        if count > 1 and count * len(cells) > _MAX_REPEATED_CELLS:
            self.sheet.notes.append(f"[rows {first + 1} to {self._row - 1} are the same as row {first}]")
            count = 1
        if cells:
            yield from (Row(number, cells, is_hidden) for number in range(first, first + count))

    def _cells(self, row: Element) -> dict[int, str]:
        cells: dict[int, str] = {}
        column = 1
        for cell in row:
            end = min(column + integer(cell.get("number-columns-repeated"), 1), MAX_COLUMNS + 1)
            if text := self._text(cell):
                cells |= dict.fromkeys(range(column, end), text)
            self._take_notes(cell, column)
            column = end
        return cells

    def _text(self, cell: Element) -> str:
        shown = self._content.text(cell.findall("p"))
        stored = next((cell.attrib[name] for name in _VALUES if name in cell.attrib), None)
        if (formula := cell.get("formula")) and cell.find("p") is None and stored in (None, "0"):
            return not_calculated(re.sub(r"^\w+:", "", formula))
        if not shown:
            return stored or ""
        if cell.get("value-type") != "error" and shown not in ("TRUE", "FALSE"):
            with contextlib.suppress(ValueError, OverflowError):
                if "value" in cell.attrib:
                    shown = number_formats.with_stored_value(shown, float(cell.attrib["value"]))
                elif "date-value" in cell.attrib:
                    shown = number_formats.with_iso_date(
                        shown, datetime.datetime.fromisoformat(cell.attrib["date-value"])
                    )
        is_struck = self._styles.emphasis("table-cell", cell.get("style-name"), Emphasis()).struck
        return f"~~{shown}~~" if is_struck else shown

    def _take_notes(self, cell: Element, column: int) -> None:
        height, width = integer(cell.get("number-rows-spanned"), 1), integer(cell.get("number-columns-spanned"), 1)
        if height > 1 or width > 1:
            self.sheet.merged.append(
                f"{address(self._row, column)}:{address(self._row + height - 1, column + width - 1)}"
            )
        for element in cell:
            if element.tag == "annotation":
                self.sheet.notes.append(self._content.comment(element, f"comment on {address(self._row, column)}"))
            elif element.tag != "p" and (text := self._content.text([element])):
                self.sheet.notes.append(f"[at {address(self._row, column)}] {text}")
