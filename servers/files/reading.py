"""The result of `read`, for each kind of file."""

import contextlib
import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO

from toolscore import Image
from toolscore.common.result_fields import MAX_FIELD_CHARS, Fields, with_fields
from toolscore.common.text import file_size

from .._shared.documents import UnreadableDocument, document_lines, is_document
from .._shared.errors import CallerError
from .._shared.images import fit_image
from . import line_reader

DEFAULT_LINES = 1000
MAX_DOCUMENT_BYTES = 200 * 2**20
_START_BYTES = 8192
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")


@dataclass(frozen=True)
class ReadRequest:
    """What the caller asked for."""

    path: str
    offset: int
    limit: int | None  # Without one, a model gets `DEFAULT_LINES` and a cell gets them all.
    column: int
    encoding: str | None
    page: int | None
    from_code: bool

    @property
    def lines_shown(self) -> int:
        return self.limit or DEFAULT_LINES


def read_file(file: BinaryIO, suffix: str, request: ReadRequest) -> list[str | Image]:
    size = os.fstat(file.fileno()).st_size
    start = file.read(_START_BYTES)  # A download often has no suffix.
    if start.startswith(b"%PDF-"):
        suffix = ".pdf"
    elif not is_document(suffix) and _is_office_file(start):
        suffix = ".docx"  # Which kind it is will be told from its content.
    file.seek(0)
    if (suffix in _PICTURES or is_document(suffix)) and size > MAX_DOCUMENT_BYTES:
        raise CallerError(f"{request.path} is {file_size(size)}, too large to open here. Use code.")
    if request.page is not None and suffix != ".pdf":
        raise CallerError(f"`page` works only for a PDF, and {request.path} is not one. Read it without `page`.")
    if suffix in _PICTURES:
        image, dimensions = fit_image(file.read())
        return [f"{request.path}: {dimensions}", image]
    if (request.limit is not None and request.limit < 1) or request.column < 1:
        raise CallerError("limit and column start at 1.")
    try:
        if request.page is not None:
            return _read_page(file, request.page, request)
        return [_read_document(file, suffix, request) if is_document(suffix) else _read_text(file, size, request)]
    except UnreadableDocument as error:
        raise CallerError(f"{request.path} cannot be read: {error}.") from None


def _is_office_file(start: bytes) -> bool:
    if not start.startswith(b"PK"):
        return False
    from .._shared.documents.detection import is_office_file  # It is slow to import.

    return b"[Content_Types].xml" in start or is_office_file(start)


def _read_text(file: BinaryIO, size: int, request: ReadRequest) -> str:
    if (reader := line_reader.LineReader.of(file, request.encoding)) is None:
        raise CallerError(f"{request.path} is a binary file ({file_size(size)}). Open it with code or the shell.")
    first = max(request.offset + reader.count_lines() + 1 if request.offset < 0 else request.offset, 1)
    column, limit = request.column - 1, request.lines_shown
    shown = line_reader.numbered(reader.lines(first - 1, column, line_reader.width(limit)), first, limit, column)
    text = "\n".join(filter(None, [shown.text, reader.sample.note_on(shown.text)]))
    if not request.from_code:
        return text
    whole = reader.text(first - 1, request.limit, MAX_FIELD_CHARS)
    fields = _fields(whole, shown, request)
    fields.values["encoding"] = reader.sample.encoding
    fields.note = reader.sample.note_on(whole or "")
    return with_fields(text, fields)


def _read_document(file: BinaryIO, suffix: str, request: ReadRequest) -> str:
    first = request.offset
    if first < 0 and suffix == ".pdf" and (end := _end_of_long_pdf(file, -first)):
        return _numbered_lines(end, -len(end), request)  # counting the lines before them would read every page
    if first < 0:
        first += sum(1 for _ in document_lines(file, suffix)) + 1
        file.seek(0)
    with contextlib.closing(document_lines(file, suffix)) as lines:
        return _numbered_lines(lines, max(first, 1), request)


def _end_of_long_pdf(file: BinaryIO, lines: int) -> list[str] | None:
    from .._shared.documents import pdf

    try:
        return pdf.read_end(file, lines)
    except UnreadableDocument:  # It may be another kind of document under this name.
        return None
    finally:
        file.seek(0)


def _read_page(file: BinaryIO, number: int, request: ReadRequest) -> list[str | Image]:
    from .._shared.documents import pdf

    lines, picture = pdf.read_page(file, number)
    first = request.offset + len(lines) + 1 if request.offset < 0 else request.offset
    return [_numbered_lines(lines, max(first, 1), request), fit_image(picture)[0]]


def _numbered_lines(lines: Iterable[str], first: int, request: ReadRequest) -> str:
    column, limit = request.column - 1, request.lines_shown
    wanted: Iterable[str] = itertools.islice(lines, max(first - 1, 0), None)
    if request.from_code:
        wanted, for_cell = itertools.tee(wanted)
    shown = line_reader.numbered(line_reader.window(wanted, column, line_reader.width(limit)), first, limit, column)
    if not request.from_code:
        return shown.text
    whole = _joined(itertools.islice(for_cell, request.limit))
    return with_fields(shown.text, _fields(whole, shown, request))


def _joined(lines: Iterable[str]) -> str | None:
    """None if they are too long."""
    kept, size = [], 0
    for line in lines:
        kept.append(f"{line}\n")
        size += len(line) + 1
        if size > MAX_FIELD_CHARS:
            return None
    return "".join(kept)


def _fields(whole: str | None, shown: line_reader.NumberedLines, request: ReadRequest) -> Fields:
    has_all_it_asked_for = request.limit is not None and shown.count == request.limit
    fields = Fields(is_text_cut=shown.has_cut_line or (shown.has_more and not has_all_it_asked_for))
    if whole is None:
        fields.missing["text"] = f"It has more than {MAX_FIELD_CHARS:,} characters. Give a limit, or use open()."
    else:
        fields.values["text"] = whole
    return fields
