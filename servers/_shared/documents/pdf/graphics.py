"""Noticing what a page shows that is not text."""

import ctypes
from typing import Any

from pypdfium2 import raw

from toolscore.common.text import count

_RULE_POINTS = 3.0  # a shape that is thinner than this is only a line under or between text
_OBJECTS_EXAMINED = 5000


def graphics_on(page: Any) -> str:
    """Words such as "2 pictures and drawings", or nothing if the page has only text and straight lines."""
    pictures, has_drawings = 0, False
    kinds = [raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH, raw.FPDF_PAGEOBJ_SHADING]
    for number, each in enumerate(page.get_objects(kinds)):
        if number == _OBJECTS_EXAMINED:
            has_drawings = True
            break
        if each.type == raw.FPDF_PAGEOBJ_IMAGE:
            pictures += 1
        elif not has_drawings:
            has_drawings = each.type == raw.FPDF_PAGEOBJ_SHADING or _is_drawing(each)
    parts = [count(pictures, "picture") if pictures else "", "drawings" if has_drawings else ""]
    return " and ".join(filter(None, parts))


def _is_drawing(path: Any) -> bool:
    left, bottom, right, top = path.get_bounds()
    is_scaled = path.level > 0  # The bounds of a nested shape are not in points.
    if min(right - left, top - bottom) < _RULE_POINTS and not is_scaled:
        return False
    fill, stroke = ctypes.c_int(), ctypes.c_int()
    raw.FPDFPath_GetDrawMode(path, fill, stroke)
    colour = [ctypes.c_uint() for _ in range(4)]
    raw.FPDFPageObj_GetFillColor(path, *colour)
    is_white = all(each.value == 255 for each in colour)
    return bool(stroke.value or (fill.value and not is_white))
