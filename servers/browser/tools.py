"""The tools of the `browser` server."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from pydantic import Field

from toolscore import Image, tool
from toolscore.common.workspace import WorkspaceEnv

from .._shared.errors import path_within
from .._shared.web_pages import part_of
from . import excerpts

if TYPE_CHECKING:
    from .session import BrowserSession
    from .tab import Tab

Outcome: TypeAlias = list[str | Image]
LOG_CHARS = 6000


class Browser:
    """The tools that drive the workspace's Chromium. Playwright is slow to import, so the first call imports it."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self._env = env
        self._browser_session: BrowserSession | None = None

    @tool
    async def navigate(self, url: str) -> Outcome:
        """Open a URL or workspace file, or "back", "forward", "reload". Returns the page's start, with [refs]."""
        from . import actions

        return await self._session().run_step(lambda tab: actions.navigate(self._session(), tab, url))

    @tool(read_only=True)
    async def snapshot(self, find: str = "", offset: int = 0) -> Outcome:
        """See the page with its [refs], a part at a time; or only the lines that contain `find`."""

        async def step(tab: "Tab") -> Outcome:
            await tab.refresh()
            return [
                excerpts.matching_lines(tab.lines, find, offset)
                if find
                else tab.report(offset, excerpts.SNAPSHOT_CHARS)
            ]

        return await self._session().run_step(step)

    @tool(read_only=True)
    async def read(self, offset: int = 0, links: bool = False, whole: bool = False) -> Outcome:
        """Read the page's main content as Markdown.

        Args:
            links: Keep link addresses.
            whole: Include navigation and footers.
        """
        from .markdown import as_markdown

        async def step(tab: "Tab") -> Outcome:
            return [part_of(await as_markdown(tab.page.main_frame, links=links, whole=whole), offset) or "[no text]"]

        return await self._session().run_step(step)

    @tool
    async def click(self, ref: str, double: bool = False) -> Outcome:
        """Click an element by its ref, such as e12. Like every action, returns what changed."""
        from .actions import click

        return await self._act(ref, lambda element: click(element, double))

    @tool(name="type")
    async def type_text(self, ref: str, text: str, submit: bool = False) -> Outcome:
        """Replace a field's text; with `submit`, then press Enter."""
        from .actions import type_into

        return await self._act(ref, lambda element: type_into(element, text, submit))

    @tool
    async def select(self, ref: str, values: list[str]) -> Outcome:
        """Choose options of a drop-down list, by label."""
        from .actions import select

        return await self._act(ref, lambda element: select(element, values))

    @tool
    async def press(self, key: str) -> Outcome:
        """Press a key, such as Enter, ArrowDown or Control+a."""
        return await self._on_page(lambda tab: tab.page.keyboard.press(key))

    @tool
    async def hover(self, ref: str) -> Outcome:
        """Move the mouse over an element."""
        from .actions import READY_MILLISECONDS

        return await self._act(ref, lambda element: element.hover(timeout=READY_MILLISECONDS))

    @tool
    async def scroll(
        self, direction: Literal["down", "up", "left", "right", "top", "bottom"] = "down", ref: str = ""
    ) -> Outcome:
        """Scroll the page, or the panel that holds `ref`, to load more. Snapshots already cover the whole page."""
        from .actions import scroll

        if ref:
            return await self._act(ref, lambda element: scroll(element, direction))
        return await self._on_page(lambda tab: scroll(tab.page.locator(":root"), direction))

    @tool
    async def upload(self, ref: str, paths: list[str]) -> Outcome:
        """Give workspace files to a file field, or to the button that asks for them."""
        from .actions import upload

        return await self._act(ref, lambda element: upload(self._session(), element, paths))

    @tool(read_only=True)
    async def wait(
        self, text: str = "", gone: bool = False, seconds: Annotated[float, Field(ge=0, le=120)] = 5
    ) -> Outcome:
        """Wait up to `seconds` for text to appear, or with `gone` to disappear. With no text, just wait."""
        from .actions import wait

        return await self._session().run_step(lambda tab: wait(self._session(), tab, text, gone, seconds), seconds)

    @tool
    async def dialog(self, accept: bool = True, text: str = "") -> Outcome:
        """Answer the open alert, confirm or prompt."""
        return await self._session().answer_dialog(accept, text)

    @tool
    async def tabs(
        self, action: Literal["list", "select", "new", "close"] = "list", tab: int = 0, url: str = ""
    ) -> Outcome:
        """List the tabs, select or close one by number, or open a new one at `url`."""
        from .actions import manage_tabs

        return await self._session().run_step(lambda current: manage_tabs(self._session(), current, action, tab, url))

    @tool
    async def screenshot(self, ref: str = "", full: bool = False, path: str = "") -> Outcome:
        """See the window, one element, or the `full` page. `path` also saves it as PNG."""
        from .actions import screenshot

        target = path_within(self._env.roots, path) if path else None
        return await self._session().run_step(lambda tab: screenshot(tab, ref, full, target))

    @tool
    async def evaluate(self, script: str, ref: str = "") -> Outcome:
        """Run a JavaScript expression or function in the page. With `ref`, a function of that element."""
        from .actions import evaluate

        return await self._session().run_step(lambda tab: evaluate(self._session(), tab, script, ref))

    @tool(read_only=True)
    async def logs(self, kind: Literal["console", "network"] = "console", find: str = "") -> Outcome:
        """The tab's latest console messages or requests; or those that contain `find`."""

        async def step(tab: "Tab") -> Outcome:
            text = "\n".join(line for line in getattr(tab, kind) if find.casefold() in line.casefold())
            earlier = "[Earlier lines are left out: narrow it with find]\n"
            return [earlier + text[-LOG_CHARS:].partition("\n")[2] if len(text) > LOG_CHARS else text or "[none]"]

        return await self._session().run_step(step)

    def _session(self) -> "BrowserSession":
        from .session import BrowserSession

        self._browser_session = self._browser_session or BrowserSession(self._env)
        return self._browser_session

    async def _act(self, ref: str, action: Callable[[Any], Awaitable[object]]) -> Outcome:
        from .actions import act

        return await self._session().run_step(lambda tab: act(self._session(), tab, ref, action))

    async def _on_page(self, action: Callable[["Tab"], Awaitable[object]]) -> Outcome:
        async def step(tab: "Tab") -> Outcome:
            began = time.monotonic()
            await action(tab)
            return await self._session().observe(tab, began)

        return await self._session().run_step(step)
