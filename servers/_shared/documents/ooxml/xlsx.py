"""The sheets of an Excel workbook. Rows are read one at a time, so only the workbook's texts are all in memory."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from .. import markup, number_formats
from ..archive import Archive, attribute, integer, is_true
from ..cell_formats import Cell, CellFormats, first_cell
from ..errors import UnreadableDocument
from ..sheets import Row, Sheet, address, column_number, not_calculated, sheet_lines
from .parts import Part
from .xlsx_notes import sheet_notes
from .xlsx_strings import PLAIN, CellString, cell_string, font_emphasis, marked

MAX_STRINGS_BYTES = 400 * 2**20
_STRING_OVERHEAD = 60  # bytes that Python needs for a string besides its characters


class _Style(NamedTuple):
    """What a cell's style changes about its text."""

    code: str = ""  # of the number format
    emphasis: markup.Emphasis = PLAIN


_PLAIN = _Style()


def read(archive: Archive) -> Iterator[str]:
    workbook = Part.main(archive)
    cells = _CellReader(workbook)
    for entry in workbook.xml.iterfind("sheets/sheet"):
        sheet = Sheet(entry.get("name", ""), is_hidden=entry.get("state", "visible") != "visible")
        if part := workbook.target(entry.get("r:id")):
            yield from sheet_lines(sheet, _rows(workbook, part, sheet, cells))
        else:
            sheet.notes.append(markup.left_out("a sheet that is missing from the file"))
            yield from sheet_lines(sheet, [])


class _CellReader:
    """Gives a cell's text, from the styles and texts that all the sheets of a workbook share."""

    def __init__(self, workbook: Part) -> None:
        self._strings = _shared_strings(workbook)
        self._styles = _styles(workbook.related_xml("styles"))
        self._from_1904 = is_true(attribute(workbook.xml, "workbookPr", "date1904"))
        # Some programs store 0 for every formula, and ask for the workbook to be calculated when it is opened.
        self._zero_is_no_result = is_true(attribute(workbook.xml, "calcPr", "fullCalcOnLoad"))
        self._shared_formulas: dict[str | None, str] = {}
        sheets = {each.get("name", ""): workbook.target(each.get("r:id")) for each in workbook.xml.iter("sheet")}
        self._formats = {name: CellFormats(self._all_formats(name, part)) for name, part in sheets.items() if part}

    def number_format(self, cells: str) -> str:
        """The format of the first cell in a range, on any sheet."""
        cell = first_cell(cells)
        return self._formats[cell.sheet].code(cell) if cell and cell.sheet in self._formats else ""

    def _all_formats(self, name: str, part: Part) -> Iterator[tuple[Cell, str]]:
        number = 0
        for row, ancestors in part.archive.stream(part.name, "row"):
            if ancestors and ancestors[-1].tag == "sheetData":
                number = integer(row.get("r"), number + 1)
                for column, cell in _columns(row):
                    yield Cell(name, number, column), self._styles.get(cell.get("s", "0"), _PLAIN).code

    def text(self, cell: Element, row: int, column: int) -> str:
        kind, value = cell.get("t", "n"), cell.findtext("v")
        if (formula := cell.find("f")) is not None:
            if formula.text and formula.get("t") == "shared":
                self._shared_formulas[formula.get("si")] = f"[={formula.text} filled from {address(row, column)}]"
            has_result = bool(value) or (kind == "str" and value is not None) or cell.find("is") is not None
            if not has_result or (value == "0" and self._zero_is_no_result):
                shared = self._shared_formulas.get(formula.get("si"), "[formula]")
                return not_calculated(f"={formula.text}" if formula.text else shared)
        if kind == "e" and "vm" in cell.attrib and value == "#VALUE!":
            return markup.left_out("picture or linked data")
        return self._value(cell, kind, value or "", self._styles.get(cell.get("s", "0"), _PLAIN))

    def _value(self, cell: Element, kind: str, value: str, style: _Style) -> str:
        string: CellString = value
        if kind == "inlineStr" and (inline := cell.find("is")) is not None:
            string = cell_string(inline) or value
        elif not value:
            return ""
        elif kind == "s":
            string = self._strings[int(value)]
        elif kind == "b":
            string = "TRUE" if is_true(value) else "FALSE"
        elif kind == "n":
            try:
                return marked(number_formats.display(float(value), style.code, self._from_1904), style.emphasis)
            except ValueError:
                return value
        elif kind in ("e", "d"):
            return marked(value, style.emphasis)
        return number_formats.display_text(marked(string, style.emphasis), style.code)


def _rows(workbook: Part, part: Part, sheet: Sheet, reader: _CellReader) -> Iterator[Row]:
    number = 0
    for element, ancestors in part.archive.stream(part.name, "dimension", "cols", "row"):
        if not ancestors:
            sheet.merged = [each.get("ref", "") for each in element.iter("mergeCell")]
            sheet.notes += sheet_notes(workbook, part, element, sheet, reader.number_format)
        elif element.tag == "dimension":
            sheet.stated_rows = integer(re.sub(r".*\D", "", element.get("ref", "")))
        elif element.tag == "cols":
            hidden = (each for each in element if is_true(each.get("hidden")))
            sheet.hidden_columns += [(integer(each.get("min")), integer(each.get("max"))) for each in hidden]
        elif ancestors[-1].tag == "sheetData":
            number = integer(element.get("r"), number + 1)
            yield Row(number, dict(_cells(element, number, reader)), is_true(element.get("hidden")))


def _cells(row: Element, number: int, reader: _CellReader) -> Iterator[tuple[int, str]]:
    for column, cell in _columns(row):
        if len(cell) and (text := reader.text(cell, number, column)):
            yield column, text


def _columns(row: Element) -> Iterator[tuple[int, Element]]:
    column = 0
    for cell in row.findall("c"):
        column = column_number(cell.get("r", "").rstrip("0123456789")) or column + 1
        yield column, cell


def _shared_strings(workbook: Part) -> list[CellString]:
    strings = []
    size = 0
    for part in workbook.related("sharedStrings"):
        for element, ancestors in part.archive.stream(part.name, "si"):
            if ancestors:
                strings.append(cell_string(element))
                size += sum(len(each.text or "") + _STRING_OVERHEAD for each in element.iter("t"))
            if size > MAX_STRINGS_BYTES:
                raise UnreadableDocument("it is too large: its texts do not fit in memory. Split it into smaller files")
    return strings


def _styles(root: Element) -> dict[str, _Style]:
    own = {integer(each.get("numFmtId")): each.get("formatCode", "") for each in root.iterfind("numFmts/numFmt")}
    codes = number_formats.BUILT_IN | own
    fonts = dict(enumerate(map(font_emphasis, root.iterfind("fonts/font"))))
    return {
        str(index): _Style(codes.get(integer(each.get("numFmtId")), ""), fonts.get(integer(each.get("fontId")), PLAIN))
        for index, each in enumerate(root.iterfind("cellXfs/xf"))
    }
