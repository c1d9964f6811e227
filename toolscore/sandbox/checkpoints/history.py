"""Finding a checkpoint in a workspace's history, and what happened after it. Whatever takes a store blocks."""

from collections.abc import Iterator

from toolscore.common.text import shorten
from toolscore.sandbox.checkpoints.changes import Change, compare
from toolscore.sandbox.checkpoints.paths import on_one_line
from toolscore.sandbox.workspaces.transfers import NotFound
from toolscore.store.checkpoints import Checkpoint, CheckpointStore


def find(store: CheckpointStore, checkpoint_id: str) -> Checkpoint:
    if checkpoint := store.get(on_one_line(checkpoint_id.strip())):
        return checkpoint
    raise unknown(checkpoint_id)


def unknown(checkpoint_id: str) -> NotFound:
    shown = shorten(on_one_line(checkpoint_id), 40)
    return NotFound(f'This workspace has no checkpoint "{shown}". It may have expired. Choose one from its history.')


def outside_changes(store: CheckpointStore, since: Checkpoint) -> Iterator[tuple[Checkpoint, list[Change]]]:
    """The changes after a checkpoint that no call is known to have made, oldest first."""
    previous_id = since.previous if since.is_kept else since.id
    previous_root = since.root
    for checkpoint in reversed(store.newest_first()):
        if checkpoint.position <= since.position or checkpoint.is_kept:
            continue
        follows_gap = checkpoint.previous != previous_id  # those in between have been deleted
        if checkpoint.cause.kind == "outside" or follows_gap:
            yield checkpoint, compare(store, previous_root, checkpoint.root)
        previous_id, previous_root = checkpoint.id, checkpoint.root
