"""Where the shapes of a PowerPoint slide lie."""

import cmath
import math
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ..archive import attribute, integer, is_true
from ..slides import Point, are_outside, corners
from .parts import children

_ANGLE_UNITS = 60_000  # in a degree


def shapes_off_slide(
    parent: Element, slide_size: Point, layout: Element | None, groups: Sequence[Element] = ()
) -> Iterator[Element]:
    """`groups` are the frames of the groups that the shapes are in, innermost first."""
    for shape in children(parent):
        frame = _frame(shape)
        if shape.tag == "grpSp":
            yield from shapes_off_slide(shape, slide_size, layout, groups if frame is None else [frame, *groups])
            continue
        if frame is None and (frame := _inherited_frame(shape, layout)) is None:
            continue
        outline = [_placed(each, frame) for each in corners(_size(frame, "ext"))]
        for group in groups:
            outline = [_placed(_in_group(each, group), group) for each in outline]
        if are_outside(outline, slide_size):
            yield shape


def _frame(shape: Element) -> Element | None:
    return next((each for path in ("xfrm", "spPr/xfrm", "grpSpPr/xfrm") for each in shape.findall(path)), None)


def _inherited_frame(shape: Element, layout: Element | None) -> Element | None:
    """A placeholder that was never moved is where the layout has it."""
    if layout is not None and (placeholder := shape.find("*/nvPr/ph")) is not None:
        for candidate in layout.iter("sp"):
            if any(each.get("idx", "0") == placeholder.get("idx", "0") for each in candidate.iterfind("*/nvPr/ph")):
                return _frame(candidate)
    return None


def _placed(point: Point, frame: Element) -> Point:
    """Where a point of a frame comes to lie. The frame is flipped and turned about its centre."""
    centre = _size(frame, "ext") / 2
    x, y = (point - centre).real, (point - centre).imag
    flipped = Point(-x if is_true(frame.get("flipH")) else x, -y if is_true(frame.get("flipV")) else y)
    turn = cmath.rect(1, math.radians(integer(frame.get("rot")) / _ANGLE_UNITS))
    return _start(frame, "off") + centre + flipped * turn


def _in_group(point: Point, frame: Element) -> Point:
    """A group's shapes have an origin and a scale of their own."""
    point -= _start(frame, "chOff")
    outer, inner = _size(frame, "ext"), _size(frame, "chExt")
    x_scale = outer.real / inner.real if inner.real else 1
    y_scale = outer.imag / inner.imag if inner.imag else 1
    return Point(point.real * x_scale, point.imag * y_scale)


def _start(frame: Element, tag: str) -> Point:
    return Point(integer(attribute(frame, tag, "x")), integer(attribute(frame, tag, "y")))


def _size(frame: Element, tag: str) -> Point:
    return Point(integer(attribute(frame, tag, "cx")), integer(attribute(frame, tag, "cy")))
