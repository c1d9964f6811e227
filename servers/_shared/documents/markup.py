"""How the readers write what is not plain text: Markdown where it has a form, and otherwise a note in brackets."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from .errors import UnreadableDocument

MAX_TABLE_CHARS = 20_000_000  # Repeated cells inside repeated cells can make a tiny file endless.
MERGED_LEFT = "[merged left]"
MERGED_UP = "[merged up]"


class Emphasis(NamedTuple):
    """The formatting that can change what a text means."""

    bold: bool = False
    italic: bool = False
    struck: bool = False
    highlighted: bool = False
    raised: bool = False
    hidden: bool = False
    link: str = ""
    lowered: bool = False


class Span(NamedTuple):
    """A piece of a paragraph with one emphasis."""

    text: str
    emphasis: Emphasis = Emphasis()


def join_spans(spans: Iterable[Span]) -> str:
    """Editors split text anywhere, even inside a word, so neighbours with the same emphasis are marked as one."""
    groups = itertools.groupby((span for span in spans if span.text), key=lambda span: span.emphasis)
    pieces = [""]
    for emphasis, group in groups:
        text = "".join(span.text for span in group)
        if emphasis.lowered and pieces[-1][-1:].isdigit() and text[0].isdigit():
            text = f"_{text}"  # or 101 in base 2 would read as 1012. H2O is clear without it.
        pieces.append(_emphasize(text, emphasis))
    return "".join(pieces)


def _emphasize(whole: str, emphasis: Emphasis) -> str:
    text = whole.strip()
    if not text or not any(emphasis):
        return whole
    before, _, after = whole.partition(text)
    if emphasis.raised:  # or 10 cubed would read as 103
        text = f"^({text})" if " " in text else f"^{text}"
    marks = "**" * emphasis.bold + "*" * emphasis.italic + "~~" * emphasis.struck + "==" * emphasis.highlighted
    text = link(marks + text + marks[::-1], emphasis.link)
    return before + (note("hidden", text) if emphasis.hidden else text) + after


def one_line(text: str) -> str:
    return " ".join(text.split())


def note(label: str, text: str = "") -> str:
    """Such as `[picture: A map]`, or `[picture]` if there is no text."""
    text = re.sub(r"\n\s*\n", "\n", text.strip())
    if "\n" in text:
        return f"[{label}:\n{text}\n]"
    return f"[{label}: {text}]" if text else f"[{label}]"


def note_if_any(label: str, text: str) -> str:
    return note(label, text) if text.strip() else ""


def left_out(what: str, description: str = "") -> str:
    return note(f"{what}, left out", one_line(description))


def shapes_left_out(count: int) -> str:
    return left_out(f"{count} shape{'s' * (count != 1)} without text") if count else ""


def by(label: str, author: str | None) -> str:
    return f"{label} by {author}" if author and author.strip() else label


def link(text: str, address: str) -> str:
    return f"[{text}]({address})" if address and address != text else text


def check_box(is_checked: bool) -> str:
    return "☒" if is_checked else "☐"


def list_item(level: int, label: str, text: str) -> str:
    return f"{'  ' * min(level, 9)}{label} {text}" if label else text


def lines(texts: Iterable[str]) -> str:
    return "\n".join(text for text in texts if text.strip())


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(text for text in texts if text.strip())


def table(rows: Iterable[list[str]]) -> str:
    """A Markdown table. A cell's lines are joined by `<br>`, so a table can be inside a cell."""
    cells = []
    size = 0
    for row in rows:
        size += sum(len(cell) + 3 for cell in row)
        if size > MAX_TABLE_CHARS:
            raise UnreadableDocument(f"it is too large: a table has more than {MAX_TABLE_CHARS:,} characters. Split it")
        cells.append(["<br>".join(filter(None, map(str.strip, cell.split("\n")))).replace("|", "\\|") for cell in row])
    if cells:
        cells.insert(1, ["---"] * max(map(len, cells)))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
