"""A running tool's way back to its caller, usable from the event loop and from worker threads."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from toolscore.authoring.results import jsonable
from toolscore.authoring.values import ToolError
from toolscore.protocol import eras
from toolscore.protocol.calls import Caller
from toolscore.protocol.messages import JsonObject, RpcError, field


class McpCallerChannel:
    """Sends a tool's progress, log lines and questions to its MCP caller, by way of the event loop."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._questions: set[asyncio.Task[Any]] = set()
        self._abandoned = False

    def abandon(self) -> None:
        """A thread cannot be stopped from outside, so it is stopped the next time that it uses its context."""
        self._abandoned = True
        for question in self._questions:
            question.cancel()

    def progress(self, report: dict[str, Any]) -> None:
        self._on_loop(self._caller.progress, jsonable(report))

    def log(self, level: str, message: object) -> None:
        self._on_loop(self._caller.notify, eras.LOG, {"level": level, "data": jsonable(message)})

    async def ask(self, question: str, choices: Sequence[str] | None) -> str:
        answer: JsonObject = {"type": "string", "title": "Answer"}
        if choices:
            answer["enum"] = [str(choice) for choice in choices]
        form = {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
        if not self._caller.can_answer("elicitation/create"):
            raise ToolError(f"This tool has a question that this client cannot show (no elicitation): {question}")
        asking = asyncio.create_task(
            self._caller.ask("elicitation/create", {"message": str(question), "requestedSchema": form})
        )
        self._questions.add(asking)
        try:
            reply = await asking
        except RpcError as error:
            raise ToolError(f"The question could not be asked: {error.message}") from None
        finally:
            self._questions.discard(asking)
        content = field(reply, "content")
        given = content.get("answer") if isinstance(content, dict) else None
        if field(reply, "action") != "accept" or given is None:
            raise ToolError(f"The user declined to answer: {question}")
        if choices and str(given) not in answer["enum"]:
            raise ToolError(f"The answer {given!r} is not one of: {', '.join(answer['enum'])}.")
        return str(given)

    def wait(self, asking: Coroutine[Any, Any, str]) -> str:
        if self._abandoned:
            asking.close()
            raise asyncio.CancelledError
        return asyncio.run_coroutine_threadsafe(asking, self._loop).result()

    def _on_loop(self, send: Callable[..., None], *arguments: object) -> None:
        if threading.get_ident() == self._loop_thread:
            send(*arguments)
        elif self._abandoned:
            raise asyncio.CancelledError
        else:
            self._loop.call_soon_threadsafe(send, *arguments)
