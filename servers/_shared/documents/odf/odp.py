"""The slides of an OpenDocument presentation, with their notes and comments."""

import cmath
import functools
import math
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .. import markup
from ..archive import Archive, attribute, is_true, points
from ..number_formats import is_number
from ..slides import Point, are_outside, corners
from .content import ContentReader
from .styles import Styles

_MARGINS = ("header", "footer", "date-time")


def read(archive: Archive) -> Iterator[str]:
    root = archive.xml("content.xml")
    styles = Styles(archive)
    styles.add(root)
    reader = ContentReader(archive, styles)
    reader.learn(root)
    declared = {each.get("name"): each.text or "" for each in root.iterfind("body/*/*") if each.tag.endswith("-decl")}
    pages = root.findall("body/*/page")
    for number, page in enumerate(pages, 1):
        reader.fields = {kind: declared.get(page.get(f"use-{kind}-name"), "") for kind in _MARGINS}
        reader.fields["page-number"] = str(number)
        is_hidden = _setting(styles, page, "visibility") == "hidden"
        yield f"## Slide {number} of {len(pages)}{' [hidden slide]' if is_hidden else ''}"
        yield markup.paragraphs(_slide(page, reader, styles)) or "[empty slide]"


def _setting(styles: Styles, page: Element, key: str) -> str | None:
    return styles.setting("drawing-page", page.get("style-name"), "drawing-page-properties", key)


def _slide(page: Element, reader: ContentReader, styles: Styles) -> Iterator[str]:
    master = styles.master_pages.get(page.get("master-page-name", ""), Element("missing"))
    layout = styles.page_layouts.get(master.get("page-layout-name"))
    size = _point(*(attribute(layout, "page-layout-properties", key) for key in ("page-width", "page-height")))
    reader.is_off_slide = functools.partial(_is_off_slide, slide_size=size)
    titles = [each for each in page if each.get("class") == "title"]
    yield from (f"### {markup.one_line(text)}" for text in reader.blocks(titles) if text)
    yield from (reader.text([each]) for each in page if each not in titles and each.tag != "notes")
    yield reader.note_on_shapes()
    if (_setting(styles, page, "fill") or _setting(styles, master, "fill")) == "bitmap":
        yield markup.note("background picture")
    if _setting(styles, page, "background-objects-visible") != "false":
        shapes = (each for each in master if each.tag != "notes")
        shown = (
            each
            for each in shapes
            if "class" not in each.attrib or is_true(_setting(styles, page, f"display-{each.get('class')}"))
        )
        yield markup.note_if_any("from the layout", reader.text(shown))
    reader.is_off_slide = lambda _: False  # The notes are on a page of their own.
    yield markup.note_if_any(
        "notes", reader.text(each for each in page.iterfind("notes/*") if each.get("class") != "page-number")
    )
    reader.note_on_shapes()  # Those of the layout are decoration.


def _is_off_slide(shape: Element, slide_size: Point) -> bool:
    if shape.tag == "annotation" or "width" not in shape.attrib:  # A group's shapes each have their own place.
        return False
    start = _point(shape.get("x"), shape.get("y"))
    outline = [start + each for each in corners(_point(shape.get("width"), shape.get("height")))]
    for step, text in re.findall(r"(\w+)\s*\(([^()]*)\)", shape.get("transform", "")):
        first, _, second = " ".join(text.replace(",", " ").split()).partition(" ")
        if step == "translate":
            outline = [each + _point(first, second) for each in outline]
        elif step == "rotate" and is_number(first):
            outline = [each * cmath.rect(1, -float(first)) for each in outline]
        elif step == "skewX" and is_number(first):
            outline = [each - each.imag * math.tan(float(first)) for each in outline]
        else:
            return False
    return are_outside(outline, slide_size)


def _point(x: str | None, y: str | None) -> Point:
    return Point(points(x) or 0, points(y) or 0)
