"""Which workspaces have a sandbox running: started on first use, stopped when idle or to make room."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeAlias

from toolscore.common.errors import Failure
from toolscore.common.tasks import Background, mark_seen
from toolscore.manifest.loader import Manifest
from toolscore.sandbox.factory import SandboxFactory
from toolscore.sandbox.multiplexer import Channel
from toolscore.sandbox.sandbox import Sandbox
from toolscore.store.home import DEFAULT_AGENT, DEFAULT_WORKSPACE

ToolCallHandler: TypeAlias = Callable[[str, Channel], Coroutine[Any, Any, None]]

QUEUE_SECONDS = 300.0
LOOK_SECONDS = 1.0


class WorkspaceLimitReached(Failure):
    pass


class _Live:
    def __init__(self, owner: str, starting: asyncio.Task[Sandbox]) -> None:
        self.owner = owner
        self.starting = starting
        self.stopping: asyncio.Task[None] | None = None
        self.sandbox: Sandbox | None = None
        self.holds = 0
        self.last_used = time.monotonic()
        self.timer: asyncio.TimerHandle | None = None


async def _refuse_call(owner: str, channel: Channel) -> None:
    channel.close()


class Workspaces:
    """Each is known by its owner, `AGENT/NAME`."""

    def __init__(self, factory: SandboxFactory) -> None:
        self.sandboxes = factory
        self.folders = factory.folders
        self._on_tool_call: ToolCallHandler = _refuse_call
        self._live: dict[str, _Live] = {}
        self._removing: dict[str, asyncio.Task[None]] = {}
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()
        self._background = Background()
        self._is_closed = False

    def configure(self, manifest: Manifest, warm_up: Callable[[Sandbox], None] | None) -> None:
        self.sandboxes.configure(manifest, warm_up)
        for live in list(self._live.values()):
            self._review(live)
        self._changed.set()

    def set_tool_call_handler(self, handler: ToolCallHandler) -> None:
        """Have `handler` serve the tool calls that code in a workspace makes. It gets the owner and the channel."""
        self._on_tool_call = handler

    def is_active(self, owner: str) -> bool:
        return owner in self._live

    async def states(self, owner: str | None = None) -> dict[str, bool]:
        """Each workspace, or only this one if it exists, and whether it is running."""
        if owner in self._live:
            return {owner or "": True}
        default = f"{DEFAULT_AGENT}/{DEFAULT_WORKSPACE}"
        project = {default: False} if owner in (None, default) and self.sandboxes.project_of(default) else {}
        listed = await (await self.sandboxes.workspace_storage()).states(owner)
        return {**project, **listed, **dict.fromkeys(() if owner else self._live, True)}

    @contextlib.asynccontextmanager
    async def use(
        self, owner: str, timeout: float = QUEUE_SECONDS, *, runs_code: bool = False
    ) -> AsyncIterator[Sandbox]:
        live = self._live.get(owner)
        if live and live.sandbox and live.sandbox.unavailable_reason and runs_code:
            await self.sandboxes.backends.choose(self.sandboxes.spec)  # raises, unless there is one by now
            self._stop(live, "was replaced")
        if live is None or live.stopping or (live.sandbox and not live.sandbox.is_running):
            live = await self._admit(owner, timeout)
        live.holds += 1
        try:
            if live.sandbox is None:
                await asyncio.wait([live.starting])
                if live.starting.cancelled():
                    raise Failure("The workspace was stopped while it was starting.")
                live.sandbox = live.starting.result()
            if runs_code and live.sandbox.unavailable_reason:
                raise type(live.sandbox.unavailable_reason)(str(live.sandbox.unavailable_reason))
            yield live.sandbox
        finally:
            live.holds -= 1
            live.last_used = time.monotonic()
            if not live.holds:
                self._review(live)
                self._changed.set()

    async def remove(self, owner: str) -> None:
        async def stop_and_delete() -> None:
            try:
                if live := self._live.get(owner):
                    await asyncio.wait([self._stop(live, "was removed with its workspace")])
                await (await self.sandboxes.workspace_storage()).remove(owner)
            finally:
                del self._removing[owner]

        if owner not in self._removing:
            self._removing[owner] = asyncio.create_task(stop_and_delete())
            self._removing[owner].add_done_callback(mark_seen)
        await asyncio.shield(self._removing[owner])

    async def close(self) -> None:
        self._is_closed = True
        for live in list(self._live.values()):
            self._stop(live, "was stopped with the gateway")
        await self._background.wait()
        await self.sandboxes.close()

    async def _admit(self, owner: str, timeout: float) -> _Live:
        try:
            async with asyncio.timeout(timeout):
                while True:
                    if (live := self._live.get(owner)) and live.sandbox and not live.sandbox.is_running:
                        self._stop(live, "had ended")
                    if ending := self._removing.get(owner) or (live and live.stopping):
                        await asyncio.wait([ending])
                    elif live:
                        return live
                    else:
                        async with self._queue:
                            await self._make_room(owner)
                            if owner not in self._live and owner not in self._removing:
                                return self._start(owner)
        except TimeoutError:
            limit = self.sandboxes.manifest.sandbox.max_workspaces
            raise WorkspaceLimitReached(
                f"All {limit} workspaces that may run at once stayed busy for {timeout:g} s. "
                "Try again, or raise sandbox.maxWorkspaces."
            ) from None

    async def _make_room(self, owner: str) -> None:
        while owner not in self._live and len(self._live) >= self.sandboxes.manifest.sandbox.max_workspaces:
            self._changed.clear()
            for live in sorted(self._live.values(), key=lambda each: each.last_used):
                if any(each.stopping for each in self._live.values()):
                    break
                if await self._is_idle(live):
                    self._stop(live, "was stopped to make room for another")
            with contextlib.suppress(TimeoutError):  # work that nobody waits for ends unannounced
                await asyncio.wait_for(self._changed.wait(), LOOK_SECONDS)

    async def _is_idle(self, live: _Live) -> bool:
        if live.holds or live.sandbox is None:
            return False
        last_used, allowed = live.last_used, self.sandboxes.manifest.sandbox.work_timeout
        is_working = time.monotonic() < last_used + allowed and await live.sandbox.is_working()
        return not (is_working or live.holds or live.last_used != last_used)

    def _start(self, owner: str) -> _Live:
        def on_empty() -> None:
            if not live.holds:
                self._stop(live, "was idle")

        async def start() -> Sandbox:
            try:
                sandbox = await self.sandboxes.start_for_workspace(owner)
            except Exception:
                self._stop(live, "did not start")
                raise
            live.sandbox = sandbox
            sandbox.set_handlers(on_tool_call=lambda channel: self._on_tool_call(owner, channel), on_empty=on_empty)
            self._review(live)
            return sandbox

        if self._is_closed:
            raise Failure("The gateway is stopping.")
        live = self._live[owner] = _Live(owner, asyncio.create_task(start()))
        live.starting.add_done_callback(mark_seen)
        return live

    def _review(self, live: _Live) -> None:
        """Stop it if it is due, or else see that this is asked again when it may be."""
        if live.holds or live.stopping or live.sandbox is None:
            return
        allowed = self.sandboxes.manifest.sandbox.idle_timeout
        left = live.last_used + allowed - time.monotonic()
        if live.sandbox.spec is not self.sandboxes.spec and live.sandbox.spec != self.sandboxes.spec:
            self._stop(live, "was restarted for an edit to the manifest")
        elif not live.sandbox.is_running:
            self._stop(live, "had ended")
        elif allowed and (live.timer is None or live.timer.when() > asyncio.get_running_loop().time() + left + 1):
            if live.timer:
                live.timer.cancel()
            live.timer = asyncio.get_running_loop().call_later(max(left, 0), self._on_timer, live)

    def _on_timer(self, live: _Live) -> None:
        async def look() -> None:
            allowed = self.sandboxes.manifest.sandbox.idle_timeout
            if allowed and not live.holds and time.monotonic() >= live.last_used + allowed:
                if await self._is_idle(live):
                    self._stop(live, "was idle")
                elif not live.stopping:
                    live.timer = asyncio.get_running_loop().call_later(allowed, self._on_timer, live)
                    return
            live.timer = None
            self._review(live)

        self._background.spawn(look())

    def _stop(self, live: _Live, cause: str) -> asyncio.Task[None]:
        async def stop() -> None:
            try:
                live.starting.cancel()
                [sandbox] = await asyncio.gather(live.starting, return_exceptions=True)
                if isinstance(sandbox, Sandbox):
                    await self.sandboxes.release(sandbox, cause)
            finally:
                del self._live[live.owner]
                self._changed.set()

        if live.timer:
            live.timer.cancel()
        live.stopping = live.stopping or self._background.spawn(stop())
        return live.stopping
