"""One tab of the browser."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator

from playwright.async_api import ConsoleMessage, Error, FileChooser, Locator, Page, Request, Response

from toolscore.common.text import shorten

from .._shared.errors import CallerError
from . import excerpts, labels, repeats
from .details import without_invisible
from .outline import Node, Outline, all_nodes
from .page_tree import STUCK_SECONDS, PageTree, in_each_frame, read_tree
from .passwords import mask_url
from .refs import Refs
from .screenshots import Screenshot

READY_MILLISECONDS = 2000  # for an element to stand still, be enabled and be uncovered
QUIET_SECONDS = 0.15
SETTLE_SECONDS = 3.0  # for the requests that an action set off
LOAD_SECONDS = 20.0  # if one of them is the page itself
LOG_LINES = 500
_WAITED_FOR = ("document", "fetch", "xhr", "script", "stylesheet")
_VALIDATION_MESSAGE = """() => {
  const field = document.activeElement;
  const name = field?.labels?.[0]?.innerText.trim() || field?.name;
  return field?.matches(":user-invalid") && `${name}: ${field.validationMessage}`;
}"""


class Tab:
    """A page, with its latest outline, the refs in that outline, and its console and network logs."""

    def __init__(self, page: Page, number: int, ref_numbers: Iterator[int], announce: Callable[[str], None]) -> None:
        self.page = page
        self.number = number
        self.console: deque[str] = deque(maxlen=LOG_LINES)
        self.network: deque[str] = deque(maxlen=LOG_LINES)
        self.lines: list[str] = []
        self.title = ""
        self.status = 200
        self.opened_window_at = 0.0
        self.document: object = None
        self.screenshot: Screenshot | None = None
        self.announce = announce  # puts a notice before the next result
        self.repeated_regions = repeats.RepeatedRegions()
        self._refs = Refs(ref_numbers)
        self._tree = PageTree([], {})
        self._expects_file_chooser = False
        self._last_reported: tuple[object, str, list[str]] = (False, "", [])
        self._loading: dict[Request, float] = {}
        self._last_activity = 0.0
        page.on("console", self._on_console)
        page.on("pageerror", lambda error: self.console.append(f"error: uncaught {shorten(str(error), 500)}"))
        page.on("filechooser", self._on_file_chooser)
        page.on("request", self._on_request)
        page.on("response", self._on_response)
        page.on("requestfinished", self._on_end)
        page.on("requestfailed", self._on_end)

    @property
    def heading(self) -> str:
        status = f" (HTTP {self.status})" if self.status >= 400 else ""
        return f"{shorten(self.title, 200)} <{shorten(mask_url(self.page.url), 300)}>{status}".lstrip()

    async def watch_windows(self) -> None:
        """Note when the page opens a window. Playwright reports a pop-up only later, when it begins to load."""

        def note(event: object) -> None:
            self.opened_window_at = time.monotonic()

        def note_link(event: dict[str, str]) -> None:
            if event.get("disposition") in ("newTab", "newWindow"):  # a middle click, or a click with a modifier
                note(event)

        with contextlib.suppress(Error):
            devtools = await self.page.context.new_cdp_session(self.page)
            devtools.on("Page.windowOpen", note)
            devtools.on("Page.frameRequestedNavigation", note_link)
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

    def report(self, offset: int = 0, budget: int = excerpts.ACTION_CHARS, *, is_brief: bool = False) -> str:
        """The page's heading and a part of its outline. A brief one leaves out what earlier pages showed."""
        regions = self._regions()
        repeated, earlier_refs = self.repeated_regions.find(regions) if is_brief else ([], {})
        left_out = {index for each in repeated for index in each.lines}
        if repeated and len(left_out) < len(self.lines) and self._refs.rename(earlier_refs):
            self.lines = self._render(self._tree.nodes)
            regions = self._regions()
        else:
            repeated, left_out = [], set()
        text, shown = excerpts.part(self.lines, offset, budget, left_out)
        self.repeated_regions.remember([each for each in regions if each.lines.start in shown])
        self._last_reported = self.document, self.heading, self.lines
        return "\n".join([self.heading, *([repeats.describe(repeated)] if repeated else []), text])

    def search(self, wanted: str, offset: int) -> str:
        """The lines of the outline that contain a text."""
        if self._last_reported[0] != self.document:  # the refs that this shows must not be renamed afterwards
            self.repeated_regions.forget()
        return excerpts.matching_lines(self.lines, wanted, offset)

    def report_changes(self) -> str:
        """What has changed since the last report, or the start of the page if it is a new document."""
        document, heading, lines = self._last_reported
        if document != self.document:
            return self.report(is_brief=True)
        self._last_reported = self.document, self.heading, self.lines
        return "\n".join([*([self.heading] if heading != self.heading else []), excerpts.changes(lines, self.lines)])

    async def element(self, ref: str, *, refresh: bool = True) -> Locator:
        """Find the element with this ref, or the only one with this text, on the page as it is now."""
        if refresh:
            await self.refresh()
        if playwright_ref := self._refs.to_playwright(ref):
            return self.page.get_by_ref(playwright_ref)
        found = [] if Refs.is_ref(ref) else self.elements_named(ref)
        if len(found) == 1:
            return found[0]
        problem = f"is the text of {len(found)} elements" if found else "is not on the page now"
        raise CallerError(f"{shorten(ref, 40)} {problem}, so nothing was done. The page:\n{self.report()}")

    def field(self, name: str) -> Locator:
        """Find a field by its ref or its label, in the latest outline."""
        if playwright_ref := self._refs.to_playwright(name):
            return self.page.get_by_ref(playwright_ref)
        if Refs.is_ref(name):
            raise CallerError("It is not on the page now.")
        found = labels.find_fields(self._tree.nodes, name)
        if len(found) != 1:
            raise CallerError(
                f"{len(found)} fields have that label. Use a ref." if found else "No field has that label."
            )
        return self.page.get_by_ref(found[0]["ref"])

    def elements_named(self, text: str, roles: tuple[str, ...] = ()) -> list[Locator]:
        return [self.page.get_by_ref(each["ref"]) for each in labels.find_by_text(self._tree.nodes, text, roles)]

    def shows(self, text: str) -> bool:
        """Whether the latest outline has this text, where a person can see it."""
        shown = " ".join(each.strip() for each in self._render(without_invisible(self._tree.nodes))).casefold()
        return text.casefold() in shown or text.casefold() in shown.replace("~~", "")

    def is_canvas(self, ref: str) -> bool:
        wanted = self._refs.to_playwright(ref)
        return any("canvas" in each.get("uses", ()) and each["ref"] == wanted for each in all_nodes(self._tree.nodes))

    @contextlib.contextmanager
    def expecting_file_chooser(self) -> Iterator[None]:
        self._expects_file_chooser = True
        try:
            yield
        finally:
            self._expects_file_chooser = False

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
            (f"The form was not sent. {each}" for each in await in_each_frame(self.page, _VALIDATION_MESSAGE) if each),
            None,
        )

    async def is_stuck(self) -> bool:
        try:
            await asyncio.wait_for(self.page.evaluate("0"), STUCK_SECONDS)
        except (TimeoutError, Error) as error:
            return isinstance(error, TimeoutError)
        return False

    async def _refresh_once(self) -> None:
        tree = await read_tree(self.page, self._tree)
        self.document, self.title = await self.page.evaluate("[performance.timeOrigin, document.title]")
        self._tree = tree
        self._refs.begin_outline()
        self.lines = self._render(tree.nodes)

    def _render(self, nodes: list[Node | str]) -> list[str]:
        return Outline(lambda ref: self._refs.name(self._tree.document_of(ref), ref)).lines(nodes)

    def _regions(self) -> list[repeats.Region]:
        return repeats.find_regions(self._tree.nodes, self.lines, self.page.url, self._render)

    def _is_the_page(self, request: Request) -> bool:
        with contextlib.suppress(Error):  # a worker's request has no frame
            return request.is_navigation_request() and request.frame is self.page.main_frame
        return False

    def _on_file_chooser(self, chooser: FileChooser) -> None:
        if not self._expects_file_chooser:
            self.announce("A file chooser opened: use upload on that ref.")

    def _on_console(self, message: ConsoleMessage) -> None:
        self.console.append(f"{message.type}: {shorten(message.text, 500)}")

    def _on_request(self, request: Request) -> None:
        if request.resource_type in _WAITED_FOR:
            self._loading[request] = self._last_activity = time.monotonic()

    def _on_response(self, response: Response) -> None:
        self.network.append(f"{response.status} {response.request.method} {shorten(mask_url(response.url), 200)}")
        if self._is_the_page(response.request):
            self.status = response.status

    def _on_end(self, request: Request) -> None:
        if request.failure not in (None, "net::ERR_ABORTED"):
            self.network.append(f"{request.failure} {request.method} {shorten(mask_url(request.url), 200)}")
        if self._loading.pop(request, None):
            self._last_activity = time.monotonic()
