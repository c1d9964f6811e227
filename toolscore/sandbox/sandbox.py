"""One running sandbox, and the processes in it, as the gateway sees them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from toolscore.common.egress.rules import EgressRules
from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.common.workspace import WorkspaceEnv
from toolscore.process.base import Process, Program, Sink, describe_exit
from toolscore.sandbox.backends.base import Backend, SandboxUnavailable
from toolscore.sandbox.connection_budget import ConnectionBudget
from toolscore.sandbox.disk.cap import DiskCap
from toolscore.sandbox.mounts import HOME, MODEL, PACKAGES, WORKSPACE, SandboxFolders
from toolscore.sandbox.multiplexer import Channel, FramingError, Message, Multiplexer
from toolscore.sandbox.package_folder import subfolder
from toolscore.sandbox.spec import SandboxSpec
from toolscore.sandbox.storage.base import FolderLease

PROXY_PORT = 3128
START_SECONDS = 120.0
REPLY_SECONDS = 2.0
STOP_SECONDS = 2.0
_STDERR_TAIL_BYTES = 2000
_KILLED = -9
_KILLED_IN_SHELL = 137  # how a shell or Docker reports SIGKILL


class Sandbox:
    """A running sandbox. The gateway sends requests to its supervisor over one multiplexed stream."""

    process: Process  # the supervisor

    def __init__(
        self,
        backend: Backend,
        spec: SandboxSpec,
        lease: FolderLease,
        rules: Callable[[], EgressRules],
        connections: ConnectionBudget,
    ) -> None:
        self.backend = backend
        self.spec = spec
        self.lease = lease
        self.multiplexer = Multiplexer(self._accept, is_gateway=True)
        # These two are the paths that code in the sandbox sees.
        self.root = WORKSPACE if backend.confines else str(lease.folders.files)
        self.home = HOME if backend.confines else str(lease.folders.home)
        self.notice: str | None = None  # to be appended to the next result
        self.disk_cap: DiskCap | None = None
        self._rules = rules
        self._connections = connections
        self._processes: set[SandboxedProcess] = set()
        self._prepared: list[tuple[Program, Channel]] = []
        self._on_tool_call: Callable[[Channel], Coroutine[Any, Any, None]] | None = None
        self._on_empty: Callable[[], None] | None = None
        self._background = Background()
        self._stderr_tail = b""
        self._close_callbacks: list[Callable[[], Awaitable[None]]] = []

    @property
    def is_running(self) -> bool:
        return self.multiplexer.outcome is None

    @property
    def has_servers(self) -> bool:
        """Whether a server may be running in it, with state that a stop would lose."""
        return bool(self._processes) or self.backend.is_remote

    @property
    def folders(self) -> SandboxFolders:
        return self.lease.folders

    @property
    def unavailable_reason(self) -> SandboxUnavailable | None:
        """If this is set, no real sandbox could be started, and this one must run none of an agent's code."""
        return self.backend.unavailable_reason

    @property
    def workspace_env(self) -> WorkspaceEnv:
        """What a built-in server needs to know about this sandbox."""
        spec, confines = self.spec, self.backend.confines
        if confines:
            model: str | None = MODEL
            mounts = [each.target for each in spec.user_mounts]
            if self.folders.is_project:
                mounts.append(self.folders.files.as_posix())
        else:
            model = str(spec.model) if spec.model else None
            mounts = [str(each.source) for each in spec.user_mounts if each.writable]
        packages = (
            f"{PACKAGES if confines else spec.packages}/{subfolder(shares_host_system=self.backend.shares_host_system)}"
        )
        return WorkspaceEnv(
            root=self.root,
            home=self.home,
            mounts=mounts,
            python=spec.python,
            libraries=self.backend.runtime.libraries,
            packages=packages if spec.packages else None,
            memory_mb=spec.memory_mb if confines else None,
            max_processes=spec.max_processes if confines else None,
            model=model,
            chromium=spec.chromium,
        )

    @property
    def environment(self) -> dict[str, str]:
        """The variables that every server in this sandbox starts with."""
        variables = {"HOME": self.home, "LANG": "C.UTF-8", **self.spec.inherited_environment}
        if self.backend.confines:
            proxy = f"http://127.0.0.1:{PROXY_PORT}"
            proxies = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0,sandbox"}
            variables |= proxies
            variables |= {name.upper(): value for name, value in proxies.items()}
            variables |= {"USER": "sandbox", "NODE_USE_ENV_PROXY": "1"}
        if not self.unavailable_reason:
            variables |= self.spec.environment
        return variables

    def set_handlers(
        self, *, on_tool_call: Callable[[Channel], Coroutine[Any, Any, None]], on_empty: Callable[[], None]
    ) -> None:
        """Handle the tool calls that code in the sandbox makes, and the end of its last process.

        Only a workspace's sandbox has handlers. A spare gets them when it is given to a workspace.
        """
        self._on_tool_call = on_tool_call
        self._on_empty = on_empty

    def on_close(self, callback: Callable[[], Awaitable[None]]) -> None:
        """Await this after the sandbox has stopped, and before its folders are released."""
        self._close_callbacks.append(callback)

    async def notices(self, seconds: float) -> list[str]:
        """What to add to the result of a call that has just ended, after this many seconds."""
        notice, self.notice = self.notice, None
        return [each for each in (notice, self.disk_cap and await self.disk_cap.after_call(seconds)) if each]

    def transfer(self) -> contextlib.AbstractAsyncContextManager[Callable[[int], Awaitable[None]]]:
        """Wraps the writing of files by the supervisor. Its function reserves bytes, or raises `DiskFull`."""
        return self.disk_cap.transfer() if self.disk_cap else contextlib.nullcontext(_reserve_nothing)

    async def start(self) -> None:
        """If this fails, the lease has been released."""
        try:
            self.process = await self.backend.start(self.spec, self.folders, self._on_stdout, self._on_stderr)
            await self._greet()
        except BaseException:
            await self.lease.release()
            raise

    def apply_egress_rules(self) -> Channel:
        """Have the supervisor listen on the proxy's port, and on each port that the rules forward."""
        ports = {**self._rules().forwarded, PROXY_PORT: None} if self.backend.confines else {}
        return self.multiplexer.open(do="listen", ports=list(ports.items()))

    async def is_working(self) -> bool:
        """Whether a cell or a shell job is running. A sandbox that is too busy to reply counts as working."""
        with self.multiplexer.open(do="working") as channel:
            await asyncio.wait([channel.closed], timeout=REPLY_SECONDS)
            return not channel.closed.done() or channel.closed.result().get("working") is True

    def prepare(self, program: Program) -> None:
        """Start a program ahead of time. A later `run` of the same program takes the process over."""
        self._prepared.append((program, self._request_run(program)))

    async def run(self, program: Program, on_stdout: Sink, on_stderr: Sink, role: str = "") -> Process:
        """Start a program. In a remote sandbox, this joins a process with the same program and `role` if one runs."""
        channel = self._take_prepared(program) or self._request_run(program, role)
        memory_mb = self.spec.memory_mb if self.backend.confines else None
        process = SandboxedProcess(channel, on_stdout, on_stderr, memory_mb=memory_mb, on_exit=self._on_process_exit)
        self._processes.add(process)
        try:
            reply = await asyncio.shield(channel.reply)
            if not reply.get("started"):
                raise OSError(reply.get("errno"), str(reply.get("error")))
        except BaseException:
            channel.close()
            raise
        return process

    def detach(self) -> None:
        self.backend.detach(self.folders, self.multiplexer)

    async def close(self, cause: str) -> None:
        """Stop the sandbox and release its folders. `cause` completes the sentence "its sandbox ..."."""
        async with self.backend.releasing(self.process, self.multiplexer):
            await self.stop(cause)
        for callback in self._close_callbacks:
            await callback()
        await self.lease.release()

    async def _greet(self) -> None:
        """Send the first request, whose reply shows that the supervisor is running."""
        self.multiplexer.connect(self.process.write, self.process.writable)
        self._background.spawn(self._watch_supervisor())
        try:
            reply = self.apply_egress_rules().closed
            await asyncio.wait([reply], timeout=START_SECONDS)
            if not (reply.done() and reply.result().get("done")):
                stderr = self._stderr_tail.decode(errors="replace").strip() or "It said nothing."
                raise Failure(f"The sandbox ({self.backend.name}) did not start. {stderr}")
            self.notice = self.backend.start_notice(reply.result())
        except BaseException:
            await asyncio.shield(self.stop("was stopped"))
            raise

    async def stop(self, cause: str) -> None:
        """End its processes. It must still be closed."""
        self.multiplexer.end({"error": f"its sandbox {cause}"})
        await self._background.close()
        await self.process.stop()

    def _take_prepared(self, program: Program) -> Channel | None:
        for prepared, channel in self._prepared:
            if prepared == program and not channel.closed.done():
                self._prepared.remove((prepared, channel))
                return channel
        return None

    def _request_run(self, program: Program, role: str = "") -> Channel:
        return self.multiplexer.open(
            do="run", command=program.command, cwd=str(program.cwd), environment=dict(program.environment), role=role
        )

    def _accept(self, channel: Channel, request: Message) -> None:
        """Serve a channel that the sandbox has opened."""
        if request.get("do") == "egress":
            from toolscore.sandbox.egress_proxy import guard

            share = self._connections.connection(self, self.folders.owner)
            self._background.spawn(guard(channel, request, self._rules(), share))
        elif request.get("do") != "call":
            raise FramingError
        elif self._on_tool_call:
            self._background.spawn(self._on_tool_call(channel))
        else:
            channel.close()

    def _on_process_exit(self, process: "SandboxedProcess") -> None:
        self._processes.discard(process)
        # A remote sandbox may have processes that another gateway started, so it is never known to be empty.
        if self._on_empty and not self._processes and not self.backend.is_remote:
            self._on_empty()

    def _on_stdout(self, data: bytes) -> None:
        try:
            self.multiplexer.feed(data)
        except FramingError:
            self.multiplexer.end({"error": "its sandbox sent the gateway something unreadable"})

    def _on_stderr(self, data: bytes) -> None:
        self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]

    async def _watch_supervisor(self) -> None:
        status = await self.process.wait()
        cause = self.process.cause or describe_exit(status)
        if status in (_KILLED, _KILLED_IN_SHELL) and self.backend.confines and not self.process.cause:
            cause += f", as it is when over its cap of {self.spec.memory_mb} MB of memory"
        self.multiplexer.end({"error": f"its sandbox {cause}"})


async def _reserve_nothing(size: int) -> None:
    pass


class SandboxedProcess:
    """A `Process` in a sandbox, reached through one channel. `memory_mb` is the sandbox's limit, if it has one."""

    pid: int | None = None

    def __init__(
        self,
        channel: Channel,
        on_stdout: Sink,
        on_stderr: Sink,
        *,
        memory_mb: int | None,
        on_exit: Callable[["SandboxedProcess"], None],
    ) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int] = loop.create_future()
        self.stdout_closed: asyncio.Future[None] = loop.create_future()
        self.writable = channel.writable
        self.cause: str | None = None
        self._channel = channel
        self._memory_mb = memory_mb
        self._on_exit = on_exit
        channel.deliver_to(on_stdout, on_stderr)
        channel.closed.add_done_callback(lambda closed: self._finish(closed.result()))

    def write(self, data: bytes) -> bool:
        self._channel.write(data)
        return not self._channel.closed.done()

    async def wait(self) -> int:
        return await asyncio.shield(self.exited)

    async def stop(self) -> None:
        with self._channel, contextlib.suppress(TimeoutError):
            self._channel.end()
            await asyncio.wait_for(self.wait(), STOP_SECONDS)

    def _finish(self, outcome: Message) -> None:
        status = outcome.get("status")
        if not isinstance(status, int) or abs(status) > 255:
            status = -1
            self.cause = f"ended, because {str(outcome.get('error', 'it was stopped'))[:200]}"
        elif status == _KILLED and self._memory_mb is not None:
            self.cause = f"was killed, as happens past the sandbox's cap of {self._memory_mb} MB of memory"
        self.exited.set_result(status)
        self.stdout_closed.set_result(None)
        self._on_exit(self)
