"""One running sandbox, as the gateway uses it."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from toolscore.common.egress.rules import EgressRules
from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.common.workspace import WorkspaceEnv
from toolscore.process.base import Process, Program, Sink, describe_exit
from toolscore.sandbox.backends.base import Backend, SandboxUnavailable
from toolscore.sandbox.backends.unconfined import UnconfinedBackend
from toolscore.sandbox.mounts import HOME, MODEL, WORKSPACE, SandboxFolders
from toolscore.sandbox.multiplexer import Channel, FramingError, Message, Multiplexer
from toolscore.sandbox.spec import SandboxSpec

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

    def __init__(
        self, backend: Backend, spec: SandboxSpec, folders: SandboxFolders, rules: Callable[[], EgressRules]
    ) -> None:
        self.backend = backend
        self.spec = spec
        self.multiplexer = Multiplexer(self._accept, is_gateway=True)
        self.root, self.home = (WORKSPACE, HOME) if backend.confines else (str(folders.files), str(folders.home))
        self.guests: set[SandboxedProcess] = set()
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
        return self.multiplexer.outcome is None

    @property
    def outlives_gateway(self) -> bool:
        return self.folders.volume is not None

    @property
    def unavailable_reason(self) -> SandboxUnavailable | None:
        """Set if this only stands in for a sandbox, and must run nothing of an agent's."""
        return self.backend.unavailable_reason if isinstance(self.backend, UnconfinedBackend) else None

    @property
    def workspace_env(self) -> WorkspaceEnv:
        spec, confines = self.spec, self.backend.confines
        mounts = [
            each.target if confines else str(each.source) for each in spec.user_mounts if confines or each.writable
        ]
        mounts += [self.folders.files.as_posix()] if self.folders.is_project and confines else []
        memory, processes = (spec.memory_mb, spec.max_processes) if confines else (None, None)
        model = MODEL if confines else str(spec.model) if spec.model else None
        libraries = self.backend.runtime.libraries
        return WorkspaceEnv(
            self.root, self.home, mounts, spec.python, libraries, memory, processes, model, spec.chromium
        )

    @property
    def environment(self) -> dict[str, str]:
        variables = {"HOME": self.home, "LANG": "C.UTF-8", **self.spec.inherited_environment}
        if self.backend.confines:
            proxy, direct = f"http://127.0.0.1:{PROXY_PORT}", "localhost,127.0.0.1,::1,0.0.0.0,sandbox"
            proxies = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct}
            variables |= {**proxies, **{name.upper(): value for name, value in proxies.items()}}
            variables |= {"USER": "sandbox", "NODE_USE_ENV_PROXY": "1"}
        return variables if self.unavailable_reason else {**variables, **self.spec.environment}

    async def start(self) -> None:
        self.process = await self.backend.start(self.spec, self.folders, self._on_stdout, self._on_stderr)
        self.multiplexer.write, self.multiplexer.writable = self.process.write, self.process.writable
        self._background.spawn(self._watch())
        try:
            await asyncio.wait([answer := self.apply_egress_rules().closed], timeout=START_SECONDS)
            if not (answer.done() and answer.result().get("done")):
                words = self._errors.decode(errors="replace").strip() or "It said nothing."
                raise Failure(f"The sandbox ({self.backend.name}) did not start. {words}")
            self.news = POD_REPLACED if answer.result().get("replaced") else None
        except BaseException:
            await asyncio.shield(self.stop())
            raise

    def apply_egress_rules(self) -> Channel:
        ports = {**self._rules().forwarded, PROXY_PORT: None} if self.backend.confines else {}
        return self.multiplexer.open(do="listen", ports=list(ports.items()))

    async def is_working(self) -> bool:
        """Whether a cell or a job is running."""
        with self.multiplexer.open(do="working") as channel:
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
        guest = SandboxedProcess(self, ready[1] if ready else self._open(program, role), on_stdout, on_stderr)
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
        with self.multiplexer.open(do="retire") as channel:
            await asyncio.wait([channel.closed], timeout=LEAVING_SECONDS)
            return channel.closed.done() and channel.closed.result().get("retired") is True

    async def stop(self, cause: str = "was stopped") -> None:
        self.multiplexer.end({"error": f"its sandbox {cause}"})
        await self._background.close()
        await self.process.stop()

    def _open(self, program: Program, role: str = "") -> Channel:
        return self.multiplexer.open(
            do="run", command=program.command, cwd=str(program.cwd), environment=dict(program.environment), role=role
        )

    def _accept(self, channel: Channel, request: Message) -> None:
        if request.get("do") == "egress":
            from toolscore.sandbox.egress import guard

            self._background.spawn(guard(channel, request, self._rules()))
        elif request.get("do") != "call":
            raise FramingError
        elif self.on_call:
            self._background.spawn(self.on_call(channel))
        else:
            channel.close()

    def _on_stdout(self, data: bytes) -> None:
        try:
            self.multiplexer.feed(data)
        except FramingError:
            self.multiplexer.end({"error": "its sandbox sent the gateway something unreadable"})

    def _on_stderr(self, data: bytes) -> None:
        self._errors = (self._errors + data)[-_ERROR_BYTES:]

    async def _watch(self) -> None:
        status = await self.process.wait()
        cause = self.process.cause or describe_exit(status)
        if status in (137, -9) and self.backend.confines and not self.process.cause:
            cause += f", as it is when over its cap of {self.spec.memory_mb} MB of memory"
        self.multiplexer.end({"error": f"its sandbox {cause}"})


class SandboxedProcess:
    """A process in a sandbox."""

    pid: int | None = None

    def __init__(self, sandbox: Sandbox, channel: Channel, on_stdout: Sink, on_stderr: Sink) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int] = loop.create_future()
        self.stdout_closed: asyncio.Future[None] = loop.create_future()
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
        status, spec = outcome.get("status"), self._sandbox.spec
        if not isinstance(status, int) or abs(status) > 255:
            status, self.cause = -1, f"ended, because {str(outcome.get('error', 'it was stopped'))[:200]}"
        elif status == -9 and self._sandbox.backend.confines:
            self.cause = f"was killed, as happens past the sandbox's cap of {spec.memory_mb} MB of memory"
        self.exited.set_result(status)
        self.stdout_closed.set_result(None)
        self._sandbox.guests.discard(self)
        if not self._sandbox.guests:
            self._sandbox.on_deserted()
