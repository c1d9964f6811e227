"""Taking screenshots, and remembering what one shows so that a point of it can be found on the page."""

import asyncio
import contextlib
import io
from dataclasses import dataclass
from pathlib import Path

from playwright.async_api import ElementHandle, Error, JSHandle, Locator, Page

from toolscore import Image

from .._shared.images import fit_image
from .page_tree import STUCK_SECONDS
from .profile import VIEWPORT

MAX_HEIGHT = 4000
# Returns a function that scrolls the page and its panels back to where they are, and says whether any had moved.
_SAVE_SCROLLING = """() => {
  const scrolls = each => each.scrollHeight > each.clientHeight || each.scrollWidth > each.clientWidth;
  const saved = [...document.querySelectorAll("*")].filter(scrolls)
    .map(each => [each, each.scrollLeft, each.scrollTop]);
  const path = location.pathname;
  return () => {
    if (location.pathname !== path) return null;
    const moved = saved.filter(([each, left, top]) => each.scrollLeft !== left || each.scrollTop !== top);
    for (const [each, left, top] of moved) each.scrollTo({left, top, behavior: "instant"});
    return moved.length > 0;
  };
}"""


@dataclass
class Screenshot:
    """What a tab's latest screenshot shows."""

    size: tuple[int, int]  # as the model saw it
    scale: tuple[float, float]  # the page's pixels for each pixel of the picture
    element: ElementHandle | None
    is_full_page: bool
    scrolling: list[JSHandle]  # of the page, and then of its frames

    def unscaled(self, point: tuple[float, float]) -> tuple[float, float]:
        return point[0] * self.scale[0], point[1] * self.scale[1]

    async def is_of(self, element: ElementHandle) -> bool:
        with contextlib.suppress(Error):  # they are in different documents
            return bool(self.element and await element.evaluate("(one, other) => one === other", self.element))
        return False

    async def scroll_back(self) -> bool | None:
        """Scroll to where the page was. Returns whether it had moved, or None if another page is open."""
        asked = (asyncio.wait_for(each.evaluate("restore => restore()"), STUCK_SECONDS) for each in self.scrolling)
        moved = await asyncio.gather(*asked, return_exceptions=True)
        return True in moved if moved and isinstance(moved[0], bool) else None


async def capture(page: Page, element: Locator | None, full: bool, path: Path | None) -> tuple[Screenshot, str, Image]:
    """Returns what the picture shows, a description of it, and the picture."""
    cut = ""
    if element:
        data = await element.screenshot()
    elif full:
        data = await page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": VIEWPORT[0], "height": MAX_HEIGHT})
        with contextlib.suppress(Error):
            if (height := await page.evaluate("document.scrollingElement.scrollHeight")) > MAX_HEIGHT:
                cut = f". The page is {height} high: scroll to see the rest"
    else:
        data = await page.screenshot()
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    picture, description = fit_image(data)
    taken, shown = _size_of(data), _size_of(picture.data)
    screenshot = Screenshot(
        size=shown,
        scale=(taken[0] / shown[0], taken[1] / shown[1]),
        element=await element.element_handle() if element else None,
        is_full_page=full and not element,
        scrolling=await _save_scrolling(page),
    )
    return screenshot, f"{description}{f', saved as {path}' if path else ''}{cut}", picture


async def _save_scrolling(page: Page) -> list[JSHandle]:
    asked = (asyncio.wait_for(each.evaluate_handle(_SAVE_SCROLLING), STUCK_SECONDS) for each in page.frames if each.url)
    return [each for each in await asyncio.gather(*asked, return_exceptions=True) if isinstance(each, JSHandle)]


def _size_of(picture: bytes) -> tuple[int, int]:
    from PIL import Image as Pillow

    with Pillow.open(io.BytesIO(picture)) as opened:
        return opened.size
