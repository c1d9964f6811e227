"""The text of PDF, Word, spreadsheet and notebook files. Each reader is imported when first needed."""

import datetime
import json
import re
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, BinaryIO

from toolscore.common.encodings import decode_text
from toolscore.common.text import printable

_pdfium_lock = threading.RLock()  # PDFium is not thread-safe.


class UnreadableDocument(Exception):
    """A document is damaged, encrypted, or not of the type that its name says."""


def is_document(suffix: str) -> bool:
    return suffix.lower() in _READERS


def document_lines(file: BinaryIO, suffix: str) -> Generator[str, None, None]:
    """A document's text, line by line. Pages, sheets and cells are read only when they are reached."""
    try:
        for block in _READERS[suffix.lower()](file):
            yield from block.splitlines() or [""]
    except MemoryError:
        raise
    except Exception as error:  # Each library raises its own types.
        raise UnreadableDocument(
            f"it is damaged, encrypted or not really a {suffix} file ({str(error)[:200]})"
        ) from None


def html_as_markdown(html: str) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        extract_metadata=False, compact_tables=True, preprocessing=PreprocessingOptions(enabled=False)
    )
    html = re.sub(r"(?i)<sup\b[^>]*>", r"\g<0>^", html)  # or 10 cubed would read as 103
    markdown = convert(html.encode(errors="replace").decode(), options).content or ""
    return re.sub(r"\(data:[^)\s]*\)", "()", markdown).strip()


def _pdf(file: BinaryIO) -> Iterator[str]:
    import pypdfium2

    with _pdfium_lock:
        document = pypdfium2.PdfDocument(file)
        pages = len(document)
    try:
        for index in range(pages):
            with _pdfium_lock, closing(document[index]) as page, closing(page.get_textpage()) as words:
                text = words.get_text_bounded().strip()
            yield f"## Page {index + 1} of {pages}"
            yield text or "[no text: the page may be a scan]"
    finally:
        with _pdfium_lock:
            document.close()


def _word(file: BinaryIO) -> Iterator[str]:
    import mammoth

    no_pictures = mammoth.images.img_element(lambda picture: {"src": "picture"})
    yield html_as_markdown(mammoth.convert_to_html(file, convert_image=no_pictures).value)


def _spreadsheet(file: BinaryIO) -> Iterator[str]:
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


def _notebook(file: BinaryIO) -> Iterator[str]:
    def joined(text: Any) -> str:
        return text if isinstance(text, str) else "".join(text)

    for number, cell in enumerate(json.loads(decode_text(file.read()).text)["cells"], 1):
        yield f"## Cell {number} ({cell['cell_type']})"
        yield joined(cell["source"])
        for output in cell.get("outputs") or ():
            data = output.get("data") or {}
            error = f"{output['ename']}: {output.get('evalue')}" if "ename" in output else None
            picture = "[picture]" if any(kind.startswith("image/") for kind in data) else None
            yield "### Output"
            yield printable(joined(output.get("text") or error or picture or data.get("text/plain") or ""))


_READERS: dict[str, Callable[[BinaryIO], Iterator[str]]] = {
    ".pdf": _pdf,
    ".docx": _word,
    ".ipynb": _notebook,
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _spreadsheet),
}
