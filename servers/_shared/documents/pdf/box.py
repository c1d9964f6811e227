"""Text with its place on a page."""

from typing import NamedTuple

POWER_CHARACTERS = "0123456789-\u2212"


class Box(NamedTuple):
    """Some text and its rectangle, in points, on a page that is turned so that its text is upright."""

    text: str
    left: float
    bottom: float
    right: float
    top: float
    ink: float = 0.0  # the middle of what is drawn, from left to right; known only on a page with right-to-left text
    number: int = -1  # a character's place in PDFium's list for the page
    is_struck: bool = False

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2

    def is_level_with(self, other: "Box") -> bool:
        return abs(self.middle - other.middle) <= 0.5 * max(self.height, other.height)

    def is_power_of(self, base: "Box") -> bool:
        """Whether this is a small, raised digit just after `base`. Both boxes must stand on their baselines."""
        is_raised = self.height < 0.9 * base.height and self.bottom > base.bottom + 0.25 * base.height
        return is_raised and self.text in POWER_CHARACTERS and abs(self.left - base.right) < 0.5 * base.height


def around(boxes: list[Box], text: str) -> Box:
    _, lefts, bottoms, rights, tops, *_ = zip(*boxes, strict=True)
    return Box(text, min(lefts), min(bottoms), max(rights), max(tops), is_struck=boxes[0].is_struck)
