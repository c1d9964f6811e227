"""One tab of the browser."""

import asyncio
import contextlib
import os
import time
from collections import deque
from collections.abc import Iterator

from playwright.async_api import ConsoleMessage, Error, Locator, Page, Request, Response

from toolscore.common.text import shorten

from .._shared.errors import CallerError
from . import excerpts
from .outline import Outline, nodes_with_refs

QUIET_SECONDS = 0.15
SETTLE_SECONDS = 3.0  # for the requests that an action set off
LOAD_SECONDS = 20.0  # if one of them is the page itself
STUCK_SECONDS = 5.0
LOG_LINES = 500
_WAITED_FOR = ("document", "fetch", "xhr", "script", "stylesheet")
# Controls that the accessibility tree would show as plain text, or not at all. Returns whether there is an editor.
_NAME_CONTROLS = """() => {
  const set = (each, name, value) => each.getAttribute(name) === `${value}` || each.setAttribute(name, value);
  for (const each of document.querySelectorAll("[contenteditable]:not([role])"))
    if (each.isContentEditable && each !== document.body) set(each, "role", "textbox");
  for (const each of document.querySelectorAll("details > summary")) {
    set(each, "role", "button");
    set(each, "aria-expanded", each.parentElement.open);
  }
  for (const each of document.querySelectorAll("label")) {
    const {control} = each;
    if (/^(checkbox|radio)$/.test(control?.type) && control.offsetWidth <= 1) {
      set(each, "role", control.type);
      set(each, "aria-checked", control.checked);
    }
  }
  return Boolean(document.querySelector("[contenteditable]"));
}"""
_VALIDATION_MESSAGE = """() => {
  const field = document.activeElement;
  const name = field?.labels?.[0]?.innerText.trim() || field?.name;
  return field?.matches(":user-invalid") && `${name}: ${field.validationMessage}`;
}"""


class Tab:
    """A page, with its latest outline, the refs in that outline, and its console and network logs."""

    def __init__(self, page: Page, number: int, ref_numbers: Iterator[int]) -> None:
        self.page = page
        self.number = number
        self.console: deque[str] = deque(maxlen=LOG_LINES)
        self.network: deque[str] = deque(maxlen=LOG_LINES)
        self.lines: list[str] = []
        self.title = ""
        self.status = 200
        self.opened_window_at = 0.0
        self._ref_numbers = ref_numbers
        # Playwright counts from 1 in each document, so an old ref would come to mean another element. Ours never do.
        self._refs: dict[tuple[object, str], str] = {}
        self._playwright_refs: dict[str, str] = {}
        self._document: object = None
        self._last_reported: tuple[object, str, list[str]] = (False, "", [])
        self._loading: dict[Request, float] = {}
        self._last_activity = 0.0
        page.on("console", self._on_console)
        page.on("pageerror", lambda error: self.console.append(f"error: uncaught {shorten(str(error), 500)}"))
        page.on("request", self._on_request)
        page.on("response", self._on_response)
        page.on("requestfinished", self._on_end)
        page.on("requestfailed", self._on_end)

    @property
    def heading(self) -> str:
        status = f" (HTTP {self.status})" if self.status >= 400 else ""
        return f"{shorten(self.title, 200)} <{shorten(self.page.url, 300)}>{status}".lstrip()

    async def watch_windows(self) -> None:
        """Note when the page opens a window. Playwright reports a pop-up only later, when it begins to load."""

        def note(event: object) -> None:
            self.opened_window_at = time.monotonic()

        with contextlib.suppress(Error):
            devtools = await self.page.context.new_cdp_session(self.page)
            devtools.on("Page.windowOpen", note)
            await devtools.send("Page.enable")

    async def refresh(self) -> None:
        """Take a new outline of the page. If a navigation interrupts that, try again."""
        for is_last in (False, False, True):
            try:
                await self._refresh_once()
            except Error as error:
                if is_last or "navigat" not in error.message:
                    raise
            else:
                return

    def report(self, offset: int = 0, budget: int = excerpts.ACTION_CHARS) -> str:
        """The page's heading and a part of its outline."""
        self._last_reported = self._document, self.heading, self.lines
        return f"{self.heading}\n{excerpts.part(self.lines, offset, budget)}"

    def report_changes(self) -> str:
        """What has changed since the last report, or the start of the page if it is a new document."""
        document, heading, lines = self._last_reported
        if document != self._document:
            return self.report()
        self._last_reported = self._document, self.heading, self.lines
        return "\n".join([*([self.heading] if heading != self.heading else []), excerpts.changes(lines, self.lines)])

    async def element(self, ref: str) -> Locator:
        """Find the element with this ref. The outline is refreshed first, since the page may have changed."""
        await self.refresh()
        if (playwright_ref := self._playwright_refs.get(ref.strip("[] ").removeprefix("ref="))) is None:
            raise CallerError(
                f"{shorten(ref, 40)} is not on the page now, so nothing was done. The page:\n{self.report()}"
            )
        return self.page.get_by_ref(playwright_ref)

    async def settle(self, since: float) -> None:
        """Wait until the requests that began after `since` have ended and the page is quiet."""
        self._last_activity = ended = time.monotonic()
        while True:
            await asyncio.sleep(QUIET_SECONDS / 5)
            waiting = [each for each, began in self._loading.items() if began >= since]
            now = time.monotonic()
            is_leaving = any(map(self._is_the_page, waiting))
            if now > ended + (LOAD_SECONDS if is_leaving else SETTLE_SECONDS) or self.page.is_closed():
                return
            if not waiting and now > self._last_activity + QUIET_SECONDS:
                return

    async def validation_message(self) -> str | None:
        """Why the browser refused to send a form, which it shows only in a bubble."""
        return next(
            (f"The form was not sent. {each}" for each in await self._in_each_frame(_VALIDATION_MESSAGE) if each), None
        )

    async def is_stuck(self) -> bool:
        try:
            await asyncio.wait_for(self.page.evaluate("0"), STUCK_SECONDS)
        except (TimeoutError, Error) as error:
            return isinstance(error, TimeoutError)
        return False

    async def _in_each_frame(self, script: str) -> list[object]:
        asked = (asyncio.wait_for(frame.evaluate(script), STUCK_SECONDS) for frame in self.page.frames if frame.url)
        return [
            each for each in await asyncio.gather(*asked, return_exceptions=True) if not isinstance(each, BaseException)
        ]

    async def _refresh_once(self) -> None:
        has_editor = any(await self._in_each_frame(_NAME_CONTROLS))
        tree = await self.page.aria_snapshot_json(mode="ai")
        self._document, self.title = await self.page.evaluate("[performance.timeOrigin, document.title]")
        documents: dict[str, object] = {}
        for node in nodes_with_refs(tree):
            playwright_ref = node["ref"]
            if has_editor and node["role"] == "textbox" and "text" not in node:  # the tree has only inputs' values
                with contextlib.suppress(Error):
                    node["text"] = await self.page.get_by_ref(playwright_ref).inner_text(timeout=1000)
            if (frame := playwright_ref.rpartition("e")[0]) not in documents:
                documents[frame] = await self._document_holding(playwright_ref)
        earlier = self._refs
        self._refs = {}
        self._playwright_refs = {}

        def name_ref(playwright_ref: str) -> str:
            key = documents[playwright_ref.rpartition("e")[0]], playwright_ref
            our_ref = self._refs[key] = self._refs.get(key) or earlier.get(key) or f"e{next(self._ref_numbers)}"
            self._playwright_refs[our_ref] = playwright_ref
            return our_ref

        self.lines = Outline(name_ref).lines(tree)

    async def _document_holding(self, ref: str) -> object:
        try:
            return await self.page.get_by_ref(ref).evaluate("() => performance.timeOrigin", timeout=2000)
        except Error:  # it has just gone, and nothing will be taken for it
            return os.urandom(8)

    def _is_the_page(self, request: Request) -> bool:
        with contextlib.suppress(Error):  # a worker's request has no frame
            return request.is_navigation_request() and request.frame is self.page.main_frame
        return False

    def _on_console(self, message: ConsoleMessage) -> None:
        self.console.append(f"{message.type}: {shorten(message.text, 500)}")

    def _on_request(self, request: Request) -> None:
        if request.resource_type in _WAITED_FOR:
            self._loading[request] = self._last_activity = time.monotonic()

    def _on_response(self, response: Response) -> None:
        self.network.append(f"{response.status} {response.request.method} {shorten(response.url, 200)}")
        if self._is_the_page(response.request):
            self.status = response.status

    def _on_end(self, request: Request) -> None:
        if request.failure not in (None, "net::ERR_ABORTED"):
            self.network.append(f"{request.failure} {request.method} {shorten(request.url, 200)}")
        if self._loading.pop(request, None):
            self._last_activity = time.monotonic()
