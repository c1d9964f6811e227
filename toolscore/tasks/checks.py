"""The declared checks by which an attempt at a task is judged."""

import fnmatch
import json
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeAlias

import jsonschema_rs
import regex
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from toolscore.common.encodings import decode_text
from toolscore.common.text import shorten
from toolscore.manifest.schema.section import NonEmpty, Text
from toolscore.tasks.steps import Step, Task
from toolscore.tasks.toolbox import Toolbox

MATCH_SECONDS = 5
_LETTER = "[0-9a-z\u00df-\u052f]"  # of the scripts that put spaces between words
_NUMBER = re.compile(rf"(?<!{_LETTER})(?<!\.)-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{{1,3}})?", re.ASCII)


@dataclass(frozen=True)
class Attempt:
    toolbox: Toolbox
    task: Task
    steps: list[Step]

    @property
    def answer(self) -> str:
        return self.steps[-1].output

    @property
    def quoted(self) -> str:
        return f'the answer "{shorten(" ".join(self.answer.split()), 80)}"'

    async def text_of(self, path: str) -> str | None:
        content = await self.toolbox.download(self.task.workspace, path)
        try:
            return None if content is None else decode_text(content).text.replace("\r\n", "\n")
        except UnicodeError:
            return ""


def normalized(text: str) -> str:
    """Without what does not change an answer: case, spacing, quotes, a full stop, commas between thousands."""
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", " ".join(text.casefold().split())).replace("\u2212", "-")
    return text.rstrip(".").strip("\"'`*").rstrip(".")


def as_number(text: str) -> Decimal | None:
    return Decimal(found[0]) if (found := _NUMBER.fullmatch(normalized(text))) else None


def mentions(text: str, value: str) -> bool:
    """As a whole word or number: 42 is in 42.0, and not in 142, -42 or 42.5."""
    if (number := as_number(value)) is not None:
        return number in map(Decimal, _NUMBER.findall(normalized(text)))
    value = normalized(value)
    before, after = (
        rf"(?{look}!{_LETTER})" * bool(re.match(_LETTER, end)) for look, end in (("<", value), ("", value[-1:]))
    )
    return bool(re.search(before + re.escape(value) + after, normalized(text)))


def _pattern(written: str) -> str:
    try:
        regex.compile(written)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return written


def _schema(written: dict[str, Any]) -> dict[str, Any]:
    _validator(written)
    return written


def _validator(schema: dict[str, Any]) -> Any:
    try:
        return jsonschema_rs.validator_for(schema, offline=True)
    except Exception as error:  # its errors share no base
        raise ValueError(f"not a JSON Schema: {str(error).splitlines()[0]}") from None


class _Check(BaseModel):
    """`objection` says why an attempt fails it, if it does."""

    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True)


class Equals(_Check):
    type: Literal["equals"]
    value: Text

    async def objection(self, attempt: Attempt) -> str | None:
        given, wanted = (
            normalized(each) if as_number(each) is None else as_number(each) for each in (attempt.answer, self.value)
        )
        return None if given == wanted else f'{attempt.quoted} is not "{self.value}"'


class Contains(_Check):
    type: Literal["contains"]
    value: Annotated[Text, Field(min_length=1)]

    async def objection(self, attempt: Attempt) -> str | None:
        return None if mentions(attempt.answer, self.value) else f'{attempt.quoted} lacks "{self.value}"'


class Near(_Check):
    type: Literal["near"]
    value: Annotated[float, Field(allow_inf_nan=False)]
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1e-6

    async def objection(self, attempt: Attempt) -> str | None:
        numbers = _NUMBER.findall(normalized(attempt.answer))
        if numbers and abs(float(numbers[-1]) - self.value) <= self.tolerance * (1 + 1e-9):
            return None
        return f"the last number in {attempt.quoted} is not within {self.tolerance:g} of {self.value:.15g}"


class FileExists(_Check):
    type: Literal["file_exists"]
    path: NonEmpty

    async def objection(self, attempt: Attempt) -> str | None:
        return f"there is no file {self.path}" if await attempt.text_of(self.path) is None else None


class FileMatches(_Check):
    type: Literal["file_matches"]
    path: NonEmpty
    pattern: Annotated[NonEmpty, AfterValidator(_pattern)]

    async def objection(self, attempt: Attempt) -> str | None:
        if (text := await attempt.text_of(self.path)) is None:
            return f"there is no file {self.path}"
        try:
            found = regex.search(self.pattern, text, regex.MULTILINE, timeout=MATCH_SECONDS)
        except TimeoutError:
            return f"the pattern for {self.path} took more than {MATCH_SECONDS} s"
        return None if found else f"{self.path} does not match {self.pattern}"


class FitsSchema(_Check):
    type: Literal["json_schema"]
    wanted: Annotated[dict[str, Any], AfterValidator(_schema), Field(alias="schema")]
    path: NonEmpty | None = None  # or else the answer

    async def objection(self, attempt: Attempt) -> str | None:
        subject, text = self.path or "the answer", await attempt.text_of(self.path) if self.path else attempt.answer
        if text is None:
            return f"there is no file {self.path}"
        try:
            value = json.loads(re.sub(r"(?s)^```\w*\n(.*)```$", r"\1", text.strip()))
            error = next(_validator(self.wanted).iter_errors(value), None)
        except (ValueError, RecursionError):
            return f"{subject} is not JSON"
        return f"{subject} does not fit the schema: {shorten(error.message, 200)}" if error else None


class ToolCalled(_Check):
    type: Literal["tool_called"]
    tool: NonEmpty

    async def objection(self, attempt: Attempt) -> str | None:
        """By the gateway's records, which also have the calls of cells."""
        called = [each["tool"] for each in await attempt.toolbox.calls_of(attempt.task.run) if each["outcome"] == "ok"]
        return None if fnmatch.filter(called, self.tool) else f"no call of {self.tool} succeeded"


class CommandSucceeds(_Check):
    type: Literal["command"]
    command: NonEmpty
    timeout: Annotated[float, Field(gt=0, le=3600)] = 60

    async def objection(self, attempt: Attempt) -> str | None:
        toolbox, task, arguments = attempt.toolbox, attempt.task, {"command": self.command, "timeout": self.timeout}
        said = await toolbox.call("shell_run", arguments, task.workspace, f"{task.run}{CHECKS_SUFFIX}")
        if said is None:
            return "a command needs the tool shell_run, which this agent does not have"
        has_passed = not said.has_failed and said.text.endswith("exit status 0]")
        return None if has_passed else f"`{shorten(self.command, 100)}` failed: {' '.join(said.text[-300:].split())}"


CHECKS_SUFFIX = "-checks"  # their calls are no part of the agent's run
ANSWER_CHECKS = Equals, Contains, Near
Check: TypeAlias = Annotated[
    Equals | Contains | Near | FileExists | FileMatches | FitsSchema | ToolCalled | CommandSucceeds,
    Field(discriminator="type"),
]
