"""Reading a text with its escapes decoded, while keeping track of where each part was written."""

import re
from bisect import bisect_right
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]

# As in Python's and JSON's strings, in URLs and in HTML. The last two characters are hyphens.
_ESCAPE = re.compile(
    r"\\{1,8}(?:[nrt]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})|%[0-7][0-9a-fA-F]|&(?:#x?[0-9a-fA-F]{1,6}|[a-z]{2,8});|[\u2010\u2011]"
)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


class UnescapedText:
    """`text` is the decoded form of what was written."""

    def __init__(self, written: str) -> None:
        self._positions = [0]  # in `text`, each just after a decoded escape
        self._shifts = [0]  # how much longer the written text is, up to there
        self.text = _ESCAPE.sub(self._decode, written)

    def written_span(self, span: Span) -> Span:
        start, end = (each + self._shifts[bisect_right(self._positions, each) - 1] for each in span)
        return start, end

    def _decode(self, escape: re.Match[str]) -> str:
        decoded = _meaning_of(escape[0]).replace("\u2010", "-").replace("\u2011", "-")
        self._shifts.append(self._shifts[-1] + len(escape[0]) - len(decoded))
        self._positions.append(escape.end() - self._shifts[-1])
        return decoded


def _meaning_of(escape: str) -> str:
    if escape.startswith("\\"):
        code = escape.lstrip("\\")
        return _CONTROLS.get(code) or chr(int(code[1:], 16))
    import html  # here, because its table of entities is large

    return chr(int(escape[1:], 16)) if escape.startswith("%") else html.unescape(escape)
