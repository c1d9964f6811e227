"""The text of documents. Whatever a person sees on opening one is in its text, or a note says that it was left out.

Each format has a module with a `read` function, which is imported when first needed.
"""

import importlib
from collections.abc import Generator
from typing import BinaryIO

from .errors import UnreadableDocument
from .html import html_as_markdown

__all__ = ["UnreadableDocument", "document_lines", "html_as_markdown", "is_document"]

MAX_TEXT_CHARS = 200_000_000  # A small workbook can show one long text in millions of cells.
_SUFFIXES = {
    *(".pdf", ".ipynb"),
    *(".docx", ".docm", ".dotx", ".dotm", ".odt", ".ott"),
    *(".xlsx", ".xlsm", ".xltx", ".xltm", ".xls", ".ods", ".ots"),
    *(".pptx", ".pptm", ".ppsx", ".ppsm", ".potx", ".potm", ".odp", ".otp"),
    *(".doc", ".ppt", ".xlsb"),  # These are not read, but the error says what to do.
}


def is_document(suffix: str) -> bool:
    return suffix.lower() in _SUFFIXES


def document_lines(file: BinaryIO, suffix: str) -> Generator[str, None, None]:
    """A document's text, line by line. Pages, slides, sheets and rows are read only when they are reached."""
    from .detection import detect

    size = 0
    try:
        module, source = detect(file, suffix.lower())
        for block in importlib.import_module(f".{module}", __name__).read(source):
            size += len(block)
            if size > MAX_TEXT_CHARS:
                raise UnreadableDocument(f"it has more than {MAX_TEXT_CHARS:,} characters. Split it into smaller files")
            yield from block.splitlines() or [""]
    except (MemoryError, ImportError, UnreadableDocument):
        raise
    except Exception as error:  # Each library raises its own types.
        raise UnreadableDocument(f"it is damaged ({str(error)[:200]}). Get another copy") from None
