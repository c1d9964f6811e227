"""The one line that stands for a failed call's error in its record."""

import re

from toolscore.common.text import printable, shorten

MAX_ERROR_LENGTH = 300
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)(:|$)")


def error_summary(text: str) -> str | None:
    """The line that says most: the first, or of a traceback the last that names an exception."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if any("Traceback (most recent call last)" in line for line in lines):
        lines = [line for line in reversed(lines) if _EXCEPTION.match(line)] or lines[-1:]
    return shorten(printable(lines[0][: 2 * MAX_ERROR_LENGTH]), MAX_ERROR_LENGTH) if lines else None
