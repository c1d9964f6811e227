"""Deciding what a workspace should hold after a restore. Whatever takes a store blocks."""

import stat
from collections.abc import Collection, Iterable
from typing import TypeAlias

from toolscore.common.text import did_you_mean
from toolscore.sandbox.checkpoints.changes import Change, all_entries, is_same
from toolscore.sandbox.checkpoints.paths import PathFilter, folders_above, git_folder_of, on_one_line, readable
from toolscore.sandbox.trees import TOP, Entry, parent_path
from toolscore.sandbox.workspaces.transfers import NotFound
from toolscore.store.checkpoints import Checkpoint, CheckpointStore

Entries: TypeAlias = dict[str, Entry]  # by path

_GIT_CACHES = ("/.git/index", "/.git/index.lock", "/.git/FETCH_HEAD")
_NEW_FOLDER = Entry(stat.S_IFDIR | 0o755)


class Goal:
    """The entries that a restore should leave. They start as the checkpoint's, and each method makes exceptions."""

    def __init__(self, current: Entries, checkpoint: Entries) -> None:
        self.current = current
        self.entries = dict(checkpoint)
        self._checkpoint = checkpoint

    def keep_changes(self, store: CheckpointStore, steps: Iterable[tuple[Checkpoint, list[Change]]]) -> set[str]:
        """Apply these later changes on top. Returns the paths that then differ from the checkpoint's.

        A `.git` folder is kept as a whole, because a mix of two of its states may be a broken repository. But git's
        caches do not count as a change, since an editor rewrites them all the time.
        """
        git_folders: dict[str, str] = {}  # the root of the last checkpoint that changed each
        for checkpoint, changes in steps:
            for change in changes:
                if git_folder := git_folder_of(change.path):
                    if not _is_git_cache(change.path):
                        git_folders[git_folder] = checkpoint.root
                elif change.new:
                    self._put(change.path, change.new)
                else:
                    self.entries.pop(change.path, None)
        for root in set(git_folders.values()):
            self._take_from(all_entries(store, root), {path for path, each in git_folders.items() if each == root})
        self._drop_orphans()
        kept = {path for path in _differences(self.entries, self._checkpoint) if not _is_git_cache(path)}
        self._leave_git_caches()
        return kept

    def limit_to(self, path: PathFilter) -> None:
        """Leave everything else as it is."""
        if path.is_everything:
            return
        known = self.current.keys() | self._checkpoint.keys()
        if not any(map(path.matches, known)):
            hint = did_you_mean(path.path, map(readable, sorted(known)[:5000]))
            raise NotFound(f"Neither the workspace nor that checkpoint has {on_one_line(path.path)}.{hint}")
        wanted = {each: entry for each, entry in self.entries.items() if path.matches(each)}
        self.entries = {each: entry for each, entry in self.current.items() if not path.matches(each)}
        for each, entry in wanted.items():
            self._put(each, entry)

    def spare_left_out(self) -> tuple[Entries, Entries]:
        """Leave alone whatever either checkpoint lacks the content of.

        Returns what should have been restored but was never kept, and what should have gone but is kept nowhere.
        """
        missing = {path: entry for path, entry in self.entries.items() if entry.is_left_out}
        unsaved = {path: entry for path, entry in self.current.items() if entry.is_left_out}
        not_restored = {path: each for path, each in missing.items() if not _looks_alike(each, self.current.get(path))}
        not_removed = {
            path: each
            for path, each in unsaved.items()
            if path not in missing and not _looks_alike(each, self.entries.get(path))
        }
        self._take_from(self.current, missing.keys() | unsaved.keys())
        self._drop_orphans()
        return not_restored, not_removed

    def _leave_git_caches(self) -> None:
        """Do not touch a `.git` folder in which only the caches would change."""
        differences = _differences(self.entries, self.current)
        changed_folders = {git_folder_of(path) for path in differences if not _is_git_cache(path)}
        caches = {path for path in differences if _is_git_cache(path) and git_folder_of(path) not in changed_folders}
        self._take_from(self.current, caches)

    def _take_from(self, source: Entries, paths: Collection[str]) -> None:
        """Make these paths, and everything in them, as `source` has them."""

        def is_wanted(path: str) -> bool:
            return path in paths or any(each in paths for each in folders_above(path))

        if paths:
            self.entries = {path: entry for path, entry in self.entries.items() if not is_wanted(path)}
            for path in filter(is_wanted, source):
                self._put(path, source[path])

    def _put(self, path: str, entry: Entry) -> None:
        self.entries[path] = entry
        for folder in folders_above(path):
            if folder in self.entries and self.entries[folder].is_folder:
                return
            known = (each.get(folder) for each in (self._checkpoint, self.current))
            self.entries[folder] = next((each for each in known if each and each.tree), _NEW_FOLDER)

    def _drop_orphans(self) -> None:
        """Drop whatever lies in a folder that is gone."""
        for path in sorted(self.entries.keys() - {TOP}, key=len):
            parent = self.entries.get(parent_path(path))
            if parent is None or not parent.is_folder:
                del self.entries[path]


def _differences(first: Entries, second: Entries) -> set[str]:
    return {path for path in first.keys() | second.keys() if not is_same(first.get(path), second.get(path))}


def _is_git_cache(path: str) -> bool:
    return f"/{path}".endswith(_GIT_CACHES)


def _looks_alike(first: Entry, second: Entry | None) -> bool:
    return second is not None and (first.mode, first.size, first.mtime_ns) == (
        second.mode,
        second.size,
        second.mtime_ns,
    )
