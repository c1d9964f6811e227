"""The life of a workspace's browser."""

import asyncio
import contextlib
import itertools
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlsplit
from urllib.request import url2pathname

from playwright.async_api import BrowserContext, Dialog, Error, Page, Playwright, Route, async_playwright

from toolscore import Image, ToolError
from toolscore.common.paths import PathRefused, confine
from toolscore.common.tasks import Background, mark_seen
from toolscore.common.text import shorten
from toolscore.common.workspace import WorkspaceEnv

from .._shared.errors import CallerError
from .._shared.resource_limits import ResourceLimits
from .downloads import Downloads
from .excerpts import NOTHING_CHANGED
from .open_pages import OpenPages
from .page_scripts import RECORD_LISTENERS
from .passwords import mask_url
from .profile import BrowserProfile
from .tab import Tab

STEP_SECONDS = 60.0
POP_UP_SECONDS = 10.0
MAX_TABS = 20
_REFS_AT_A_TIME = 1000

Outcome: TypeAlias = list[str | Image]
Step: TypeAlias = Callable[[Tab], Awaitable[Outcome]]


class BrowserSession:
    """Owns Chromium and its tabs. It runs one step at a time, and reports dialogs, downloads and crashes."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self.roots = env.roots
        self.tabs: dict[int, Tab] = {}
        self.current: Tab | None = None
        self._notices: list[str] = []
        self._progress = ""
        self._open_pages = OpenPages(Path(env.home, "open-pages"))
        if loss := self._open_pages.describe_loss():
            self._notices.append(loss)
        self._profile = BrowserProfile(env)
        self._downloads = Downloads(Path(env.root), self._notices.append)
        self._limits = ResourceLimits(env)
        self._counts = self._limits.counts()
        self._playwright: Playwright | None = None
        self._context: BrowserContext | None = None
        self._dialogs: list[Dialog] = []
        self._dialog_opened = asyncio.Event()
        self._lock = asyncio.Lock()
        self._background = Background()
        self._tab_numbers = itertools.count(1)
        self._ref_numbers = _ref_numbers(Path(env.home, "browser", "next-ref"))

    async def run_step(self, step: Step, seconds: float = 0) -> Outcome:
        """Run `step` in the current tab. `seconds` extends the time limit."""
        async with self._lock:
            if self._dialogs:
                raise CallerError(self._with_notices(f"Nothing was done. {self._describe_dialog()}"))
            return await self._await_step(asyncio.create_task(self._run(step)), STEP_SECONDS + seconds)

    async def answer_dialog(self, accept: bool, text: str) -> Outcome:
        async with self._lock:
            if not self._dialogs:
                raise CallerError(self._with_notices("No dialog is open."))
            dialog = self._dialogs.pop(0)
            began = time.monotonic()
            with contextlib.suppress(Error):  # its page has gone
                await (dialog.accept(text or dialog.default_value) if accept else dialog.dismiss())
            return await self._await_step(
                asyncio.create_task(self._run(lambda tab: self.observe(tab, began))), STEP_SECONDS
            )

    async def observe(self, tab: Tab, since: float) -> Outcome:
        """Report what an action led to, in whichever tab is current afterwards."""
        await tab.settle(since)
        deadline = time.monotonic() + (POP_UP_SECONDS if tab.opened_window_at >= since else 0)
        while self.current is tab and self._downloads.begun_at < since and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        await self._downloads.wait()
        if (current := await self.current_tab()) is not tab:
            with contextlib.suppress(Error):
                await current.page.wait_for_load_state("domcontentloaded", timeout=10_000)
            await current.settle(since)
            await self._downloads.wait()
            current = await self.current_tab()
        await current.refresh()
        if current is not tab:
            closed = f"Tab {tab.number} has closed.\n" if tab.page.is_closed() else ""
            return [closed + current.report()]
        changes = tab.report_changes()
        if changes == NOTHING_CHANGED:
            return [await tab.validation_message() or changes]
        return [changes]

    async def current_tab(self) -> Tab:
        """Return the current tab, after starting the browser if necessary."""
        if self._context is None:
            if earlier := self._playwright:  # it may be what crashed
                with contextlib.suppress(Exception):
                    await asyncio.wait_for(earlier.stop(), 5)
            try:
                self._playwright = await async_playwright().start()
            except Exception:
                raise ToolError("Playwright did not start. The user can see why in `toolscore logs browser`.") from None
            await self._watch_context(await self._profile.launch(self._playwright))
        return self.current or await self.new_tab()

    async def new_tab(self) -> Tab:
        assert self._context
        if len(self.tabs) >= MAX_TABS:
            raise CallerError(f"{MAX_TABS} tabs are open. Close some first.")
        return self._tab_for(await self._context.new_page())

    def select(self, tab: Tab) -> None:
        self.current = tab

    def note_progress(self, text: str) -> None:
        """Say how far the running step has got. The result includes it if a dialog or the time limit ends the step."""
        self._progress = text

    def local_path(self, url: str) -> Path:
        try:
            return confine(self.roots, url2pathname(urlsplit(url).path))
        except PathRefused:
            raise CallerError(
                f"file: reaches only the workspace, as in file://{self.roots[0].as_posix()}/page.html."
            ) from None

    def _announce(self, notice: str) -> None:
        if notice not in self._notices:
            self._notices.append(notice)

    async def _run(self, step: Step) -> Outcome:
        try:
            return await step(await self.current_tab())
        finally:
            if self._context:
                await self._profile.save_cookies(self._context)

    async def _await_step(self, work: asyncio.Task[Outcome], seconds: float) -> Outcome:
        """Wait for a step until it ends, a dialog opens, or the time is up."""
        work.add_done_callback(mark_seen)
        if self._dialogs:
            self._dialog_opened.set()
        else:
            self._dialog_opened.clear()
        opened = asyncio.create_task(self._dialog_opened.wait())
        endings: list[asyncio.Task[Any]] = [work, opened]
        try:
            await asyncio.wait(endings, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            opened.cancel()
            work.cancel()
        progress, self._progress = self._progress, ""
        if not work.done():
            if progress:
                self._announce(progress)
            if self._dialogs:
                return [self._with_notices(self._describe_dialog())]
            raise ToolError(self._with_notices(f"The page did not respond in {seconds:g} s. Close its tab with tabs."))
        try:
            text, *pictures = work.result()
        except ToolError as error:
            raise ToolError(self._with_notices(str(error)), callers_fault=error.callers_fault) from None
        except Exception as error:
            is_script = bool(re.match(r"\w+\.evaluate: \w*Error", str(error)))  # the caller's own raised
            raise ToolError(self._with_notices(await self._explain(error)), callers_fault=is_script) from None
        if self._dialogs:
            text = f"{text}\n{self._describe_dialog()}"
        return [self._with_notices(str(text)), *pictures]

    async def _explain(self, error: Exception) -> str:
        if re.search("closed|crashed", str(error)):
            await asyncio.sleep(0.2)  # for the event that says which
            context = self._context
            try:
                if context:
                    await context.cookies()
            except Exception:  # there is no event when Playwright's own process ends
                self._on_crash(context)
            return "This step was not finished."
        reason = re.sub(r"^\w+\.\w+: ", "", str(error).partition("\nCall log")[0].partition("\n    at ")[0]).strip()
        hint = " The page may be stuck: try again, or close its tab with tabs." if reason.startswith("Timeout") else ""
        return shorten(reason, 1000) + hint

    def _with_notices(self, text: str) -> str:
        """Put what has happened since the last result before `text`."""
        notices = [*self._limits.hit_since(self._counts), *self._notices][-20:]
        self._counts = self._limits.counts()
        self._notices.clear()
        self._open_pages.save(
            [mask_url(tab.page.url) for tab in self.tabs.values()]
        )  # every result passes through here
        if notices and text == NOTHING_CHANGED:
            return "\n".join(notices)
        return "\n".join([*notices, text])

    def _describe_dialog(self) -> str:
        dialog = self._dialogs[0]
        message = (
            "Leave this page? Changes may be lost." if dialog.type == "beforeunload" else shorten(dialog.message, 1000)
        )
        return f"A dialog ({dialog.type}) is open: {message}\nAnswer it with dialog."

    async def _watch_context(self, context: BrowserContext) -> None:
        async def guard_file(route: Route) -> None:
            with contextlib.suppress(Error):
                try:
                    self.local_path(route.request.url)
                except ToolError:
                    await route.abort("accessdenied")
                else:
                    await route.continue_()

        self._context = context
        context.set_default_timeout(15_000)
        context.on("close", self._on_crash)
        context.on("dialog", self._on_dialog)
        context.on("page", self._on_page)
        await context.add_init_script(RECORD_LISTENERS)
        await context.route(re.compile("^file:", re.IGNORECASE), guard_file)
        for page in context.pages:
            self._tab_for(page)

    def _tab_for(self, page: Page) -> Tab:
        if (tab := next((each for each in self.tabs.values() if each.page is page), None)) is None:
            number = next(self._tab_numbers)
            tab = self.current = self.tabs[number] = Tab(page, number, self._ref_numbers, self._announce)
            self._background.spawn(tab.watch_windows())
            page.on("download", self._downloads.save)
            page.on("close", lambda _: self._forget(number))
            page.on("crash", lambda _: self._on_tab_crash(number))
        return tab

    async def _on_page(self, page: Page) -> None:
        is_from_link = page.url != "about:blank"  # a middle click opens a tab that has no opener
        if len(self.tabs) >= MAX_TABS and not any(each.page is page for each in self.tabs.values()):
            await page.close()
        elif (tab := self._tab_for(page)) and (is_from_link or await page.opener()):
            self._notices.append(f"A new tab opened, and is now the current one: tab {tab.number}.")

    def _on_dialog(self, dialog: Dialog) -> None:
        self._dialogs.append(dialog)
        self._dialog_opened.set()

    def _forget(self, number: int) -> None:
        if tab := self.tabs.pop(number, None):
            self._dialogs = [each for each in self._dialogs if each.page is not tab.page]
            if tab is self.current:
                self.current = next(reversed(self.tabs.values()), None)

    def _on_tab_crash(self, number: int) -> None:
        if tab := self.tabs.get(number):
            self._notices.append(
                f"The page in tab {number} crashed, and was closed. It was at {shorten(mask_url(tab.page.url), 200)}."
            )
            self._forget(number)
            self._background.spawn(tab.page.close())

    def _on_crash(self, context: BrowserContext | None) -> None:
        if context and context is self._context:
            self._notices.append(
                "The browser crashed, and was restarted. Its tabs are gone; logins are kept. Navigate again."
            )
            self._context = None
            self.current = None
            self.tabs = {}
            self._dialogs = []


def _ref_numbers(counter: Path) -> Iterator[int]:
    """Ref numbers continue across restarts, so that an old ref never names another element."""
    number = 1
    with contextlib.suppress(OSError, ValueError):
        number = int(counter.read_text())
    while True:
        with contextlib.suppress(OSError):
            counter.write_text(str(number + _REFS_AT_A_TIME))
        yield from range(number, number + _REFS_AT_A_TIME)
        number += _REFS_AT_A_TIME
