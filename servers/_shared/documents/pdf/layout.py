"""A page's lines as text in which a table keeps its columns, and a form's values stand beside their labels."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby, pairwise

from ..markup import Emphasis, Span, join_spans
from .box import Box, around
from .right_to_left import glyphs_as_seen, has_right_to_left, in_reading_order, is_mostly_right_to_left

_COLUMN_GAP = 1.2  # as a part of the text's height; a wider gap separates two cells
_PROSE_CHARS = 30  # a paragraph has lines at least this long
_MAX_PAGE_COLUMNS = 250
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")

Row = list[Box]  # the cells of one line


def lay_out(lines: list[list[Box]], placed: list[Box], *, is_form: bool) -> list[str]:
    """`lines` hold single characters. `placed` is text that lies over the page, such as the values of fields."""
    is_right_to_left = is_mostly_right_to_left("".join(each.text for line in lines for each in line))
    rows = [row for line in lines if (row := _cells(line, is_right_to_left))]
    if is_right_to_left:  # so that the first cell in reading order has the smallest `left`
        rows, placed = [[*map(_mirrored, row)] for row in rows], [*map(_mirrored, placed)]
    if is_form:  # It has no columns of paragraphs, and is often drawn in no useful order.
        rows.sort(key=lambda row: -row[0].middle)
    rows = _join_level_rows(rows, keeps_prose=not is_form)
    for box in placed:
        _place(box, rows)
    return _aligned(rows) if rows else []


def line_text(line: list[Box]) -> str:
    return " ".join(cell.text for cell in _cells(line, page_is_right_to_left=False))


def _cells(line: list[Box], page_is_right_to_left: bool) -> Row:
    is_reordered = has_right_to_left("".join(each.text for each in line))
    groups: list[list[Box]] = []
    for each in glyphs_as_seen(line) if is_reordered else line:
        if not groups or _is_far(groups[-1][-1], each):
            groups.append([])
        groups[-1].append(each)
    cells = []
    for group in groups:
        if is_reordered:
            text = _reordered_text(group, page_is_right_to_left)
        elif any(each.is_struck for each in group):
            text = join_spans(Span(each.text, Emphasis(struck=each.is_struck)) for each in group)
        else:
            text = "".join(each.text for each in group)
        if text := _readable(text):
            cells.append(around(group, text))
    return cells


def _reordered_text(glyphs: list[Box], page_is_right_to_left: bool) -> str:
    """Marks for struck text would be reordered with it, so a note after the text names what is struck."""

    def text_of(part: Iterable[Box]) -> str:
        return in_reading_order([each.text for each in part], page_is_right_to_left=page_is_right_to_left).strip()

    struck = [text_of(part) for is_struck, part in groupby(glyphs, key=lambda each: each.is_struck) if is_struck]
    return " ".join([text_of(glyphs), *(f'[struck out "{each}"]' for each in struck if each)])


def _is_far(before: Box, after: Box) -> bool:
    gap = max(after.left - before.right, before.left - after.right)
    return gap > _COLUMN_GAP * max(before.height, after.height) > 0


def _readable(text: str) -> str:
    joined_pairs = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return _CONTROL.sub("\ufffd", " ".join(joined_pairs.split()))


def _mirrored(box: Box) -> Box:
    return box._replace(left=-box.right, right=-box.left)


def _join_level_rows(rows: list[Row], *, keeps_prose: bool) -> list[Row]:
    """Some pages draw a table column by column, or a form's values after all its labels.

    Paragraphs are left alone, so that two columns of them are read one after the other.
    """
    joined: list[Row] = []
    open_rows: dict[int, list[Row]] = defaultdict(list)  # by their height on the page
    for index, row in enumerate(rows):
        if keeps_prose and _is_prose(rows, index):
            joined.append(row)
            continue
        level = round(row[0].middle / 4)
        nearby = (each for key in (level, level - 1, level + 1) for each in open_rows[key])
        if target := next((each for each in nearby if _fits_beside(row, each)), None):
            target += row
        else:
            joined.append(list(row))
            open_rows[level].append(joined[-1])
    return joined


def _is_prose(rows: list[Row], index: int) -> bool:
    """Whether the row, or one that it touches above or below, is a long line of a paragraph."""
    own = rows[index][0]
    touching = [row for row in rows[max(index - 1, 0) : index + 2] if abs(row[0].middle - own.middle) < 2 * own.height]
    return len(touching) > 1 and any(len(row) == 1 and len(row[0].text) >= _PROSE_CHARS for row in touching)


def _fits_beside(row: Row, other: Row) -> bool:
    heights = sorted([row[0].height, other[0].height])
    if heights[1] > 2 * heights[0] or abs(row[0].middle - other[0].middle) > 0.4 * heights[0]:
        return False
    return all(cell.left >= each.right or cell.right <= each.left for cell in row for each in other)


def _place(box: Box, rows: list[Row]) -> None:
    """Put it in the row whose text is nearest beside it, or else in a row of its own below the nearest one above."""

    def distance(row: Row) -> float:
        """A label usually comes before its value."""
        return min(box.left - each.right if each.left <= box.left else 2 * (each.left - box.right) for each in row)

    if level := [row for row in rows if box.bottom <= row[0].middle <= box.top or box.is_level_with(row[0])]:
        min(level, key=lambda row: abs(distance(row)) + abs(row[0].middle - box.middle)).append(box)
        return
    above = [index for index, row in enumerate(rows) if row[0].middle > box.middle]
    nearest = min(above, key=lambda index: rows[index][0].middle, default=-1)
    rows.insert(nearest + 1, [box])


def _aligned(rows: list[Row]) -> list[str]:
    """Pad each cell to its place on the page, so that an empty cell in a table shows as a gap."""
    cells = [cell for row in rows for cell in row]
    page_width = max(cell.right for cell in cells) - min(cell.left for cell in cells)
    usual_width = statistics.median((cell.right - cell.left) / len(cell.text) for cell in cells)
    column_width = max(usual_width, page_width / _MAX_PAGE_COLUMNS, 0.1)
    lines = []
    for block in _blocks(rows):
        margin = min(cell.left for row in block for cell in row)
        is_drawn_upwards = all(lower[0].middle < upper[0].middle for lower, upper in pairwise(block))
        for row in reversed(block) if is_drawn_upwards else block:
            line = ""
            for cell in sorted(row, key=lambda each: each.left):
                column = round((cell.left - margin) / column_width) if len(block) > 1 else 0
                line = (f"{line}  " if line else "").ljust(column) + cell.text
            lines.append(line)
    return lines


def _blocks(rows: list[Row]) -> list[list[Row]]:
    """The rows of a table form one block, short rows of one cell included. Any other row is a block alone."""
    blocks: list[list[Row]] = []
    for row in rows:
        follows_table = blocks and any(len(each) > 1 for each in blocks[-1][-2:])
        if follows_table and (len(row) > 1 or len(row[0].text) < _PROSE_CHARS):
            blocks[-1].append(row)
        else:
            blocks.append([row])
    return blocks
