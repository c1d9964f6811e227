"""Running the calls that become tasks, and keeping the store in step with them.

Cancellations and answers arrive through the store, so any replica can take them. A task whose gateway has stopped is
adopted by another. It starts afresh if it was only waiting for a person, and otherwise it fails.
"""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

from toolscore.common.errors import Failure
from toolscore.common.tasks import Background, mark_seen
from toolscore.gateway.caller_view import CallerView
from toolscore.gateway.identity import Identity
from toolscore.gateway.mcp_tasks.caller import SavedRequest, TaskCaller
from toolscore.gateway.outcomes.judge import is_flagged
from toolscore.gateway.pipeline import Pipeline
from toolscore.protocol import limits
from toolscore.protocol.calls import Request
from toolscore.protocol.messages import (
    INTERNAL_ERROR,
    LIMIT_EXCEEDED,
    SERVER_UNAVAILABLE,
    Result,
    RpcError,
    texts_of,
)
from toolscore.protocol.server.request_budget import keep_request_until_done
from toolscore.store.mcp_tasks import ABANDONED_SECONDS, McpTaskStore, StoredTask, TaskDetails

T = TypeVar("T")
ViewFactory: TypeAlias = Callable[[Identity, str | None], CallerView]
logger = logging.getLogger("toolscore")

POLL_SECONDS = 0.2
HEARTBEAT_SECONDS = 2.0
_SAVE_ATTEMPTS = 5
_LONGEST_REASON = 300
_INTERRUPTED = RpcError(
    SERVER_UNAVAILABLE, "The gateway stopped while this task was running. The call may have had effects."
)


class TaskRunner:
    """Runs this gateway's tasks. `source` names its manifest, whose abandoned tasks it adopts unasked."""

    def __init__(self, store: McpTaskStore, pipeline: Pipeline, view_for: ViewFactory, source: str) -> None:
        self.is_closing = False
        self._store = store
        self._pipeline = pipeline
        self._view_for = view_for
        self._source = source
        self._id = os.urandom(8).hex()
        self._running: dict[str, TaskCaller] = {}  # by task id
        self._work = Background()
        self._syncing = Background()
        self._wake_up = asyncio.Event()
        self._store_lock = asyncio.Lock()  # so that a locked store blocks one thread, and not all of them

    async def start(self, view: CallerView, request: Request) -> StoredTask:
        """For a client that asks for a task. A call that names no usable tool is refused as usual."""
        caller = TaskCaller(self, view, request)
        call = await self._pipeline.prepare(view, replace(request, caller=caller))
        task = await caller.require_task(is_restartable=view.policy.may_need_approval(call.tool))
        self._begin(caller, lambda: self._pipeline.run(call))
        return task

    async def call(self, view: CallerView, request: Request) -> Result | StoredTask:
        """For a client that leaves it to the server whether a call becomes a task."""
        caller = TaskCaller(self, view, request)
        work = self._begin(caller, lambda: self._pipeline.call_tool(view, replace(request, caller=caller)))
        either: list[asyncio.Future[Any]] = [work, caller.created]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            work.cancel()
            raise
        return caller.created.result() if caller.created.done() else work.result()

    def is_running_here(self, task_id: str) -> bool:
        return task_id in self._running

    async def adopt(self, task_id: str) -> None:
        if self.is_closing or task_id in self._running:
            return
        is_ours, saved = await self._in_store(self._store.adopt, self._id, task_id, SavedRequest)
        if saved:
            view, request = self._view_for(saved.identity, saved.route), saved.request()
            caller = TaskCaller(self, view, request, task_id)
            self._track(caller)
            self._begin(caller, lambda: self._pipeline.call_tool(view, replace(request, caller=caller)))
        elif is_ours:
            await self._save_outcome(task_id, _INTERRUPTED)

    async def adopt_abandoned(self, *, forever: bool) -> None:
        """The second round finds the tasks of a gateway that was killed just before this one started."""
        rounds = 0
        while forever or rounds < 2:
            await asyncio.sleep(ABANDONED_SECONDS if rounds else 0)
            rounds += 1
            with suppress(Failure):
                for task_id in await asyncio.to_thread(self._store.abandoned, self._source):
                    await self.adopt(task_id)

    async def delete_all(self, owner: str) -> None:
        """For a workspace that is being removed. Its running tasks are cancelled."""
        await self._in_store(self._store.delete_all, owner)
        self.wake_up()

    async def drain(self) -> None:
        await self._work.wait()

    async def interrupt(self) -> None:
        """Cancel the running tasks while their servers can still be told, since a remote one would go on unseen."""
        self.is_closing = True
        running = [each.work for each in self._running.values() if each.work and not each.is_restartable]
        for work in running:
            work.cancel()
        if running:
            await asyncio.wait(running, timeout=2 * HEARTBEAT_SECONDS)

    async def close(self) -> None:
        """The calls have been failed by now, so they are given a moment to save that."""
        self.is_closing = True
        await self._work.wait(HEARTBEAT_SECONDS)
        await self._work.close()
        await self._syncing.close()

    async def store(self, caller: TaskCaller, saved: SavedRequest | None) -> StoredTask:
        if sum(each.agent == caller.agent for each in self._running.values()) >= limits.TASKS:
            raise RpcError(LIMIT_EXCEEDED, f"{limits.TASKS} of your tasks are running. Wait for one, or cancel one.")
        columns = {"agent": caller.agent, "owner": caller.owner, "source": self._source, "gateway": self._id}
        add = partial(self._store.add, caller.task_id, caller.details, saved, limits.TASK_SECONDS, **columns)
        adding = asyncio.create_task(self._in_store(add))
        adding.add_done_callback(mark_seen)
        try:
            task = await asyncio.shield(adding)
        except asyncio.CancelledError:  # its client will never hear of it, so no gateway may adopt it
            self._work.spawn(self._mark_cancelled(caller))
            raise
        except Failure as failure:
            raise store_error(failure) from None
        self._track(caller)
        return task

    async def keep_request(self, caller: TaskCaller, saved: SavedRequest | None) -> None:
        if not await self._in_store(self._store.keep_request, self._id, caller.task_id, saved):
            raise asyncio.CancelledError  # it has been cancelled, or adopted by a gateway that took this one for gone

    def wake_up(self) -> None:
        self._wake_up.set()

    def _track(self, caller: TaskCaller) -> None:
        self._running[caller.task_id] = caller
        if all(each.done() for each in self._syncing.tasks):
            self._syncing.spawn(self._sync_while_running())

    def _begin(self, caller: TaskCaller, call: Callable[[], Awaitable[Result]]) -> asyncio.Task[Result]:
        work = caller.work = asyncio.create_task(self._run(caller, call))
        self._work.tasks.add(work)  # not spawned, because the error of a call that is no task is its client's
        work.add_done_callback(self._work.tasks.discard)
        work.add_done_callback(mark_seen)
        keep_request_until_done(work)
        work.add_done_callback(lambda _: self._running.pop(caller.task_id, None))
        return work

    async def _run(self, caller: TaskCaller, call: Callable[[], Awaitable[Result]]) -> Result:
        outcome: Result | RpcError
        try:
            outcome = await call()
        except Exception as error:
            if not caller.is_task:
                raise
            outcome = error if isinstance(error, RpcError) else _internal_error(error)
        except asyncio.CancelledError:
            if caller.is_task:
                await self._end_cancelled(caller)
            raise
        finally:
            caller.end_questions()
        if caller.is_restartable and self.is_closing:
            await self._release(caller)
        elif caller.is_task:
            await self._save_outcome(caller.task_id, outcome)
        return {} if isinstance(outcome, RpcError) else outcome

    async def _end_cancelled(self, caller: TaskCaller) -> None:
        if self.is_closing and caller.is_restartable:
            await self._release(caller)
        elif self.is_closing:
            await self._save_outcome(caller.task_id, _INTERRUPTED)
        else:
            await self._mark_cancelled(caller)

    async def _mark_cancelled(self, caller: TaskCaller) -> None:
        with suppress(Failure):
            await self._in_store(self._store.finish, self._id, caller.task_id, "cancelled", TaskDetails(), {})

    async def _release(self, caller: TaskCaller) -> None:
        with suppress(Failure):  # without a heartbeat it is adopted a little later
            await self._in_store(self._store.release, self._id, caller.task_id)

    async def _save_outcome(self, task_id: str, outcome: Result | RpcError) -> None:
        if isinstance(outcome, RpcError):
            status, details, saved = "failed", TaskDetails(outcome.message[:_LONGEST_REASON]), outcome.to_wire()
        elif is_flagged(outcome):
            reason = next(iter(texts_of(outcome)), "The tool returned an error.")
            status, details, saved = "completed", TaskDetails(reason[:_LONGEST_REASON], is_error=True), outcome
        else:
            status, details, saved = "completed", TaskDetails(), outcome
        for attempts_left in reversed(range(_SAVE_ATTEMPTS)):
            try:
                await self._in_store(self._store.finish, self._id, task_id, status, details, saved)
                return
            except Failure as failure:
                if not attempts_left:
                    logger.warning("The outcome of a task is lost. %s", failure)
                await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _sync_while_running(self) -> None:
        last_heartbeat = time.monotonic()
        while self._running:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake_up.wait(), POLL_SECONDS)
            self._wake_up.clear()
            callers = dict(self._running)
            changes = {task_id: caller.take_changes() for task_id, caller in callers.items()}
            try:
                if any(changes.values()) or time.monotonic() - last_heartbeat > HEARTBEAT_SECONDS:
                    await self._in_store(self._store.report, self._id, changes)
                    last_heartbeat = time.monotonic()
                answers = await self._in_store(self._store.answers_for, self._id)
            except Failure:
                for task_id in filter(changes.get, changes):
                    callers[task_id].put_back_changes()
                continue
            for task_id, caller in callers.items():
                if task_id in answers:
                    caller.receive_answers(answers[task_id])
                elif caller.work and not caller.work.cancelling():
                    caller.work.cancel()

    async def _in_store(self, work: Callable[..., T], *arguments: Any) -> T:
        async with self._store_lock:
            return await asyncio.to_thread(work, *arguments)


def store_error(failure: Failure) -> RpcError:
    logger.warning("A task could not be stored or read. %s", failure)
    return RpcError(SERVER_UNAVAILABLE, "The gateway's store is unavailable, and tasks need it. Try again later.")


def _internal_error(error: Exception) -> RpcError:
    logger.error("A task failed: %r", error, exc_info=error)
    return RpcError(INTERNAL_ERROR, f"Internal error ({type(error).__name__}).")
