"""Finding a checkpoint in a workspace's history, and what happened after it. Whatever takes a store blocks."""

from collections.abc import Iterator

from toolscore.common.text import shorten
from toolscore.sandbox.checkpoints.changes import Change, compare
from toolscore.sandbox.checkpoints.paths import PathFilter, on_one_line
from toolscore.sandbox.workspaces.transfers import NotFound
from toolscore.store.checkpoints import Checkpoint, CheckpointStore


def find(store: CheckpointStore, checkpoint_id: str) -> Checkpoint:
    if checkpoint := store.get(on_one_line(checkpoint_id.strip())):
        return checkpoint
    raise unknown(checkpoint_id)


def unknown(checkpoint_id: str) -> NotFound:
    shown = shorten(on_one_line(checkpoint_id), 40)
    return NotFound(f'This workspace has no checkpoint "{shown}". It may have expired. Choose one from its history.')


def before_last_change(store: CheckpointStore, path: PathFilter, *, skip_outside: bool) -> Checkpoint:
    """The checkpoint before the last change to `path`. A call and the calls that it made count as one change."""
    history = [each for each in store.newest_first() if not each.is_kept]
    for index, checkpoint in enumerate(history[:-1]):
        if checkpoint.cause.kind == "outside" and (skip_outside or _only_repeats(checkpoint, history[index + 1 :])):
            continue
        if path.is_everything or any(path.matches(each.path) for each in _changes_at(store, history, index)):
            outer_call = checkpoint.cause.outer_call
            earlier = [each for each in history[index + 1 :] if not outer_call or each.cause.outer_call != outer_call]
            return earlier[0] if earlier else history[-1]
    what = "this workspace's files" if path.is_everything else on_one_line(path.path)
    if skip_outside and any(each.cause.kind == "outside" for each in history):
        raise NotFound(f"No call has changed {what}. To undo what changed outside any call, set force.")
    raise NotFound(f"The history has no change to {what}, so there is nothing to compare with or to undo.")


def _changes_at(store: CheckpointStore, history: list[Checkpoint], index: int) -> list[Change]:
    return compare(store, history[index + 1].root, history[index].root)


def _only_repeats(checkpoint: Checkpoint, earlier: list[Checkpoint]) -> bool:
    """Whether it only modifies what the last change between calls did too, as a server's log does."""
    last = next((each for each in earlier if each.cause.kind == "outside"), None)
    changes = checkpoint.changes
    if last is None or changes.added or changes.deleted or changes.more_paths:
        return False
    return {each.path for each in changes.paths} <= {each.path for each in last.changes.paths}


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
