"""The runs of text, shapes and pictures that a page draws, in the order in which it draws them."""

import ctypes
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from pypdfium2 import PdfMatrix, raw

MAX_OBJECTS = 20_000
_RULE_POINTS = 3.0  # a shape that is thinner than this is only a line under, through or between text
_MAX_DEPTH = 15

Colour = tuple[int, int, int]
WHITE = (255, 255, 255)


class PageObject(NamedTuple):
    """One thing that a page draws, with its rectangle in the page's own coordinates."""

    handle: Any
    kind: int
    left: float
    bottom: float
    right: float
    top: float

    @property
    def is_text(self) -> bool:
        return bool(self.kind == raw.FPDF_PAGEOBJ_TEXT)

    @property
    def is_picture(self) -> bool:
        return bool(self.kind == raw.FPDF_PAGEOBJ_IMAGE)

    @property
    def is_rule(self) -> bool:
        is_thin = min(self.right - self.left, self.top - self.bottom) < _RULE_POINTS
        return is_thin and bool(self.kind == raw.FPDF_PAGEOBJ_PATH)

    @property
    def fill(self) -> Colour | None:
        """The colour of its inside, or None if that is not painted."""
        if not self._paints()[0]:
            return None
        red, green, blue, alpha = (ctypes.c_uint() for _ in range(4))
        if not raw.FPDFPageObj_GetFillColor(self.handle, red, green, blue, alpha):
            return 0, 0, 0  # a pattern
        return (red.value, green.value, blue.value) if alpha.value else None

    @property
    def shows_on_white(self) -> bool:
        return self.kind != raw.FPDF_PAGEOBJ_PATH or self._paints()[1] or self.fill not in (None, WHITE)

    def overlaps(self, other: "PageObject") -> bool:
        return (
            self.left < other.right and other.left < self.right and self.bottom < other.top and other.bottom < self.top
        )

    def _paints(self) -> tuple[bool, bool]:
        """Whether it paints its inside, and whether its outline."""
        if self.is_text:
            return True, False
        fill, stroke = ctypes.c_int(), ctypes.c_int()
        raw.FPDFPath_GetDrawMode(self.handle, fill, stroke)
        return bool(fill.value), bool(stroke.value)


def objects_on(page: Any) -> list[PageObject]:
    """The first `MAX_OBJECTS`, with those inside groups."""
    handles = (raw.FPDFPage_GetObject(page, index) for index in range(raw.FPDFPage_CountObjects(page)))
    return list(islice(_flattened(handles, None, 0), MAX_OBJECTS))


def _flattened(handles: Iterator[Any], to_page: Any, depth: int) -> Iterator[PageObject]:
    edges = [ctypes.c_float() for _ in range(4)]
    for handle in handles:
        kind = raw.FPDFPageObj_GetType(handle)
        if kind != raw.FPDF_PAGEOBJ_FORM:
            raw.FPDFPageObj_GetBounds(handle, *edges)
            bounds = [each.value for each in edges]
            yield PageObject(handle, kind, *(to_page.on_rect(*bounds) if to_page else bounds))
        elif depth < _MAX_DEPTH:
            raw.FPDFPageObj_GetMatrix(handle, found := raw.FS_MATRIX())
            matrix = PdfMatrix.from_raw(found)
            members = (raw.FPDFFormObj_GetObject(handle, each) for each in range(raw.FPDFFormObj_CountObjects(handle)))
            yield from _flattened(members, matrix.multiply(to_page) if to_page else matrix, depth + 1)
