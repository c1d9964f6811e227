"""One running sandbox, as the gateway uses it."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from toolscore.common.egress.rules import Rules
from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.common.workspace import Surroundings
from toolscore.sandbox.link import Broken, Channel, Link, Message
from toolscore.sandbox.plan import HOME, MODEL, WORKSPACE, Backend, Folders, NoSandbox, Plan
from toolscore.sandbox.process import Process, Program, Sink, describe_exit
from toolscore.sandbox.unconfined import Unconfined

PROXY_PORT = 3128
START_SECONDS = 120.0
LEAVING_SECONDS = 2.0
_ERROR_BYTES = 2000
POD_REPLACED = (
    "[This workspace's pod was lost, and has been replaced. Variables, shell jobs, browser pages and /tmp are gone; "
    "files and installed packages are kept.]"
)


class Sandbox:
    process: Process

    def __init__(self, backend: Backend, plan: Plan, folders: Folders, rules: Callable[[], Rules]) -> None:
        self.backend = backend
        self.plan = plan
        self.link = Link(self._accept, is_gateway=True)
        self.root, self.home = (WORKSPACE, HOME) if backend.confines else (str(folders.files), str(folders.home))
        self.guests: set[Guest] = set()
        self.on_deserted: Callable[[], object] = lambda: None
        self.on_call: Callable[[Channel], Coroutine[Any, Any, None]] | None = None  # only a workspace's has one
        self.folders = folders
        self.news: str | None = None  # for the next result
        self._rules = rules
        self._background = Background()
        self._errors = b""
        self._ready: list[tuple[Program, Channel]] = []

    @property
    def is_running(self) -> bool:
        return self.link.ending is None

    @property
    def outlives_gateway(self) -> bool:
        return self.folders.volume is not None

    @property
    def lack(self) -> NoSandbox | None:
        """Set if this only stands in for a sandbox, and must run nothing of an agent's."""
        return self.backend.lack if isinstance(self.backend, Unconfined) else None

    @property
    def surroundings(self) -> Surroundings:
        plan, confines = self.plan, self.backend.confines
        mounts = [each.target if confines else str(each.source) for each in plan.data if confines or each.writable]
        mounts += [self.folders.files.as_posix()] if self.folders.is_project and confines else []
        memory, processes = (plan.memory_mb, plan.max_processes) if confines else (None, None)
        model = MODEL if confines else str(plan.model) if plan.model else None
        libraries = self.backend.runtime.libraries
        return Surroundings(
            self.root, self.home, mounts, plan.python, libraries, memory, processes, model, plan.chromium
        )

    @property
    def environment(self) -> dict[str, str]:
        variables = {"HOME": self.home, "LANG": "C.UTF-8", **self.plan.inherited}
        if self.backend.confines:
            proxy, direct = f"http://127.0.0.1:{PROXY_PORT}", "localhost,127.0.0.1,::1,0.0.0.0,sandbox"
            proxies = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct}
            variables |= {**proxies, **{name.upper(): value for name, value in proxies.items()}}
            variables |= {"USER": "sandbox", "NODE_USE_ENV_PROXY": "1"}
        return variables if self.lack else {**variables, **self.plan.environment}

    async def start(self) -> None:
        self.process = await self.backend.start(self.plan, self.folders, self._on_stdout, self._on_stderr)
        self.link.write, self.link.writable = self.process.write, self.process.writable
        self._background.spawn(self._watch())
        try:
            await asyncio.wait([answer := self.follow_rules().closed], timeout=START_SECONDS)
            if not (answer.done() and answer.result().get("done")):
                words = self._errors.decode(errors="replace").strip() or "It said nothing."
                raise Failure(f"The sandbox ({self.backend.name}) did not start. {words}")
            self.news = POD_REPLACED if answer.result().get("replaced") else None
        except BaseException:
            await asyncio.shield(self.stop())
            raise

    def follow_rules(self) -> Channel:
        ports = {**self._rules().forwarded, PROXY_PORT: None} if self.backend.confines else {}
        return self.link.open(do="listen", ports=list(ports.items()))

    async def is_working(self) -> bool:
        """Whether a cell or a job is running."""
        with self.link.open(do="working") as channel:
            await asyncio.wait([channel.closed], timeout=LEAVING_SECONDS)
            return not channel.closed.done() or channel.closed.result().get("working") is True

    def prepare(self, program: Program) -> None:
        """Start it now, for a later `run` of the same program to take over."""
        self._ready.append((program, self._open(program)))

    async def run(self, program: Program, on_stdout: Sink, on_stderr: Sink, role: str = "") -> Process:
        """In a pod, a process that has this role and this program already is joined, and no other started."""
        ready = next((each for each in self._ready if each[0] == program and not each[1].closed.done()), None)
        if ready:
            self._ready.remove(ready)
        guest = Guest(self, ready[1] if ready else self._open(program, role), on_stdout, on_stderr)
        try:
            reply = await asyncio.shield(guest.channel.reply)
            if not reply.get("started"):
                raise OSError(reply.get("errno"), str(reply.get("error")))
        except BaseException:
            guest.channel.close()
            raise
        return guest

    async def retire(self) -> bool:
        """Have a pod end, unless another gateway is using it."""
        with self.link.open(do="retire") as channel:
            await asyncio.wait([channel.closed], timeout=LEAVING_SECONDS)
            return channel.closed.done() and channel.closed.result().get("retired") is True

    async def stop(self, cause: str = "was stopped") -> None:
        self.link.end({"error": f"its sandbox {cause}"})
        await self._background.close()
        await self.process.stop()

    def _open(self, program: Program, role: str = "") -> Channel:
        return self.link.open(
            do="run", command=program.command, cwd=str(program.cwd), environment=dict(program.environment), role=role
        )

    def _accept(self, channel: Channel, request: Message) -> None:
        if request.get("do") == "egress":
            from toolscore.sandbox.egress import guard

            self._background.spawn(guard(channel, request, self._rules()))
        elif request.get("do") != "call":
            raise Broken
        elif self.on_call:
            self._background.spawn(self.on_call(channel))
        else:
            channel.close()

    def _on_stdout(self, data: bytes) -> None:
        try:
            self.link.feed(data)
        except Broken:
            self.link.end({"error": "its sandbox sent the gateway something unreadable"})

    def _on_stderr(self, data: bytes) -> None:
        self._errors = (self._errors + data)[-_ERROR_BYTES:]

    async def _watch(self) -> None:
        status = await self.process.wait()
        cause = self.process.cause or describe_exit(status)
        if status in (137, -9) and self.backend.confines and not self.process.cause:
            cause += f", as it is when over its cap of {self.plan.memory_mb} MB of memory"
        self.link.end({"error": f"its sandbox {cause}"})


class Guest:
    """A process in a sandbox."""

    pid: int | None = None

    def __init__(self, sandbox: Sandbox, channel: Channel, on_stdout: Sink, on_stderr: Sink) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int] = loop.create_future()
        self.silent: asyncio.Future[None] = loop.create_future()
        self.writable = channel.writable
        self.cause: str | None = None
        self.channel = channel
        self._sandbox = sandbox
        sandbox.guests.add(self)
        channel.on_aside = on_stderr
        channel.deliver_to(on_stdout)
        channel.closed.add_done_callback(lambda closed: self._finish(closed.result()))

    def write(self, data: bytes) -> bool:
        self.channel.write(data)
        return not self.channel.closed.done()

    async def wait(self) -> int:
        return await asyncio.shield(self.exited)

    async def stop(self) -> None:
        with self.channel, contextlib.suppress(TimeoutError):
            self.channel.end()
            await asyncio.wait_for(self.wait(), LEAVING_SECONDS)

    def _finish(self, outcome: Message) -> None:
        status, plan = outcome.get("status"), self._sandbox.plan
        if not isinstance(status, int) or abs(status) > 255:
            status, self.cause = -1, f"ended, because {str(outcome.get('error', 'it was stopped'))[:200]}"
        elif status == -9 and self._sandbox.backend.confines:
            self.cause = f"was killed, as happens past the sandbox's cap of {plan.memory_mb} MB of memory"
        self.exited.set_result(status)
        self.silent.set_result(None)
        self._sandbox.guests.discard(self)
        if not self._sandbox.guests:
            self._sandbox.on_deserted()
