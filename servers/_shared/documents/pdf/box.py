"""Text with its place on a page."""

from typing import NamedTuple


class Box(NamedTuple):
    """Some text and its rectangle, in points, on a page that is turned so that its text is upright."""

    text: str
    left: float
    bottom: float
    right: float
    top: float
    ink: float = 0.0  # the middle of what is drawn, from left to right; known only on a page with right-to-left text

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2

    def is_level_with(self, other: "Box") -> bool:
        return abs(self.middle - other.middle) <= 0.5 * max(self.height, other.height)


def around(boxes: list[Box], text: str) -> Box:
    _, lefts, bottoms, rights, tops, _ = zip(*boxes, strict=True)
    return Box(text, min(lefts), min(bottoms), max(rights), max(tops))
