"""The slides of a PowerPoint presentation, with their notes and comments."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .. import markup
from ..archive import Archive, attribute, integer, is_true
from ..slides import OFF_SLIDE, Point
from .drawings import DrawingReader
from .parts import Part, children
from .pptx_places import shapes_off_slide

_TITLES = ("title", "ctrTitle")


def read(archive: Archive) -> Iterator[str]:
    presentation = Part.main(archive)
    people = [*presentation.related_xml("commentAuthors"), *presentation.related_xml("authors")]
    authors = {person.get("id"): person.get("name") for person in people}
    slides = [presentation.target(each.get("r:id")) for each in presentation.xml.iterfind("sldIdLst/sldId")]
    first_number = integer(presentation.xml.get("firstSlideNum"), 1)
    size = Point(*(integer(attribute(presentation.xml, "sldSz", key)) for key in ("cx", "cy")))
    templates: dict[str, Part] = {}
    for index, slide in enumerate(slides):
        heading = f"## Slide {index + 1} of {len(slides)}"
        if slide is None:
            yield f"{heading}\n{markup.left_out('a slide that is missing from the file')}"
            continue
        yield heading if is_true(slide.xml.get("show", "1")) else f"{heading} [hidden slide]"
        texts = _slide(slide, _layout_and_master(slide, templates), first_number + index, size)
        yield markup.paragraphs([*texts, *_notes(slide), *_comments(slide, authors)]) or "[empty slide]"


class _SlideReader(DrawingReader):
    """Reads a slide's shapes. Those that are placeholders take their bullets from the slide's layout and master."""

    def __init__(self, part: Part, templates: list[Part], number: int, size: Point) -> None:
        super().__init__(part)
        self._templates = templates
        self._number = number
        layout = templates[0].xml if templates else None
        trees = part.xml.iterfind("cSld/spTree")
        self._off_slide = {shape for tree in trees for shape in shapes_off_slide(tree, size, layout)}

    def text(self, element: Element, description: str = "") -> str:
        text = super().text(element, description)
        if element not in self._off_slide:
            return text
        if text.startswith("### ") and _role(element) in _TITLES:
            return f"### {markup.note(OFF_SLIDE, text.removeprefix('### '))}"
        return markup.note_if_any(OFF_SLIDE, text)

    def shape_text(self, shape: Element) -> str:
        styles = list(self._inherited_styles(shape))
        text = markup.lines(self.paragraphs(body, styles) for body in shape.iterfind("txBody"))
        return f"### {markup.one_line(text)}" if text and _role(shape) in _TITLES else text

    def field_text(self, field: Element) -> str:
        return str(self._number) if field.get("type") == "slidenum" else super().field_text(field)

    def _inherited_styles(self, shape: Element) -> Iterator[Element]:
        if not (role := _role(shape)) or not self._templates:
            return
        index = attribute(shape, "*/nvPr/ph", "idx")
        for candidate in self._templates[0].xml.iter("sp"):
            if _role(candidate) and attribute(candidate, "*/nvPr/ph", "idx") == index:
                yield from candidate.iterfind("txBody/lstStyle")
        if role in ("body", "obj"):
            yield from self._templates[-1].xml.iterfind("txStyles/bodyStyle")


def _role(shape: Element) -> str:
    """What kind of placeholder a shape is, or "" if it is none."""
    placeholder = shape.find("*/nvPr/ph")
    return "" if placeholder is None else placeholder.get("type", "obj")


def _shapes(part: Part) -> list[Element]:
    return [shape for tree in part.xml.iterfind("cSld/spTree") for shape in children(tree)]


def _layout_and_master(slide: Part, known: dict[str, Part]) -> list[Part]:
    layouts = [known.setdefault(each.name, each) for each in slide.related("slideLayout")]
    return layouts + [known.setdefault(each.name, each) for layout in layouts for each in layout.related("slideMaster")]


def _slide(slide: Part, templates: list[Part], number: int, size: Point) -> Iterator[str]:
    reader = _SlideReader(slide, templates, number, size)
    for shape in sorted(_shapes(slide), key=lambda each: _role(each) not in _TITLES):
        yield reader.text(shape)
    yield reader.note_on_shapes()
    if slide.xml.find("cSld/controls/*") is not None:
        yield markup.left_out("form controls")
    backgrounds = [each for part in (slide, *templates) for each in part.xml.iterfind("cSld/bg")]
    if backgrounds and backgrounds[0].find(".//blip") is not None:
        yield markup.note("background picture")
    for above, template in zip((slide, *templates), templates, strict=False):
        if not is_true(above.xml.get("showMasterSp", "1")):
            break
        reader = _SlideReader(template, [], number, size)
        shown = (reader.text(shape) for shape in _shapes(template) if not _role(shape))
        yield markup.note_if_any("from the layout", markup.lines(shown))


def _notes(slide: Part) -> Iterator[str]:
    for part in slide.related("notesSlide"):
        reader = DrawingReader(part)
        shapes = (shape for shape in _shapes(part) if _role(shape) not in ("sldImg", "sldNum", "dt"))
        yield markup.note_if_any("notes", markup.lines(map(reader.text, shapes)))


def _comments(slide: Part, authors: dict[str | None, str | None]) -> Iterator[str]:
    for part in slide.related("comments"):
        reader = DrawingReader(part)
        for comment in part.xml.iter():
            if comment.tag in ("cm", "reply"):
                label = markup.by(
                    "reply" if comment.tag == "reply" else "comment", authors.get(comment.get("authorId"))
                )
                yield markup.note(label, comment.findtext("text") or reader.shape_text(comment))
