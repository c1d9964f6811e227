"""A page's characters with their places, gathered into lines."""

import ctypes
import math
import re
import statistics
import unicodedata
from typing import Any

from pypdfium2 import raw

from .box import POWER_CHARACTERS, Box
from .right_to_left import has_right_to_left

_LINE_END_HYPHENS = ("\x02", "\ufffe")  # PDFium gives one of these, and no line break after it.
_ANGLES_SAMPLED = 25
# The scripts of South and South-East Asia, which draw several letters as one cluster of glyphs.
_CLUSTERED = re.compile("[\u0900-\u109f\u1780-\u17ff]")


class PageText:
    """The characters of one page. `lines` has them in the order in which the page draws them."""

    def __init__(self, page: Any, text_page: Any) -> None:
        self.lines: list[list[Box]] = []
        self.has_unknown_characters = False
        self._handle = text_page.raw
        self._rectangle = raw.FS_RECTF()
        codes = [raw.FPDFText_GetUnicode(self._handle, index) for index in range(text_page.count_chars())]
        self._characters = "".join(chr(code) if 0 < code <= 0x10FFFF else "\ufffd" for code in codes)
        self.has_clusters = bool(_CLUSTERED.search(self._characters))
        self._quarter_turns = self._usual_quarter_turns()
        self._page = self.box("", *page.get_bbox())
        if has_right_to_left(self._characters):
            self._gather_by_baseline()
        else:
            self._gather_by_line_breaks()

    def box(self, text: str, left: float, bottom: float, right: float, top: float, number: int = -1) -> Box:
        """Convert from the page's own coordinates."""
        for _ in range(self._quarter_turns):
            left, bottom, right, top = -top, left, -bottom, right
        return Box(text, min(left, right), min(bottom, top), max(left, right), max(bottom, top), 0.0, number)

    def object_of(self, index: int) -> Any:
        """The run of text that draws a character."""
        return raw.FPDFText_GetTextObject(self._handle, index)

    def ink_of(self, index: int) -> tuple[float, float, float, float]:
        """The left, bottom, right and top of what a character draws, in the page's own coordinates."""
        left, right, bottom, top = (ctypes.c_double() for _ in range(4))
        raw.FPDFText_GetCharBox(self._handle, index, left, right, bottom, top)
        return left.value, bottom.value, right.value, top.value

    def _usual_quarter_turns(self) -> int:
        count = len(self._characters)
        indexes = [each for each in range(0, count, count // _ANGLES_SAMPLED + 1) if self._characters[each].strip()]
        turns = [round(raw.FPDFText_GetCharAngle(self._handle, each) / (math.pi / 2)) % 4 for each in indexes]
        return int(statistics.mode(turns or [0]))

    def _gather_by_line_breaks(self) -> None:
        line: list[Box] = []
        blank, last = "", 0
        for index, character in enumerate(self._characters):
            if character in " \r\n":
                blank += character
                continue
            box = self._loose_box(index)
            if line and blank:
                if not _continues(line, box, after_break="\n" in blank):
                    line = []
                elif " " in blank or box.left - line[-1].right > box.height / 8:
                    self._add_space(line)
            if line and box.bottom > line[-1].bottom and self._is_power(index, last):
                box = box._replace(text=f"^{character}")  # or 10 cubed would read as 103
            self._add(line, box, index)
            blank, last = "", index
            if character in _LINE_END_HYPHENS:
                line = []

    def _gather_by_baseline(self) -> None:
        """In right-to-left text, PDFium breaks lines in the middle of words."""
        line: list[Box] = []
        last = 0
        for index, character in enumerate(self._characters):
            box = self.box_on_baseline(index)
            if character in " \r\n":
                if line and box.right > box.left and box.is_level_with(line[0]):
                    line.append(box._replace(text=" "))
                else:
                    self._add_space(line)
                continue
            reach = 1.0 if unicodedata.combining(character) else 0.6  # A mark may sit far above its letter.
            if line and abs(box.middle - line[0].middle) > reach * max(box.height, line[0].height):
                line = []
            follows_break = line and self._characters[last + 1 : index] == "\r\n"
            if follows_break and abs(box.left - line[-1].right) < box.height / 8:
                line.pop()  # the space that stood for the break
            if line and self._is_power(index, last):
                box = box._replace(text=f"^{character}")
            self._add(line, box, index)
            last = index

    def _is_power(self, index: int, base_index: int) -> bool:
        is_digit = self._characters[index] in POWER_CHARACTERS  # The boxes cost more than this test.
        return is_digit and self.box_on_baseline(index).is_power_of(self.box_on_baseline(base_index))

    def _add(self, line: list[Box], box: Box, index: int) -> None:
        page = self._page
        if box.right < page.left or box.left > page.right or box.top < page.bottom or box.bottom > page.top:
            return
        if not line:
            self.lines.append(line)
        line.append(box)
        if raw.FPDFText_HasUnicodeMapError(self._handle, index) == 1:
            self.has_unknown_characters = True

    @staticmethod
    def _add_space(line: list[Box]) -> None:
        """Most spaces are PDFium's own, and have no place."""
        if line and line[-1].text != " ":
            line.append(line[-1]._replace(text=" ", ink=0.0))

    def _loose_box(self, index: int) -> Box:
        """The character's whole cell, which is as high as its font."""
        found = self._rectangle
        raw.FPDFText_GetLooseCharBox(self._handle, index, found)
        text = "-" if self._characters[index] in _LINE_END_HYPHENS else self._characters[index]
        return self.box(text, found.left, found.bottom, found.right, found.top, index)

    def box_on_baseline(self, index: int) -> Box:
        """A box that starts at the glyph's origin, and whose height is the font's size."""
        x, y = ctypes.c_double(), ctypes.c_double()
        raw.FPDFText_GetCharOrigin(self._handle, index, x, y)
        raw.FPDFText_GetMatrix(self._handle, index, matrix := raw.FS_MATRIX())
        size = abs(raw.FPDFText_GetFontSize(self._handle, index)) * math.hypot(matrix.c, matrix.d)
        origin = self.box("", x.value, y.value, x.value, y.value)
        drawn = self.box("", *self.ink_of(index))
        loose = self._loose_box(index)
        low = origin.bottom - size / 4
        return Box(loose.text, origin.left, low, loose.right, low + size, (drawn.left + drawn.right) / 2, index)


def _continues(line: list[Box], box: Box, *, after_break: bool) -> bool:
    """PDFium breaks a line after a superscript, and on a turned page it may take a column for a line."""
    is_level = box.is_level_with(line[0]) or box.is_level_with(line[-1])
    return is_level and (not after_break or abs(box.left - line[-1].right) < box.height)
