"""Comparing two checkpoints. Whatever takes a store blocks."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from toolscore.common.errors import Failure
from toolscore.common.text import count
from toolscore.sandbox.checkpoints.paths import git_folder_of, on_one_line, readable
from toolscore.sandbox.trees import TOP, Entry, child_path, decode_record, parent_path, split_tree
from toolscore.store.checkpoints import ChangedPath, ChangeSummary, CheckpointStore

MAX_PATHS_SUMMARIZED = 50
# A sandbox writes the trees, and a few trees that repeat each other can stand for any number of paths.
_MAX_ENTRIES = 4_000_000
_MAX_PATH_CHARS = 8192


class Change(NamedTuple):
    """One path that differs between two checkpoints."""

    path: str
    old: Entry | None
    new: Entry | None

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]:
        if self.old is None:
            return "added"
        return "deleted" if self.new is None else "modified"

    @property
    def is_folder(self) -> bool:
        return all(each.is_folder for each in (self.old, self.new) if each)


def is_same(old: Entry | None, new: Entry | None) -> bool:
    """Whether a person would see no difference. What is in a folder does not count."""
    if old is None or new is None:
        return old is new
    if old.mode != new.mode or old.is_left_out != new.is_left_out:
        return False
    if old.is_left_out:
        return (old.size, old.mtime_ns) == (new.size, new.mtime_ns)
    return old.is_folder or old.content == new.content


def compare(store: CheckpointStore, old_root: str | None, new_root: str) -> list[Change]:
    """Every change, with each folder before what is in it. Only the trees that differ are read."""
    changes = []
    entries_seen = 0
    level: list[tuple[str, str | None, str | None]] = [("", old_root, new_root)]
    while level:
        trees = store.read_objects({digest for _, *pair in level for digest in pair if digest})
        deeper = []
        for folder, old_tree, new_tree in level:
            old_entries, new_entries = _differing_entries(trees.get(old_tree or ""), trees.get(new_tree or ""))
            entries_seen += len(old_entries) + len(new_entries)
            if entries_seen > _MAX_ENTRIES or len(folder) > _MAX_PATH_CHARS:
                raise Failure("That checkpoint has too many files, or is damaged.")
            for name in sorted(old_entries.keys() | new_entries.keys()):
                if (name == TOP) != (folder == ""):
                    raise Failure("That checkpoint is damaged. Choose another.")
                change = Change(child_path(folder, name), old_entries.get(name), new_entries.get(name))
                if not is_same(change.old, change.new) or _was_relinked(change):
                    changes.append(change)
                old_inner, new_inner = (each.tree if each else None for each in (change.old, change.new))
                if old_inner != new_inner:
                    deeper.append((change.path, old_inner, new_inner))
        level = deeper
    return changes


def all_entries(store: CheckpointStore, root: str) -> dict[str, Entry]:
    """Every entry of a checkpoint, by its path."""
    return {each.path: each.new for each in compare(store, None, root) if each.new}


def _differing_entries(old_tree: bytes | None, new_tree: bytes | None) -> tuple[dict[str, Entry], dict[str, Entry]]:
    old_records, new_records = set(split_tree(old_tree or b"")), set(split_tree(new_tree or b""))
    try:
        return dict(map(decode_record, old_records - new_records)), dict(map(decode_record, new_records - old_records))
    except ValueError:
        raise Failure("That checkpoint is damaged. Choose another.") from None


def _was_relinked(change: Change) -> bool:
    """Whether a file became a hard link to another of the same content, or stopped being one."""
    old, new = change.old, change.new
    return bool(old and new and old.inode != new.inode and max(old.hard_links, new.hard_links) > 1)


def summarize(changes: Iterable[Change]) -> ChangeSummary:
    """A folder that was added or deleted stands for all that is in it, and so does a `.git` folder."""
    kinds: dict[str, Literal["added", "modified", "deleted"]] = {}  # by the path that is shown
    files_by_path = Counter[str]()
    files_by_kind = Counter[str]()
    shown_as: dict[str, str] = {}  # for the folders that were added or deleted
    for change in changes:
        if change.path == TOP and change.old is None:
            continue
        kind = change.kind
        shown = shown_as.get(parent_path(change.path))
        if shown is None:
            git_folder = git_folder_of(change.path)
            if git_folder in (None, change.path):
                shown = f"{change.path}/" if change.is_folder else change.path
                kinds[shown] = kind
            else:
                shown = f"{git_folder}/"
                kinds.setdefault(shown, "modified")
        if not change.is_folder:
            files_by_path[shown] += 1
            files_by_kind[kind] += 1
        elif kind != "modified":
            shown_as[change.path] = shown
    paths = sorted(kinds, key=lambda path: (is_generated(path), path))
    return ChangeSummary(
        added=files_by_kind["added"],
        modified=files_by_kind["modified"],
        deleted=files_by_kind["deleted"],
        paths=[ChangedPath(readable(path), kinds[path], files_by_path[path]) for path in paths[:MAX_PATHS_SUMMARIZED]],
        more_paths=max(0, len(paths) - MAX_PATHS_SUMMARIZED),
    )


def is_generated(path: str) -> bool:
    """Whether a program wrote it for its own use, so that it is of least interest to a reader."""
    return not {".git", "__pycache__", "node_modules", ".venv"}.isdisjoint(path.split("/"))


def describe_changes(summary: ChangeSummary, max_paths: int) -> str:
    """As in "deleted src/ (12 files); modified a.py, b.py; and 3 more (17 files in all)"."""
    by_kind: dict[str, list[str]] = {"deleted": [], "modified": [], "added": []}
    for each in summary.paths[:max_paths]:
        files = f" ({count(each.files, 'file')})" if each.path.endswith("/") and each.files else ""
        by_kind[each.change].append(on_one_line(each.path) + files)
    parts = [f"{kind} {', '.join(paths)}" for kind, paths in by_kind.items() if paths]
    if more := len(summary.paths[max_paths:]) + summary.more_paths:
        parts.append(f"and {more:,} more ({count(summary.added + summary.modified + summary.deleted, 'file')} in all)")
    return "; ".join(parts) or "no changes"
