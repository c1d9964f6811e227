"""The text of documents. Each format has a module with a `read` function, which is imported when first needed."""

import importlib
from collections.abc import Generator
from typing import BinaryIO

from .errors import UnreadableDocument
from .html import html_as_markdown

__all__ = ["UnreadableDocument", "document_lines", "html_as_markdown", "is_document"]

_READERS = {
    ".pdf": "pdf",
    ".docx": "docx",
    ".ipynb": "notebook",
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "xlsx"),
}


def is_document(suffix: str) -> bool:
    return suffix.lower() in _READERS


def document_lines(file: BinaryIO, suffix: str) -> Generator[str, None, None]:
    """A document's text, line by line. Pages, sheets and cells are read only when they are reached."""
    reader = importlib.import_module(f".{_READERS[suffix.lower()]}", __name__)
    try:
        for block in reader.read(file):
            yield from block.splitlines() or [""]
    except (MemoryError, UnreadableDocument):
        raise
    except Exception as error:  # Each library raises its own types.
        raise UnreadableDocument(
            f"it is damaged, encrypted or not really a {suffix} file ({str(error)[:200]})"
        ) from None
