"""What an Excel sheet shows besides its cells: links, comments, drawings, controls, headers and footers."""

import html
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .. import markup
from ..archive import attribute, integer, is_true
from ..sheets import Sheet, address, page_header
from .drawings import DrawingReader
from .parts import Part, children

_LEFT_OUT = {
    "conditionalFormatting": "conditional colours, bars and icons",
    "sparkline": "sparklines",
    "oleObject": "embedded objects",
    "picture": "background picture",
}


def sheet_notes(workbook: Part, part: Part, root: Element, sheet: Sheet) -> Iterator[str]:
    """`root` is the sheet's XML without its rows."""
    for link in root.iter("hyperlink"):
        target = "#".join(filter(None, [part.address(link.get("r:id")), link.get("location")]))
        yield markup.note_if_any(f"link on {link.get('ref')}", target)
    yield from _comments(workbook, part)
    for drawing in part.related("drawing"):
        yield from _drawings(drawing)
    for drawing in part.related("vmlDrawing"):
        yield from _controls(drawing)
    yield from (markup.left_out(what) for tag, what in _LEFT_OUT.items() if root.find(f".//{tag}") is not None)
    for each in root.iterfind("headerFooter/*"):
        yield page_header("header" if each.tag.endswith("Header") else "footer", each.text or "", sheet)


def cell_string(element: Element) -> str:
    """A text that may be in several runs, without the hints on how to pronounce it."""
    text = element.findtext("t") or ""
    for run in element.findall("r"):
        is_struck = any(is_true(each.get("val", "1")) for each in run.iter("strike"))
        is_raised = attribute(run, "rPr/vertAlign") == "superscript"
        text += markup.join_spans(
            [markup.Span(run.findtext("t", ""), markup.Emphasis(struck=is_struck, raised=is_raised))]
        )
    return re.sub(r"_x(00[0-9A-Fa-f]{2})_", lambda code: chr(int(code[1], 16)), text) if "_x" in text else text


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
            yield markup.note(label, markup.one_line("".join(map(cell_string, comment.findall("text")))))


class _SheetDrawingReader(DrawingReader):
    """Reads the drawings that lie on a sheet, in which a shape's text is a text box."""

    def shape_text(self, shape: Element) -> str:
        return markup.note_if_any("text box", super().shape_text(shape))


def _drawings(part: Part) -> Iterator[str]:
    reader = _SheetDrawingReader(part)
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
