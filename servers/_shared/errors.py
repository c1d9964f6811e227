"""Errors that are the caller's fault rather than the tool's."""

from collections.abc import Sequence
from pathlib import Path

from toolscore import ToolError
from toolscore.common.paths import PathRefused, confine


class CallerError(ToolError):
    """The request cannot be carried out, or the caller's own code failed. It does not lower the tool's score."""

    callers_fault = True


def path_within(roots: Sequence[Path], given: str) -> Path:
    """The real path of `given`, which must lie within one of the `roots`."""
    try:
        return confine(roots, given)
    except PathRefused as error:
        raise CallerError(str(error)) from None
