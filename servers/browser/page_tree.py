"""Reading a page's accessibility tree, and adding what it lacks.

Playwright's tree has no canvases, does not say what can be dragged or has a context menu, joins the lines of a text
area, and shows passwords. The nodes that this module returns can have these keys besides Playwright's:

- `uses`: words such as "canvas" or "draggable". A node that has the key gets a ref, even if there is no word.
- `value`: exactly what a field holds, or the mask if that is a password.

`details.py` adds more.
"""

import asyncio
import contextlib
import os
from collections import defaultdict
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from playwright.async_api import Error, Page

from .details import FrameDetails, apply_details, match_details
from .outline import NAMED_BY_CONTENT, VALUE_ROLES, Node, all_nodes
from .page_scripts import FIND_DETAILS, MARK_ELEMENTS
from .passwords import MASK

Answer = TypeVar("Answer")

STUCK_SECONDS = 5.0
MAX_READINGS = 3  # of a page that moves while it is read
_DETAILS_MISSING = "[The page {}, so list numbers, table columns and marks on text may be missing. Use screenshot.]"
_VALUE = """field => {
  if (field.type === "password" || getComputedStyle(field).webkitTextSecurity !== "none")
    return {secret: field.value ?? field.innerText};
  if (field.isContentEditable) {
    const paragraphs = [...field.childNodes];  // innerText would put an empty line between each two
    const isPlain = paragraphs.every(each => each.localName === "p");
    return {value: (isPlain ? paragraphs.map(each => each.innerText.trimEnd()).join("\\n") : field.innerText).trim()};
  }
  if (field.matches("input, textarea")) return {value: field.value};
  if (field.role === "textbox") return {value: field.innerText};
  return {value: field.getAttribute("aria-valuetext") ?? field.getAttribute("aria-valuenow")};
}"""


class Mark(msgspec.Struct, rename="camel"):
    """An element that `scripts/mark_elements.js` has found."""

    box: tuple[int, int, int, int]
    role: str  # if it is known
    is_stand_in: bool  # whether it was given that role only to be in the tree
    uses: list[str]
    files: list[str]


class FrameMarks(msgspec.Struct, rename="camel"):
    """What that script returns for one frame."""

    document: float
    has_hidden_values: bool
    secrets: list[str]
    marks: list[Mark]


@dataclass
class PageTree:
    """The nodes of a page and its frames. A document is identified by the time at which it began to load."""

    nodes: list[Node | str]
    documents: dict[str, object]  # by the prefix that Playwright gives to the refs of a frame

    def document_of(self, playwright_ref: str) -> object:
        return self.documents[_frame_prefix(playwright_ref)]


async def read_tree(page: Page, earlier: PageTree) -> PageTree:
    details = await _ask_frames(page, FIND_DETAILS, FrameDetails)
    for _ in range(MAX_READINGS):
        frames = await _ask_frames(page, MARK_ELEMENTS, FrameMarks)
        needs_boxes = any(each.marks for each in frames) or any(each.details for each in details)
        tree = PageTree(await page.aria_snapshot_json(mode="ai", boxes=needs_boxes), {})
        for node in all_nodes(tree.nodes):
            if "ref" in node and (prefix := _frame_prefix(node["ref"])) not in tree.documents:
                tree.documents[prefix] = await _document_holding(page, node["ref"])
        outermost = next(iter(tree.documents.values()), None)
        is_inspected = outermost is None or any(each.document == outermost for each in details)
        if match_details(tree.nodes, details, tree.document_of) and is_inspected:
            break
        before, details = details, await _ask_frames(page, FIND_DETAILS, FrameDetails)
        if details == before:  # nothing has moved, so what was not found is not in the tree
            if not is_inspected:
                tree.nodes.insert(0, _DETAILS_MISSING.format("could not be inspected"))
            break
    else:
        tree.nodes.insert(0, _DETAILS_MISSING.format("kept moving"))
    if not _add_marks(tree, frames):
        _keep_earlier_marks(tree, earlier)
    await _add_values(page, tree, frames)
    apply_details(tree.nodes)
    return tree


async def _ask_frames(page: Page, script: str, answer_type: type[Answer]) -> list[Answer]:
    answers = []
    for answer in await in_each_frame(page, script):
        with contextlib.suppress(msgspec.DecodeError):  # the frame has failed, or has its own idea of JSON
            answers.append(msgspec.json.decode(str(answer), type=answer_type))
    return answers


async def in_each_frame(page: Page, script: str) -> list[object]:
    """What `script` returns in each frame, or None where it failed."""
    asked = (asyncio.wait_for(frame.evaluate(script), STUCK_SECONDS) for frame in page.frames if frame.url)
    return [
        None if isinstance(each, BaseException) else each
        for each in await asyncio.gather(*asked, return_exceptions=True)
    ]


def _frame_prefix(playwright_ref: str) -> str:
    return playwright_ref.rpartition("e")[0]


async def _document_holding(page: Page, playwright_ref: str) -> object:
    try:
        return await page.get_by_ref(playwright_ref).evaluate("() => performance.timeOrigin", timeout=2000)
    except Error:  # it has just gone, and nothing will be taken for it
        return os.urandom(8)


def _add_marks(tree: PageTree, frames: list[FrameMarks]) -> bool:
    """Match each mark to its node by its box, and return whether all were found.

    Two nodes with the same box are the same to the mouse, so it does no harm to take one for the other.
    """
    by_box: dict[object, list[Node]] = defaultdict(list)
    by_size: dict[object, list[Node]] = defaultdict(list)
    for node in all_nodes(tree.nodes):
        if "ref" in node and (box := node.get("box")):
            document = tree.document_of(node["ref"])
            by_box[document, box["x"], box["y"], box["width"], box["height"]].append(node)
            by_size[document, box["width"], box["height"]].append(node)
    is_complete = True
    for frame in frames:
        for mark in frame.marks:
            found = _node_for(mark, by_box[frame.document, *mark.box])
            if not found and mark.is_stand_in:  # it is moving, and few other nodes have that role
                found = _node_for(mark, by_size[frame.document, *mark.box[2:]])
            if found:
                found["uses"] = mark.uses
                found["role"] = "generic" if mark.is_stand_in else found["role"]
                found |= {"value": ", ".join(mark.files)} if mark.files else {}
            is_complete &= bool(found)
    return is_complete


def _node_for(mark: Mark, nodes: list[Node]) -> Node | None:
    free = [each for each in nodes if "uses" not in each]
    if mark.role:
        return next((each for each in free if each["role"] in mark.role.split()), None)
    return free[-1] if free else None


def _keep_earlier_marks(tree: PageTree, earlier: PageTree) -> None:
    """An item that is sliding to its new place has left its box, but must not lose its ref."""
    marked = {
        (earlier.document_of(each["ref"]), each["ref"]): each for each in all_nodes(earlier.nodes) if "uses" in each
    }
    for node in all_nodes(tree.nodes):
        if "ref" in node and "uses" not in node and (was := marked.get((tree.document_of(node["ref"]), node["ref"]))):
            node |= {"uses": was["uses"], "role": was["role"]}


async def _add_values(page: Page, tree: PageTree, frames: list[FrameMarks]) -> None:
    # A frame that was not inspected may have a password in it.
    is_unsure = not {each.document for each in frames}.issuperset(tree.documents.values())
    of_every_field = is_unsure or any(each.has_hidden_values for each in frames)
    secrets = {" ".join(secret.split()) for frame in frames for secret in frame.secrets}

    def is_wanted(node: Node) -> bool:
        if "text" in node:
            return of_every_field
        if node["role"] == "textbox":  # the tree has the text of inputs only
            return of_every_field or "children" in node
        return node["role"] in ("slider", "spinbutton")

    fields = [each for each in all_nodes(tree.nodes) if each["role"] in VALUE_ROLES and is_wanted(each)]
    for field, answer in zip(fields, await asyncio.gather(*(_read_value(page, each) for each in fields)), strict=True):
        if answer is None:
            answer = {"secret": field.get("text")} if is_unsure or field.get("text") in secrets else {}
        if secret := answer.get("secret"):
            _mask(tree.nodes, field, " ".join(secret.split()))
        elif answer.get("value") is not None:
            field["value"] = answer["value"]


async def _read_value(page: Page, field: Node) -> dict[str, str | None] | None:
    if "ref" in field:
        with contextlib.suppress(Error):
            answer: dict[str, str | None] = await page.get_by_ref(field["ref"]).evaluate(_VALUE, timeout=5000)
            return answer
    return None


def _mask(nodes: list[Node | str], field: Node, secret: str) -> bool:
    """Mask the field, and the names around it that are made from its value. Returns whether it is among `nodes`."""
    elements = [each for each in nodes if isinstance(each, dict)]
    holder = next((each for each in elements if each is field or _mask(each.get("children", []), field, secret)), None)
    if holder is None:
        return False
    field["value"] = field["text"] = MASK
    for node in elements:
        # A check box takes its name from a label, and the label can have the field in it.
        is_named_by_it = node["role"] in ("checkbox", "radio") or (node is holder and node["role"] in NAMED_BY_CONTENT)
        if secret and is_named_by_it and "name" in node:
            node["name"] = node["name"].replace(secret, MASK)
    return True
