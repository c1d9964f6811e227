"""Noticing what a page shows that is not text."""

from toolscore.common.text import count

from .page_objects import MAX_OBJECTS, PageObject


def describe_graphics(objects: list[PageObject]) -> str:
    """Words such as "2 pictures and drawings", or nothing if the page has only text and straight lines."""
    pictures = sum(each.is_picture for each in objects)
    shapes = (each for each in objects if not (each.is_text or each.is_picture or each.is_rule))
    has_drawings = len(objects) == MAX_OBJECTS or any(each.shows_on_white for each in shapes)
    parts = [count(pictures, "picture") if pictures else "", "drawings" if has_drawings else ""]
    return " and ".join(filter(None, parts))
