"""What the mouse does: clicking, hovering, turning the wheel and dragging."""

import asyncio
import contextlib
import math
from typing import Literal, TypeAlias

from playwright.async_api import Error, Locator, Page

from .._shared.errors import CallerError
from .keyboard import Modifier, holding
from .places import Place, Point
from .profile import VIEWPORT
from .tab import READY_MILLISECONDS, Tab
from .targets import ElementTarget, Target, find_target, next_frame

Button: TypeAlias = Literal["left", "right", "middle"]

DIRECTIONS = {"down": (0, 1), "up": (0, -1), "right": (1, 0), "left": (-1, 0), "bottom": (0, 1), "top": (0, -1)}
NOTCH_PIXELS = 100
# Libraries tell a drag from a click by how long the button is held and how far the mouse has gone. They then follow
# the mouse once a frame, and ignore it while their items slide into place.
HOLD_SECONDS = 0.3
START_PIXELS = 12
STEP_PIXELS = 20
MAX_STEPS = 15
FRAME_SECONDS = 0.02
SLIDE_SECONDS = 0.25
PAST_MIDDLE_PIXELS = 3
EDGE_PIXELS = 200

_SCROLL = """(element, [x, y]) => {
  const scrolls = each => /auto|scroll/.test(getComputedStyle(each).overflow)
    && (y ? each.scrollHeight > each.clientHeight : each.scrollWidth > each.clientWidth);
  const page = document.scrollingElement;
  if (element === document.documentElement && page.scrollHeight <= page.clientHeight)
    element = document.elementFromPoint(innerWidth / 2, innerHeight / 2);
  while (element && !scrolls(element)) element = element.parentElement ?? element.getRootNode().host;
  element = element && element !== document.body ? element : page;
  element.scrollBy({left: x * element.clientWidth, top: y * element.clientHeight, behavior: "instant"});
}"""
# The part by which an item is dragged, if it has exactly one such part.
_HANDLE = """item => {
  const list = item.parentElement ?? {};
  const selector = list[Object.keys(list).find(key => key.startsWith("Sortable"))]?.options?.handle;
  if (typeof selector === "string") return item.querySelector(selector) ?? item;
  const grabs = each => /grab|move/.test(getComputedStyle(each).cursor);
  const parts = [...item.querySelectorAll("*")].filter(each => each.checkVisibility()
    && (each.matches(".ui-sortable-handle, .ui-draggable-handle, .cdk-drag-handle, [data-rfd-drag-handle-context-id]")
      || (grabs(each) && !grabs(each.parentElement))));
  const isOwnHandle = grabs(item) || item.matches("[draggable=true], .ui-sortable-handle, .ui-draggable-handle");
  return parts.length === 1 && !isOwnHandle ? parts[0] : item;
}"""
_IS_ALIKE = """(target, source) => target.matches("li, tr, li *, tr *") || target.parentElement.contains(source)
  && target.getBoundingClientRect().height > 10 && !source.matches("input, [role=slider]")"""


async def click(tab: Tab, place: Place, button: Button, modifiers: list[Modifier], count: int, hold: float) -> None:
    if place.point:
        point = await _reach(tab, place)
        async with holding(tab.page, modifiers):
            await tab.page.mouse.click(*point, button=button, click_count=count, delay=hold * 1000)
        return
    element = await tab.element(place.ref)
    timeout = READY_MILLISECONDS + count * hold * 1000
    async with holding(tab.page, modifiers):
        await element.click(button=button, click_count=count, delay=hold * 1000, timeout=timeout)


async def hover(tab: Tab, place: Place) -> None:
    if place.point:
        await tab.page.mouse.move(*await _reach(tab, place), steps=2)
    else:
        await (await tab.element(place.ref)).hover(timeout=READY_MILLISECONDS)


async def scroll(element: Locator, direction: str) -> None:
    """Scroll the panel that holds the element by most of its size, or to its end."""
    screens = 10**4 if direction in ("top", "bottom") else 0.9
    await element.evaluate(_SCROLL, [screens * each for each in DIRECTIONS[direction]])


async def turn_wheel(tab: Tab, place: Place | None, direction: str, notches: int, modifiers: list[Modifier]) -> None:
    """Without a place, the wheel turns wherever the mouse is."""
    if place:
        await tab.page.mouse.move(*await _reach(tab, place))
    pixels = 10**6 if direction in ("top", "bottom") else NOTCH_PIXELS
    async with holding(tab.page, modifiers):
        for _ in range(notches):
            await tab.page.mouse.wheel(*(pixels * each for each in DIRECTIONS[direction]))
        await next_frame(tab.page)


async def drag(tab: Tab, start: Place, path: list[Place], button: Button, modifiers: list[Modifier]) -> None:
    page = tab.page
    await tab.refresh()
    source, *targets = [await find_target(tab, each) for each in (start, *path)]
    if isinstance(source, ElementTarget) and not start.point:
        await _take_by_handle(page, source)
    for each in reversed(targets):  # so that a bad place is refused before the button goes down
        await each.reveal()
    at = await _uncovered(source, start)
    async with holding(page, modifiers):
        await page.mouse.move(*at)
        await page.mouse.down(button=button)
        try:
            await next_frame(page, after=HOLD_SECONDS)
            at = await _glide(page, at, _towards(at, await targets[0].position(), START_PIXELS), steps=3)
            await next_frame(page)
            for target in targets[:-1]:
                at = await _glide(page, at, await target.reveal(), steps=2 if len(targets) > MAX_STEPS else None)
            await _arrive(page, at, source, targets[-1])
        except CallerError as error:
            await page.keyboard.press("Escape")
            raise CallerError(f"The drag was begun, and then cancelled with Escape. {error}") from None
        finally:
            with contextlib.suppress(Error):
                await page.mouse.up(button=button)
    await next_frame(page, after=SLIDE_SECONDS)


async def _reach(tab: Tab, place: Place) -> Point:
    if place.ref:
        await tab.refresh()
    return await _uncovered(await find_target(tab, place), place)


async def _uncovered(target: Target, place: Place) -> Point:
    """A point of a screenshot means whatever is on top there, but a ref means that element."""
    await target.reveal()
    if isinstance(target, ElementTarget) and place.ref:
        await target.check_uncovered()
    return await target.position()


async def _take_by_handle(page: Page, item: ElementTarget) -> None:
    await page.mouse.move(*await item.reveal())  # a handle may show only under the mouse
    item.element = (await item.element.evaluate_handle(_HANDLE)).as_element() or item.element


async def _arrive(page: Page, start: Point, source: Target, target: Target) -> None:
    """Move to where the drag ends, and stay there until the page has caught up."""
    end = await target.reveal()
    if not isinstance(target, ElementTarget) or target.offset:
        await _glide(page, start, end)
        await next_frame(page, after=SLIDE_SECONDS)
        await page.mouse.move(*end)
        return
    # Libraries scroll while the mouse is near an edge. The target also makes way, so it cannot be measured again.
    if not EDGE_PIXELS < end[1] < VIEWPORT[1] - EDGE_PIXELS:
        await target.centre()
        end = await target.reveal()
    if await _is_list_item(source, target):
        end = _past_middle(start, end)
    left, top = await target.scrolled_by()
    await _glide(page, start, end)
    for _ in range(2):
        await next_frame(page, after=SLIDE_SECONDS)
        new_left, new_top = await target.scrolled_by()
        await page.mouse.move(end[0] + left - new_left, end[1] + top - new_top)


async def _is_list_item(source: Target, target: ElementTarget) -> bool:
    """Whether the target is another item like the one that is dragged, and not a place to put it."""
    if isinstance(source, ElementTarget) and not source.offset:
        with contextlib.suppress(Error):  # they are in different frames
            return bool(await target.element.evaluate(_IS_ALIKE, source.element))
    return False


async def _glide(page: Page, start: Point, end: Point, steps: int | None = None) -> Point:
    steps = steps or min(MAX_STEPS, 2 + int(math.dist(start, end) / STEP_PIXELS))
    for step in range(1, steps + 1):
        await page.mouse.move(*(a + (b - a) * step / steps for a, b in zip(start, end, strict=True)))
        await asyncio.sleep(FRAME_SECONDS)
    return end


def _towards(start: Point, end: Point, pixels: float) -> Point:
    share = min(1, pixels / (math.dist(start, end) or 1))
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


def _past_middle(start: Point, middle: Point) -> Point:
    """A sortable list gives an item another's place only when the mouse has crossed that one's middle."""
    x, y = (
        b + math.copysign(PAST_MIDDLE_PIXELS, b - a) if abs(b - a) > 1 else b - 1
        for a, b in zip(start, middle, strict=True)
    )
    return x, y
