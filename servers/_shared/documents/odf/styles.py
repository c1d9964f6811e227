"""The styles and automatic numbers of an OpenDocument file."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .. import symbols
from ..archive import Archive, attribute, integer
from ..counters import ListCounter, numeral
from ..markup import Emphasis


class Styles:
    """The named styles, list styles and master pages of a file."""

    def __init__(self, archive: Archive) -> None:
        root = archive.xml("styles.xml") if "styles.xml" in archive else Element("missing")
        self.master_pages = {each.get("name", ""): each for each in root.iter("master-page")}
        self.outline = root.find("styles/outline-style")
        self.lists: dict[str | None, Element] = {}
        self._styles: dict[tuple[str | None, str | None], Element] = {}
        self.add(root)

    def add(self, parent: Element) -> None:
        self._styles |= {(each.get("family"), each.get("name")): each for each in parent.iter("style")}
        self.lists |= {each.get("name", ""): each for each in parent.iter("list-style")}

    def setting(self, family: str, name: str | None, path: str, key: str) -> str | None:
        """A property of a style, or of the nearest of its parents that has it."""
        for style in self._chain(family, name):
            if (found := style.find(path)) is not None and key in found.attrib:
                return found.get(key)
        return None

    def emphasis(self, family: str, name: str | None, outer: Emphasis) -> Emphasis:
        """What a style adds to the emphasis of the text around it."""

        def text(key: str) -> str:
            return self.setting(family, name, "text-properties", key) or ""

        position = text("text-position").partition(" ")[0]
        return outer._replace(
            bold=outer.bold or (family == "text" and text("font-weight") == "bold"),
            italic=outer.italic or (family == "text" and text("font-style") == "italic"),
            struck=outer.struck or text("text-line-through-style") not in ("", "none"),
            highlighted=outer.highlighted or text("background-color") not in ("", "transparent", "#ffffff"),
            raised=outer.raised or position == "super" or integer(position.rstrip("%")) > 0,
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
