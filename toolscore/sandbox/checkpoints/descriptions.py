"""Describing a checkpoint in one line."""

from toolscore.common.text import count
from toolscore.sandbox.checkpoints.changes import describe_changes
from toolscore.store.checkpoints import Cause, Checkpoint

MAX_PATHS_IN_LINE = 5


def describe_checkpoint(checkpoint: Checkpoint) -> str:
    """As in "after shell_run `rm -rf src`: deleted src/ (12 files)"."""
    cause = checkpoint.cause
    if cause.kind == "kept":
        return f"kept until deleted: {cause.summary}" if cause.summary else "kept until deleted"
    if cause.kind == "first":
        return f"the first checkpoint: {count(checkpoint.changes.added, 'file')}"
    return f"after {_describe_cause(cause)}: {describe_changes(checkpoint.changes, MAX_PATHS_IN_LINE)}"


def _describe_cause(cause: Cause) -> str:
    if cause.kind == "call":
        return f"{cause.tool} `{cause.summary}`" if cause.summary else str(cause.tool)
    if cause.kind == "restore":
        return f"a restore of {cause.summary}"
    return "a file transfer" if cause.kind == "transfer" else "changes outside any call"


def describe_age(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{count(int(seconds // length), unit)} ago"
    return "just now"
