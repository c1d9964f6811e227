"""What an Excel sheet shows besides its cells: links, comments, drawings, controls, headers and footers."""

import html
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .. import markup
from ..archive import integer
from ..cell_formats import FormatOfCells
from ..sheets import Sheet, address, page_header
from .drawings import DrawingReader
from .parts import Part, children
from .xlsx_strings import cell_string, marked

_LEFT_OUT = {
    "conditionalFormatting": "conditional colours, bars and icons",
    "sparkline": "sparklines",
    "oleObject": "embedded objects",
    "picture": "background picture",
}


def sheet_notes(
    workbook: Part, part: Part, root: Element, sheet: Sheet, format_of_cells: FormatOfCells
) -> Iterator[str]:
    """`root` is the sheet's XML without its rows."""
    for link in root.iter("hyperlink"):
        target = "#".join(filter(None, [part.address(link.get("r:id")), link.get("location")]))
        yield markup.note_if_any(f"link on {link.get('ref')}", target)
    yield from _comments(workbook, part)
    for drawing in part.related("drawing"):
        yield from _drawings(drawing, format_of_cells)
    for drawing in part.related("vmlDrawing"):
        yield from _controls(drawing)
    yield from (markup.left_out(what) for tag, what in _LEFT_OUT.items() if root.find(f".//{tag}") is not None)
    for each in root.iterfind("headerFooter/*"):
        yield page_header("header" if each.tag.endswith("Header") else "footer", each.text or "", sheet)


def _comments(workbook: Part, part: Part) -> Iterator[str]:
    threads = list(part.related_xml("threadedComment").iter("threadedComment"))
    people = {each.get("id"): each.get("displayName") for each in workbook.related_xml("person")} if threads else {}
    for comment in threads:
        label = f"{'reply' if comment.get('parentId') else 'comment'} on {comment.get('ref')}"
        yield markup.note(markup.by(label, people.get(comment.get("personId"))), comment.findtext("text", ""))
    root = part.related_xml("comments")
    authors = dict(enumerate(each.text for each in root.iter("author")))
    in_threads = {comment.get("ref") for comment in threads}  # Excel repeats these for its older versions.
    for comment in root.iter("comment"):
        if comment.get("ref") not in in_threads:
            label = markup.by(f"comment on {comment.get('ref')}", authors.get(integer(comment.get("authorId"))))
            text = "".join(marked(cell_string(each)) for each in comment.findall("text"))
            yield markup.note(label, markup.one_line(text))


class _SheetDrawingReader(DrawingReader):
    """Reads the drawings that lie on a sheet, in which a shape's text is a text box."""

    def shape_text(self, shape: Element) -> str:
        return markup.note_if_any("text box", super().shape_text(shape))


def _drawings(part: Part, format_of_cells: FormatOfCells) -> Iterator[str]:
    reader = _SheetDrawingReader(part, format_of_cells)
    for anchor in children(part.xml):
        is_control = anchor.find(".//compatExt") is not None
        if not is_control and (text := reader.text(anchor)):
            row, column = anchor.findtext("from/row"), anchor.findtext("from/col")
            yield f"[at {address(integer(row) + 1, integer(column) + 1)}] {text}" if row else text
    yield reader.note_on_shapes()


def _controls(part: Part) -> Iterator[str]:
    """Check boxes, buttons and the like. They are not parsed as XML, because Excel writes them malformed."""
    for shape in re.split(r"<\w+:shape\s", part.archive.read(part.name).decode(errors="replace"))[1:]:
        kind = re.search(r'ObjectType="(\w+)"', shape)
        if not kind or kind[1] == "Note":
            continue
        box = re.search(r"(?s)<\w+:textbox.*</\w+:textbox>", shape)
        label = markup.one_line(html.unescape(re.sub(r"<[^<>]*>", " ", box[0]))) if box else ""
        if kind[1] in ("Checkbox", "Radio"):
            label = f"{markup.check_box(bool(re.search(r':Checked>[^<0]*1', shape)))} {label}"
        yield markup.note("control", label) if label else markup.left_out("control")
