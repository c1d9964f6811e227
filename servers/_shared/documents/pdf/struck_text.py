"""Finding struck-out text. A PDF does not record it, but only draws a line through it."""

import bisect

from .box import Box
from .characters import PageText
from .page_objects import PageObject

_SHARE_OVER_TEXT = 0.15  # of a line's length. A chart's grid line that crosses a label has less.


def mark_struck(lines: list[list[Box]], text: PageText, objects: list[PageObject]) -> None:
    """Set `is_struck` on each character that has a line through it."""
    rules = (text.box("", *each[2:]) for each in objects if each.is_rule and each.shows_on_white)
    level_rules = sorted((each for each in rules if each.width > each.height), key=lambda each: each.middle)
    heights = [each.middle for each in level_rules]
    crossed: dict[Box, list[tuple[list[Box], int]]] = {}
    for line in lines if level_rules else ():
        first = bisect.bisect(heights, min(each.bottom for each in line))
        last = bisect.bisect(heights, max(each.top for each in line))
        for rule in level_rules[first:last]:
            places = [(line, place) for place, each in enumerate(line) if _crosses(rule, each, text)]
            crossed.setdefault(rule, []).extend(places)
    for rule, places in crossed.items():
        if sum(line[place].width for line, place in places) >= _SHARE_OVER_TEXT * rule.width:
            for line, place in places:
                line[place] = line[place]._replace(is_struck=True)


def _crosses(rule: Box, character: Box, text: PageText) -> bool:
    if not rule.left <= (character.left + character.right) / 2 <= rule.right:
        return False
    exact = text.box_on_baseline(character.number)
    return 0.4 < (rule.middle - exact.bottom) / (exact.height or 1) < 0.75  # The baseline is at 0.25.
