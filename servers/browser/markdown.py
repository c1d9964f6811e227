"""Converting the live page to Markdown, with its shadow roots and frames, and without its hidden parts."""

import contextlib

from playwright.async_api import Error, Frame

from .._shared.web_pages import read_article
from .page_scripts import VISIBLE_HTML


async def as_markdown(frame: Frame, *, links: bool, whole: bool) -> str:
    parts = [read_article(await frame.evaluate(VISIBLE_HTML), frame.url, links=links, whole=whole).markdown]
    for child in frame.child_frames:
        with contextlib.suppress(Error):  # it has gone meanwhile
            element = await child.frame_element()
            is_shown = child.url and await element.is_visible()
            if is_shown and (text := await as_markdown(child, links=links, whole=whole)):
                is_opaque = await element.evaluate("each => each.checkVisibility({opacityProperty: true})")
                parts.append(f"[In {'a' if is_opaque else 'an invisible'} frame]\n{text}")
    return "\n\n".join(filter(None, parts))
