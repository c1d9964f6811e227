"""Finding where a place is in the window, and scrolling until the mouse can reach it."""

import asyncio
import contextlib
from typing import Protocol

from playwright.async_api import ElementHandle, Error, Page

from .._shared.errors import CallerError
from .places import Place, Point
from .profile import VIEWPORT
from .tab import READY_MILLISECONDS, Tab

# Scrolls each panel and page around the element that does not show the given point of it.
_REVEAL = """(element, [x, y]) => {
  const page = document.scrollingElement;
  for (let each = element; each = each.assignedSlot ?? each.parentElement ?? each.getRootNode().host;) {
    if (each !== page && !/auto|scroll/.test(getComputedStyle(each).overflow)) continue;
    const box = element.getBoundingClientRect();
    const view = each === page ? {x: 0, y: 0} : each.getBoundingClientRect();
    const distance = (at, size) => at < 0 || at >= size ? at - size / 2 : 0;
    const left = distance(box.x + x - view.x, each.clientWidth), top = distance(box.y + y - view.y, each.clientHeight);
    each.scrollBy({left, top, behavior: "instant"});
  }
}"""
_BOX = """element => {
  const {x, y, width, height} = element.getBoundingClientRect();
  return element.getClientRects().length ? [x, y, width, height] : null;
}"""
_BOX_OUTSIDE_FRAME = """(frame, [x, y, width, height]) => {
  const box = frame.getBoundingClientRect(), style = getComputedStyle(frame);
  const scale = box.width / frame.offsetWidth;
  const left = frame.clientLeft + parseFloat(style.paddingLeft), top = frame.clientTop + parseFloat(style.paddingTop);
  return [box.x + (left + x) * scale, box.y + (top + y) * scale, width * scale, height * scale];
}"""
_COVER = """(element, [x, y]) => {
  const box = element.getBoundingClientRect();
  const hit = element.getRootNode().elementFromPoint(box.x + x, box.y + y);
  // What shares a wrapper of the same size is a layer of the same widget, as a second canvas is.
  let widget = element;
  const isSameSize = each => each && each !== document.body
    && Math.abs(each.offsetWidth - box.width) < 5 && Math.abs(each.offsetHeight - box.height) < 10;
  while (isSameSize(widget.parentElement)) widget = widget.parentElement;
  if (!hit || widget.contains(hit) || hit.contains(element)) return null;
  return `<${hit.localName}${hit.id && ` id="${hit.id}"`}>`;
}"""
_SCROLLED_BY = """element => {
  let left = 0, top = 0;
  for (let each = element; each = each.parentElement;) [left, top] = [left + each.scrollLeft, top + each.scrollTop];
  return [left, top];
}"""
_NEXT_FRAME = """milliseconds => new Promise(done => setTimeout(() => {
  requestAnimationFrame(() => requestAnimationFrame(done));
  setTimeout(done, 200);
}, milliseconds))"""
_IS_FIXED_AT = """([x, y]) => {
  for (let each = document.elementFromPoint(x, y); each; each = each.parentElement)
    if (getComputedStyle(each).position === "fixed") return true;
  return false;
}"""


class Target(Protocol):
    """Somewhere for the mouse to go, which moves in the window as the page scrolls."""

    async def position(self) -> Point:
        """Where it is, which may be outside the window."""

    async def reveal(self) -> Point:
        """Scroll it into the window if necessary, and return where it is."""


class ElementTarget:
    """A point of an element, by default its middle."""

    def __init__(self, page: Page, name: str, element: ElementHandle, offset: Point | None = None) -> None:
        self.element = element
        self.offset = offset
        self._page = page
        self._name = name

    async def position(self) -> Point:
        x, y, *_ = await self._box()
        across, down = await self._offset()
        return x + across, y + down

    async def reveal(self) -> Point:
        await self.element.evaluate(_REVEAL, list(await self._offset()))
        if not is_in_window(await self.position()):  # it is in a frame, which is itself out of sight
            await self.centre()
            await _scroll_to(self._page, await self.position())
        if not is_in_window(point := await self.position()):
            raise CallerError(f"{self._name} cannot be scrolled into the window.")
        return point

    async def scrolled_by(self) -> Point:
        """How far the page and the panels around the element are scrolled, all together."""
        left, top = await self.element.evaluate(_SCROLLED_BY)
        return left, top

    async def centre(self) -> None:
        await self.element.evaluate("each => each.scrollIntoView({block: 'center', behavior: 'instant'})")
        await next_frame(self._page)

    async def check_uncovered(self) -> None:
        offset = list(await self._offset())
        if await self.element.evaluate(_COVER, offset):  # perhaps only by a bar that stays at the window's edge
            await self.centre()
            await self.reveal()
        if cover := await self.element.evaluate(_COVER, offset):
            raise CallerError(f"Nothing was done to {self._name}: it is covered by {cover[:100]}.")

    async def _offset(self) -> Point:
        *_, width, height = await self._box()
        x, y = self.offset or (width / 2, height / 2)
        if not (0 <= x <= width + 1 and 0 <= y <= height + 1):
            raise CallerError(
                f"({x:g}, {y:g}) is outside {self._name}, which is {width:.0f}x{height:.0f}. With a ref, x and y "
                "count from the element's top left corner. Leave the ref out for a point of a screenshot."
            )
        return min(x, max(width - 1, 0)), min(y, max(height - 1, 0))

    async def _box(self) -> tuple[float, float, float, float]:
        """In the window. Playwright's `bounding_box` leaves out the border of a frame from another site."""
        if not (box := await self.element.evaluate(_BOX)):
            raise CallerError(f"{self._name} is no longer shown. Take a snapshot or a screenshot to see the page.")
        frame = await self.element.owner_frame()
        while frame and frame.parent_frame:
            box = await (await frame.frame_element()).evaluate(_BOX_OUTSIDE_FRAME, box)
            frame = frame.parent_frame
        x, y, width, height = box
        return x, y, width, height


class PageTarget:
    """A point that is measured from the top left corner of the whole page."""

    def __init__(self, page: Page, point: Point) -> None:
        self._page = page
        self._point = point

    async def position(self) -> Point:
        left, top = await _scroll_position(self._page)
        return self._point[0] - left, self._point[1] - top

    async def reveal(self) -> Point:
        if is_in_window(point := await self.position()):
            return point
        await _scroll_to(self._page, point)
        point = await self.position()
        if not is_in_window(point) or await self._page.evaluate(_IS_FIXED_AT, list(point)):
            raise CallerError("That point is covered or out of reach after scrolling to it. Take a new screenshot.")
        return point


async def find_target(tab: Tab, place: Place) -> Target:
    """The tab's outline must be fresh."""
    screenshot = tab.screenshot
    if place.ref:
        element = await (await tab.element(place.ref, refresh=False)).element_handle(timeout=READY_MILLISECONDS)
        offset = place.point
        if offset and screenshot and await screenshot.is_of(element):
            offset = screenshot.unscaled(offset)
        return ElementTarget(tab.page, place.ref, element, offset)
    assert place.point
    had_moved = await screenshot.scroll_back() if screenshot else None
    if screenshot and had_moved is None:
        screenshot = tab.screenshot = None
        tab.announce("The last screenshot was of another page, so x and y count from the corner of the window.")
    elif had_moved and screenshot and not (screenshot.is_full_page or screenshot.element):
        tab.announce("Scrolled back to where the last screenshot was taken.")
    _check_inside(place.point, *((screenshot.size, "the last screenshot") if screenshot else (VIEWPORT, "the window")))
    x, y = screenshot.unscaled(place.point) if screenshot else place.point
    if screenshot and screenshot.element:
        return ElementTarget(tab.page, "The element in the last screenshot", screenshot.element, (x, y))
    left, top = (0, 0) if screenshot and screenshot.is_full_page else await _scroll_position(tab.page)
    return PageTarget(tab.page, (x + left, y + top))


async def next_frame(page: Page, after: float = 0) -> None:
    """Wait for `after` seconds, and then until the page is drawn. Until then, the mouse finds things where they were.

    The page keeps the time, so that its own timers come first on a busy machine too.
    """
    with contextlib.suppress(Error, TimeoutError):  # the page has been left, or has stopped its timers
        await asyncio.wait_for(page.evaluate(_NEXT_FRAME, after * 1000), after + 3)


def is_in_window(point: Point) -> bool:
    return 0 <= point[0] < VIEWPORT[0] and 0 <= point[1] < VIEWPORT[1]


def _check_inside(point: Point, size: tuple[int, int], name: str) -> None:
    if not (0 <= point[0] < size[0] and 0 <= point[1] < size[1]):
        raise CallerError(
            f"({point[0]:g}, {point[1]:g}) is outside {name}, which is {size[0]}x{size[1]}. "
            "Take a screenshot that shows the place, and give a point of that picture."
        )


async def _scroll_position(page: Page) -> Point:
    left, top = await page.evaluate("[scrollX, scrollY]")
    return left, top


async def _scroll_to(page: Page, point: Point) -> None:
    """Bring a point that is outside the window to its middle."""
    left, top = (0 if 0 <= at < size else at - size / 2 for at, size in zip(point, VIEWPORT, strict=True))
    await page.evaluate("([left, top]) => scrollBy({left, top, behavior: 'instant'})", [left, top])
    await next_frame(page)
