"""The texts of an Excel workbook, whose parts can each have a font of their own."""

import re
from xml.etree.ElementTree import Element

from ..archive import attribute, is_true
from ..markup import Emphasis, Span, join_spans

PLAIN = Emphasis()
# A text is in one font, or is a list of runs. A run without an emphasis has that of its cell.
CellString = str | list[tuple[str, Emphasis | None]]


def cell_string(element: Element) -> CellString:
    """A text without the hints on how to pronounce it."""
    text = _unescaped(element)
    if not (runs := element.findall("r")):
        return text
    fonts = (run.find("rPr") for run in runs)
    emphases = [None if font is None else font_emphasis(font) for font in fonts]
    return [(text, None), *zip(map(_unescaped, runs), emphases, strict=True)]


def marked(string: CellString, of_cell: Emphasis = PLAIN) -> str:
    if isinstance(string, str):
        return string if of_cell == PLAIN else join_spans([Span(string, of_cell)])
    return join_spans(Span(text, of_cell if emphasis is None else emphasis) for text, emphasis in string)


def font_emphasis(font: Element) -> Emphasis:
    position = attribute(font, "vertAlign")
    is_struck = any(is_true(each.get("val", "1")) for each in font.findall("strike"))
    return Emphasis(struck=is_struck, raised=position == "superscript", lowered=position == "subscript")


def _unescaped(parent: Element) -> str:
    text = parent.findtext("t") or ""
    return re.sub(r"_x(00[0-9A-Fa-f]{2})_", lambda code: chr(int(code[1], 16)), text) if "_x" in text else text
