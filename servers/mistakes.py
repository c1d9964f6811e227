"""Failures that are no fault of the tool."""

from toolscore import ToolError


class Mistake(ToolError):
    """What the caller asked for cannot be done, or its own code failed. It does not lower the tool's score."""

    callers_fault = True
