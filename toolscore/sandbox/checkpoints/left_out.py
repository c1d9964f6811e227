"""Naming the files that checkpoints could not keep."""

from collections.abc import Mapping

from toolscore.common.text import file_size
from toolscore.sandbox.checkpoints.changes import Change
from toolscore.sandbox.checkpoints.paths import on_one_line, some_of
from toolscore.sandbox.trees import TOO_LARGE, Entry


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
            f"Checkpoints cannot keep {name_left_out(new)}. A restore will not delete what they do not keep, and "
            "cannot bring it back. The limits are in sandbox.checkpoints."
        )
    if lost:
        notes.append(f"No checkpoint has {name_left_out(lost)}, so this change to it cannot be undone.")
    return notes


def _reason(entry: Entry) -> str:
    return f"{file_size(entry.size)}, too large" if entry.content == TOO_LARGE else "unreadable, or nested too deeply"
