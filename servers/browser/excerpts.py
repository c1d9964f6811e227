"""Choosing which lines of a page's outline to show: a part, the lines that match, or what has changed."""

import difflib
from collections import Counter
from collections.abc import Container, Iterable

from toolscore.common.text import count, shorten

from .._shared.errors import CallerError

SNAPSHOT_CHARS = 8000
ACTION_CHARS = 3000
MAX_REMOVED_LINES = 5
NOTHING_CHANGED = "Nothing changed."
_LINES_COMPARED = 3000


def part(lines: list[str], offset: int, budget: int, left_out: Container[int] = ()) -> tuple[str, range]:
    """The lines from `offset` that fit the budget, and the range of the outline that they cover."""
    if offset and not 0 < offset < len(lines):
        raise CallerError(f"offset: the page has {count(len(lines), 'line')}. Start from 0.")
    indexes = [index for index in range(offset, len(lines)) if index not in left_out]
    shown = _within((lines[index] for index in indexes), budget)
    end = indexes[len(shown)] if len(shown) < len(indexes) else len(lines)
    if end < len(lines):
        shown.append(f"[{count(len(lines) - end, 'more line')}: snapshot with offset={end} or find, or read]")
    return "\n".join(shown) or "[empty page]", range(offset, end)


def matching_lines(lines: list[str], wanted: str, offset: int) -> str:
    """Show each match with its neighbours, since a label and its field are often on separate lines."""
    matches = [index for index, line in enumerate(lines) if index >= offset and wanted.casefold() in line.casefold()]
    matched = set(matches)

    def block(index: int) -> str:
        before, after = (
            [shorten(lines[near].strip(), 200)] if 0 <= near < len(lines) and near not in matched else []
            for near in (index - 1, index + 1)
        )
        return "\n".join([*before, f"{index}: {lines[index].strip()}", *after])

    blocks = _within(map(block, matches), SNAPSHOT_CHARS)
    if len(blocks) < len(matches):
        blocks.append(f"[{len(matches) - len(blocks):,} more: go on with offset={matches[len(blocks)]}]")
    return "\n".join(blocks) or f'Nothing on the page has "{shorten(wanted, 100)}".'


def changes(before: list[str], after: list[str]) -> str:
    """Describe how the outline changed, as removed and added lines."""
    if before == after:
        return NOTHING_CHANGED
    start = next(
        (index for index, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]),
        min(len(before), len(after)),
    )
    old, new = before[start:], after[start:]
    while old and new and old[-1] == new[-1]:
        old.pop()
        new.pop()
    steps = [("replace", 0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= _LINES_COMPARED:
        steps = [each for each in difflib.SequenceMatcher(None, old, new).get_opcodes() if each[0] != "equal"]
    else:
        was, stays = set(old), set(new)
        old, new = [each for each in old if each not in stays], [each for each in new if each not in was]
    gone = [line.strip() for _, first, last, *_ in steps for line in old[first:last]]
    counts = Counter(line.strip() for line in after)
    moved = set(gone) & {line.strip() for line in new if counts[line.strip()] == 1}
    gone = [line for line in gone if line not in moved]
    added = [
        f"+ {line.strip()}{_position(after, line) if line.strip() in moved else ''}"
        for *_, first, last in steps
        for line in new[first:last]
    ]
    # A line whose refs are all in a new line has only changed, and the new one says it all.
    gone = [line for line in gone if not _is_restated(line, "\n".join(added[:200]))] if len(gone) <= 200 else gone
    removed = (
        [f"- {shorten(line, 80)}" for line in gone] if len(gone) <= MAX_REMOVED_LINES else [f"- {len(gone):,} lines"]
    )
    shown = _within(added, ACTION_CHARS)
    if len(shown) < len(added):
        shown.append(f"[{count(len(added) - len(shown), 'more new line')}: snapshot with offset={start}]")
    return "\n".join([*removed, *shown]) or "Lines only moved."


def _position(lines: list[str], line: str) -> str:
    """Where a line has moved to, which the line itself does not show."""
    index = lines.index(line)
    return f" (moved, now after: {shorten(lines[index - 1].strip(), 60)})" if index else " (moved, now first)"


def _is_restated(line: str, added: str) -> bool:
    refs = [f"[e{each.partition(']')[0]}]" for each in line.split("[e")[1:]]
    return bool(refs) and all(each in added for each in refs)


def _within(lines: Iterable[str], budget: int) -> list[str]:
    shown: list[str] = []
    for line in lines:
        budget -= len(line) + 1
        if budget < 0 and shown:
            break
        shown.append(line)
    return shown
