"""Putting the rows and cells of a table's node where a person sees them."""

from .outline import CELL_ROLES, Node, all_nodes


def arrange_table(table: Node) -> None:
    """Order the rows, and give each a child for every column. Rows have the `detail` that `details.py` gives them."""
    rows = _outermost(table, ("row",))
    columns = [_cells_by_column(each) for each in rows]
    if rows and all("detail" in each and each["detail"].position for each in rows):
        rows, columns = _in_screen_order(table, rows, columns)
    has_headings = any(each["role"] == "columnheader" for row in rows[:3] for each in _outermost(row, CELL_ROLES))
    for row, cells in zip(rows, columns, strict=True):
        if cells:
            _replace(row, _outermost(row, CELL_ROLES), [])
            others = [each for each in row.get("children", []) if isinstance(each, str) or _has_text(each)]
            row["children"] = [*(cells[column] for column in sorted(cells)), *others]
        row["is_data"] = has_headings and not _outermost(row, ("row",))


def _cells_by_column(row: Node) -> dict[int, Node]:
    detail = row.get("detail")
    cells = _outermost(row, CELL_ROLES)
    if not detail or detail.columns is None or len(set(detail.columns)) != len(cells):
        return {}
    fillers = {column: {"role": "cell", "name": text, "is_filler": True} for column, text in detail.fillers.items()}
    return fillers | dict(zip(detail.columns, cells, strict=False))


def _in_screen_order(
    table: Node, rows: list[Node], columns: list[dict[int, Node]]
) -> tuple[list[Node], list[dict[int, Node]]]:
    """A grid with pinned columns has several nodes for one row, which become one."""
    merged: list[tuple[Node, dict[int, Node]]] = []
    for row, cells in sorted(zip(rows, columns, strict=True), key=lambda each: each[0]["detail"].position):
        last, last_cells = merged[-1] if merged else ({}, {})
        own = {column: cell for column, cell in cells.items() if "is_filler" not in cell}
        taken = {column for column, cell in last_cells.items() if "is_filler" not in cell}
        if own and taken and last["detail"].position == row["detail"].position and taken.isdisjoint(own):
            merged[-1] = last, cells | last_cells | own
        else:
            merged.append((row, cells))
    ordered = [row for row, _ in merged]
    _replace(table, rows, ordered)
    return ordered, [cells for _, cells in merged]


def _outermost(node: Node, roles: tuple[str, ...]) -> list[Node]:
    children = (each for each in node.get("children", []) if isinstance(each, dict))
    return [found for each in children for found in ([each] if each["role"] in roles else _outermost(each, roles))]


def _replace(root: Node, old: list[Node], new: list[Node]) -> None:
    """Take the `old` nodes out of `root`, and put the `new` ones where the first was."""
    replacements: dict[int, list[Node]] = {id(each): [] if index else new for index, each in enumerate(old)}

    def visit(node: Node) -> None:
        children: list[Node | str] = []
        for child in node["children"]:
            if id(child) not in replacements and isinstance(child, dict) and "children" in child:
                visit(child)
            children += replacements.get(id(child), [child])
        node["children"] = children

    if "children" in root:
        visit(root)


def _has_text(node: Node) -> bool:
    return any(
        each.get("name") or each.get("text") or any(isinstance(child, str) for child in each.get("children", []))
        for each in all_nodes([node])
    )
