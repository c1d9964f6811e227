"""Web pages and plain text that have a document's name, as many programs' exports "to Excel" or "to Word" do."""

from collections.abc import Iterator
from typing import BinaryIO

from toolscore.common.encodings import decode_text
from toolscore.common.text import file_size

from .errors import UnreadableDocument
from .html import html_as_markdown, looks_like_html

MAX_BYTES = 20 * 2**20


def read(file: BinaryIO) -> Iterator[str]:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise UnreadableDocument(f"it is really a text file, of more than {file_size(MAX_BYTES)}. Rename it to .txt")
    decoded = decode_text(data, errors="replace")
    is_html = looks_like_html(decoded.text)
    yield html_as_markdown(decoded.text) if is_html else decoded.text
    guess = f" Its encoding, {decoded.encoding}, is a guess." if decoded.is_guess else ""
    yield f"[Despite its name, this file is {'a web page' if is_html else 'plain text'}.{guess}]"
