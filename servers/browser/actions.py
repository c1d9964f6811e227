"""The actions that the browser's tools carry out in a tab."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

from playwright.async_api import Error, TimeoutError

from toolscore import ToolError
from toolscore.common.addresses import is_loopback
from toolscore.common.result_fields import MAX_FIELD_CHARS, Fields
from toolscore.common.text import shorten

from .._shared.errors import CallerError
from .._shared.web_pages import PART_CHARS, part_of
from . import fields, mouse, screenshots
from .excerpts import NOTHING_CHANGED
from .forms import Entry, Form
from .keyboard import Modifier
from .obstacles import find_obstacle
from .passwords import mask_url
from .places import Place
from .session import BrowserSession, Outcome
from .tab import Tab

WHEEL_NOTCHES = 3
_NO_CHANGE_IN_TEXT = "Done. The outline did not change; a screenshot shows what is only drawn."
_NETWORK_HINTS = {
    "ERR_TUNNEL_CONNECTION_FAILED": " The sandbox's egress guard refused that address, or could not reach it.",
    "ERR_CONNECTION_REFUSED": " localhost is the workspace's own: start the server with the shell, in the background.",
    "ERR_CERT_AUTHORITY_INVALID": " If the site has a private authority, the user can name it in SSL_CERT_FILE.",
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
    if url in ("reload", page.url):  # whoever asks for the same page again wants to see it
        tab.repeated_regions.forget()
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
            raise ToolError(
                f"{shorten(mask_url(url), 200)} did not open ({code}).{hint}", callers_fault=bool(hint)
            ) from None
        if isinstance(error, TimeoutError):
            with contextlib.suppress(Error):
                await (await page.context.new_cdp_session(page)).send("Page.stopLoading")
            raise ToolError(
                f"{shorten(mask_url(url), 200)} did not load in 30 s. Take a snapshot to see what there is."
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


async def act(
    session: BrowserSession, tab: Tab, name: str, action: Callable[[], Awaitable[object]], *, may_draw: bool = False
) -> Outcome:
    """Carry out an action on the element called `name`, and report what changed or what was in the way."""
    began = time.monotonic()
    try:
        await action()
    except TimeoutError as error:
        if obstacle := find_obstacle(error):
            await tab.refresh()
            raise CallerError(f"Nothing was done to {name or 'it'}: {obstacle}. The page:\n{tab.report()}") from None
    outcome = await session.observe(tab, began)
    return [_NO_CHANGE_IN_TEXT] if outcome == [NOTHING_CHANGED] and (may_draw or tab.is_canvas(name)) else outcome


async def type_text(tab: Tab, ref: str, text: str, submit: bool) -> None:
    if ref:
        await fields.type_into(await tab.element(ref), text)
    else:
        await tab.page.keyboard.type(text)
    if submit:
        await tab.page.keyboard.press("Enter")
    elif ref:  # suggestions often wait for a key
        await tab.page.keyboard.press("Shift")


async def fill(session: BrowserSession, tab: Tab, entries: list[Entry], submit: bool) -> Outcome:
    form = Form(tab, session.roots, entries)
    await form.fill(session.note_progress)
    lines = [form.report()]
    if submit and form.is_as_asked:
        try:
            [changes] = await act(session, tab, "the submit button", form.submit)
        except CallerError as error:
            raise CallerError(f"{form.report()}\n{error}") from None
        return [f"{form.report()}\n{changes}"]
    if submit:
        reason = "a value could not be checked" if form.is_complete else "it does not hold what you gave"
        lines.append(f"The form was not submitted, because {reason}.")
        lines.append("If it is right as it is, click its button.")
    current = await session.current_tab()
    await current.refresh()
    if (changes := current.report_changes()) != NOTHING_CHANGED:
        lines.append(changes)
    if submit or not form.is_complete:
        raise CallerError("\n".join(lines))
    return ["\n".join(lines)]


async def scroll(tab: Tab, place: Place | None, direction: str, notches: int, modifiers: list[Modifier]) -> None:
    """Only the wheel zooms a map, but only a script scrolls a panel by its own height."""
    element = await tab.element(place.ref) if place and place.ref else tab.page.locator(":root")
    if notches or modifiers or (place and (place.point or tab.is_canvas(place.ref))):
        await mouse.turn_wheel(tab, place, direction, notches or WHEEL_NOTCHES, modifiers)
    else:
        await mouse.scroll(element, direction)


async def select(tab: Tab, ref: str, values: list[str]) -> None:
    await fields.select(await tab.element(ref), values)


async def upload(session: BrowserSession, tab: Tab, ref: str, paths: list[str]) -> None:
    tab.announce(await fields.upload(tab, await tab.element(ref), session.roots, paths))


async def wait(session: BrowserSession, tab: Tab, text: str, gone: bool, seconds: float) -> Outcome:
    began = time.monotonic()
    await asyncio.sleep(0 if text else seconds)
    while text:
        tab = await session.current_tab()
        await tab.refresh()
        if tab.shows(text) != gone:
            break
        if time.monotonic() > began + seconds:
            raise CallerError(
                f'"{shorten(text, 100)}" is {"still" if gone else "not"} there after {seconds:g} s.\n'
                + tab.report_changes()
            )
        await asyncio.sleep(0.2)
    return await session.observe(tab, began)


async def screenshot(tab: Tab, ref: str, full: bool, path: Path | None) -> Outcome:
    element = await tab.element(ref) if ref else None
    tab.screenshot, description, picture = await screenshots.capture(tab.page, element, full, path)
    return [description, picture]


async def evaluate(session: BrowserSession, tab: Tab, script: str, ref: str, fields: Fields) -> Outcome:
    """Also puts the script's value in `fields`."""
    began = time.monotonic()
    value = await (await tab.element(ref) if ref else tab.page).evaluate(script)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    fields.is_text_cut = len(text) > PART_CHARS
    if len(text) > MAX_FIELD_CHARS:
        fields.missing = {"value": f"It has more than {MAX_FIELD_CHARS:,} characters. Return less."}
    else:
        fields.missing, fields.values = {}, {"value": value if isinstance(value, str) else json.loads(text)}
    shown = part_of(text, 0).replace("go on with offset=", "return less, or slice from ") or '""'
    [changes] = await session.observe(tab, began)
    return [shown if changes == NOTHING_CHANGED else f"{shown}\n{changes}"]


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
