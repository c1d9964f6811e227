"""Splitting a file into passages that are small enough to embed."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

from toolscore.common.encodings import decode_text

from .documents import document_lines, is_document

MAX_PASSAGE_CHARS = 800
MIN_PASSAGE_CHARS = 300  # before a blank line may end one
MAX_TEXT_BYTES = 4 * 2**20
MAX_DOCUMENT_BYTES = 100 * 2**20
_PAGE = re.compile(r"## Page (\d+) of \d+")
_ENDS_SECTION = re.compile(r"(?m)^[^#\n].*\n\n\Z")


class Passage(NamedTuple):
    """A part of a file, with the line or the page at which it starts."""

    unit: str  # "line" or "page"
    number: int
    text: str


def max_file_bytes(suffix: str) -> int:
    return MAX_DOCUMENT_BYTES if is_document(suffix) else MAX_TEXT_BYTES


def read_passages(file: BinaryIO, suffix: str, on_page_without_text: Callable[[int], None]) -> list[Passage]:
    """A file's passages, or none if it is binary. A document's lines are those that `files_read` shows."""
    if suffix.lower() == ".pdf":
        return list(_gather("page", _by_page(document_lines(file, suffix), on_page_without_text)))
    if is_document(suffix):
        return list(_gather("line", enumerate(document_lines(file, suffix), 1)))
    data = file.read(MAX_TEXT_BYTES)
    decoded = decode_text(data, errors="replace")
    if decoded.is_binary:
        return []
    if suffix.lower() in (".html", ".htm", ".xhtml"):
        from .web_pages import decode_page, text_by_line

        return list(_gather("line", text_by_line(decode_page(data, None, is_html=True).text)))
    text = decoded.text
    return list(_gather("line", enumerate(re.split(r"\r?\n" if "\n" in text else "\r", text), 1)))


def _by_page(lines: Iterable[str], on_page_without_text: Callable[[int], None]) -> Iterator[tuple[int, str]]:
    page = 0
    for line in lines:
        if (heading := _PAGE.fullmatch(line)) and int(heading[1]) == page + 1:
            page += 1
        elif line.startswith("[no text"):
            on_page_without_text(page)
        elif not line.startswith("[left out:"):
            yield page, line


def _gather(unit: str, lines: Iterable[tuple[int, str]]) -> Iterator[Passage]:
    """Join numbered lines into passages, which end at a page, a heading, a blank line or the size limit."""
    first = 0
    held = ""
    for number, line in lines:
        for piece in _split_long_line(line):
            is_new_page = unit == "page" and number != first
            is_new_section = piece.startswith("#") and _ENDS_SECTION.search(held)
            is_full = len(held) + len(piece) > MAX_PASSAGE_CHARS
            is_paragraph_end = len(held) >= MIN_PASSAGE_CHARS and not piece.strip()
            if held and (is_new_page or is_new_section or is_full or is_paragraph_end):
                yield Passage(unit, first, held.rstrip())
                held = ""
            if not held:
                first = number
            if held or piece.strip():
                held += f"{piece.rstrip()}\n"
    if held:
        yield Passage(unit, first, held.rstrip())


def _split_long_line(line: str) -> list[str]:
    if len(line) <= MAX_PASSAGE_CHARS:
        return [line]
    return re.findall(rf"(?s).{{1,{MAX_PASSAGE_CHARS}}}(?:\s|$)|.{{{MAX_PASSAGE_CHARS}}}", line)
