"""A Word document as Markdown.

The reader looks inside every element that it does not know, so no text is passed over.
"""

import math
from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element

from toolscore.common.encodings import decode_text

from .. import markup, symbols
from ..archive import Archive, attribute, integer
from ..counters import numeral
from ..html import html_as_markdown
from ..markup import Emphasis, Span
from .docx_fields import OpenFields, link_address, without_result
from .docx_styles import Numbering, Styles, heading_level, is_on, position, setting
from .drawings import DrawingReader
from .equations import equation
from .parts import Part, children

_CHANGES = {"ins": "inserted", "del": "deleted", "moveTo": "moved here", "moveFrom": "moved away"}
_DELETIONS = ("del", "moveFrom")
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-", "pgNum": "[page]"}
_MAX_COLUMNS = 64
_MIN_SHIFT = 2  # points. Text that is moved up or down by less has only been aligned.


def read(archive: Archive) -> Iterator[str]:
    document = _Document(Part.main(archive))
    texts = [*document.margins("header"), *document.body(), *document.notes(), *document.margins("footer")]
    yield markup.paragraphs(texts) or "[no text]"


class _Document:
    """What the parts of a document share: styles, list numbers, footnotes, endnotes and comments."""

    def __init__(self, main: Part) -> None:
        self._main = main
        self.styles = Styles(main.related_xml("styles"))
        self.numbering = Numbering(main.related_xml("numbering"), self.styles)
        self._unread = {
            (kind, each.get("id")): (part, each)
            for kind in ("footnote", "endnote", "comment")
            for part in main.related(f"{kind}s")
            for each in part.xml.iterfind(kind)
        }
        self._counts = {"footnote": 0, "endnote": 0}
        self._notes: list[str] = []

    def body(self) -> Iterator[str]:
        return _TextReader(self._main, self).blocks(self._main.xml)

    def margins(self, kind: str) -> list[str]:
        """The different headers, or footers, that the document's sections show."""
        has_even = is_on([self._main.related_xml("settings")], "evenAndOddHeaders")
        current: dict[str | None, str | None] = {}  # A section keeps those of the section before it.
        shown: dict[str | None, str] = {}
        for section in self._main.xml.iter("sectPr"):
            current |= {each.get("type"): each.get("r:id") for each in section.iterfind(f"{kind}Reference")}
            for pages, relationship in current.items():
                if {"first": is_on([section], "titlePg"), "even": has_even}.get(pages or "", True):
                    shown.setdefault(relationship, {"first": "first-page ", "even": "even-page "}.get(pages or "", ""))
        parts = ((self._main.target(relationship), pages) for relationship, pages in shown.items())
        texts = (markup.note_if_any(pages + kind, self._text(part, part.xml)) for part, pages in parts if part)
        return list(dict.fromkeys(texts))

    def reference(self, kind: str, note_id: str | None) -> str:
        """What stands in the text for a footnote, an endnote or a comment."""
        if (kind, note_id) not in self._unread:
            return ""
        part, element = self._unread.pop((kind, note_id))
        if kind == "comment":
            return " " + markup.note(markup.by("comment", element.get("author")), self._text(part, element))
        self._counts[kind] += 1
        mark = f"[^{numeral(self._counts[kind], '1' if kind == 'footnote' else 'i')}]"
        self._notes.append(f"{mark}: {self._text(part, element)}")
        return mark

    def notes(self) -> list[str]:
        """The footnotes and endnotes that were referred to, and the comments that have no place in the text."""
        comments = [self.reference(*key).strip() for key in list(self._unread) if key[0] == "comment"]
        return self._notes + comments

    def _text(self, part: Part, element: Element) -> str:
        return markup.lines(_TextReader(part, self).blocks(element))


class _WordDrawingReader(DrawingReader):
    """Reads drawings whose shapes hold Word's own paragraphs."""

    def __init__(self, part: Part, text_box: Callable[[Element], str]) -> None:
        super().__init__(part)
        self._text_box = text_box

    def shape_text(self, shape: Element) -> str:
        return markup.lines([super().shape_text(shape), *map(self._text_box, shape.iterfind("txbx/txbxContent"))])


class _TextReader:
    """Reads the paragraphs and tables of one part."""

    def __init__(self, part: Part, document: _Document) -> None:
        self._part = part
        self._document = document
        self._fields = OpenFields()
        self._drop_cap = ""
        self._baseline = 0.0
        self._is_joined = False  # whether the next paragraph goes on from one whose end was deleted

    def blocks(self, parent: Element) -> Iterator[str]:
        for element in children(parent):
            match element.tag:
                case "p":
                    yield self._paragraph(element)
                case "tbl":
                    yield markup.table(map(self._row, _descendants(element, "tr")))
                case "altChunk":
                    yield self._imported(element)
                case "sdt" if is_on([element], "sdtPr/showingPlcHdr"):
                    yield markup.note_if_any("placeholder", markup.lines(self.blocks(element)))
                case "r" | "oMath":
                    yield markup.join_spans(self._span(element, []))
                case _:
                    yield from self.blocks(element)

    def _paragraph(self, paragraph: Element) -> str:
        sources = self._document.styles.of_paragraph(paragraph)
        is_numbered = self._keeps_number(paragraph)
        is_section_break = paragraph.find("pPr/sectPr") is not None and paragraph.find(".//r") is None
        level, label = self._document.numbering.next_label(sources) if is_numbered and not is_section_break else (0, "")
        self._baseline = self._shared_position(paragraph, sources[1:])
        text, self._drop_cap = self._drop_cap + markup.join_spans(self._spans(paragraph, sources[1:])).strip(), ""
        if attribute(paragraph, "pPr/framePr", "dropCap") in ("drop", "margin") and len(text) < 10:
            self._drop_cap = text  # Word stores a large first letter as a paragraph of its own.
            return ""
        if text and (heading := heading_level(sources)):
            return f"{'#' * min(heading, 6)} {markup.list_item(0, label, text)}"
        return markup.list_item(level, label, text).rstrip()

    def _keeps_number(self, paragraph: Element) -> bool:
        """Whether it still begins a paragraph once the tracked deletions are accepted."""
        was_joined = self._is_joined
        ends_deleted = any(paragraph.find(f"pPr/rPr/{tag}") is not None for tag in _DELETIONS)
        self._is_joined = ends_deleted and (was_joined or _has_kept_text(paragraph))
        return not was_joined and (self._is_joined or not ends_deleted)

    def _shared_position(self, paragraph: Element, styles: list[Element]) -> float:
        """If all of a paragraph's text is raised, as it may be beside a picture, only what is higher still counts."""
        runs = (run for run in paragraph.iter("r") if (run.findtext("t") or run.findtext("delText", "")).strip())
        lowest = math.inf
        for run in runs:
            lowest = min(lowest, position(self._document.styles.of_run(run) + styles))
            if lowest <= 0:
                break
        return lowest if 0 < lowest < math.inf else 0

    def _row(self, row: Element) -> list[str]:
        cells = [""] * min(integer(attribute(row, "trPr/gridBefore")), _MAX_COLUMNS)
        for cell in _descendants(row, "tc"):
            self._is_joined = False
            text = markup.lines(self.blocks(cell))
            self._is_joined = False
            for tag, mark in (("vMerge", markup.MERGED_UP), ("hMerge", markup.MERGED_LEFT)):
                if any(each.get("val") != "restart" for each in cell.iterfind(f"tcPr/{tag}")):
                    text = f"{mark} {text}"
            width = min(integer(attribute(cell, "tcPr/gridSpan"), 1), _MAX_COLUMNS)
            cells += [text, *[markup.MERGED_LEFT] * (width - 1)]
        for change in row.iterfind("trPr/*"):
            if change.tag in _CHANGES and cells:
                cells[0] = f"{markup.note(markup.by(f'row {_CHANGES[change.tag]}', change.get('author')))} {cells[0]}"
        return cells

    def _imported(self, element: Element) -> str:
        """Another file, which Word converts and inserts when it opens the document."""
        part = self._part.target(element.get("r:id"))
        if not part or not part.name.lower().endswith((".htm", ".html", ".xhtml", ".txt")):
            return markup.left_out("inserted document", "open the file in Word and save it to read this")
        text = decode_text(part.archive.read(part.name), errors="replace").text
        return text if part.name.lower().endswith(".txt") else html_as_markdown(text)

    def _spans(self, parent: Element, styles: list[Element]) -> Iterator[Span]:
        """`styles` are those of the paragraph."""
        for element in children(parent):
            if not element.tag.endswith("Pr"):
                yield from self._span(element, styles)

    def _span(self, element: Element, styles: list[Element]) -> Iterator[Span]:
        if element.tag == "r":
            yield from self._run(element, styles)
        elif element.tag == "oMath":
            yield Span(markup.note("equation", equation(element)))
        elif element.tag in _CHANGES:
            text = markup.join_spans(self._spans(element, styles))
            if text.strip():
                yield Span(f"[{markup.by(_CHANGES[element.tag], element.get('author'))}: {text}]")
            elif element.tag in ("ins", "moveTo"):
                yield Span(text)
        elif element.tag in ("hyperlink", "fldSimple"):
            address = self._part.address(element.get("r:id")) or link_address(element.get("instr", ""))
            if address and element.get("anchor"):
                address += f"#{element.get('anchor')}"
            text = markup.join_spans(self._spans(element, styles))
            yield Span(text or without_result(element.get("instr", "")), Emphasis(link=address))
        elif element.tag == "sdt" and is_on([element], "sdtPr/showingPlcHdr"):
            yield Span(markup.note_if_any("placeholder", markup.join_spans(self._spans(element, styles))))
        else:
            yield from self._spans(element, styles)

    def _run(self, run: Element, paragraph_styles: list[Element]) -> Iterator[Span]:
        own = self._document.styles.of_run(run)
        properties: dict[str, Element] = {}
        for source in reversed(own + paragraph_styles):
            properties |= {each.tag: each for group in source.findall("rPr") for each in group}
        turned_on = {tag for tag, each in properties.items() if is_on([each], ".")}
        alignment = attribute(properties.get("vertAlign"), ".")
        shift = position(own + paragraph_styles) - self._baseline if "position" in properties else 0
        emphasis = Emphasis(
            bold="b" in turned_on and is_on(own, "rPr/b"),  # A heading's style is bold, which needs no marks.
            italic="i" in turned_on and is_on(own, "rPr/i"),
            struck=bool(turned_on & {"strike", "dstrike"}),
            highlighted=attribute(properties.get("highlight"), ".") not in ("", "none"),
            raised=alignment == "superscript" or shift >= _MIN_SHIFT,
            lowered=alignment == "subscript" or shift <= -_MIN_SHIFT,
            hidden="vanish" in turned_on,
        )
        font = setting(own, "rPr/rFonts", "ascii") if "rFonts" in properties else ""
        for element in children(run):
            if element.tag in ("t", "delText"):
                text = self._fields.shown(symbols.as_drawn(element.text or "", font))
                yield Span(text, emphasis._replace(link=self._fields.link))
            elif element.tag != "rPr":
                yield Span(self._fields.shown(self._run_content(element)), Emphasis(hidden=emphasis.hidden))

    def _run_content(self, element: Element) -> str:
        match element.tag:
            case "fldChar":
                return self._fields.mark(element)
            case "instrText" | "delInstrText":
                self._fields.add_instruction(element.text or "")
                return ""
            case "footnoteReference" | "endnoteReference" | "commentReference":
                return self._document.reference(element.tag.removesuffix("Reference"), element.get("id"))
            case "sym" | "symEx":
                return symbols.as_drawn(chr(int(element.get("char", "20"), 16)), element.get("font", ""))
            case "drawing":
                reader = _WordDrawingReader(self._part, self._text_box)
                return markup.lines([reader.text(element), reader.note_on_shapes()])
            case "pict" | "object":
                return markup.lines(self._older_drawing(element)) or markup.shapes_left_out(1)
            case "ruby":
                base, reading = (
                    markup.lines(self.blocks(each)) for tag in ("rubyBase", "rt") for each in element.findall(tag)
                )
                return f"{base}({reading})"
            case "contentPart":
                return markup.left_out("handwriting")
        return _CHARACTERS.get(element.tag) or markup.join_spans(self._spans(element, []))

    def _text_box(self, content: Element) -> str:
        return markup.note_if_any("text box", markup.lines(_TextReader(self._part, self._document).blocks(content)))

    def _older_drawing(self, parent: Element) -> Iterator[str]:
        """Drawings in VML, the format before Word 2010, which is still used for watermarks and embedded objects."""
        for element in parent:
            if element.tag == "txbxContent":
                yield self._text_box(element)
            elif element.tag == "textpath":
                yield markup.note_if_any("watermark or WordArt", element.get("string", ""))
            elif element.tag == "imagedata":
                yield markup.note("picture", markup.one_line(parent.get("alt") or element.get("title", "")))
            elif element.tag in ("OLEObject", "control"):
                yield markup.left_out("embedded object", element.get("ProgID") or element.get("name", ""))
            elif element.get("hr") == "t":
                yield "---"
            else:
                yield from self._older_drawing(element)


def _has_kept_text(parent: Element) -> bool:
    kept = (each for each in parent if each.tag not in _DELETIONS)
    return any((each.text or "").strip() if each.tag == "t" else _has_kept_text(each) for each in kept)


def _descendants(parent: Element, tag: str) -> Iterator[Element]:
    """The rows of a table or the cells of a row, which may be wrapped in content controls."""
    for element in children(parent):
        if element.tag == tag:
            yield element
        else:
            yield from _descendants(element, tag)
