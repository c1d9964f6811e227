"""Rendering Playwright's accessibility tree as a short text outline."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Node: TypeAlias = dict[str, Any]

MAX_LINE_CHARS = 600
MAX_OPTIONS = 25
MAX_VALUE_CHARS = 800
VALUE_ROLES = ("textbox", "searchbox", "spinbutton", "slider", "combobox")
CELL_ROLES = ("cell", "gridcell", "rowheader", "columnheader")
NAMED_BY_CONTENT = (
    *("button", "link", "heading", "row", *CELL_ROLES, "option", "tab", "switch"),
    *("menuitem", "menuitemcheckbox", "menuitemradio", "treeitem", "tooltip"),
)
_CONTROLS = frozenset(
    "button checkbox combobox link listbox menuitem menuitemcheckbox menuitemradio option radio searchbox slider "  # noqa: SIM905
    "spinbutton switch tab textbox treeitem".split()
)
_INLINE = frozenset("code deletion emphasis insertion mark strong subscript superscript text time".split())  # noqa: SIM905
# These say nothing that their content does not.
_PLAIN = _INLINE | frozenset(
    "blockquote caption cell columnheader definition generic gridcell group list listitem none paragraph "  # noqa: SIM905
    "presentation row rowgroup rowheader separator term".split()
)
_STATES = ("checked", "pressed", "selected", "expanded", "disabled", "invalid", "invisible")
_VALUE_OR_SPACES = re.compile(r'(= "(?:[^"\\]|\\.)*")|\s+')


class Outline:
    """Renders nodes as lines of text. Elements that can be acted on get a ref, which `name_ref` chooses."""

    def __init__(self, name_ref: Callable[[str], str]) -> None:
        self._name_ref = name_ref

    def lines(self, nodes: list[Node | str], depth: int = 0) -> list[str]:
        lines: list[str] = []
        run: list[str] = []  # text and controls that stand side by side

        def flush() -> None:
            lines.extend(" " * depth + each for each in _wrapped(run))
            run.clear()

        for node in nodes:
            if isinstance(node, str):
                run.append(node)
                continue
            if "notice" in node:
                flush()
                lines.append(" " * depth + node["notice"])
            if "marker" in node and node["role"] != "heading":
                flush()
                unmarked = {key: value for key, value in node.items() if key not in ("marker", "notice")}
                first, *rest = self.lines([unmarked], depth) or [""]
                lines += [f"{' ' * depth}{node['marker']} {first.lstrip()}".rstrip(), *(f" {each}" for each in rest)]
            elif not _is_block(node):
                if run and run[-1] == node.get("name"):  # its label
                    run.pop()
                run.append(self._inline(node))
            else:
                flush()
                lines += self._block(node, depth)
        flush()
        return lines

    def _block(self, node: Node, depth: int) -> list[str]:
        role = node["role"]
        children = _children(node)
        if role == "row":
            cells = [self._cell(each) for each in children or [node.get("name", "")]]
            if node.get("is_data") or all(len(each) <= 3 for each in cells):  # else the table is the page's layout
                text = " | ".join(" ".join(each) for each in cells)
                states = [f"({each})" for each in _states(node)]
                return [" " * depth + line for line in _wrapped([text, *states, *self._uses_and_ref(node)])]
            children = [each for each in children if isinstance(each, str) or "is_filler" not in each]
        if role == "heading":
            parts = [
                "#" * node.get("level", 1),
                node.get("marker", ""),
                *(self.lines(children) or [node.get("name", "")]),
            ]
            return [" " * depth + line for line in _wrapped([*parts, *self._uses_and_ref(node)])]
        if _is_actionable(node) or role not in _PLAIN or (node.get("name") and role in ("group", "list", "generic")):
            if "draggable" in node.get("uses", ()) and not node.get("name"):  # to tell one card from another
                node = {**node, "name": text_of(children[:1])[:40]}
            head = " " * depth + self._head(node)
            inside = self.lines(children, depth + 1)
            if len(inside) == 1:
                return [f"{head}: {inside[0].lstrip()}"]
            if inside:
                return [f"{head}:", *inside]
            return [head] if node.get("name") or _is_actionable(node) or "uses" in node else []
        inside = self.lines(children or [node.get("name", "")], depth)
        # A div may have a handler and no sign of it.
        if ("uses" in node or (role == "generic" and "text" in node)) and "ref" in node and len(inside) == 1:
            has_ref = "text" not in node and re.search(r"\[e\d+]$", inside[0])
            return inside if has_ref else [f"{inside[0]} [{self._name_ref(node['ref'])}]"]
        if "uses" in node:
            return [" " * depth + self._head(node) + (":" if inside else ""), *(f" {each}" for each in inside)]
        return inside

    def _cell(self, cell: Node | str) -> list[str]:
        lines = self.lines([cell])
        if isinstance(cell, str):
            return lines
        if cell.get("uses") == [] and not (cell.get("name") or _children(cell)):  # its role would read as its value
            lines = self._uses_and_ref(cell)
        notes = [f"(sorted {cell['sort']})"] if "sort" in cell else []
        if cell.get("selected") and not _is_actionable(cell):
            notes.append("(selected)")
        return [*lines[:-1], " ".join([*lines[-1:], *notes])]

    def _inline(self, node: Node) -> str:
        role = node["role"]
        children = _children(node)
        if role in _INLINE and not _is_actionable(node):
            return ("^" if role == "superscript" else "") + " ".join(self.lines(children))
        if options := [
            each for each in children if isinstance(each, dict) and each["role"] == "option" and "ref" not in each
        ]:
            chosen = ", ".join(_quoted(each.get("name", "")) for each in options if each.get("selected"))
            names = " | ".join(each.get("name", "") for each in options[:MAX_OPTIONS])
            more = f" | and {len(options) - MAX_OPTIONS} more" if len(options) > MAX_OPTIONS else ""
            return f"{self._head(node)} = {chosen or 'none'} of ({names}{more})"
        if role in VALUE_ROLES:
            return self._head(node) + _equals(node.get("value", text_of(children)))
        return self._head({**node, "name": node.get("name") or text_of(children)}) + _equals(node.get("value", ""))

    def _uses_and_ref(self, node: Node) -> list[str]:
        if "uses" in node or (node["role"] == "row" and "cursor" in node):
            return [*node.get("uses", ()), f"[{self._name_ref(node['ref'])}]"]
        return []

    def _head(self, node: Node) -> str:
        role = node["role"]
        uses = node.get("uses", [])
        if uses and role in _PLAIN:
            words = list(uses)
        else:
            words = ["clickable" if role == "generic" and (_is_actionable(node) or "uses" in node) else role]
        if name := node.get("name") or node.get("placeholder"):
            words.append(_quoted(name[:300]))
        words += _states(node)
        words += [each for each in uses if each not in words]
        if "canvas" in uses and "box" in node:
            words.append("{width}x{height}".format(**node["box"]))
        if "ref" in node and (_is_actionable(node) or "uses" in node or role in ("img", "generic")):
            words.append(f"[{self._name_ref(node['ref'])}]")
        return " ".join(words)


def all_nodes(nodes: list[Node | str]) -> Iterator[Node]:
    pending = nodes[::-1]
    while pending:
        if isinstance(node := pending.pop(), dict):
            yield node
            pending += node.get("children", [])[::-1]


def _children(node: Node) -> list[Node | str]:
    return [node["text"]] if "text" in node else list(node.get("children", ()))


def _states(node: Node) -> list[str]:
    return [each if node[each] is True else f"{each}={node[each]}" for each in _STATES if node.get(each)]


def is_control(node: Node) -> bool:
    return node["role"] in _CONTROLS


def _is_actionable(node: Node) -> bool:
    return node["role"] in _CONTROLS or node.get("cursor") == "pointer" or bool(node.get("uses"))


def _is_block(node: Node) -> bool:
    if "value" in node:
        return False
    if node["role"] == "row" or ("uses" in node and node["role"] in ("heading", "table", "list", "rowgroup")):
        return True
    if _is_actionable(node) or node["role"] == "img":
        inner = [each for each in _children(node) if isinstance(each, dict)]
        return len(text_of(_children(node))) > 300 or any(map(_holds_control, inner))
    return node["role"] not in _INLINE or "uses" in node


def _holds_control(node: Node) -> bool:
    is_usable = (is_control(node) and "ref" in node) or bool(node.get("uses"))
    return is_usable or any(_holds_control(each) for each in _children(node) if isinstance(each, dict))


def text_of(nodes: list[Node | str]) -> str:
    return " ".join(
        filter(
            None, (each if isinstance(each, str) else each.get("name") or text_of(_children(each)) for each in nodes)
        )
    )


def _equals(value: str) -> str:
    rest = len(value) - MAX_VALUE_CHARS
    return (
        f" = {_quoted(value[:MAX_VALUE_CHARS])}{f' and {rest:,} more characters' if rest > 0 else ''}" if value else ""
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _wrapped(parts: list[str]) -> list[str]:
    lines = [""]
    for part in filter(None, (_VALUE_OR_SPACES.sub(lambda found: found[1] or " ", each).strip() for each in parts)):
        if lines[-1] and len(lines[-1]) + len(part) > MAX_LINE_CHARS:
            lines.append("")
        lines[-1] += part if not lines[-1] or part[0] in ".,;:)^" else f" {part}"
        while len(lines[-1]) > 2 * MAX_LINE_CHARS:
            end = lines[-1].rfind(" ", MAX_LINE_CHARS // 2, MAX_LINE_CHARS) + 1 or MAX_LINE_CHARS
            lines[-1:] = [lines[-1][:end].rstrip(), lines[-1][end:]]
    return lines if lines[0] else []
