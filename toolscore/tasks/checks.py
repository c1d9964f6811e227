"""The checks that a task can declare, by which an attempt at it is judged."""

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
_LETTER = "[0-9a-z\u00df-\u052f]"  # the letters of the scripts that put spaces between words
_NUMBER = re.compile(rf"(?<!{_LETTER})(?<!\.)-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{{1,3}})?", re.ASCII)


@dataclass(frozen=True)
class Attempt:
    """A finished attempt at a task, as the checks see it."""

    toolbox: Toolbox
    task: Task
    steps: list[Step]

    @property
    def answer(self) -> str:
        return self.steps[-1].output

    @property
    def quoted_answer(self) -> str:
        return f'the answer "{shorten(" ".join(self.answer.split()), 80)}"'

    async def text_of(self, path: str) -> str | None:
        """The text of a file in the workspace. It is None if there is no such file, and empty if it is not text."""
        content = await self.toolbox.download(self.task.workspace, path)
        try:
            return None if content is None else decode_text(content).text.replace("\r\n", "\n")
        except UnicodeError:
            return ""


def normalized(text: str) -> str:
    """Remove what does not change an answer: case, spacing, quotes, a full stop, and commas between thousands."""
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", " ".join(text.casefold().split())).replace("\u2212", "-")
    return text.rstrip(".").strip("\"'`*").rstrip(".")


def as_number(text: str) -> Decimal | None:
    match = _NUMBER.fullmatch(normalized(text))
    return Decimal(match[0]) if match else None


def mentions(text: str, value: str) -> bool:
    """Whether the text has the value as a whole word or number: 42 is in 42.0, but not in 142, -42 or 42.5."""
    number = as_number(value)
    if number is not None:
        return number in map(Decimal, _NUMBER.findall(normalized(text)))
    value = normalized(value)
    pattern = re.escape(value)
    if re.match(_LETTER, value):
        pattern = f"(?<!{_LETTER}){pattern}"
    if re.match(_LETTER, value[-1:]):
        pattern = f"{pattern}(?!{_LETTER})"
    return bool(re.search(pattern, normalized(text)))


def _comparable(text: str) -> Decimal | str:
    number = as_number(text)
    return normalized(text) if number is None else number


def _checked_pattern(written: str) -> str:
    try:
        regex.compile(written)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return written


def _checked_schema(written: dict[str, Any]) -> dict[str, Any]:
    _validator(written)
    return written


def _validator(schema: dict[str, Any]) -> Any:
    try:
        return jsonschema_rs.validator_for(schema, offline=True)
    except Exception as error:  # its errors share no base
        raise ValueError(f"not a JSON Schema: {str(error).splitlines()[0]}") from None


class _Check(BaseModel):
    """A check's `objection` method says why an attempt fails it, or returns None if the attempt passes."""

    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True)


class Equals(_Check):
    """The answer is this text or number, apart from case, spacing and the like."""

    type: Literal["equals"]
    value: Text

    async def objection(self, attempt: Attempt) -> str | None:
        if _comparable(attempt.answer) == _comparable(self.value):
            return None
        return f'{attempt.quoted_answer} is not "{self.value}"'


class Contains(_Check):
    """The answer has this word, phrase or number in it."""

    type: Literal["contains"]
    value: Annotated[Text, Field(min_length=1)]

    async def objection(self, attempt: Attempt) -> str | None:
        return None if mentions(attempt.answer, self.value) else f'{attempt.quoted_answer} lacks "{self.value}"'


class Near(_Check):
    """The last number in the answer is within the tolerance of this one."""

    type: Literal["near"]
    value: Annotated[float, Field(allow_inf_nan=False)]
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1e-6

    async def objection(self, attempt: Attempt) -> str | None:
        numbers = _NUMBER.findall(normalized(attempt.answer))
        if numbers and abs(float(numbers[-1]) - self.value) <= self.tolerance * (1 + 1e-9):
            return None
        return f"the last number in {attempt.quoted_answer} is not within {self.tolerance:g} of {self.value:.15g}"


class FileExists(_Check):
    """The workspace has this file."""

    type: Literal["file_exists"]
    path: NonEmpty

    async def objection(self, attempt: Attempt) -> str | None:
        return f"there is no file {self.path}" if await attempt.text_of(self.path) is None else None


class FileMatches(_Check):
    """A file in the workspace has a match for this regular expression."""

    type: Literal["file_matches"]
    path: NonEmpty
    pattern: Annotated[NonEmpty, AfterValidator(_checked_pattern)]

    async def objection(self, attempt: Attempt) -> str | None:
        text = await attempt.text_of(self.path)
        if text is None:
            return f"there is no file {self.path}"
        try:
            found = regex.search(self.pattern, text, regex.MULTILINE, timeout=MATCH_SECONDS)
        except TimeoutError:
            return f"the pattern for {self.path} took more than {MATCH_SECONDS} s"
        return None if found else f"{self.path} does not match {self.pattern}"


class FitsSchema(_Check):
    """The answer, or a file, is JSON that is valid for this schema."""

    type: Literal["json_schema"]
    wanted: Annotated[dict[str, Any], AfterValidator(_checked_schema), Field(alias="schema")]
    path: NonEmpty | None = None  # without one, the answer is checked

    async def objection(self, attempt: Attempt) -> str | None:
        subject = self.path or "the answer"
        text = await attempt.text_of(self.path) if self.path else attempt.answer
        if text is None:
            return f"there is no file {self.path}"
        try:
            value = json.loads(re.sub(r"(?s)^```\w*\n(.*)```$", r"\1", text.strip()))
            error = next(_validator(self.wanted).iter_errors(value), None)
        except (ValueError, RecursionError):
            return f"{subject} is not JSON"
        return f"{subject} does not fit the schema: {shorten(error.message, 200)}" if error else None


class ToolCalled(_Check):
    """The agent successfully called a tool whose name matches this pattern."""

    type: Literal["tool_called"]
    tool: NonEmpty

    async def objection(self, attempt: Attempt) -> str | None:
        """This reads the gateway's records, because they also have the calls that code made."""
        called = [each["tool"] for each in await attempt.toolbox.calls_of(attempt.task.run) if each["outcome"] == "ok"]
        return None if fnmatch.filter(called, self.tool) else f"no call of {self.tool} succeeded"


class CommandSucceeds(_Check):
    """This shell command exits with status 0 in the workspace."""

    type: Literal["command"]
    command: NonEmpty
    timeout: Annotated[float, Field(gt=0, le=3600)] = 60

    async def objection(self, attempt: Attempt) -> str | None:
        arguments = {"command": self.command, "timeout": self.timeout}
        run = f"{attempt.task.run}{CHECKS_SUFFIX}"
        result = await attempt.toolbox.call("shell_run", arguments, attempt.task.workspace, run)
        if result is None:
            return "a command needs the tool shell_run, which this agent does not have"
        if not result.has_failed and result.text.endswith("exit status 0]"):
            return None
        return f"`{shorten(self.command, 100)}` failed: {' '.join(result.text[-300:].split())}"


CHECKS_SUFFIX = "-checks"  # ends the label of the checks' own run, which keeps their calls out of the agent's
ANSWER_CHECKS = Equals, Contains, Near
Check: TypeAlias = Annotated[
    Equals | Contains | Near | FileExists | FileMatches | FitsSchema | ToolCalled | CommandSucceeds,
    Field(discriminator="type"),
]
