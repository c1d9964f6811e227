"""The slides of an OpenDocument presentation, with their notes and comments."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .. import markup
from ..archive import Archive, is_true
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
    titles = [each for each in page if each.get("class") == "title"]
    yield from (f"### {markup.one_line(text)}" for text in reader.blocks(titles) if text)
    yield from (reader.text([each]) for each in page if each not in titles and each.tag != "notes")
    yield reader.note_on_shapes()
    master = styles.master_pages.get(page.get("master-page-name", ""), Element("missing"))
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
    yield markup.note_if_any(
        "notes", reader.text(each for each in page.iterfind("notes/*") if each.get("class") != "page-number")
    )
    reader.note_on_shapes()  # Those of the layout are decoration.
