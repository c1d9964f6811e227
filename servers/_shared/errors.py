"""Failures that are no fault of the tool."""

from collections.abc import Sequence
from pathlib import Path

from toolscore import ToolError
from toolscore.common.paths import PathRefused, confine


class CallerError(ToolError):
    """What the caller asked for cannot be done, or its own code failed. It does not lower the tool's score."""

    callers_fault = True


def path_within(roots: Sequence[Path], given: str) -> Path:
    try:
        return confine(roots, given)
    except PathRefused as error:
        raise CallerError(str(error)) from None
