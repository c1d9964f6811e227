"""One process of a server, or one connection to it, kept running for as long as it is wanted.

idle -> starting -> running -> idle            on use; after `idleTimeout`
starting, running -> restarting -> starting    after a failure, with back-off
starting, running -> failed -> starting        given up; tried again for a later call
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

from toolscore.common.errors import Failure
from toolscore.common.tasks import Background, mark_seen
from toolscore.protocol.calls import Caller
from toolscore.protocol.client.client import Client
from toolscore.protocol.client.transport import ServerFault
from toolscore.protocol.eras import Era
from toolscore.upstream.errors import CannotStart, NeedsLogin
from toolscore.upstream.server import ServerState
from toolscore.upstream.supervision import restart_policy

logger = logging.getLogger("toolscore")


class Supervisor(Protocol):
    """The server that an instance belongs to."""

    @property
    def is_remote(self) -> bool: ...

    @property
    def in_workspace(self) -> bool: ...

    @property
    def idle_timeout(self) -> float: ...

    def open(self, instance: "Instance") -> Awaitable[Client]: ...

    def report(self, text: str, *, warn: bool = False) -> None: ...


class Instance:
    def __init__(self, supervisor: Supervisor, owner: str, era: Era | None) -> None:
        self.owner = owner  # empty if shared
        self.era = era  # set if it was opened for callers of that era alone
        self.state = ServerState.IDLE
        self.client: Client | None = None
        self.error: ServerFault | None = None
        self.resident: Caller | None = None
        self.holds = 0  # calls in flight
        self.subscriptions = 0
        self.used = False
        self.last_used = self.started_at = time.monotonic()
        self.restart_count = 0
        self._supervisor = supervisor
        self._restart_policy = restart_policy.RestartPolicy(gives_up=not supervisor.is_remote)
        self._starting: asyncio.Task[Client] | None = None
        self._start_now = asyncio.Event()
        self._closing = Background()
        self._draining = Background()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._cooldown_until = 0.0
        self._on_released: Callable[[], None] | None = None

    @property
    def is_active(self) -> bool:
        return self.client is not None or self._starting is not None

    @property
    def is_closing(self) -> bool:
        return bool(self._closing.tasks or self._draining.tasks)

    async def connect(self) -> Client:
        """However many callers arrive together, there is one start."""
        if self.client:
            return self.client
        if self._starting is None:
            if self.error and time.monotonic() < self._cooldown_until:
                raise self.error.with_traceback(None)
            self._schedule_start(0)
        elif self._supervisor.is_remote:
            self._start_now.set()  # a connection costs little, and the caller would otherwise wait in vain
        assert self._starting
        await asyncio.wait([starting := self._starting])
        if starting.cancelled():
            raise ServerFault("was stopped while it was starting.")
        return starting.result()

    def release(self) -> None:
        self.holds -= 1
        self.last_used = time.monotonic()
        if self._on_released and not self.holds:
            self._on_released()

    def lost(self, client: Client, reason: str) -> None:
        if client is self.client:
            self._drop_client()
            self._closing.spawn(client.close())
            self._failed(ServerFault(reason), ran_for=time.monotonic() - self.started_at, during_call=self.holds > 0)

    def replace(self, client: Client) -> None:
        """New calls go to a new process; this one is stopped when its calls have ended."""

        async def close_when_drained() -> None:
            try:
                while calls := [call.answer for call in client.channel.pending.values() if call.has_timeout]:
                    await asyncio.wait(calls)
                    await asyncio.sleep(0)
            finally:
                self._closing.spawn(client.close())

        if client is self.client:
            self._drop_client()
            self.state = ServerState.IDLE
            self.restart_count += 1
            self._draining.spawn(close_when_drained())

    async def stop(self) -> None:
        if starting := self._starting:
            self._starting = None
            starting.cancel()
            self._closing.spawn(asyncio.wait([starting]))
        if client := self.client:
            self._drop_client()
            self._closing.spawn(client.close())
        self.state, self.used = ServerState.IDLE, False
        await self._draining.close()
        await self._closing.wait()

    async def drain(self) -> None:
        if self.holds:
            released = asyncio.Event()
            self._on_released = released.set
            await released.wait()
        await self.stop()

    def reset_backoff(self) -> None:
        """Something has been changed that may have been the cause."""
        self._restart_policy.failures, self._cooldown_until = 0, 0.0

    def schedule_idle_check(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self.client is None or not (allowed := self._supervisor.idle_timeout):
            return
        left = allowed if self.holds or self.subscriptions else self.last_used + allowed - time.monotonic()
        if left > 0:
            self._idle_timer = asyncio.get_running_loop().call_later(left, self.schedule_idle_check)
        else:
            self._supervisor.report(f"stopped after {allowed:g} idle seconds")
            self._closing.spawn(self.client.close())
            self._drop_client()
            self.state, self.used = ServerState.IDLE, False

    def _drop_client(self) -> None:
        self.client = None
        self.schedule_idle_check()

    def _schedule_start(self, delay: float) -> None:
        self.state = ServerState.RESTARTING if delay else ServerState.STARTING
        self._start_now.clear()
        self._starting = asyncio.create_task(self._start(delay))
        self._starting.add_done_callback(mark_seen)

    async def _start(self, delay: float) -> Client:
        if delay:
            timer = asyncio.get_running_loop().call_later(delay, self._start_now.set)
            await self._start_now.wait()
            timer.cancel()
            self.restart_count += 1
        await self._closing.wait()  # the last process may hold a port or a lock that the next one needs
        try:
            client = await self._supervisor.open(self)
        except Exception as error:
            if not isinstance(error, ServerFault | Failure):
                logger.debug("A start failed unexpectedly", exc_info=error)
            fault = error if isinstance(error, ServerFault) else CannotStart(f"cannot start: {error}")
            self._starting = None
            self._failed(fault)
            raise fault from None
        self._starting, self.client, self.error, self.state = None, client, None, ServerState.RUNNING
        self.last_used = self.started_at = time.monotonic()
        self.schedule_idle_check()
        if client.channel.ended:
            self.lost(client, client.channel.ended)
        return client

    def _failed(self, fault: ServerFault, *, ran_for: float = 0, during_call: bool = False) -> None:
        repeated, self.error = str(fault) == str(self.error), fault
        if self._supervisor.in_workspace and self.owner:
            # Started again by its next call and not before: its workspace may have been stopped on purpose.
            self.state, self.error = (ServerState.IDLE, None) if ran_for else (ServerState.FAILED, fault)
            self._supervisor.report(f"in {self.owner} {fault}", warn=not (ran_for or repeated))
        elif isinstance(fault, CannotStart):
            self.state = ServerState.NEEDS_LOGIN if isinstance(fault, NeedsLogin) else ServerState.FAILED
            self._supervisor.report(str(fault), warn=not repeated)
        elif (delay := self._restart_policy.after_failure(ran_for=ran_for, during_call=during_call)) is None:
            self.state, self._cooldown_until = ServerState.FAILED, time.monotonic() + restart_policy.COOLDOWN_SECONDS
            times = self._restart_policy.failures
            self.error = ServerFault(f"is in a crash loop; gave up after {times} failures in a row. It {fault}")
            self._supervisor.report(str(self.error), warn=True)
        else:
            self._supervisor.report(str(fault), warn=self._restart_policy.failures == 1)
            self._supervisor.report(f"starting again in {delay:g} s")
            self._schedule_start(delay)
