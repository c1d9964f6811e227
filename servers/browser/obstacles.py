"""Reading from Playwright's log why an action timed out."""

import re

from playwright.async_api import TimeoutError

from toolscore.common.text import shorten

from .passwords import without_values

_OBSTACLES = re.compile(
    r"- (<.*intercepts pointer events|element is (?:not \w+|outside of the viewport)|did not find some options)"
)


def find_obstacle(error: TimeoutError) -> str | None:
    """What kept the action from happening. None if it did happen, and a slow handler or navigation held it up."""
    if re.search(r"performing \w+ action|action done|navigat", error.message.strip().rpartition("\n")[2]):
        return None
    obstacles = _OBSTACLES.findall(error.message) or ["it did not become ready"]
    return shorten(
        without_values(re.sub(r"(.*) intercepts pointer events", r"it is covered by \1", obstacles[-1])), 300
    )
