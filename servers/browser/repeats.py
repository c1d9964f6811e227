"""Finding the parts that a page shares with earlier pages of its site, such as a header or a sidebar."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import urljoin, urlsplit

from .outline import Node, all_nodes, text_of

MIN_CHARS = 80  # a shorter part costs less than the notice that it was left out
MAX_REMEMBERED = 500
FORGET_SECONDS = 900.0  # after a pause, the reader may be another conversation
_LANDMARKS = ("banner", "navigation", "complementary", "contentinfo", "search")
_CONTENT = ("main", "article", "dialog", "alertdialog", "alert", "status")
_REF = re.compile(r"\[(e\d+)]")

Render: TypeAlias = Callable[[list[Node | str]], list[str]]


@dataclass
class Region:
    """A landmark or a block of links, with its place in the outline."""

    name: str
    lines: range
    refs: list[str]
    signature: object  # equal for regions of one site that read the same and link to the same addresses


class RepeatedRegions:
    """Remembers the regions that a tab has shown, with the refs that they had."""

    def __init__(self) -> None:
        self._refs: dict[object, list[str]] = {}
        self._last_shown = 0.0

    def remember(self, regions: list[Region]) -> None:
        self._refs |= {each.signature: each.refs for each in regions}
        self._refs = dict(list(self._refs.items())[-MAX_REMEMBERED:])
        self._last_shown = time.monotonic()

    def forget(self) -> None:
        self._refs = {}

    def find(self, regions: list[Region]) -> tuple[list[Region], dict[str, str]]:
        """The outermost of the regions that were shown before, and for each ref in them, the ref that it had then."""
        if time.monotonic() > self._last_shown + FORGET_SECONDS:
            self.forget()
        repeated: list[Region] = []
        earlier_refs: dict[str, str] = {}
        for region in regions:
            earlier = self._refs.get(region.signature)
            is_inside_last = bool(repeated) and region.lines.start in repeated[-1].lines
            if earlier is not None and not is_inside_last and set(earlier).isdisjoint(earlier_refs.values()):
                repeated.append(region)
                earlier_refs |= zip(region.refs, earlier, strict=True)
        return repeated, earlier_refs


def find_regions(nodes: list[Node | str], lines: list[str], url: str, render: Render) -> list[Region]:
    """The regions of a page, in order, each before those inside it. `lines` is what `render` makes of `nodes`."""
    stripped = [each.strip() for each in lines]
    regions: list[Region] = []
    for node in _candidates(nodes):
        own = [each.strip() for each in render([node])]
        text = "\n".join(own)
        start = _index_of(own, stripped, regions[-1].lines.start if regions else 0) if len(text) >= MIN_CHARS else None
        if start is not None:
            links = [each["url"] for each in all_nodes([node]) if "url" in each]
            targets = tuple(each if each.startswith("#") else _absolute(url, each) for each in links)
            signature = urlsplit(url)[:2], _REF.sub("[]", text), targets
            regions.append(Region(_name(node), range(start, start + len(own)), _REF.findall(text), signature))
    return regions


def describe(regions: list[Region]) -> str:
    names = ", ".join(dict.fromkeys(each.name for each in regions))
    return f"[Not repeated, same refs as before: {names}. snapshot shows all]"


def _candidates(nodes: list[Node | str], *, is_content: bool = False) -> Iterator[Node]:
    for node in nodes:
        if isinstance(node, dict) and node["role"] != "iframe":
            is_landmark = node["role"] in _LANDMARKS
            if (is_landmark or (not is_content and _is_mostly_links(node))) and not _holds_content(node):
                yield node
            is_inside_content = not is_landmark and (is_content or node["role"] in _CONTENT)
            yield from _candidates(node.get("children", []), is_content=is_inside_content)


def _is_mostly_links(node: Node) -> bool:
    """Many sites have no landmarks, and their menus are plain lists."""
    if node["role"] not in ("generic", "list", "table", "menubar"):
        return False
    links: list[Node | str] = [each for each in all_nodes([node]) if each["role"] == "link"]
    has_title = any(each["role"] == "heading" and each.get("level") == 1 for each in all_nodes([node]))
    return len(links) >= 3 and not has_title and 2 * len(text_of(links)) > len(text_of([node]))


def _holds_content(node: Node) -> bool:
    """A message such as "Saved" is news each time that it appears."""
    return any(each["role"] in _CONTENT and text_of([each]) for each in all_nodes([node]))


def _index_of(wanted: list[str], lines: list[str], start: int) -> int | None:
    places = (index for index in range(start, len(lines)) if lines[index] == wanted[0])
    return next((index for index in places if lines[index : index + len(wanted)] == wanted), None)


def _absolute(base: str, link: str) -> str:
    try:
        return urljoin(base, link)
    except ValueError:
        return link


def _name(node: Node) -> str:
    if node["role"] in _LANDMARKS:
        return f'{node["role"]} "{node["name"][:40]}"' if node.get("name") else str(node["role"])
    first = next(each for each in all_nodes([node]) if each["role"] == "link")
    return f'the links from "{text_of([first])[:40]}"'
