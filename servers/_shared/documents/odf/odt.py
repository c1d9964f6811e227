"""An OpenDocument text as Markdown."""

from collections.abc import Iterator

from .. import markup
from ..archive import Archive
from .content import ContentReader
from .styles import Styles


def read(archive: Archive) -> Iterator[str]:
    root = archive.xml("content.xml")
    styles = Styles(archive)
    styles.add(root)
    reader = ContentReader(archive, styles)
    reader.learn(root)
    used = {("table" if each.tag == "table" else "paragraph", each.get("style-name")) for each in root.iter()}
    pages = ["Standard", *(styles.setting(family, name, ".", "master-page-name") for family, name in used)]

    def margins(kind: str) -> list[str]:
        return list(dict.fromkeys(markup.note_if_any(kind, reader.text(each)) for each in styles.margins(pages, kind)))

    texts = [*margins("header"), *reader.blocks(root.findall("body")), *reader.footnotes, *margins("footer")]
    yield markup.paragraphs([*texts, reader.note_on_shapes()]) or "[no text]"
