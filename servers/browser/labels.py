"""Finding nodes of the accessibility tree by the words that a person sees."""

import itertools

from .outline import VALUE_ROLES, Node, all_nodes, text_of

_FIELD_ROLES = (*VALUE_ROLES, "checkbox", "radio", "switch", "listbox")


def find_by_text(nodes: list[Node | str], text: str, roles: tuple[str, ...] = ()) -> list[Node]:
    """The innermost nodes that have this label or text, and one of the roles if any are given."""

    def matches(node: Node) -> bool:
        if "ref" not in node or (roles and node["role"] not in roles):
            return False
        content = "" if node["role"] in VALUE_ROLES else text_of([node])
        return wanted in map(_plain, (node.get("name", ""), node.get("placeholder", ""), content))

    wanted = _plain(text)
    found = [each for each in all_nodes(nodes) if wanted and matches(each)]
    return [each for each in found if not any(map(matches, all_nodes(each.get("children", []))))]


def find_fields(nodes: list[Node | str], label: str) -> list[Node]:
    """The fields or groups of fields that have this label, or else those that come straight after that text."""
    return (
        [each for each in find_by_text(nodes, label, _FIELD_ROLES) if not each.get("ariaHidden")]
        or [each for each in find_by_text(nodes, label, ("radiogroup", "group")) if each.get("name")]
        or [each for each in find_by_text(nodes, label, ("button",)) if "file" in each.get("uses", ())]
        or _fields_after(nodes, _plain(label))
    )


def _fields_after(nodes: list[Node | str], label: str) -> list[Node]:
    found = []
    for siblings in (nodes, *(each["children"] for each in all_nodes(nodes) if "children" in each)):
        shown = [each for each in siblings if isinstance(each, str) or not each.get("ariaHidden")]
        for before, after in itertools.pairwise(shown):
            is_text = isinstance(before, str) or before["role"] in ("generic", "text", "cell", "rowheader", "paragraph")
            if is_text and isinstance(after, dict) and label and _plain(text_of([before])) == label:
                found += _field_in(after)
    return found


def _field_in(node: Node) -> list[Node]:
    fields = [each for each in all_nodes([node]) if each["role"] in _FIELD_ROLES and "ref" in each]
    fields = [each for each in fields if not each.get("ariaHidden")]
    if len(fields) > 1 and "ref" in node and all(each["role"] in ("radio", "checkbox") for each in fields):
        return [node]
    return fields[:1] if fields and fields[0]["role"] == "combobox" else fields


def _plain(label: str) -> str:
    """Without the colon or asterisk that a form puts after a label, or the marks of struck text."""
    return " ".join(label.replace("~~", "").split()).strip(" :*").casefold()
