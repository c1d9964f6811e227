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
    return f"{_describe_cause(cause)}: {describe_changes(checkpoint.changes, MAX_PATHS_IN_LINE)}"


def _describe_cause(cause: Cause) -> str:
    call = f"{cause.tool} `{cause.summary}`" if cause.summary else cause.tool
    if cause.kind == "call":
        return f"after {call}"
    if cause.kind == "restore":
        return f"after a restore of {cause.summary}"
    if cause.kind == "transfer":
        return "after a file transfer"
    return f"outside any call, while {call} was still running" if cause.tool else "outside any call"


def describe_age(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{count(int(seconds // length), unit)} ago"
    return "just now"
