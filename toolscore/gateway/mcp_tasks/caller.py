"""The caller of a call that may become a task."""

import asyncio
import os
from contextlib import suppress
from typing import Protocol

import msgspec

from toolscore.gateway.caller_view import CallerView
from toolscore.gateway.identity import Identity
from toolscore.protocol import eras, extensions
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.messages import UNANSWERED, JsonObject, Result, RpcError
from toolscore.store.mcp_tasks import StoredTask, TaskDetails

_LONGEST_MESSAGE = 2000


class SavedRequest(msgspec.Struct):
    """All that another gateway needs to make a call again."""

    identity: Identity
    route: str | None
    params: JsonObject
    meta: JsonObject
    era: eras.Era | None
    capabilities: JsonObject
    client_info: JsonObject | None

    @classmethod
    def of(cls, view: CallerView, request: Request) -> "SavedRequest":
        caller = request.caller
        return cls(
            view.identity, view.route, request.params, request.meta, caller.era, caller.capabilities, caller.info
        )

    def request(self) -> Request:
        caller = Caller(self.identity.owner)
        caller.era, caller.capabilities, caller.info = self.era, self.capabilities, self.client_info
        return Request("tools/call", self.params, caller, self.meta)


class TaskKeeper(Protocol):
    """What a `TaskCaller` needs from whoever stores its task."""

    async def store(self, caller: "TaskCaller", saved: SavedRequest | None) -> StoredTask: ...

    async def keep_request(self, caller: "TaskCaller", saved: SavedRequest | None) -> None: ...

    def wake_up(self) -> None: ...


class TaskCaller(Caller):
    """Stands for the client until the call becomes a task. From then on, questions wait in the task."""

    takes_tasks = True

    def __init__(self, keeper: TaskKeeper, view: CallerView, request: Request, task_id: str | None = None) -> None:
        """`task_id` is given for a task that is in the store already."""
        client = self._client = request.caller
        super().__init__(client.owner)
        self.era, self.capabilities, self.info = client.era, client.capabilities, client.info
        self.log_level = client.log_level
        self.task_id = task_id or os.urandom(16).hex()
        self.created: asyncio.Future[StoredTask] = asyncio.get_running_loop().create_future()
        self.work: asyncio.Task[Result] | None = None
        self.is_task = task_id is not None
        self.is_restartable = False
        self._has_changed = self.is_task
        self._keeper = keeper
        self._saved = SavedRequest.of(view, request)
        self._message: str | None = None
        self._questions: dict[str, tuple[JsonObject, asyncio.Future[JsonObject]]] = {}
        self._storing = asyncio.Lock()

    @property
    def client(self) -> object:
        return self._client.client

    async def require_task(self, *, is_restartable: bool) -> StoredTask:
        async with self._storing:
            if not self.created.done():
                self.created.set_result(await self._keeper.store(self, self._saved if is_restartable else None))
                self.is_task, self.is_restartable = True, is_restartable
        return self.created.result()

    async def become_task(self, status: str | None, *, is_restartable: bool = False) -> None:
        self.set_task_status(status)
        if not self.is_task:
            with suppress(RpcError):  # the client can still wait for the result
                await self.require_task(is_restartable=is_restartable)

    async def set_restartable(self, is_restartable: bool) -> None:
        if self.is_task and is_restartable != self.is_restartable:
            await self._keeper.keep_request(self, self._saved if is_restartable else None)
            self.is_restartable = is_restartable

    def set_task_status(self, status: str | None) -> None:
        status = status and status[:_LONGEST_MESSAGE]
        if status != self._message:
            self._message, self._has_changed = status, True

    def progress(self, params: JsonObject) -> None:
        if self.is_task and isinstance(message := params.get("message"), str):
            self.set_task_status(message)
        self._client.progress(self._tagged(params))

    def notify(self, method: str, params: JsonObject) -> None:
        self._client.notify(method, self._tagged(params))

    async def ask(self, method: str, params: JsonObject) -> Result:
        async with self._storing:  # a question may come while the task is being stored
            pass
        if not self.is_task:
            return await self._client.ask(method, params)
        self.require_able_to_answer(method, params)
        key, answer = f"question-{os.urandom(6).hex()}", asyncio.get_running_loop().create_future()
        self._questions[key] = {"method": method, "params": params}, answer
        self._note_change()
        try:
            reply: JsonObject = await answer
        finally:
            del self._questions[key]
            self._note_change()
        if "error" in reply:
            raise RpcError.from_wire(reply["error"])
        result: Result = reply["result"]
        return result

    @property
    def details(self) -> TaskDetails:
        return TaskDetails(self._message, {key: question for key, (question, _) in self._questions.items()})

    def take_changes(self) -> TaskDetails | None:
        """Its details, if they have changed since they were last taken."""
        has_changed, self._has_changed = self._has_changed, False
        return self.details if has_changed else None

    def put_back_changes(self) -> None:
        self._has_changed = True

    def receive_answers(self, answers: JsonObject) -> None:
        """Each has a "result" or an "error", as a JSON-RPC response does."""
        for key in answers.keys() & self._questions.keys():
            if not (answer := self._questions[key][1]).done():
                answer.set_result(answers[key])

    def end_questions(self) -> None:
        unanswered = {"error": RpcError(UNANSWERED, "The task has ended.").to_wire()}
        self.receive_answers(dict.fromkeys(self._questions, unanswered))

    def _note_change(self) -> None:
        self._has_changed = True
        self._keeper.wake_up()

    def _tagged(self, params: JsonObject) -> JsonObject:
        return with_related_task(params, self.task_id) if self.is_task else params


def with_related_task(params: JsonObject, task_id: str) -> JsonObject:
    meta = params.get("_meta")
    related = {extensions.RELATED_TASK_KEY: {"taskId": task_id}}
    return {**params, "_meta": {**meta, **related} if isinstance(meta, dict) else related}
