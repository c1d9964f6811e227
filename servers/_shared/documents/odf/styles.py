"""The styles and automatic numbers of an OpenDocument file."""

import posixpath
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .. import symbols
from ..archive import Archive, attribute, integer
from ..counters import ListCounter, numeral
from ..markup import Emphasis
from .number_styles import NUMBER_STYLES, format_code


class Styles:
    """The named styles, list styles and master pages of a file."""

    def __init__(self, archive: Archive, folder: str = "") -> None:
        """`folder` is that of an embedded object, which has styles of its own."""
        name = posixpath.join(folder, "styles.xml")
        root = archive.xml(name) if name in archive else Element("missing")
        self.page_layouts = {each.get("name"): each for each in root.iter("page-layout")}
        self.master_pages = {each.get("name", ""): each for each in root.iter("master-page")}
        self.outline = root.find("styles/outline-style")
        self.lists: dict[str | None, Element] = {}
        self._styles: dict[tuple[str | None, str | None], Element] = {}
        self._number_styles: dict[str | None, Element] = {}
        self.add(root)

    def add(self, parent: Element) -> None:
        self._styles |= {(each.get("family"), each.get("name")): each for each in parent.iter("style")}
        self.lists |= {each.get("name", ""): each for each in parent.iter("list-style")}
        self._number_styles |= {each.get("name", ""): each for tag in NUMBER_STYLES for each in parent.iter(tag)}

    def number_format(self, family: str, name: str | None) -> str:
        """A style's number format as an Excel code, or "" if it has only the general one."""
        style = self._number_styles.get(self.setting(family, name, ".", "data-style-name"))
        if style is None:
            return ""
        if (rule := style.find("map")) is None:
            return format_code(style)
        # A format with several sections is stored as the last one, with rules that lead to the others.
        is_for_positive = rule.get("condition") in ("value()>=0", "value()>0")
        first = self._number_styles.get(rule.get("apply-style-name"))
        return format_code(first) if is_for_positive and first is not None else ""

    def setting(self, family: str, name: str | None, path: str, key: str) -> str | None:
        """A property of a style, or of the nearest of its parents that has it."""
        for style in self._chain(family, name):
            if (found := style.find(path)) is not None and key in found.attrib:
                return found.get(key)
        return None

    def emphasis(self, family: str, name: str | None, outer: Emphasis) -> Emphasis:
        """The emphasis of the text around, with the changes that a style makes to it."""

        def text(key: str) -> str:
            return self.setting(family, name, "text-properties", key) or ""

        position = text("text-position").partition(" ")[0]  # "super", "sub" or a percentage
        is_moved = bool(re.search("[1-9]", position))
        # Calc leaves out the style of the line if it is the usual one.
        line = text("text-line-through-style") or text("text-line-through-type")
        return outer._replace(
            bold=outer.bold or (family == "text" and text("font-weight") == "bold"),
            italic=outer.italic or (family == "text" and text("font-style") == "italic"),
            struck=line != "none" if line else outer.struck,
            highlighted=outer.highlighted or text("background-color") not in ("", "transparent", "#ffffff"),
            raised=position == "super" or (is_moved and position[0] != "-") if position else outer.raised,
            lowered=position == "sub" or (is_moved and position[0] == "-") if position else outer.lowered,
            hidden=outer.hidden or text("display") == "none",
        )

    def margins(self, names: list[str | None], kind: str) -> Iterator[Element]:
        """The headers, or footers, that these master pages and the pages that follow them show."""
        names = [
            *names,
            *(self.master_pages[name].get("next-style-name") for name in names if name in self.master_pages),
        ]
        for name, page in self.master_pages.items():
            if name in names:
                yield from (each for each in page if each.tag.startswith(kind) and each.get("display") != "false")

    def _chain(self, family: str, name: str | None) -> list[Element]:
        chain: list[Element] = []
        while name and (style := self._styles.get((family, name))) is not None and style not in chain:
            chain.append(style)
            name = style.get("parent-style-name")
        return chain


def next_label(list_style: Element | None, level: int, counter: ListCounter, start: str | None = None) -> str:
    """Count an item at a level, from 0, and return its label. `start` is a number that the item has of its own."""
    levels = {integer(each.get("level")) - 1: each for each in ([] if list_style is None else list_style)}
    settings = levels.get(level, Element("missing"))
    counter.advance(level, integer(start or settings.get("start-value"), 1), restart=start is not None)
    if settings.tag not in ("list-level-style-number", "outline-level-style"):
        font = attribute(settings, "text-properties", "font-name") or attribute(
            settings, "text-properties", "font-family"
        )
        return symbols.bullet(settings.get("bullet-char", ""), font)
    shown = range(max(level + 1 - integer(settings.get("display-levels"), 1), 0), level + 1)
    formats = {each: attribute(levels.get(each), ".", "num-format").partition(",")[0] for each in shown}
    numbers = ".".join(numeral(counter.numbers.get(each, 1), style) for each, style in formats.items() if style)
    return f"{settings.get('num-prefix', '')}{numbers}{settings.get('num-suffix', '')}".strip()
