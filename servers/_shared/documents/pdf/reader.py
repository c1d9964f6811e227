"""Opening a PDF, and putting together what each of its pages shows."""

import contextlib
import functools
import io
import os
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO

import pypdfium2
from pypdfium2 import raw

from toolscore.common.text import count

from ...errors import CallerError
from ...images import MAX_SIDE_PIXELS
from ..errors import UnreadableDocument
from .annotations import Annotations
from .appearances import Appearances
from .characters import PageText
from .graphics import describe_graphics
from .hidden_text import HiddenText
from .layout import lay_out
from .page_objects import objects_on
from .struck_text import mark_struck

_pdfium_lock = threading.RLock()  # PDFium is not thread-safe.
_SHORT_PAGES = 100
_FIELDS_OF_A_FORM = 3  # on one page
_XFA = "[left out: this is an XFA form, whose fields and values may show only in Adobe's programs]"


def read(file: BinaryIO) -> Iterator[str]:
    known_pages = _known_pages(file)
    with _opened(file) as (document, pages):
        for index in range(pages):
            yield from _known_lines(known_pages, document, index)


def read_end(file: BinaryIO, lines: int) -> list[str] | None:
    """The last lines of a long PDF, from only its last pages. None if it is short enough to read whole."""
    known_pages = _known_pages(file)
    with _opened(file) as (document, pages):
        if pages <= _SHORT_PAGES:
            return None
        backwards: list[str] = []
        for index in reversed(range(pages)):
            blocks = _known_lines(known_pages, document, index)
            backwards += reversed([line for block in blocks for line in block.splitlines() or [""]])
            if len(backwards) >= lines:
                break
    return backwards[:lines][::-1]


def _known_lines(known_pages: dict[int, list[str]], document: Any, index: int) -> list[str]:
    if index not in known_pages:
        with _pdfium_lock:
            known_pages[index] = _page_lines(document, index)
    return known_pages[index]


def read_page(file: BinaryIO, number: int) -> tuple[list[str], bytes]:
    """One page's lines, and the page as a PNG. No other page is read."""
    with _opened(file) as (document, pages), _pdfium_lock:
        if not 1 <= number <= pages:
            raise CallerError(f"There is no page {number}: the document has {count(pages, 'page')}.")
        try:
            with contextlib.closing(document[number - 1]) as page:
                scale = (MAX_SIDE_PIXELS - 1) / max(page.get_size())  # The size is rounded up.
                with contextlib.closing(page.render(scale=scale)) as bitmap:
                    bitmap.to_pil().save(picture := io.BytesIO(), "PNG")
        except (pypdfium2.PdfiumError, ValueError):
            raise UnreadableDocument(f"its page {number} is damaged. Get another copy") from None
        return _page_lines(document, number - 1, is_shown=True), picture.getvalue()


@contextlib.contextmanager
def _opened(file: BinaryIO) -> Iterator[tuple[Any, int]]:
    """Yield the document and the number of its pages."""
    with _pdfium_lock:
        try:
            document = pypdfium2.PdfDocument(file)
        except pypdfium2.PdfiumError as error:
            raise UnreadableDocument(_cause_of(error, file)) from None
        with contextlib.suppress(pypdfium2.PdfiumError):
            document.init_forms()
        pages = len(document)
    try:
        yield document, pages
    finally:
        with _pdfium_lock:
            document.close()


def _cause_of(error: Any, file: BinaryIO) -> str:
    if error.err_code == raw.FPDF_ERR_PASSWORD:
        return "it is protected by a password. Get a copy that was saved without one"
    if error.err_code == raw.FPDF_ERR_SECURITY:
        return "it is encrypted with a certificate or by rights management. Get a copy that is not"
    file.seek(0)
    if b"%PDF-" not in (start := file.read(1024)):
        return f"it is damaged or is not a PDF, since it begins with {start[:40]!r}. Check its type with `file`"
    file.seek(max(file.seek(0, os.SEEK_END) - 1024, 0))
    if b"%%EOF" not in file.read():
        return "it is damaged: its end is missing, as if it was cut short. Get another copy"
    return "it is damaged. Get another copy"


def _known_pages(file: BinaryIO) -> dict[int, list[str]]:
    """The pages that earlier calls read, so that reading on from an offset does not start all over."""
    try:
        status = os.fstat(file.fileno())
    except OSError:  # It is in memory.
        return {}
    return _pages_of(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=4)
def _pages_of(*file_version: int) -> dict[int, list[str]]:
    return {}


def _page_lines(document: Any, index: int, *, is_shown: bool = False) -> list[str]:
    heading = f"## Page {index + 1} of {len(document)}"
    how_to_see = "" if is_shown else f". files_read shows it with page={index + 1}"
    try:
        with contextlib.closing(document[index]) as page, contextlib.closing(page.get_textpage()) as text_page:
            text = PageText(page, text_page)
            annotations = Annotations(document, page, text, Appearances(document, index, text))
            objects = objects_on(page)
            hidden = HiddenText(page, text, objects)
            mark_struck(hidden.lines, text, objects)
            lines = lay_out(hidden.lines, annotations.placed, is_form=annotations.fields >= _FIELDS_OF_A_FORM)
            graphics = describe_graphics(objects)
    except pypdfium2.PdfiumError:
        return [heading, "[left out: this page is damaged]"]
    if not lines:
        lines = [f"[no text: the page may be a scan{how_to_see}]" if graphics else f"[no text{how_to_see}]"]
    elif graphics and not is_shown:
        lines.append(f"[left out: the page has {graphics}{how_to_see}]")
    if text.has_unknown_characters:
        lines.append(f"[left out: a font does not say what its characters are, so some may be wrong{how_to_see}]")
    elif text.has_clusters:
        lines.append(f"[text in this script may have wrong, doubled or misplaced letters and spaces{how_to_see}]")
    return [heading, *lines, *hidden.notes, *annotations.notes, *(_document_notes(document) if index == 0 else ())]


def _document_notes(document: Any) -> Iterator[str]:
    if document.get_formtype() in (raw.FORMTYPE_XFA_FULL, raw.FORMTYPE_XFA_FOREGROUND):
        yield _XFA
    for index in range(document.count_attachments()):
        with contextlib.suppress(pypdfium2.PdfiumError):
            yield f"[left out: the attached file {' '.join(document.get_attachment(index).get_name().split())}]"
