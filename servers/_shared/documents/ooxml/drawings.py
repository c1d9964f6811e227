"""Shapes, pictures, tables, charts and SmartArt, which Word, Excel and PowerPoint store in the same way."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from .. import markup, symbols
from ..archive import attribute, integer, is_true
from ..cell_formats import FormatOfCells, no_format
from ..counters import ListCounter, numeral
from ..markup import Emphasis, Span
from .charts import chart
from .equations import equation
from .parts import Part, children

_SHAPES = ("sp", "cxnSp", "wsp")
_NUMBER_STYLES = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
_NUMBER_MARKS = {"ParenBoth": "({})", "ParenR": "{})", "Plain": "{}"}


class DrawingReader:
    """Gives the text of the drawings in one part. It looks inside every element that it does not know."""

    def __init__(self, part: Part, format_of_cells: FormatOfCells = no_format) -> None:
        self.part = part
        self._format_of_cells = format_of_cells
        self._shapes_without_text = 0

    def text(self, element: Element, description: str = "") -> str:
        """`description` is the alternative text of whatever holds the element."""
        properties = next((each for path in ("docPr", "cNvPr", "*/cNvPr") for each in element.findall(path)), None)
        if properties is None or element.tag.endswith("Anchor"):
            return self._content(element, description)
        own_description = markup.one_line(f"{properties.get('title', '')} {properties.get('descr', '')}")
        text = self._content(element, own_description or description)
        if address := self.part.address(attribute(properties, "hlinkClick", "r:id")):
            text = f"{text} {markup.note('link', address)}"
        return markup.note_if_any("hidden", text) if is_true(properties.get("hidden")) else text

    def note_on_shapes(self) -> str:
        """One note for all the lines, arrows and other shapes without text that have been read."""
        return markup.shapes_left_out(self._shapes_without_text)

    def shape_text(self, shape: Element) -> str:
        """The text of one shape. Word and PowerPoint each add to this."""
        return markup.lines(self.paragraphs(body) for body in shape.iterfind("txBody"))

    def field_text(self, field: Element) -> str:
        return field.findtext("t", "")

    def paragraphs(self, body: Element, inherited: Sequence[Element] = ()) -> str:
        """`inherited` are the list styles that apply where the text has none of its own, nearest first."""
        counter = ListCounter()
        lines = []
        for paragraph in body.iterfind("p"):
            if text := markup.join_spans(self._spans(paragraph)).strip():
                level = integer(attribute(paragraph, "pPr", "lvl"))
                styles = [*body.findall("lstStyle"), *inherited]
                settings = paragraph.findall("pPr/*")
                settings += [each for style in styles for each in style.findall(f"lvl{level + 1}pPr/*")]
                lines.append(markup.list_item(level, _list_label(settings, level, counter), text))
        return "\n".join(lines)

    def _content(self, element: Element, description: str) -> str:
        if element.tag in _SHAPES:
            return self._shape(element, description)
        match element.tag:
            case "pic":
                is_media = any(each.tag in ("videoFile", "audioFile", "media") for each in element.iter())
                return (
                    markup.left_out("video or sound", description) if is_media else markup.note("picture", description)
                )
            case "graphicData":
                return self._graphic(element, description)
            case "contentPart":
                return markup.left_out("handwriting", description)
            case "t":
                return element.text or ""
        return markup.lines(self.text(child, description) for child in children(element))

    def _shape(self, shape: Element, description: str) -> str:
        text = self.shape_text(shape)
        if shape.find("spPr/blipFill") is not None and shape.find(".//oMath") is None:
            return markup.lines([markup.note("picture", description), text])
        if not text and shape.find("*/nvPr/ph") is None:  # An empty placeholder is not shown.
            if description:
                return markup.note("shape", description)
            self._shapes_without_text += 1
        return text

    def _graphic(self, graphic: Element, description: str) -> str:
        kind = graphic.get("uri", "").rpartition("/")[2]
        if kind in ("chart", "chartex") and (part := self.part.target(attribute(graphic, "chart", "r:id"))):
            return chart(part, self._format_of_cells)
        if kind == "diagram" and (part := self.part.target(attribute(graphic, "relIds", "r:dm"))):
            return markup.note("SmartArt", self._smart_art(part.xml))
        if kind == "table":
            return markup.table([self._cell(cell) for cell in row.iterfind("tc")] for row in graphic.iter("tr"))
        if kind == "ole":
            return markup.left_out("embedded object", f"{attribute(graphic, './/oleObj', 'progId')} {description}")
        text = markup.lines(self.text(child, description) for child in children(graphic))
        return text if text or kind.startswith("wordprocessing") else markup.left_out(kind or "object", description)

    def _cell(self, cell: Element) -> str:
        if is_true(cell.get("hMerge")):
            return markup.MERGED_LEFT
        if is_true(cell.get("vMerge")):
            return markup.MERGED_UP
        return markup.lines(self.paragraphs(body) for body in cell.iterfind("txBody"))

    def _smart_art(self, data: Element) -> str:
        """The diagram's texts, as the outline in which they are edited."""
        texts = {each.get("modelId"): markup.lines(map(self.paragraphs, each.findall("t"))) for each in data.iter("pt")}
        links = [each for each in data.iter("cxn") if each.get("type", "parOf") == "parOf"]
        below: dict[str | None, list[str | None]] = {}
        for link in sorted(links, key=lambda each: integer(each.get("srcOrd"))):
            below.setdefault(link.get("srcId"), []).append(link.get("destId"))

        def outline(point: str | None, level: int) -> Iterator[str]:
            if text := texts.pop(point, ""):
                yield markup.list_item(level, "-", markup.one_line(text))
            for child in below.pop(point, ()):
                yield from outline(child, level + bool(text))

        starts = [attribute(data, ".//pt[@type='doc']", "modelId"), *texts]
        return "\n".join(line for point in starts for line in outline(point, 0))

    def _spans(self, element: Element) -> Iterator[Span]:
        for child in children(element):
            if child.tag in ("r", "fld"):
                text = self.field_text(child) if child.tag == "fld" else child.findtext("t", "")
                yield Span(_as_drawn(text, child), self._emphasis(child))
            elif child.tag == "br":
                yield Span("\n")
            elif child.tag == "oMath":
                yield Span(markup.note("equation", equation(child)))
            else:
                yield from self._spans(child)

    def _emphasis(self, run: Element) -> Emphasis:
        baseline = integer(attribute(run, "rPr", "baseline").rstrip("%"))
        return Emphasis(
            struck=attribute(run, "rPr", "strike") not in ("", "noStrike"),
            highlighted=run.find("rPr/highlight") is not None,
            raised=baseline > 0,
            lowered=baseline < 0,
            link=self.part.address(attribute(run, "rPr/hlinkClick", "r:id")),
        )


def _as_drawn(text: str, run: Element) -> str:
    font, symbol_font = attribute(run, "rPr/latin", "typeface"), attribute(run, "rPr/sym", "typeface")
    if not symbol_font:
        return symbols.as_drawn(text, font)
    return "".join(symbols.as_drawn(each, symbol_font if symbols.is_private(each) else font) for each in text)


def _list_label(settings: list[Element], level: int, counter: ListCounter) -> str:
    bullet = next((each for each in settings if each.tag in ("buNone", "buChar", "buBlip", "buAutoNum")), None)
    if bullet is None or bullet.tag != "buAutoNum":
        counter.end(level)
        font = next((each.get("typeface", "") for each in settings if each.tag == "buFont"), "")
        return "" if bullet is None or bullet.tag == "buNone" else symbols.bullet(bullet.get("char", ""), font)
    kind = bullet.get("type", "")  # such as "alphaLcParenR"
    number = numeral(counter.advance(level, integer(bullet.get("startAt"), 1)), _NUMBER_STYLES.get(kind[:7], "1"))
    return _NUMBER_MARKS.get(re.sub(r".*?(?=Paren|Plain)", "", kind), "{}.").format(number)
