"""Turning web pages into text, and serving long texts a part at a time."""

import contextlib
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any, NamedTuple
from urllib.parse import urljoin

from toolscore.common.encodings import SavedText, decode_text, web_encoding
from toolscore.common.result_fields import MAX_FIELD_CHARS, Fields

from .documents import html_as_markdown
from .errors import CallerError

PART_CHARS = 16_000
MIN_CONTENT_CHARS = 200  # characters
_META = re.compile(rb"""<meta[^>]+charset\s*=\s*["']?\s*([\w:.-]+)|^<\?xml[^>]+encoding=["']([\w.-]+)""", re.IGNORECASE)
_INVISIBLE_TAGS = (
    "script",
    "style",
    "template",
    "noscript",
    "svg",
    "title",
)  # not "head": lxml may put the content in it
_PAGE_CHROME = (
    ".//nav | .//aside | .//footer[not(ancestor::article)] | .//header[not(ancestor::article | ancestor::main)]"
    " | .//*[@role='navigation' or @role='banner' or @role='contentinfo' or @role='complementary']"
)
_REFRESH = "//meta[translate(@http-equiv, 'REFSH', 'refsh') = 'refresh'][not(ancestor::noscript)]/@content"
_BLOCKS = ("p", "div", "li", "tr", "br", "h1", "h2", "h3", "h4", "h5", "h6", "pre", "section", "dd", "dt", "title")
_SEPARATORS = {"sup": "^", **dict.fromkeys(("td", "th", "label", "button", "option", "summary", "details"), " ")}


class Article(NamedTuple):
    """A web page's title and content."""

    title: str
    markdown: str
    needs_scripts: bool


def decode_page(data: bytes, charset: str | None, *, is_html: bool) -> SavedText:
    """Decode a page. The `charset` of its HTTP header outranks the one that its markup declares."""
    declared = web_encoding(charset)
    if declared is None and is_html and (meta := _META.search(data[:8192])):
        label = (meta[1] or meta[2]).decode()
        if not label.lower().startswith("utf-16"):  # A label that could be read as ASCII is not in UTF-16.
            declared = web_encoding(label)
    return decode_text(data, declared, errors="replace")


def read_article(html: str, url: str, *, links: bool, whole: bool = False) -> Article:
    """Convert a page to Markdown. Unless `whole` is set, navigation and footers are left out."""
    from lxml import etree
    from lxml import html as lxml

    try:
        parser = lxml.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
        root = lxml.document_fromstring(html.encode(errors="replace"), parser)
    except etree.ParserError:
        return Article("", "", False)
    title = " ".join((root.findtext(".//title") or "").split())[:300]
    has_scripts = root.find(".//script") is not None
    redirect = re.search(r"(?i)url *= *['\"]?([^'\"]+)", " ".join(root.xpath(_REFRESH)))
    if links:
        with contextlib.suppress(ValueError):
            root.make_links_absolute(url, handle_failures="discard")
    _drop(
        root,
        " | ".join(
            [*(f"//{tag}" for tag in _INVISIBLE_TAGS), "//body//*[@hidden]", "//img[not(normalize-space(@alt))]"]
        ),
    )
    for link in root.xpath("//a"):
        if not links or link.get("href", "").startswith((f"{url.partition('#')[0]}#", "javascript:")):
            link.tag = "span"
    for picture in [] if links else root.xpath("//img"):
        picture.tag, picture.text = "span", f"[{picture.get('alt')}]"
    everything = lxml.tostring(root, encoding="unicode")
    size = _size(root)
    main = None if whole else _main_content(root)
    is_enough = main is not None and _size(main) >= max(min(MIN_CONTENT_CHARS, size // 2), size // 10)
    markdown = html_as_markdown(lxml.tostring(main, encoding="unicode", with_tail=False) if is_enough else everything)
    if redirect:
        markdown += f"\n\n[This page goes on to {urljoin(url, redirect[1][:2000])}]"
    return Article(title, markdown, has_scripts and size < MIN_CONTENT_CHARS)


def _main_content(root: Any) -> Any:
    marked = root.xpath("//main | //*[@role='main']")
    if not marked and len(articles := root.xpath("//article")) == 1:
        marked = articles
    main = max(marked, key=_size) if marked else root
    _drop(main, ".//nav | .//*[@role='navigation']" if marked else _PAGE_CHROME)
    return main


def _drop(root: Any, path: str) -> None:
    for element in root.xpath(path):
        if element.getparent() is not None:
            element.drop_tree()


def _size(element: Any) -> int:
    return len("".join(element.text_content().split()))


def whole_text_fields(text: str, offset: int) -> Fields:
    """What a cell gets beside `part_of` the text."""
    fields = Fields(is_text_cut=len(text) > offset + PART_CHARS)
    if len(text) - offset > MAX_FIELD_CHARS:
        fields.missing["text"] = f"It has more than {MAX_FIELD_CHARS:,} characters. Download it in the shell."
    else:
        fields.values["text"] = text[offset:]
    return fields


def part_of(text: str, offset: int) -> str:
    """The part of `text` that starts at `offset`, with a note on how to get the next part."""
    if offset < 0 or (offset and offset >= len(text)):
        raise CallerError(f"offset: the text has {len(text):,} characters. Start from 0.")
    if len(text) <= (end := offset + PART_CHARS):
        return text[offset:]
    end = text.rfind("\n", offset + PART_CHARS // 2, end) + 1 or end
    return f"{text[offset:end].rstrip()}\n[{len(text) - end:,} more characters: go on with offset={end}]"


def text_by_line(html: str) -> Iterator[tuple[int, str]]:
    """Each block's text, with the line of the source at which it starts."""
    reader = _TextReader(convert_charrefs=True)
    with contextlib.suppress(AssertionError):  # how it refuses some malformed declarations
        reader.feed(html)
        reader.close()
    return ((line, text) for line, parts in reader.blocks if (text := " ".join("".join(parts).split())))


class _TextReader(HTMLParser):
    """Collects the text of each block element, with the line at which it starts."""

    def reset(self) -> None:
        super().reset()
        self.blocks: list[tuple[int, list[str]]] = []
        self._is_open = self._is_invisible = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._is_invisible = tag in ("script", "style")
        self._is_open = self._is_open and tag not in _BLOCKS
        if self._is_open and tag in _SEPARATORS:
            self.handle_data(_SEPARATORS[tag])

    def handle_endtag(self, tag: str) -> None:
        self._is_invisible = False
        self._is_open = self._is_open and tag not in _BLOCKS

    def handle_data(self, data: str) -> None:
        if not self._is_invisible and (self._is_open or data.strip()):
            if not self._is_open:
                self.blocks.append((self.getpos()[0] + data[: -len(data.lstrip())].count("\n"), []))
            self._is_open = True
            self.blocks[-1][1].append(data)
