"""Reading a page's accessibility tree, and adding what it lacks.

Playwright's tree has no canvases, does not say what can be dragged or has a context menu, joins the lines of a text
area, and shows passwords. The nodes that this module returns can have these keys besides Playwright's:

- `uses`: words such as "canvas" or "draggable". A node that has the key gets a ref, even if there is no word.
- `value`: exactly what a field holds, or the mask if that is a password.
"""

import asyncio
import contextlib
import json
import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from playwright.async_api import Error, Page

from .outline import VALUE_ROLES, Node, all_nodes
from .page_scripts import MARK_ELEMENTS
from .passwords import MASK

STUCK_SECONDS = 5.0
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


@dataclass
class PageTree:
    """The nodes of a page and its frames. A document is identified by the time at which it began to load."""

    nodes: list[Node | str]
    documents: dict[str, object]  # by the prefix that Playwright gives to the refs of a frame

    def document_of(self, playwright_ref: str) -> object:
        return self.documents[_frame_prefix(playwright_ref)]


async def read_tree(page: Page) -> PageTree:
    answers = await in_each_frame(page, MARK_ELEMENTS)
    frames = [json.loads(each) for each in answers if isinstance(each, str)]
    marks = [(frame["document"], mark) for frame in frames for mark in frame["marks"]]
    tree = PageTree(await page.aria_snapshot_json(mode="ai", boxes=bool(marks)), {})
    for node in all_nodes(tree.nodes):
        if "ref" in node and (prefix := _frame_prefix(node["ref"])) not in tree.documents:
            tree.documents[prefix] = await _document_holding(page, node["ref"])
    _add_marks(tree, marks)
    is_unsure = len(frames) < len(answers)  # a frame that did not answer may have a password in it
    await _add_values(page, tree, of_every_field=is_unsure or any(each["hasHiddenValues"] for each in frames))
    return tree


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


def _add_marks(tree: PageTree, marks: list[tuple[object, dict[str, Any]]]) -> None:
    """A mark is matched to its node by its box. Nodes with the same box are the same to the mouse."""
    by_box: dict[object, list[Node]] = defaultdict(list)
    for node in all_nodes(tree.nodes):
        if "ref" in node and (box := node.get("box")):
            by_box[tree.document_of(node["ref"]), box["x"], box["y"], box["width"], box["height"]].append(node)
    for document, mark in marks:
        found = [each for each in by_box[document, *mark["box"]] if "uses" not in each]
        if mark["role"]:
            found = [each for each in found if each["role"] in mark["role"].split()]
        if not found:
            continue
        node = found[0 if mark["role"] else -1]
        node["uses"] = mark["uses"]
        if mark["isStandIn"]:
            node["role"] = "generic"
        if mark["files"]:
            node["value"] = ", ".join(mark["files"])


async def _add_values(page: Page, tree: PageTree, *, of_every_field: bool) -> None:
    def is_wanted(node: Node) -> bool:
        if "text" in node:
            return of_every_field
        if node["role"] == "textbox":  # the tree has the text of inputs only
            return of_every_field or "children" in node
        return node["role"] in ("slider", "spinbutton")

    fields = [each for each in all_nodes(tree.nodes) if each["role"] in VALUE_ROLES and is_wanted(each)]
    for field, answer in zip(fields, await asyncio.gather(*(_read_value(page, each) for each in fields)), strict=True):
        if secret := answer.get("secret"):
            _mask(tree.nodes, field, " ".join(secret.split()))
        elif answer.get("value") is not None:
            field["value"] = answer["value"]


async def _read_value(page: Page, field: Node) -> dict[str, str | None]:
    if "ref" in field:
        with contextlib.suppress(Error):
            answer: dict[str, str | None] = await page.get_by_ref(field["ref"]).evaluate(_VALUE, timeout=5000)
            return answer
    return {"secret": field.get("text")}  # there is no telling whether it is a password


def _mask(nodes: list[Node | str], field: Node, secret: str) -> bool:
    """Mask the field, and the names of the nodes around it, which can include its value. Returns whether it is here."""
    for node in nodes:
        if node is field:
            field["value"] = field["text"] = MASK
            return True
        if isinstance(node, dict) and _mask(node.get("children", []), field, secret):
            if secret and "name" in node:
                node["name"] = node["name"].replace(secret, MASK)
            return True
    return False
