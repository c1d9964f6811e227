"""Word's fields, such as page numbers, links and the boxes of a form.

A field is spread over runs, and can span paragraphs: a start mark, an instruction, a separator, the result that Word
last showed, and an end mark. Fields can be inside each other's instructions and results.
"""

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from .. import markup
from ..archive import attribute, integer
from .docx_styles import is_on

_SHOW_NOTHING = ("", "XE", "TC", "TA", "RD", "SET", "ASK", "PRIVATE", "ADVANCE", "ADDIN", "FORMTEXT")


@dataclass
class _Field:
    """A field whose end has not been reached."""

    start: Element
    instruction: str = ""
    is_in_result: bool = False
    has_result: bool = False


class OpenFields:
    """Follows the marks of fields, to tell what is shown from what is an instruction."""

    def __init__(self) -> None:
        self._fields: list[_Field] = []

    @property
    def link(self) -> str:
        return next(filter(None, (link_address(field.instruction) for field in self._fields)), "")

    def shown(self, text: str) -> str:
        """Return the text if it is shown. Otherwise it is a part of an instruction."""
        if not all(field.is_in_result for field in self._fields):
            return ""
        for field in self._fields:
            field.has_result |= bool(text)
        return text

    def add_instruction(self, text: str) -> None:
        if self._fields:
            self._fields[-1].instruction += text

    def mark(self, element: Element) -> str:
        """Follow a mark. For the end of a field that has no result, return what stands for it."""
        kind = element.get("fldCharType")
        if kind == "begin":
            self._fields.append(_Field(element))
        elif self._fields and kind == "separate":
            self._fields[-1].is_in_result = True
        elif self._fields:
            field = self._fields.pop()
            return "" if field.has_result else _form_value(field.start) or without_result(field.instruction)
        return ""


def link_address(instruction: str) -> str:
    found = re.match(r'\s*HYPERLINK\s+"?([^"\\\s][^"]*)', instruction)
    return found[1].strip() if found else ""


def without_result(instruction: str) -> str:
    name = instruction.strip().partition(" ")[0].upper()
    return "" if name in _SHOW_NOTHING else markup.note("field", markup.one_line(instruction))


def _form_value(start: Element) -> str:
    if (box := start.find("ffData/checkBox")) is not None:
        return markup.check_box(is_on([box], "default" if box.find("checked") is None else "checked"))
    entries = dict(enumerate(each.get("val", "") for each in start.iterfind("ffData/ddList/listEntry")))
    chosen = attribute(start, "ffData/ddList/result") or attribute(start, "ffData/ddList/default")
    return entries.get(integer(chosen), "")
