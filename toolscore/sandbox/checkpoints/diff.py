"""Showing changes as a unified diff. This blocks."""

import difflib
import stat
from collections.abc import Iterator

from toolscore.common.encodings import SavedText, decode_text
from toolscore.common.text import count, file_size
from toolscore.sandbox.checkpoints.changes import Change, is_generated
from toolscore.sandbox.checkpoints.paths import git_folder_of, on_one_line
from toolscore.sandbox.trees import Entry
from toolscore.store.checkpoints import CheckpointStore

MAX_FILE_BYTES = 2 * 2**20
MAX_COMPARED_LINES = 5000  # from the first changed line to the last; comparing takes up to the square of this
MAX_LINE_CHARS = 1000


def unified_diff(store: CheckpointStore, changes: list[Change], max_chars: int) -> str:
    """What is in a `.git` folder is left out. The text says if it had to stop early."""
    shown = [each for each in changes if git_folder_of(each.path) is None]
    shown = [each for each in shown if not each.is_folder or each.kind == "modified"]
    shown.sort(key=lambda each: (is_generated(each.path), each.path))
    lines: list[str] = []
    room = max_chars
    for index, change in enumerate(shown):
        for line in _file_diff(store, change):
            room -= len(line) + 1
            if room < 0:
                rest = count(len(shown) - index, "file")
                return "\n".join([*lines, f"[The diff is cut here, with {rest} not shown in full. Name a path.]"])
            lines.append(line)
    return "\n".join(lines)


def _file_diff(store: CheckpointStore, change: Change) -> Iterator[str]:
    old, new = change.old, change.new
    name = on_one_line(change.path)
    yield f"--- a/{name}" if old else "--- /dev/null"
    yield f"+++ b/{name}" if new else "+++ /dev/null"
    if old and new and old.mode != new.mode:
        yield f"[The mode was {stat.filemode(old.mode)}, and is {stat.filemode(new.mode)}]"
        if change.is_folder or (old.content == new.content and not old.is_left_out):
            return
    old_text, new_text = _text_of(store, old), _text_of(store, new)
    if old_text is None or new_text is None or old_text.text == new_text.text:
        yield f"[It was {_describe(store, old)}, and is {_describe(store, new)}]"
    else:
        yield from _hunks(old_text.text, new_text.text)
        if note := new_text.guess_note or old_text.guess_note:
            yield note


def _hunks(old_text: str, new_text: str) -> Iterator[str]:
    old_lines, new_lines = _lines_of(old_text), _lines_of(new_text)
    same_start = _common_length(old_lines, new_lines)
    same_end = _common_length(old_lines[same_start:][::-1], new_lines[same_start:][::-1])
    if min(len(old_lines), len(new_lines)) - same_start - same_end > MAX_COMPARED_LINES:
        yield f"[Too much has changed to compare. It had {len(old_lines):,} lines, and has {len(new_lines):,}]"
        return
    for line in list(difflib.unified_diff(old_lines, new_lines))[2:]:
        shown = line.removesuffix("\n").replace("\r", "\\r")
        yield shown if len(shown) <= MAX_LINE_CHARS else f"{shown[:MAX_LINE_CHARS]}[... the line is cut here]"
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"


def _lines_of(text: str) -> list[str]:
    *ended, last = text.split("\n")
    lines = [f"{each}\n" for each in ended]
    return [*lines, last] if last else lines


def _common_length(first: list[str], second: list[str]) -> int:
    differing = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def _text_of(store: CheckpointStore, entry: Entry | None) -> SavedText | None:
    """None if it is not a text file that can be compared."""
    if entry is None:
        return SavedText("")
    if not stat.S_ISREG(entry.mode) or entry.is_left_out or entry.size > MAX_FILE_BYTES:
        return None
    decoded = decode_text(_content_of(store, entry), errors="replace")
    return None if decoded.is_binary else decoded


def _content_of(store: CheckpointStore, entry: Entry) -> bytes:
    digests = entry.chunks[:2]  # all that a file of `MAX_FILE_BYTES` can have, whatever its entry claims
    chunks = store.read_objects(digests)
    return b"".join(chunks[each] for each in digests)


def _describe(store: CheckpointStore, entry: Entry | None) -> str:
    if entry is None:
        return "absent"
    if entry.is_folder:
        return "a folder"
    if entry.is_left_out:
        return f"a file of {file_size(entry.size)} that was not kept"
    if stat.S_ISLNK(entry.mode):
        return f"a link to {on_one_line(_content_of(store, entry).decode(errors='surrogateescape'))}"
    return f"a file of {file_size(entry.size)}" if stat.S_ISREG(entry.mode) else "a pipe or a socket"
