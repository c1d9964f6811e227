"""The tools of the `browser` server."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from msgspec import Meta

from toolscore import Context, Image, tool
from toolscore.common.result_fields import FieldHelp, Fields, with_fields
from toolscore.common.workspace import WorkspaceEnv

from .._shared.errors import path_within
from .._shared.web_pages import part_of, whole_text_fields
from . import excerpts
from .places import place_of, read_path, read_place

if TYPE_CHECKING:
    from .session import BrowserSession
    from .tab import Tab

Outcome: TypeAlias = list[str | Image]
Button: TypeAlias = Literal["left", "right", "middle"]
Modifiers: TypeAlias = list[str] | str
GivenPlace: TypeAlias = str | list[Any] | dict[str, Any]
LOG_CHARS = 6000
_INTERRUPTED = "A dialog interrupted the call. Answer it, and call again."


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
            return [tab.search(find, offset) if find else tab.report(offset, excerpts.SNAPSHOT_CHARS)]

        return await self._session().run_step(step)

    @tool(read_only=True)
    async def read(
        self, ctx: Context, offset: int = 0, links: bool = False, whole: bool = False
    ) -> Annotated[Outcome, FieldHelp(".text, the page from the offset to its end.")]:
        """Read the page's main content as Markdown.

        Args:
            links: Keep link addresses.
            whole: Include navigation and footers.
        """
        from .markdown import as_markdown

        fields = Fields(missing={"text": _INTERRUPTED})

        async def step(tab: "Tab") -> Outcome:
            nonlocal fields
            text = await as_markdown(tab.page.main_frame, links=links, whole=whole)
            fields = whole_text_fields(text, offset)
            return [part_of(text, offset) or "[no text]"]

        first, *rest = await self._session().run_step(step)
        return [with_fields(str(first), fields if ctx.from_code else None), *rest]

    @tool
    async def click(
        self,
        ref: str = "",
        double: bool = False,
        button: Button = "left",
        modifiers: Modifiers = "",
        x: float | None = None,
        y: float | None = None,
        hold: Annotated[float, Meta(ge=0, le=10)] = 0,
    ) -> Outcome:
        """Click an element by its ref, such as e12, or a point. Like every action, returns what changed.

        Args:
            modifiers: Keys to hold, such as ["Shift"].
            x: With y, a pixel of the last screenshot as shown; with `ref`, from that element's top left.
            hold: Seconds to keep the button down.
        """
        from .keyboard import read_modifiers
        from .mouse import click

        place, keys = place_of(ref, x, y), read_modifiers(modifiers)
        return await self._act(
            ref, lambda tab: click(tab, place, button, keys, 2 if double else 1, hold), may_draw=bool(place.point)
        )

    @tool
    async def drag(
        self,
        start: Annotated[GivenPlace, Meta(extra={"alias": "from"})],
        to: GivenPlace,
        button: Button = "left",
        modifiers: Modifiers = "",
    ) -> Outcome:
        """Drag to move, reorder, slide or draw. Each end is a ref, [x, y] or {ref, x, y}, as for click.

        Args:
            to: Or a list of places to pass through.
        """
        from .keyboard import read_modifiers
        from .mouse import drag

        source, path, keys = read_place(start), read_path(to), read_modifiers(modifiers)
        return await self._act(source.ref, lambda tab: drag(tab, source, path, button, keys), may_draw=True)

    @tool(name="type")
    async def type_text(self, ref: str = "", *, text: str, submit: bool = False) -> Outcome:
        """Replace a field's text, or with no `ref` type key by key at the cursor; with `submit`, then press Enter."""
        from .actions import type_text

        return await self._act(ref, lambda tab: type_text(tab, ref, text, submit), may_draw=not ref)

    @tool
    async def fill(self, fields: dict[str, Any] | list[Any], submit: bool = False) -> Outcome:
        """Fill a whole form in one call; with `submit`, then send it.

        Args:
            fields: Values by ref or label, as in {"e5": "Ada", "e6": true, "Tags": ["a", "b"]}. A value is text, an
                option, a tick, a date as 2026-12-31, or a file's path.
        """
        from .actions import fill
        from .forms import read_entries

        entries = read_entries(fields)
        return await self._session().run_step(lambda tab: fill(self._session(), tab, entries, submit), len(entries))

    @tool
    async def select(self, ref: str, values: list[str]) -> Outcome:
        """Choose options of a drop-down list, by label."""
        from .actions import select

        return await self._act(ref, lambda tab: select(tab, ref, values))

    @tool
    async def press(self, key: str) -> Outcome:
        """Press a key, such as Enter, ArrowDown or Control+a; or several, with spaces between."""
        from .keyboard import press

        return await self._act("", lambda tab: press(tab.page, key))

    @tool
    async def hover(self, ref: str = "", x: float | None = None, y: float | None = None) -> Outcome:
        """Move the mouse over an element or a point, as for click."""
        from .mouse import hover

        place = place_of(ref, x, y)
        return await self._act(ref, lambda tab: hover(tab, place), may_draw=bool(place.point))

    @tool
    async def scroll(
        self,
        direction: Literal["down", "up", "left", "right", "top", "bottom"] = "down",
        ref: str = "",
        wheel: Annotated[int, Meta(ge=0, le=100)] = 0,
        modifiers: Modifiers = "",
        x: float | None = None,
        y: float | None = None,
    ) -> Outcome:
        """Scroll the page, or the panel that holds `ref`, to load more. Snapshots already cover the whole page.

        Args:
            wheel: Turn the mouse wheel this many notches over `ref` or a point, as to zoom a map.
        """
        from .actions import scroll
        from .keyboard import read_modifiers

        place = place_of(ref, x, y) if ref or x is not None or y is not None else None
        keys = read_modifiers(modifiers)
        return await self._act(
            ref, lambda tab: scroll(tab, place, direction, wheel, keys), may_draw=bool(wheel or keys) or x is not None
        )

    @tool
    async def upload(self, ref: str, paths: list[str]) -> Outcome:
        """Give workspace files to a file field, or to the button or drop zone that asks for them."""
        from .actions import upload

        return await self._act(ref, lambda tab: upload(self._session(), tab, ref, paths))

    @tool(read_only=True)
    async def wait(
        self, text: str = "", gone: bool = False, seconds: Annotated[float, Meta(ge=0, le=120)] = 5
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
    async def evaluate(
        self, ctx: Context, script: str, ref: str = ""
    ) -> Annotated[Outcome, FieldHelp(".value, what the script returned.")]:
        """Run a JavaScript expression or function in the page. With `ref`, a function of that element."""
        from .actions import evaluate

        fields = Fields(missing={"value": _INTERRUPTED})
        first, *rest = await self._session().run_step(lambda tab: evaluate(self._session(), tab, script, ref, fields))
        return [with_fields(str(first), fields if ctx.from_code else None), *rest]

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

    async def _act(self, ref: str, action: Callable[["Tab"], Awaitable[object]], *, may_draw: bool = False) -> Outcome:
        from .actions import act

        session = self._session()
        return await session.run_step(lambda tab: act(session, tab, ref, lambda: action(tab), may_draw=may_draw))
