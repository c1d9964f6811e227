"""The styles and automatic numbers of a Word document."""

import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .. import symbols
from ..archive import attribute, integer, is_true, points
from ..counters import ListCounter, numeral

NUMBER_STYLES = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I", "decimalZero": "01"}


class Styles:
    """Finds a paragraph's or a run's properties, which may be its own or come from a chain of styles."""

    def __init__(self, root: Element) -> None:
        self._styles = {style.get("styleId", ""): style for style in root.iterfind("style")}

    def chain(self, style_id: str) -> list[Element]:
        """A style and those that it is based on, nearest first."""
        chain: list[Element] = []
        while style_id and (style := self._styles.get(style_id)) is not None and style not in chain:
            chain.append(style)
            style_id = attribute(style, "basedOn")
        return chain

    def of_paragraph(self, paragraph: Element) -> list[Element]:
        return [paragraph, *self.chain(attribute(paragraph, "pPr/pStyle"))]

    def of_run(self, run: Element) -> list[Element]:
        return [run, *self.chain(attribute(run, "rPr/rStyle"))]


def setting(sources: list[Element], path: str, name: str = "val") -> str:
    """The nearest value of a property."""
    return next(filter(None, (attribute(source, path, name) for source in sources)), "")


def is_on(sources: list[Element], path: str) -> bool:
    """The nearest value of a property that is on when it is present, unless it says otherwise."""
    for source in sources:
        if (found := source.find(path)) is not None:
            return is_true(found.get("val", "1"))
    return False


def position(sources: list[Element]) -> float:
    """How many points a run is above the line. The number is of half-points, unless it has a unit."""
    text = setting(sources, "rPr/position")
    return integer(text) / 2 or points(text) or 0


def heading_level(sources: list[Element]) -> int:
    """From 1 for a main heading, or 0 for ordinary text."""
    for source in sources:
        name = attribute(source, "name") or attribute(source, "pPr/pStyle")
        if outline := attribute(source, "pPr/outlineLvl"):
            return (integer(outline) + 1) % 10  # Level 9 is ordinary text.
        if found := re.fullmatch(r"(?i)heading ?([1-9])|title", name):
            return integer(found[1], 1)
    return 0


class Numbering:
    """Counts numbered paragraphs in the order in which they are read, and gives each its label."""

    def __init__(self, root: Element, styles: Styles) -> None:
        self._lists = {each.get("numId"): each for each in root.iterfind("num")}
        self._definitions = {each.get("abstractNumId"): each for each in root.iterfind("abstractNum")}
        self._styles = styles
        self._counters: dict[Element, ListCounter] = defaultdict(ListCounter)  # Lists with one definition count on.
        self._started: set[tuple[Element, int]] = set()

    def next_label(self, sources: list[Element]) -> tuple[int, str]:
        """The level and label of the paragraph with these properties. The label is "" if it is not in a list."""
        instance = self._lists.get(setting(sources, "pPr/numPr/numId"))
        if instance is None or (definition := self._definition(instance)) is None:
            return 0, ""
        levels = {integer(each.get("ilvl")): each for each in (*definition.iter("lvl"), *instance.iter("lvl"))}
        level = next(_stated_levels(sources, levels), 0)
        if (settings := levels.get(level)) is None:
            return level, "-"
        counter = self._counters[definition]
        restart = attribute(instance, f"lvlOverride[@ilvl='{level}']/startOverride")
        is_restart = bool(restart) and (instance, level) not in self._started
        self._started.add((instance, level))
        for above in range(min(level, 9)):
            counter.numbers.setdefault(above, integer(attribute(levels.get(above), "start"), 1))
        kept = {other: n for other, n in counter.numbers.items() if attribute(levels.get(other), "lvlRestart") == "0"}
        counter.advance(level, integer(restart or attribute(settings, "start")), is_restart)
        counter.numbers = kept | counter.numbers
        return level, _label(settings, levels, counter)

    def _definition(self, instance: Element) -> Element | None:
        definition = self._definitions.get(attribute(instance, "abstractNumId"))
        if list_style := attribute(definition, "numStyleLink"):
            linked = self._lists.get(setting(self._styles.chain(list_style), "pPr/numPr/numId"))
            return self._definitions.get(attribute(linked, "abstractNumId"))
        return definition


def _stated_levels(sources: list[Element], levels: dict[int, Element]) -> Iterator[int]:
    for source in sources:
        if own := attribute(source, "pPr/numPr/ilvl"):
            yield integer(own)
        yield from (level for level, each in levels.items() if attribute(each, "pStyle") == source.get("styleId"))


def _label(settings: Element, levels: dict[int, Element], counter: ListCounter) -> str:
    def number(placeholder: re.Match[str]) -> str:
        level = int(placeholder[1]) - 1
        kind = attribute(levels.get(level), ".//numFmt")
        style = "1" if is_on([settings], "isLgl") else NUMBER_STYLES.get(kind, "1")
        return "" if kind == "none" else numeral(counter.numbers.get(level, 1), style)

    pattern = attribute(settings, "lvlText")  # such as "%1.%2"
    if attribute(settings, "numFmt") == "bullet":
        return symbols.bullet(pattern, attribute(settings, "rPr/rFonts", "ascii"))
    return re.sub(r"%(\d)", number, pattern).strip()
