"""Paragraphs, lists, tables and drawings, which every kind of OpenDocument file stores in the same way.

The reader looks inside every element that it does not know, so no text is passed over.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from xml.etree.ElementTree import Element

from .. import markup, symbols
from ..archive import Archive, integer, is_true
from ..cell_formats import FormatOfCells, no_format
from ..counters import ListCounter
from ..markup import Emphasis, Span
from ..slides import OFF_SLIDE
from . import objects
from .changes import Changes
from .styles import Styles, next_label

_SHAPES = ("custom-shape", "rect", "ellipse", "circle", "line", "connector", "polygon", "polyline", "path", "caption")
_DRAWINGS = (*_SHAPES, "frame", "g", "control")
_NOT_SHOWN = ("tracked-changes", "forms", "number", "binary-data")
_MAX_REPEATS = 256  # of a space, or of a row or cell of a table in a text


class ContentReader:
    """Gives the text of a file's elements, and keeps its list numbers and footnotes on the way."""

    def __init__(self, archive: Archive, styles: Styles) -> None:
        self.footnotes: list[str] = []
        self.fields: dict[str, str] = {}  # texts to show for elements such as page-number
        self.format_of_cells: FormatOfCells = no_format
        self.is_off_slide: Callable[[Element], bool] = lambda _: False
        self._archive = archive
        self._styles = styles
        self._controls: dict[str | None, Element] = {}
        self._changes = Changes()
        self._in_deletion = False
        self._headings = ListCounter()
        self._list_counters: dict[str | None, ListCounter] = {}  # by the id of a list, and by its style
        self._shapes_without_text = 0

    def learn(self, parent: Element) -> None:
        """Take note of the tracked changes and form controls that the text refers to."""
        self._changes.learn(parent)
        self._controls |= {each.get("id", ""): each for each in parent.iterfind(".//form/*")}

    def text(self, elements: Iterable[Element]) -> str:
        return markup.lines(self.blocks(elements))

    def cell_text(self, cell: Element, emphasis: Emphasis) -> str:
        """The text of a spreadsheet's cell. `emphasis` is that of the cell's style."""
        return markup.lines(markup.join_spans(self._spans(each, emphasis, "")).strip() for each in cell.findall("p"))

    def blocks(self, elements: Iterable[Element]) -> Iterator[str]:
        for element in elements:
            if element.tag in ("p", "h"):
                yield self._paragraph(element, 0, None if self._keeps_number(element) else "")
            elif element.tag == "list":
                yield markup.lines(self._list(element, element.get("style-name"), 0, self._counter(element)))
            elif element.tag == "table":
                yield markup.table(self._table_rows(element))
            elif element.tag in _DRAWINGS or element.tag == "annotation":
                yield self._drawing(element)
            elif element.tag == "section" and (element.get("display") == "none" or is_true(element.get("is-hidden"))):
                yield markup.note_if_any("hidden", self.text(element))
            elif element.tag == "change":
                yield self._change(element)
            elif element.tag in ("change-start", "change-end"):
                self._changes.pass_mark(element)
            elif element.tag not in _NOT_SHOWN:
                yield from self.blocks(element)

    def note_on_shapes(self) -> str:
        """One note for the lines, arrows and other shapes without text that were read since the last such note."""
        count, self._shapes_without_text = self._shapes_without_text, 0
        return markup.shapes_left_out(count)

    def comment(self, element: Element, label: str = "comment") -> str:
        return markup.note(markup.by(label, element.findtext("creator")), self.text(element))

    def _keeps_number(self, paragraph: Element) -> bool:
        return not self._in_deletion and self._changes.keeps_number(paragraph)

    def _paragraph(self, element: Element, level: int, label: str | None) -> str:
        """A heading whose `label` is None is numbered by the outline."""
        if (mark := self._changes.mark_before(element)) is None:
            return self._labelled(element, level, label)
        rest = Element(element.tag, element.attrib)
        rest.text = mark.tail
        rest.extend(element[1:])
        return markup.lines([self._change(mark), self._labelled(rest, level, label)])

    def _labelled(self, element: Element, level: int, label: str | None) -> str:
        style = element.get("style-name")
        emphasis = self._styles.emphasis("paragraph", style, Emphasis())
        text = markup.join_spans(self._spans(element, emphasis, self._font("paragraph", style))).strip()
        if element.tag == "p":
            return markup.list_item(level, label or "", text) if text else ""
        depth = min(max(integer(element.get("outline-level")), 1), 10)
        is_unnumbered = (
            is_true(element.get("is-list-header"))
            or self._styles.setting("paragraph", style, ".", "list-style-name") == ""
        )
        if label is None and not is_unnumbered and self._styles.outline is not None:
            label = next_label(self._styles.outline, depth - 1, self._headings, element.get("start-value")).strip("-")
        return f"{'#' * min(depth, 6)} {markup.list_item(0, label or '', text)}" if text else ""

    def _counter(self, element: Element) -> ListCounter:
        if self._in_deletion:  # The lists around it must not go on from it.
            return ListCounter()
        style = f"style {element.get('style-name')}"
        continued = element.get("continue-list") or (style if is_true(element.get("continue-numbering")) else "")
        counter = self._list_counters.get(continued) or ListCounter()
        self._list_counters[element.get("id")] = self._list_counters[style] = counter
        return counter

    def _list(self, element: Element, style: str | None, level: int, counter: ListCounter) -> Iterator[str]:
        for item in element:
            is_labelled = item.tag != "list-item"
            for child in item:
                if child.tag == "list":
                    counter.numbers.setdefault(level, 1)
                    yield from self._list(child, child.get("style-name", style), level + 1, counter)
                elif child.tag in ("p", "h"):
                    name = style or self._styles.setting("paragraph", child.get("style-name"), ".", "list-style-name")
                    list_style = self._styles.lists.get(name)
                    is_labelled |= not self._keeps_number(child)
                    label = "" if is_labelled else next_label(list_style, level, counter, item.get("start-value"))
                    is_labelled = True
                    yield self._paragraph(child, level, label)
                else:
                    yield from self.blocks([child])

    def _table_rows(self, parent: Element) -> Iterator[list[str]]:
        for element in parent:
            if element.tag == "table-row":
                yield from [self._table_cells(element)] * _repeats(element, "number-rows-repeated")
            else:
                yield from self._table_rows(element)

    def _table_cells(self, row: Element) -> list[str]:
        cells: list[str] = []
        merged_until = 0
        for cell in row:
            if cell.tag == "table-cell":
                merged_until = len(cells) + integer(cell.get("number-columns-spanned"), 1)
                cells += [self.text(cell)] * _repeats(cell, "number-columns-repeated")
            elif cell.tag == "covered-table-cell":
                mark = markup.MERGED_LEFT if len(cells) < merged_until else markup.MERGED_UP
                cells += [mark] * _repeats(cell, "number-columns-repeated")
        return cells

    def _drawing(self, element: Element) -> str:
        text = self._drawing_text(element)
        return markup.note_if_any(OFF_SLIDE, text) if self.is_off_slide(element) else text

    def _drawing_text(self, element: Element) -> str:
        description = markup.one_line(f"{element.findtext('title', '')} {element.findtext('desc', '')}")
        if element.tag == "annotation":
            return self.comment(element)
        if element.tag == "control":
            return objects.control(self._controls.get(element.get("control")))
        if is_true(element.get("placeholder")):
            return ""
        text = self._frame(element, description) if element.tag == "frame" else self.text(element)
        if not text and element.tag in _SHAPES:
            self._shapes_without_text += not description
            text = markup.note_if_any("shape", description)
        if self._styles.setting("graphic", element.get("style-name"), "graphic-properties", "fill") == "bitmap":
            text = markup.lines([markup.note("picture"), text])
        return markup.note_if_any("hidden", text) if element.get("display") == "none" else text

    def _frame(self, frame: Element, description: str) -> str:
        """A frame holds one thing. Any others are stand-ins for programs that cannot show it."""
        for content in frame:
            match content.tag:
                case "image":
                    return markup.lines([markup.note("picture", description), self.text(content)])
                case "object" | "object-ole":
                    return objects.embedded(self._archive, content, description, self.format_of_cells)
                case "plugin" | "applet" | "floating-frame":
                    return markup.left_out("video, sound or embedded object", description)
                case "text-box" | "table":
                    return self.text([content])
        return ""

    def _spans(self, parent: Element, emphasis: Emphasis, font: str) -> Iterator[Span]:
        def own(text: str | None) -> Span:
            return Span(symbols.as_drawn(re.sub(r"[ \t\r\n]+", " ", text or ""), font), emphasis)

        yield own(parent.text)
        for element in parent:
            if element.tag == "span":
                style = element.get("style-name")
                inner = self._styles.emphasis("text", style, emphasis)
                yield from self._spans(element, inner, self._font("text", style) or font)
            elif element.tag == "a":
                address = element.get("href", "")
                yield from self._spans(
                    element, emphasis._replace(link="" if address.startswith("#") else address), font
                )
            elif element.tag in ("s", "tab", "line-break"):
                yield Span({"s": " ", "tab": "\t"}.get(element.tag, "\n") * _repeats(element, "c"), emphasis)
            elif (text := self._inline(element)) is not None:
                yield Span(text, Emphasis(link=emphasis.link))
            else:
                yield from self._spans(element, emphasis, font)
            yield own(element.tail)

    def _inline(self, element: Element) -> str | None:
        """What stands in a paragraph for an element, or None if that is just the text inside it."""
        if element.tag in _DRAWINGS:
            text = self._drawing(element)
            is_text_box = element.tag in _SHAPES or element.find("text-box") is not None
            return markup.note_if_any("text box", text) if is_text_box else text
        match element.tag:
            case "annotation":
                return self.comment(element)
            case "note":
                mark = f"[^{element.findtext('note-citation', '')}]"
                self.footnotes.append(f"{mark}: {self.text(element.findall('note-body'))}")
                return mark
            case "change" | "change-start" | "change-end":
                return self._change(element)
            case "fieldmark":
                return objects.form_field(element)
            case "ruby-text":
                return f"({''.join(element.itertext())})"
            case "number":
                return ""
        if not element.text and (formula := element.get("formula")) and element.get("display") != "none":
            return markup.note("field", formula)
        return self.fields.get(element.tag)

    def _change(self, mark: Element) -> str:
        if not (label := self._changes.label(mark)):
            return ""
        if mark.tag != "change":
            return f"[{label}: " if mark.tag == "change-start" else "]"
        outer, self._in_deletion = self._in_deletion, True
        text = self.text(self._changes.deleted_blocks(mark))
        self._in_deletion = outer
        return markup.note_if_any(label, text)

    def _font(self, family: str, style: str | None) -> str:
        return (self._styles.setting(family, style, "text-properties", "font-name") or "").rstrip("1")


def _repeats(element: Element, name: str) -> int:
    return min(integer(element.get(name), 1), _MAX_REPEATS)
