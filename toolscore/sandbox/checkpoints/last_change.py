"""Working out which change a person or an agent means by "the last change". Whatever takes a store blocks."""

from collections import Counter

from toolscore.sandbox.checkpoints.changes import compare
from toolscore.sandbox.checkpoints.paths import PathFilter, on_one_line
from toolscore.sandbox.workspaces.transfers import NotFound
from toolscore.store.checkpoints import Checkpoint, CheckpointStore


def before_last_change(store: CheckpointStore, path: PathFilter, *, is_shared_with_person: bool) -> Checkpoint:
    """The checkpoint before the last change to `path`.

    A call, the calls that it made, and the work that it left running count as one change. In a folder that
    `is_shared_with_person`, a change outside any call is the person's, unless the agent's last call may have made it.
    """
    history = [each for each in store.newest_first() if not each.is_kept]
    skipped = _by_person(history) if is_shared_with_person else _logs_growing(history)
    for index, checkpoint in enumerate(history[:-1]):
        if path.is_everything and checkpoint.id in skipped:
            continue
        if not path.is_everything:
            changes = compare(store, history[index + 1].root, checkpoint.root)
            if (is_shared_with_person and checkpoint.id in skipped) or not any(
                path.matches(each.path) for each in changes
            ):
                continue
        outer_call = checkpoint.cause.outer_call
        earlier = (each for each in history[index + 1 :] if not outer_call or each.cause.outer_call != outer_call)
        return next(earlier, history[-1])
    what = "this workspace's files" if path.is_everything else on_one_line(path.path)
    if is_shared_with_person and skipped:
        raise NotFound(f"No call has changed {what}. To undo what changed outside any call, set force.")
    raise NotFound(f"The history has no change to {what}, so there is nothing to compare with or to undo.")


def _by_person(history: list[Checkpoint]) -> set[str]:
    last_call = max((each.cause.outer_call or "" for each in history if each.cause.kind != "outside"), default="")
    outside = [each for each in history if each.cause.kind == "outside"]
    # A call's id sorts by its start.
    return {each.id for each in outside if not each.cause.outer_call or each.cause.outer_call < last_call}


def _logs_growing(history: list[Checkpoint]) -> set[str]:
    """The checkpoints that only modify files which background work keeps rewriting."""
    jobs = {each.cause.outer_call for each in history if each.cause.kind == "outside"} - {None}
    rewrites = Counter[str]()
    found = set()
    for checkpoint in reversed(history):
        cause, changes = checkpoint.cause, checkpoint.changes
        paths = [each.path for each in changes.paths]
        times_before = min((rewrites[each] for each in paths), default=0)
        # A call may mean to change a file that a job wrote once, so it takes more evidence.
        is_repeat = times_before >= 1 if cause.kind == "outside" else cause.is_beside_job and times_before >= 2
        if is_repeat and not (changes.added or changes.deleted or changes.more_paths):
            found.add(checkpoint.id)
        if cause.kind == "outside" or cause.outer_call in jobs:
            rewrites.update(paths)
        elif not cause.is_beside_job:
            for path in paths:
                del rewrites[path]  # the agent has taken this file over
    return found
