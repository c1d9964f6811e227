"""The text of a PDF."""

import threading
from collections.abc import Iterator
from contextlib import closing
from typing import BinaryIO

_pdfium_lock = threading.RLock()  # PDFium is not thread-safe.


def read(file: BinaryIO) -> Iterator[str]:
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


def read_page(file: BinaryIO, number: int) -> tuple[list[str], bytes]:
    raise NotImplementedError
