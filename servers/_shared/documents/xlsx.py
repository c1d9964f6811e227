"""The cells of a workbook."""

import datetime
import re
from collections.abc import Iterator
from typing import BinaryIO


def read(file: BinaryIO) -> Iterator[str]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(file)
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name)
        yield f"## Sheet {name} ({sheet.height:,} rows, {sheet.width:,} columns)"
        for row in sheet.iter_rows() if sheet.height else ():
            yield "\t".join(map(_cell_text, row)).rstrip("\t")


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else re.sub(r"\s", " ", str(value))
