"""Adding to the accessibility tree what a person sees and the tree does not say.

Text that is struck out or invisible is rewritten to say so. Nodes can also gain these keys:

- `marker`: the number that stands before it, such as "3." or "iv.".
- `notice`: a line to put before it, which says that only a part of its table or list is in the page.
- `sort`: the direction in which its column is sorted.
- `invisible`: on a control that is fully transparent.
"""

from collections import defaultdict
from collections.abc import Callable

import msgspec

from .outline import NAMED_BY_CONTENT, VALUE_ROLES, Node, all_nodes, is_control, text_of
from .tables import arrange_table

INVISIBLE = "[invisible: {}]"
STRUCK = "~~{}~~"


class Detail(msgspec.Struct, rename="camel"):
    """What `scripts/find_details.js` has found out about one element."""

    box: tuple[int, int, int, int]
    role: str  # those that its node may have, if they are known
    twins_before: int  # how many earlier elements have the same role and box
    stands_for: str  # the role to give back to an element that was given another, only to be in the tree
    is_struck: bool | None = None  # None if it is as its parent
    is_invisible: bool | None = None
    marker: str = ""
    notice: str = ""
    sort: str = ""
    needs_ref: bool = False
    position: int = 0  # of a row or item on the screen, from 1
    columns: list[int] | None = None  # of a row's cells
    fillers: dict[int, str] = {}  # the texts for a row's other columns


class FrameDetails(msgspec.Struct):
    """What that script returns for one frame."""

    document: float
    details: list[Detail]


def match_details(nodes: list[Node | str], frames: list[FrameDetails], document_of: Callable[[str], object]) -> bool:
    """Give each node its `detail`, which is found by its box. Returns whether every detail has found its node."""
    by_box: dict[object, list[Node]] = defaultdict(list)

    def index(nodes: list[Node | str]) -> None:
        """`nodes` are those of one frame."""
        own, pending = [], nodes[::-1]
        while pending:
            if isinstance(node := pending.pop(), dict):
                own.append(node)
                if node["role"] == "iframe":
                    index(node.get("children", []))
                else:
                    pending += node.get("children", [])[::-1]
        document = next((document_of(each["ref"]) for each in own if "ref" in each), None)
        for node in own:
            if box := node.get("box"):
                by_box[document, box["x"], box["y"], box["width"], box["height"]].append(node)

    index(nodes)
    is_complete = True
    for frame in frames:
        for detail in frame.details:
            there = by_box[frame.document, *detail.box]
            found = [each for each in there if each["role"] in detail.role.split()] if detail.role else there[::-1]
            if detail.twins_before < len(found):
                found[detail.twins_before]["detail"] = detail
            else:
                is_complete = False
    return is_complete


def apply_details(nodes: list[Node | str]) -> None:
    for node in all_nodes(nodes):
        if detail := node.get("detail"):
            node |= {key: value for key in ("marker", "notice", "sort") if (value := getattr(detail, key))}
            if detail.stands_for:
                is_used = "uses" in node or "cursor" in node
                node["role"] = "generic" if is_used else detail.stands_for
            if detail.needs_ref and "ref" in node:
                node.setdefault("uses", [])
    for node in all_nodes(nodes):
        if node["role"] in ("table", "grid", "treegrid"):
            arrange_table(node)
        elif "children" in node:
            _order_items(node["children"])
    for each in nodes:
        if isinstance(each, dict):
            _mark_styles(each, is_struck=False, is_invisible=False)


def without_invisible(nodes: list[Node | str]) -> list[Node | str]:
    shown = [each for each in nodes if isinstance(each, str) or not each.get("is_invisible")]
    return [
        each if isinstance(each, str) else {**each, "children": without_invisible(each.get("children", []))}
        for each in shown
    ]


def _order_items(siblings: list[Node | str]) -> None:
    items = {
        place: each
        for place, each in enumerate(siblings)
        if isinstance(each, dict) and each["role"] != "row" and "detail" in each and each["detail"].position
    }
    for place, item in zip(items, sorted(items.values(), key=lambda each: each["detail"].position), strict=True):
        siblings[place] = item


def _mark_styles(node: Node, *, is_struck: bool, is_invisible: bool) -> bool:
    """Rewrite the texts in a node that are struck out or invisible. Returns whether there were any."""
    if (detail := node.get("detail")) and detail.is_struck is not None:
        is_struck, is_invisible = detail.is_struck, detail.is_invisible
    is_struck = is_struck or node["role"] == "deletion"
    node["is_invisible"] = is_invisible
    if is_invisible and (is_control(node) or node["role"] == "img"):
        node["invisible"], is_invisible = True, False
    if node["role"] in VALUE_ROLES:
        return False

    def marked(text: str) -> str:
        text = STRUCK.format(text) if is_struck else text
        return INVISIBLE.format(text) if is_invisible else text

    children = node.get("children", [])
    is_named_by_content = node["role"] in NAMED_BY_CONTENT and "name" in node
    repeats_content = is_named_by_content and _squeezed(node["name"]) == _squeezed(text_of(children))
    has_marks = is_struck or is_invisible
    for place, child in enumerate(children):
        if isinstance(child, str):
            children[place] = marked(child)
        else:
            has_marks |= _mark_styles(child, is_struck=is_struck, is_invisible=is_invisible)
    if "text" in node:
        node["text"] = marked(node["text"])
    if has_marks and repeats_content:
        del node["name"]  # so that the marked content is shown in its place
    elif is_named_by_content:
        node["name"] = marked(node["name"])
    return has_marks


def _squeezed(text: str) -> str:
    return "".join(text.split())
