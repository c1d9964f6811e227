"""`Context`: who is calling, and the way back to them."""

import asyncio
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping, Sequence
from typing import Any, Protocol

from toolscore.authoring.values import ToolError
from toolscore.protocol.eras import LOG_LEVELS


class CallerChannel(Protocol):
    """How a `Context` reaches the caller. It may be used from any thread."""

    def progress(self, report: dict[str, Any]) -> None: ...

    def log(self, level: str, message: object) -> None: ...

    def ask(self, question: str, choices: Sequence[str] | None) -> Coroutine[Any, Any, str]: ...

    def wait(self, asking: Coroutine[Any, Any, str]) -> str: ...


class Sent:
    """What `progress` and `log` return. Nothing is left to wait for, but an async tool may `await` it."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from asyncio.sleep(0).__await__()


class Context:
    """Give a tool a parameter of this type and it is filled in; the model never sees it."""

    def __init__(
        self,
        line: CallerChannel,
        *,
        agent: str,
        workspace: str,
        run: str,
        options: Mapping[str, Any],
        from_code: bool = False,
    ) -> None:
        self.agent = agent
        self.workspace = workspace
        self.run = run
        self.options = options
        self.from_code = from_code  # a cell is calling, so no model will read the result
        self._channel = line

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> Sent:
        """Say how far the work is. Each report also puts off the call's timeout."""
        report = {
            "progress": float(done),
            "total": None if total is None else float(total),
            "message": None if message is None else str(message),
        }
        self._channel.progress({name: value for name, value in report.items() if value is not None})
        return Sent()

    def log(self, message: object, level: str = "info") -> Sent:
        """Send a line to the caller's log."""
        if level not in LOG_LEVELS:
            raise ValueError(f"level must be one of {', '.join(LOG_LEVELS)}; got {level!r}.")
        self._channel.log(level, message)
        return Sent()

    def ask(self, question: str, choices: Sequence[str] | None = None) -> Any:
        """Ask the person at the client, and return their answer as text. In an async tool, `await` it.

        Raises `ToolError` if they decline, or if the client cannot ask.
        """
        asking = self._channel.ask(question, choices)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return self._channel.wait(asking)
        return asking

    @staticmethod
    def for_test(
        *,
        agent: str = "default",
        workspace: str = "default",
        run: str = "test",
        options: Mapping[str, Any] | None = None,
        answers: Iterable[str] | Callable[[str], str] = (),
    ) -> "RecordingContext":
        """A context for a unit test. It gives `answers` in turn, and keeps what the tool sent."""
        return RecordingContext(_ScriptedChannel(answers), agent, workspace, run, options or {})


class _ScriptedChannel:
    def __init__(self, answers: Iterable[str] | Callable[[str], str]) -> None:
        self.reports: list[tuple[float, float | None, str | None]] = []
        self.logs: list[tuple[str, object]] = []
        self.questions: list[str] = []
        if isinstance(answers, str):
            answers = [answers]
        self._answers = answers if callable(answers) else iter(answers)

    def progress(self, report: dict[str, Any]) -> None:
        self.reports.append((report["progress"], report.get("total"), report.get("message")))

    def log(self, level: str, message: object) -> None:
        self.logs.append((level, message))

    async def ask(self, question: str, choices: Sequence[str] | None) -> str:
        self.questions.append(question)
        answer = self._answers(question) if callable(self._answers) else next(self._answers, None)
        if answer is None:
            raise ToolError(f"No answer is left for {question!r}. Pass it in Context.for_test(answers=[...]).")
        return answer

    def wait(self, asking: Coroutine[Any, Any, str]) -> str:
        return asyncio.run(asking)


class RecordingContext(Context):
    """The context that `Context.for_test` makes. It keeps `progress_reports`, `logs` and `questions` to check."""

    def __init__(
        self, script: _ScriptedChannel, agent: str, workspace: str, run: str, options: Mapping[str, Any]
    ) -> None:
        super().__init__(script, agent=agent, workspace=workspace, run=run, options=options)
        self.progress_reports = script.reports
        self.logs = script.logs
        self.questions = script.questions
