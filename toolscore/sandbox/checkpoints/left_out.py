"""Naming the files that checkpoints could not keep."""

from collections.abc import Mapping

from toolscore.common.text import file_size
from toolscore.sandbox.checkpoints.changes import Change
from toolscore.sandbox.checkpoints.paths import on_one_line, some_of
from toolscore.sandbox.trees import NO_ROOM, TOO_LARGE, Entry


def name_left_out(entries: Mapping[str, Entry]) -> str:
    """The largest come first."""
    paths = sorted(entries, key=lambda path: (-entries[path].size, path))
    return some_of([f"{on_one_line(path)} ({_reason(entries[path])})" for path in paths])


def notes_on_left_out(changes: list[Change], *, by_agent: bool) -> list[str]:
    """What to tell the agent about a new checkpoint. A file that keeps growing is named only once."""
    new = {}
    lost = {}
    for change in changes:
        was_left_out = change.old is not None and change.old.is_left_out
        if change.new and change.new.is_left_out:
            if not was_left_out:
                new[change.path] = change.new
        elif change.old and was_left_out and by_agent and not (change.new and change.new[:3] == change.old[:3]):
            lost[change.path] = change.old
    notes = []
    if new:
        notes.append(
            f"Checkpoints cannot keep {name_left_out(new)}. A restore leaves such files alone, and cannot recover "
            "them. The limits are maxFileMb and maxSizeMb in sandbox.checkpoints."
        )
    if lost:
        notes.append(
            f"The change to {name_left_out(lost)} cannot be undone, because checkpoints could not keep such files."
        )
    return notes


def _reason(entry: Entry) -> str:
    if entry.content == TOO_LARGE:
        return f"{file_size(entry.size)}, too large"
    if entry.content == NO_ROOM:
        return f"{file_size(entry.size)}, too large for the room that checkpoints have left"
    return "unreadable, or nested too deeply"
