"""What was downloaded, as text for a model."""

import io
import re

from toolscore.common.documents import UnreadableDocument, document_lines
from toolscore.common.encodings import decode_start
from toolscore.common.text import file_size, shorten

from ..mistakes import Mistake
from ..pages import decode_page, read_article
from .download import LARGEST_BYTES, Download

_WORD = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
_ELSEWHERE = "Download it in the shell."


def render(got: Download, *, links: bool, whole: bool) -> tuple[str, str]:
    """A heading, and the text."""
    heading, text = got.url, ""
    suffix = ".pdf" if got.body.startswith(b"%PDF-") else ".docx" if got.media_type == _WORD else None
    is_vague = got.media_type in ("", "application/octet-stream")
    looks_html = got.body[:1000].lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype html", b"<html"))
    if suffix:
        text = _document(got, suffix)
    elif "html" in got.media_type or (is_vague and looks_html):
        article = read_article(decode_page(got.body, got.charset, is_html=True), got.url, links=links, whole=whole)
        heading, text = "\n".join(filter(None, [article.title, got.url])), article.markdown
        if article.needs_scripts:
            text += "\n\n[There is almost no text without running the page's scripts. Open it in the browser.]"
    elif got.charset or _looks_like_text(got):
        text = decode_page(got.body, got.charset, is_html="xml" in got.media_type)
    elif got.status < 400:
        raise Mistake(
            f"{got.url} is not text ({got.media_type or 'of no stated type'}, {file_size(len(got.body))}). {_ELSEWHERE}"
        )
    if got.status >= 400:
        advice = f" It asks to wait: Retry-After {got.retry_after[:40]}." if got.retry_after else ""
        advice += " The browser may get further." if got.status in (401, 403) else ""
        raise Mistake(f"{got.url} answered HTTP {got.status}.{advice}\n{shorten(text.strip(), 500)}".rstrip())
    cut = "" if got.is_whole else f"\n[Only its first {file_size(LARGEST_BYTES)} were read. {_ELSEWHERE}]"
    return heading + cut, text.strip() or "[empty]"


def _looks_like_text(got: Download) -> bool:
    is_media = re.match("image/(?!svg)|audio|video", got.media_type)
    return not is_media and not decode_start(io.BytesIO(got.body)).is_binary


def _document(got: Download, suffix: str) -> str:
    if not got.is_whole:
        raise Mistake(f"{got.url} is larger than {file_size(LARGEST_BYTES)}. {_ELSEWHERE}")
    try:
        return "\n".join(document_lines(io.BytesIO(got.body), suffix))
    except UnreadableDocument as error:
        raise Mistake(f"{got.url} cannot be read: {error}.") from None
