"""Turning a download into text for a model."""

import io
import re
from typing import NamedTuple

from toolscore.common.encodings import SavedText, decode_start, decode_text
from toolscore.common.text import file_size, shorten

from .._shared.documents import UnreadableDocument, document_lines
from .._shared.documents.detection import is_office_file
from .._shared.errors import CallerError
from .._shared.web_pages import decode_page, read_article
from .download import MAX_DOWNLOAD_BYTES, Download

_OFFICE_TYPE = re.compile("officedocument|opendocument|msword|ms-(word|excel|powerpoint)")
_USE_THE_SHELL = "Download it in the shell."


class Page(NamedTuple):
    """A download as text."""

    heading: str
    text: str
    encoding_note: str = ""
    is_whole: bool = True


def render(fetched: Download, *, links: bool, whole: bool, encoding: str | None) -> Page:
    """Raises a `CallerError` if there is no text to show. `encoding` overrules what the server and the page declare."""

    def decode(*, is_html: bool) -> SavedText:
        if encoding:
            return decode_text(fetched.body, encoding, errors="replace")
        return decode_page(fetched.body, fetched.charset, is_html=is_html)

    heading = fetched.url
    text = ""
    decoded = SavedText("")
    is_vague = fetched.media_type in ("", "application/octet-stream")
    looks_html = fetched.body[:1000].lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype html", b"<html"))
    if fetched.body.startswith(b"%PDF-"):
        text = _document(fetched, ".pdf")
    elif _is_office_file(fetched):
        text = _document(fetched, "")
    elif "html" in fetched.media_type or (is_vague and looks_html):
        decoded = decode(is_html=True)
        article = read_article(decoded.text, fetched.url, links=links, whole=whole)
        heading, text = "\n".join(filter(None, [article.title, fetched.url])), article.markdown
        if article.needs_scripts:
            text += "\n\n[There is almost no text without running the page's scripts. Open it in the browser.]"
    elif encoding or fetched.charset or _looks_like_text(fetched):
        decoded = decode(is_html="xml" in fetched.media_type)
        text = decoded.text
    elif fetched.status < 400:
        media_type = fetched.media_type or "of no stated type"
        raise CallerError(f"{fetched.url} is not text ({media_type}, {file_size(len(fetched.body))}). {_USE_THE_SHELL}")
    if fetched.status >= 400:
        advice = f" It asks to wait: Retry-After {fetched.retry_after[:40]}." if fetched.retry_after else ""
        advice += " The browser may get further." if fetched.status in (401, 403) else ""
        raise CallerError(
            f"{fetched.url} answered HTTP {fetched.status}.{advice}\n{shorten(text.strip(), 500)}".rstrip()
        )
    cut = "" if fetched.is_whole else f"\n[Only its first {file_size(MAX_DOWNLOAD_BYTES)} were read. {_USE_THE_SHELL}]"
    return Page(heading + cut, text.strip() or "[empty]", decoded.note_on(text), fetched.is_whole)


def _is_office_file(fetched: Download) -> bool:
    """Servers also give Excel's media type to CSV files and to web pages."""
    if fetched.status >= 400:
        return False
    return is_office_file(fetched.body) or (
        bool(_OFFICE_TYPE.search(fetched.media_type)) and not _looks_like_text(fetched)
    )


def _looks_like_text(fetched: Download) -> bool:
    is_media = re.match("image/(?!svg)|audio|video", fetched.media_type)
    return not is_media and not decode_start(io.BytesIO(fetched.body)).is_binary


def _document(fetched: Download, suffix: str) -> str:
    if not fetched.is_whole:
        raise CallerError(f"{fetched.url} is larger than {file_size(MAX_DOWNLOAD_BYTES)}. {_USE_THE_SHELL}")
    try:
        return "\n".join(document_lines(io.BytesIO(fetched.body), suffix))
    except UnreadableDocument as error:
        raise CallerError(f"{fetched.url} cannot be read: {error}.") from None
