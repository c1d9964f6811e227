"""The cells of a workbook in the binary format of Excel 97 to 2003."""

import io
import itertools
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import xlrd

from . import number_formats
from .errors import PasswordProtected
from .markup import Emphasis, Span, by, join_spans, left_out, note
from .sheets import Row, Sheet, address, page_header, sheet_lines

# The types of the records that xlrd passes over.
_BEGIN, _END, _HEADER, _FOOTER, _OBJECT, _FORMULA = 0x809, 0x0A, 0x14, 0x15, 0x5D, 0x06
_CONDITIONAL_FORMAT = 0x1B0
_OBJECT_KINDS = {5: "chart", 8: "picture"}
_COMMENT_OBJECT = 0x19
_NO_RESULT = b"\x03\x00\x00\x00\x00\x00\xff\xff"


def read(file: BinaryIO) -> Iterator[str]:
    try:
        book = xlrd.open_workbook(
            file_contents=file.read(),
            formatting_info=True,
            on_demand=True,
            ragged_rows=True,
            ignore_workbook_corruption=True,  # a harmless mistake that some exporters make, and that Excel accepts
            logfile=io.StringIO(),
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise PasswordProtected from None
        raise
    with book:
        for index in range(book.nsheets):
            source = book.sheet_by_index(index)
            sheet = _describe(source)
            records = list(_records(book, book._sh_abs_posn[index])) if book.biff_version >= 80 else []
            sheet.notes += _unread_content(records, sheet)
            yield from sheet_lines(sheet, _rows(book, source, _formulas_without_result(records)))
            book.unload_sheet(index)
        if (others := len(book._all_sheets_map) - book.nsheets) > 0:
            yield left_out(f"sheets with only a chart or macros ({others})")


def _describe(source: Any) -> Sheet:
    sheet = Sheet(source.name, is_hidden=bool(source.visibility), stated_rows=source.nrows)
    sheet.hidden_columns = [(index + 1, index + 1) for index, column in source.colinfo_map.items() if column.hidden]
    for top, bottom, left, right in source.merged_cells:
        sheet.merged.append(f"{address(top + 1, left + 1)}:{address(bottom, right)}")
    for each in source.hyperlink_list:
        if isinstance(each.url_or_path, str):
            sheet.notes.append(note(f"link on {address(each.frowx + 1, each.fcolx + 1)}", each.url_or_path))
    for (row, column), comment in sorted(source.cell_note_map.items()):
        sheet.notes.append(note(by(f"comment on {address(row + 1, column + 1)}", comment.author), comment.text))
    return sheet


def _rows(book: Any, source: Any, without_result: set[tuple[int, int]]) -> Iterator[Row]:
    for index in range(source.nrows):
        cells = {}
        for column, cell in enumerate(source.row(index)):
            if (index, column) in without_result:
                cells[column + 1] = "[formula with an empty result, or not calculated]"
            elif text := _cell_text(book, cell, source.rich_text_runlist_map.get((index, column), [])):
                cells[column + 1] = text
        yield Row(index + 1, cells, index in source.rowinfo_map and bool(source.rowinfo_map[index].hidden))


def _cell_text(book: Any, cell: Any, runs: list[tuple[int, int]]) -> str:
    """`runs` are the places in a text at which its font changes, each with the new font."""
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return str(xlrd.error_text_from_code.get(cell.value, "#N/A"))
    if cell.value == "":
        return ""
    style = book.xf_list[cell.xf_index]
    stored = book.format_map.get(style.format_key)
    code = number_formats.BUILT_IN.get(style.format_key, "")
    if stored and stored.format_str and style.format_key not in (14, 22):  # xlrd supplies American dates for these.
        code = stored.format_str
    if cell.ctype == xlrd.XL_CELL_TEXT:
        return number_formats.display_text(join_spans(_spans(book, cell.value, [(0, style.font_index), *runs])), code)
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        text = number_formats.display_text("TRUE" if cell.value else "FALSE", code)
    else:
        text = number_formats.display(cell.value, code, from_1904=bool(book.datemode))
    return join_spans([Span(text, _emphasis(book, style.font_index))])


def _spans(book: Any, text: str, runs: list[tuple[int, int]]) -> Iterator[Span]:
    units = text.encode("utf-16-le", "surrogatepass")  # Excel counts an emoji as two characters.
    for (start, font), (end, _) in itertools.pairwise([*runs, (len(units), 0)]):
        yield Span(units[2 * start : 2 * end].decode("utf-16-le", "replace"), _emphasis(book, font))


def _emphasis(book: Any, font_index: int) -> Emphasis:
    if font_index >= len(book.font_list):
        return Emphasis()
    font = book.font_list[font_index]
    return Emphasis(struck=bool(font.struck_out), raised=font.escapement == 1, lowered=font.escapement == 2)


def _records(book: Any, position: int) -> Iterator[tuple[int, bytes]]:
    """The type and data of those records of a sheet that are read here, without those of the charts in it."""
    depth = 0
    while position + 4 <= len(book.mem):
        kind, size = struct.unpack_from("<HH", book.mem, position)
        depth += (kind == _BEGIN) - (kind == _END)
        if depth <= 0:
            return
        if depth == 1 and kind in (_HEADER, _FOOTER, _OBJECT, _FORMULA, _CONDITIONAL_FORMAT):
            yield kind, book.mem[position + 4 : position + 4 + size]
        position += 4 + size


def _formulas_without_result(records: list[tuple[int, bytes]]) -> set[tuple[int, int]]:
    """Programs that cannot calculate store an empty text for every formula."""
    formulas = [data for kind, data in records if kind == _FORMULA]
    if any(data[6:14] != _NO_RESULT for data in formulas):
        return set()
    return {struct.unpack_from("<HH", data) for data in formulas}


def _unread_content(records: list[tuple[int, bytes]], sheet: Sheet) -> Iterator[str]:
    if any(kind == _CONDITIONAL_FORMAT for kind, _ in records):
        yield left_out("conditional colours")
    for kind, data in records:
        if kind in (_HEADER, _FOOTER) and len(data) > 3:
            code = data[3:].decode("utf-16-le" if data[2] & 1 else "latin-1", errors="replace")
            yield page_header("header" if kind == _HEADER else "footer", code, sheet)
        elif kind == _OBJECT and len(data) > 4 and data[4] != _COMMENT_OBJECT:
            what = _OBJECT_KINDS.get(data[4], "shape, text box or control")
            yield left_out(what, "save the workbook as .xlsx to read it")
