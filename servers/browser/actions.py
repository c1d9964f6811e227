"""The actions that the browser's tools carry out in a tab."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

from playwright.async_api import Error, Locator, TimeoutError

from toolscore import ToolError
from toolscore.common.addresses import is_loopback
from toolscore.common.text import shorten

from .._shared.errors import CallerError, path_within
from .._shared.images import fit_image
from .._shared.web_pages import part_of
from .profile import VIEWPORT
from .session import BrowserSession, Outcome
from .tab import Tab

READY_MILLISECONDS = 2000  # for an element to stand still, be enabled and be uncovered
MAX_SCREENSHOT_HEIGHT = 4000
_OBSTACLES = re.compile(
    r"- (<.*intercepts pointer events|element is (?:not \w+|outside of the viewport)|did not find some options)"
)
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
_REFUSING_TYPE = """({type}, value) => /^(date|time|month|week|number)/.test(type) && value
  && !Object.assign(document.createElement("input"), {type, value}).value && type"""
_EXAMPLES = {
    "date": "2026-12-31",
    "time": "15:30",
    "datetime-local": "2026-12-31T15:30",
    "month": "2026-12",
    "week": "2026-W52",
}
_NETWORK_HINTS = {
    "ERR_TUNNEL_CONNECTION_FAILED": " The sandbox's egress guard refused that address, or could not reach it.",
    "ERR_CONNECTION_REFUSED": " localhost is the workspace's own: start the server with the shell, in the background.",
}
DIRECTIONS = {
    "down": (0, 0.9),
    "up": (0, -0.9),
    "right": (0.9, 0),
    "left": (-0.9, 0),
    "bottom": (0, 10**4),
    "top": (0, -(10**4)),
}


async def navigate(session: BrowserSession, tab: Tab, given: str) -> Outcome:
    if await tab.is_stuck():
        stuck, tab = tab, await session.new_tab()
        await stuck.page.close()
    page = tab.page
    began = time.monotonic()
    moves = {"back": page.go_back, "forward": page.go_forward, "reload": page.reload}
    given = given.strip()
    url = given if given in moves else _as_url(session, given)
    try:
        if url in moves:
            await moves[url](wait_until="domcontentloaded")
        else:
            await page.goto(url, wait_until="domcontentloaded", timeout=30_000)
    except Error as error:
        match = re.search(r"ERR_\w+", error.message)
        code = match[0] if match else None
        if code and code != "ERR_ABORTED":  # which is a download, or a page that was not left
            await tab.settle(began)
            hint = _NETWORK_HINTS.get(code, "")
            raise ToolError(f"{shorten(url, 200)} did not open ({code}).{hint}", callers_fault=bool(hint)) from None
        if isinstance(error, TimeoutError):
            with contextlib.suppress(Error):
                await (await page.context.new_cdp_session(page)).send("Page.stopLoading")
            raise ToolError(
                f"{shorten(url, 200)} did not load in 30 s. Take a snapshot to see what there is."
            ) from None
        if not code and "Download is starting" not in error.message and "interrupted" not in error.message:
            raise
    return await session.observe(tab, began)


def _as_url(session: BrowserSession, given: str) -> str:
    if not (scheme := re.match(r"([a-zA-Z][\w+.-]*):(?!\d+(?:[/?#]|$))", given)):
        if given.startswith(("/", ".")) or (session.roots[0] / given).is_file():
            given = (session.roots[0] / given).as_uri()
        else:
            return f"{'http' if is_loopback(urlsplit(f'//{given}').hostname or '') else 'https'}://{given}"
    elif scheme[1].lower() not in ("http", "https", "file", "data") and given != "about:blank":
        raise CallerError(f"{scheme[1]}: addresses cannot be opened. Use http, https, or file for the workspace.")
    if given.lower().startswith("file:"):
        session.local_path(given)
    return given


async def act(session: BrowserSession, tab: Tab, ref: str, action: Callable[[Locator], Awaitable[object]]) -> Outcome:
    """Apply `action` to the element with this ref, and report what changed or what was in the way."""
    element = await tab.element(ref)
    began = time.monotonic()
    try:
        await action(element)
    except TimeoutError as error:
        # A slow handler or navigation holds up an action that has already happened.
        if not re.search(r"performing \w+ action|action done|navigat", error.message.strip().rpartition("\n")[2]):
            obstacles = _OBSTACLES.findall(error.message) or ["it did not become ready"]
            reason = re.sub(r"(.*) intercepts pointer events", r"it is covered by \1", obstacles[-1])
            await tab.refresh()
            raise CallerError(f"Nothing was done to {ref}: {shorten(reason, 300)}. The page:\n{tab.report()}") from None
    return await session.observe(tab, began)


async def click(element: Locator, double: bool) -> None:
    await element.click(timeout=READY_MILLISECONDS, click_count=2 if double else 1)


async def type_into(element: Locator, text: str, submit: bool) -> None:
    if kind := await element.evaluate(_REFUSING_TYPE, text):
        raise CallerError(f"Nothing was typed: a {kind} field takes text such as {_EXAMPLES.get(kind, '42.5')}.")
    await element.fill(text, timeout=READY_MILLISECONDS)
    if submit:
        await element.page.keyboard.press("Enter")
    else:  # suggestions often wait for a key
        await element.page.keyboard.press("Shift")


async def select(element: Locator, values: list[str]) -> None:
    options = await element.evaluate(
        "each => each.options && [...each.options].filter(o => !o.disabled).map(o => [o.label, o.value])"
    )
    if options is None:
        raise CallerError("That is not a <select>. Click it, and then click the option.")
    if absent := [each for each in values if not any(each in pair for pair in options)]:
        names = shorten(" | ".join(label for label, _ in options), 2000)
        raise CallerError(f'It has no option "{absent[0]}" that can be chosen. It has: {names}')
    await element.select_option(values, timeout=READY_MILLISECONDS)


async def scroll(element: Locator, direction: str) -> None:
    await element.evaluate(_SCROLL, DIRECTIONS[direction])


async def upload(session: BrowserSession, element: Locator, names: list[str]) -> None:
    paths: list[Path] = [path_within(session.roots, each) for each in names]
    if absent := [name for name, path in zip(names, paths, strict=True) if not path.is_file()]:
        raise CallerError(f"There is no file {absent[0]} in the workspace.")
    if await element.evaluate("each => (each.control ?? each).type === 'file'"):
        await element.set_input_files(paths)
        return
    try:
        async with element.page.expect_file_chooser(timeout=2 * READY_MILLISECONDS) as opened:
            await click(element, False)
    except TimeoutError:
        raise CallerError(
            "Clicking that opened no file chooser. Use the ref of the file field or its button."
        ) from None
    await (await opened.value).set_files(paths)


async def wait(session: BrowserSession, tab: Tab, text: str, gone: bool, seconds: float) -> Outcome:
    began = time.monotonic()
    await asyncio.sleep(0 if text else seconds)
    while text:
        tab = await session.current_tab()
        await tab.refresh()
        if (text.casefold() in " ".join(each.strip() for each in tab.lines).casefold()) != gone:
            break
        if time.monotonic() > began + seconds:
            raise CallerError(
                f'"{shorten(text, 100)}" is {"still" if gone else "not"} there after {seconds:g} s.\n'
                + tab.report_changes()
            )
        await asyncio.sleep(0.2)
    return await session.observe(tab, began)


async def screenshot(tab: Tab, ref: str, full: bool, path: Path | None) -> Outcome:
    if ref:
        data = await (await tab.element(ref)).screenshot()
    elif full:
        data = await tab.page.screenshot(
            full_page=True, clip={"x": 0, "y": 0, "width": VIEWPORT[0], "height": MAX_SCREENSHOT_HEIGHT}
        )
    else:
        data = await tab.page.screenshot()
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    picture, size = fit_image(data)
    return [f"{size}{f', saved as {path}' if path else ''}", picture]


async def evaluate(session: BrowserSession, tab: Tab, script: str, ref: str) -> Outcome:
    began = time.monotonic()
    value = await (await tab.element(ref) if ref else tab.page).evaluate(script)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    shown = part_of(text, 0).replace("go on with offset=", "return less, or slice from ") or '""'
    [changes] = await session.observe(tab, began)
    return [shown if changes == "Nothing changed." else f"{shown}\n{changes}"]


async def manage_tabs(session: BrowserSession, tab: Tab, action: str, number: int, url: str) -> Outcome:
    if number and number not in session.tabs:
        raise CallerError(f"There is no tab {number}. Open: {', '.join(map(str, session.tabs))}.")
    chosen = session.tabs.get(number, tab)
    if action == "new":
        return await navigate(session, await session.new_tab(), url or "about:blank")
    if action == "select":
        session.select(chosen)
        await chosen.page.bring_to_front()
        await chosen.refresh()
        return [chosen.report()]
    if action == "close":
        if len(session.tabs) == 1:
            await session.new_tab()
        await chosen.page.close()
    return [
        "\n".join(
            f"{each.number}{'*' if each is session.current else ''} {each.heading}" for each in session.tabs.values()
        )
    ]
