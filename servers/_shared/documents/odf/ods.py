"""The sheets of an OpenDocument spreadsheet, read a row at a time. Each cell stores the text that it shows."""

import contextlib
import datetime
import functools
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .. import markup, number_formats
from ..archive import Archive, integer
from ..cell_formats import Cell, CellFormats, first_cell
from ..markup import Emphasis
from ..sheets import MAX_COLUMNS, Row, Sheet, address, not_calculated, sheet_lines
from .content import ContentReader
from .styles import Styles

_MAX_REPEATED_CELLS = 20_000
_LEFT_OUT = {"conditional-formats": "conditional colours, bars and icons", "sparkline-groups": "sparklines"}
_VALUES = ("value", "date-value", "time-value", "boolean-value", "string-value")
_CONTENT = (*_VALUES, "formula", "number-rows-spanned", "number-columns-spanned")


def read(archive: Archive) -> Iterator[str]:
    styles = Styles(archive)
    content = ContentReader(archive, styles)
    formats = CellFormats(_all_formats(archive, styles))
    content.format_of_cells = lambda cells: formats.code(cell) if (cell := first_cell(cells)) else ""
    elements = archive.stream("content.xml", "automatic-styles", "table-column", "table-row", "table")
    for element, ancestors in elements:
        if element.tag == "automatic-styles":
            styles.add(element)
        elif table := [each for each in (*ancestors, element) if each.tag == "table"]:
            reader = _SheetReader(table[0], content, styles)
            yield from sheet_lines(reader.sheet, reader.rows(element, (each for each, _ in elements)))


class _ColumnStyles:
    """The styles that the columns of a sheet give to cells without one of their own."""

    def __init__(self) -> None:
        self._names: list[str | None] = []

    def add(self, column: Element) -> None:
        count = min(integer(column.get("number-columns-repeated"), 1), MAX_COLUMNS - len(self._names))
        self._names += [column.get("default-cell-style-name")] * count

    def cells(self, row: Element) -> Iterator[tuple[int, Element, str | None]]:
        """The cells of a row that have something in them, each with its column and the name of its style."""
        end = 1
        for cell in row:
            start, end = end, min(end + integer(cell.get("number-columns-repeated"), 1), MAX_COLUMNS + 1)
            if len(cell) or any(name in cell.attrib for name in _CONTENT):
                own = cell.get("style-name") or row.get("default-cell-style-name")
                for column in range(start, end):
                    yield column, cell, own or (self._names[column - 1] if 0 < column <= len(self._names) else None)


def _all_formats(archive: Archive, styles: Styles) -> Iterator[tuple[Cell, str]]:
    code = functools.cache(functools.partial(styles.number_format, "table-cell"))
    number, columns = 1, _ColumnStyles()
    for element, ancestors in archive.stream("content.xml", "table-column", "table-row", "table"):
        if element.tag == "table":
            number, columns = 1, _ColumnStyles()
        elif element.tag == "table-column":
            columns.add(element)
        elif element.tag == "table-row":
            sheet = next((each.get("name", "") for each in ancestors if each.tag == "table"), "")
            yield from ((Cell(sheet, number, column), code(style)) for column, _, style in columns.cells(element))
            number += integer(element.get("number-rows-repeated"), 1)


class _SheetReader:
    """Reads one sheet, and keeps count of its rows and columns, which do not store their own numbers."""

    def __init__(self, table: Element, content: ContentReader, styles: Styles) -> None:
        is_hidden = styles.setting("table", table.get("style-name"), "table-properties", "display") == "false"
        self.sheet = Sheet(table.get("name", ""), is_hidden)
        self._table = table
        self._content = content
        self._styles = styles
        self._row = self._column = 1
        self._column_styles = _ColumnStyles()
        self._emphasis = functools.cache(self._cell_emphasis)

    def rows(self, element: Element, following: Iterator[Element]) -> Iterator[Row]:
        """Read from `element` to the end of the sheet."""
        self._content.learn(self._table)
        while element is not self._table:
            is_hidden = element.get("visibility", "visible") != "visible"
            if element.tag == "table-column":
                self._column_styles.add(element)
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
        previous = None
        texts: dict[str | None, str] = {}  # of a cell that is repeated, by its style
        for column, cell, style in self._column_styles.cells(row):
            if cell is not previous:
                previous, texts = cell, {}
                self._take_notes(cell, column)
            if style not in texts:
                texts[style] = self._text(cell, self._emphasis(style))
            if texts[style]:
                cells[column] = texts[style]
        return cells

    def _text(self, cell: Element, emphasis: Emphasis) -> str:
        shown = self._content.cell_text(cell, emphasis)
        stored = next((cell.attrib[name] for name in _VALUES if name in cell.attrib), None)
        if (formula := cell.get("formula")) and cell.find("p") is None and stored in (None, "0"):
            return not_calculated(re.sub(r"^\w+:", "", formula))
        if not shown:  # A program may store no text at all, and Calc stores an empty one if the format hides it.
            return number_formats.hidden_value(stored) if stored and cell.find("p") is not None else stored or ""
        if cell.get("value-type") != "error" and shown not in ("TRUE", "FALSE"):
            with contextlib.suppress(ValueError, OverflowError):
                if "value" in cell.attrib:
                    shown = number_formats.with_stored_value(shown, float(cell.attrib["value"]))
                elif "date-value" in cell.attrib:
                    shown = number_formats.with_iso_date(
                        shown, datetime.datetime.fromisoformat(cell.attrib["date-value"])
                    )
        return shown

    def _cell_emphasis(self, style: str | None) -> Emphasis:
        emphasis = self._styles.emphasis("table-cell", style, Emphasis())
        return Emphasis(struck=emphasis.struck, raised=emphasis.raised)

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
