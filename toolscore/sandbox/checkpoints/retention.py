"""Keeping a workspace's checkpoints within their limits of size and age. This blocks.

A checkpoint's age counts from when the next one replaced it, so the newest never expires.
"""

import time
from collections.abc import Collection
from itertools import pairwise

from toolscore.common.errors import Failure, UsageError
from toolscore.manifest.schema.sandbox import CheckpointSettings
from toolscore.sandbox.trees import CHUNK_BYTES, decode_record, split_tree
from toolscore.store.checkpoints import Cause, Checkpoint, CheckpointStore

MAX_KEPT = 1000
# Deleting reads every tree that stays, so each round deletes a little more than it must.
_SIZE_AFTER_PRUNING = 0.8
_AGE_BEFORE_PRUNING = 1.1


class _ObjectSizes:
    """The size of each object that some checkpoints need."""

    def __init__(self, store: CheckpointStore) -> None:
        self.by_digest: dict[str, int] = {}
        self.total = 0
        self._store = store
        self._walked_trees: set[str] = set()

    def add(self, root: str, max_total: float = float("inf")) -> bool:
        """Add a checkpoint's objects, unless the total would then be too large. After False, add no more."""
        new: dict[str, int] = {}
        level = {root}
        while level := level - self._walked_trees:
            self._walked_trees |= level
            trees, level = self._store.read_objects(level), set()
            for digest, data in trees.items():
                new[digest] = len(data)
                level |= _add_chunks(data, new)
        new = {digest: size for digest, size in new.items() if digest not in self.by_digest}
        total = self.total + sum(new.values())
        if total > max_total:
            return False
        self.by_digest |= new
        self.total = total
        return True


def _add_chunks(tree: bytes, sizes: dict[str, int]) -> set[str]:
    """Note the size of each chunk that a tree names, and return the trees that it names."""
    inner_trees = set()
    for record in split_tree(tree):
        try:
            _, entry = decode_record(record)
        except ValueError:
            raise Failure("A checkpoint is damaged.") from None
        if entry.tree:
            inner_trees.add(entry.tree)
        for index, digest in enumerate(entry.chunks):
            sizes[digest] = max(0, min(entry.size - index * CHUNK_BYTES, CHUNK_BYTES))
    return inner_trees


def keep(store: CheckpointStore, settings: CheckpointSettings, latest: Checkpoint, label: str) -> Checkpoint:
    """Add a copy of the newest checkpoint that no limit deletes."""
    kept = store.kept()
    sizes = _ObjectSizes(store)
    fits = store.size() <= settings.max_bytes or all(
        sizes.add(each.root, settings.max_bytes) for each in (*kept, latest)
    )
    if not fits or len(kept) >= MAX_KEPT:
        raise UsageError(
            f"A workspace can have {MAX_KEPT:,} kept checkpoints, which together must fit in "
            "sandbox.checkpoints.maxSizeMb. Delete some first."
        )
    new = Checkpoint(latest.root, latest.scanned_ns, time.time(), Cause("kept", label), previous=latest.id)
    new.overlaps_calls = latest.overlaps_calls
    store.add(new, store.latest()[1])
    return new


def is_over_limits(store: CheckpointStore, settings: CheckpointSettings) -> bool:
    if store.size() > settings.max_bytes:
        return True
    replaced_at = store.oldest_replaced_at()
    return replaced_at is not None and time.time() - replaced_at > _AGE_BEFORE_PRUNING * settings.max_age_seconds


def prune(store: CheckpointStore, settings: CheckpointSettings, also_delete: Collection[str] = ()) -> None:
    """Delete the oldest automatic checkpoints. Size alone never costs the two newest, which undo the last change."""
    stored = store.newest_first()
    wanted = [each for each in stored if each.id not in also_delete]
    automatic = [each for each in wanted if not each.is_kept]
    staying: list[Checkpoint] = [each for each in wanted if each.is_kept] + automatic[:1]
    sizes = _ObjectSizes(store)
    for each in staying:
        sizes.add(each.root)
    max_total = float("inf")
    for newer, each in pairwise(automatic):
        if time.time() - newer.created > settings.max_age_seconds or not sizes.add(each.root, max_total):
            break
        staying.append(each)
        max_total = _SIZE_AFTER_PRUNING * settings.max_bytes
    going = {each.id for each in stored} - {each.id for each in staying}
    store.delete(going, stored[0].id if stored else None, sizes.by_digest.keys())
