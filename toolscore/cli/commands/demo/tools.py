"""The demo's tool. It is served twice, and each copy fails every other call while a certain file exists."""

import itertools
from pathlib import Path

from toolscore import Context, ToolError, tool

_calls = itertools.count()


@tool(read_only=True)
def convert(ctx: Context, celsius: float) -> str:
    """Convert a temperature from Celsius to Fahrenheit."""
    if Path(ctx.options["brokenBy"]).exists() and next(_calls) % 2 == 0:
        raise ToolError("The back end did not answer.")
    return f"{celsius * 9 / 5 + 32:g} F"
