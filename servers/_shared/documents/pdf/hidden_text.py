"""Finding text that a page holds but does not show: under a box, in the colour of its background, or not drawn."""

import contextlib
import ctypes
import itertools
from collections.abc import Iterator
from typing import Any

from pypdfium2 import raw

from .box import Box, around
from .characters import PageText
from .layout import line_text
from .page_objects import WHITE, Colour, PageObject

_SCALE = 1.5
_MAX_SIDE_PIXELS = 3000
_FAINTEST = 12  # the least difference that an eye sees, of 255
_RECOGNISED = "[this text was probably recognised from a scan, and may have mistakes]"


class HiddenText:
    """Sorts a page's characters. `lines` has those that a person sees, and `notes` tells of the rest."""

    def __init__(self, page: Any, text: PageText, objects: list[PageObject]) -> None:
        self.lines = text.lines
        self.notes: list[str] = []
        self._page = page
        self._text = text
        runs = [each for each in objects if each.is_text]
        pictures = [each for each in objects if each.is_picture]
        undrawn = [each for each in runs if _render_mode(each) == raw.FPDF_TEXTRENDERMODE_INVISIBLE]
        if any(run.overlaps(picture) for run in undrawn for picture in pictures):
            self.notes = [_RECOGNISED]
        elif suspects := [*undrawn, *_suspects(objects)]:
            hidden = self._unseen(suspects, runs)
            if pictures and 2 * len(hidden) > len(self._characters()):
                self.notes = [_RECOGNISED]
            elif hidden:
                self._take_out(hidden)

    def _characters(self) -> list[Box]:
        return [each for line in self._text.lines for each in line if each.text != " "]

    def _unseen(self, suspects: list[PageObject], runs: list[PageObject]) -> set[int]:
        """Draw the page with and without the suspects. A character whose place looks the same does not show."""
        from PIL import ImageChops

        owners = {each.number: _address(self._text.object_of(each.number)) for each in self._characters()}
        with_text = set(owners.values())
        # Of text that is drawn twice, as for a shadow, PDFium reports only the first.
        repeats = [each for each in runs if _address(each.handle) not in with_text]
        whole = self._picture()
        with _switched_off([*suspects, *repeats]):
            difference = ImageChops.difference(whole, self._picture())
        addresses = {_address(each.handle) for each in suspects}
        numbers = (number for number, owner in owners.items() if owner in addresses)
        return {number for number in numbers if self._is_blank(difference, number)}

    def _picture(self) -> Any:
        scale = min(_SCALE, _MAX_SIDE_PIXELS / max(self._page.get_size()))
        with contextlib.closing(self._page.render(scale=scale, draw_annots=False, may_draw_forms=False)) as bitmap:
            return bitmap.to_pil().convert("RGB")

    def _is_blank(self, picture: Any, number: int) -> bool:
        left, bottom, right, top = self._text.ink_of(number)
        xs, ys = zip(self._pixel(picture, left, bottom), self._pixel(picture, right, top), strict=True)
        area = picture.crop((min(xs), min(ys), max(max(xs), min(xs) + 1), max(max(ys), min(ys) + 1)))
        return right > left and all(highest < _FAINTEST for _, highest in area.getextrema())

    def _pixel(self, picture: Any, x: float, y: float) -> tuple[int, int]:
        column, row = ctypes.c_int(), ctypes.c_int()
        raw.FPDF_PageToDevice(self._page, 0, 0, *picture.size, 0, x, y, column, row)
        return min(max(column.value, 0), picture.width), min(max(row.value, 0), picture.height)

    def _take_out(self, hidden: set[int]) -> None:
        """Text that was drawn later over a hidden part, as a correction is, takes that part's place in its line."""
        self.lines = []
        taken: list[str] = []
        waiting = list(self._text.lines)
        while waiting:
            kept: list[Box] = []
            for is_hidden, group in itertools.groupby(waiting.pop(0), key=lambda each: each.number in hidden):
                part = list(group)
                if not is_hidden:
                    kept += part
                    continue
                taken.append(line_text(part))
                if correction := next((each for each in waiting if _lies_over(each, part, hidden)), None):
                    waiting.remove(correction)
                    kept += correction
                if kept and part[-1].text == " ":
                    kept.append(kept[-1]._replace(text=" "))
            if kept:
                self.lines.append(kept)
        self.notes = [f"[hidden text, which does not show on the page: {' / '.join(taken)}]"]


def _suspects(objects: list[PageObject]) -> Iterator[PageObject]:
    """The runs of text that may not show. Drawing a page is slow, and most pages have none."""
    areas = [
        (order, each, each.fill)
        for order, each in enumerate(objects)
        if not (each.is_text or each.is_rule) and (each.kind != raw.FPDF_PAGEOBJ_PATH or each.fill)
    ]
    for order, run in enumerate(objects):
        if not run.is_text or _render_mode(run) > raw.FPDF_TEXTRENDERMODE_INVISIBLE:  # The later modes are stencils.
            continue
        colour = run.fill
        touching = [(position, fill) for position, area, fill in areas if run.overlaps(area)]
        background = next((fill for _, fill in reversed(touching)), WHITE)
        if colour is None or (touching and touching[-1][0] > order) or _are_alike(colour, background):
            yield run


def _render_mode(run: PageObject) -> int:
    return int(raw.FPDFTextObj_GetTextRenderMode(run.handle))


def _are_alike(colour: Colour, background: Colour | None) -> bool:
    return background is not None and all(abs(a - b) < _FAINTEST for a, b in zip(colour, background, strict=True))


def _lies_over(line: list[Box], part: list[Box], hidden: set[int]) -> bool:
    area = around(part, "")
    starts_within = area.left - area.height <= line[0].left <= area.right
    return starts_within and line[0].is_level_with(area) and all(each.number not in hidden for each in line)


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


@contextlib.contextmanager
def _switched_off(objects: list[PageObject]) -> Iterator[None]:
    for each in objects:
        raw.FPDFPageObj_SetIsActive(each.handle, False)
    try:
        yield
    finally:
        for each in objects:
            raw.FPDFPageObj_SetIsActive(each.handle, True)
