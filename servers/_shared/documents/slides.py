"""Telling whether a shape lies wholly outside its slide, where the author sees it and the audience does not."""

from collections.abc import Iterable

OFF_SLIDE = "off the slide"
# A point or a size is a complex number x + yj, with y going down, so that turning it is a multiplication.
Point = complex


def corners(size: Point) -> list[Point]:
    """Those of a box that starts at 0."""
    return [0, size.real, size.imag * 1j, size]


def are_outside(points: Iterable[Point], slide_size: Point) -> bool:
    """Whether all the points are beyond one edge of the slide."""
    xs, ys = zip(*((point.real, point.imag) for point in points), strict=True)
    return _are_beyond(xs, slide_size.real) or _are_beyond(ys, slide_size.imag)


def _are_beyond(places: tuple[float, ...], length: float) -> bool:
    return length > 0 and (min(places) >= length or (max(places) <= 0 and min(places) < 0))
