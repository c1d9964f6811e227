"""A pool: a JSON Lines file in which each line is a task, with its files and its checks."""

import base64
import binascii
import json
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from toolscore.common.encodings import SavedText
from toolscore.common.errors import UsageError
from toolscore.common.files import read_text, write_atomically
from toolscore.common.text import shorten
from toolscore.manifest.schema.section import NonEmpty, Text
from toolscore.tasks.checks import ANSWER_CHECKS, Check

MAX_ERRORS_SHOWN = 20


class CheckedTask(BaseModel):
    """One line of a pool. Keys that ToolScore does not know belong to the author, and are kept."""

    model_config = ConfigDict(extra="allow")

    id: Text = ""
    task: Annotated[str, Field(pattern=r"\S", validation_alias=AliasChoices("task", "input", "prompt"))]
    files: dict[str, bytes] = {}
    checks: Annotated[list[Check], Field(min_length=1)]
    profile: NonEmpty | None = None

    @property
    def generation(self) -> int:
        """How many times tasks were derived from tasks to make this one. Synthesis writes it as `depth`."""
        depth = getattr(self, "depth", 0)
        return depth if isinstance(depth, int) else 0

    @property
    def answers(self) -> list[str]:
        """The values that its checks expect in the answer."""
        values = [each.value for each in self.checks if isinstance(each, ANSWER_CHECKS)]
        return [each if isinstance(each, str) else f"{each:.15g}" for each in values]

    def as_json(self) -> dict[str, Any]:
        files = {path: _content_as_json(content) for path, content in self.files.items()}
        return {**self.model_dump(by_alias=True, exclude_none=True), "files": files}


def read_tasks(path: Path) -> list[CheckedTask]:
    tasks: dict[str, CheckedTask] = {}
    errors = []
    try:
        lines = read_text(path).text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{path} cannot be read ({getattr(error, 'strerror', error)}).") from None
    first_line = next(filter(None, map(str.strip, lines)), "")
    if first_line in ("[", "{"):
        raise UsageError(f"{path} is JSON, not JSON Lines. Write each task as one object on one line: jq -c '.[]'")
    for number, line in enumerate(lines, 1):
        line = line.strip().lstrip("\ufeff")
        if line and not line.startswith(("#", "//")):
            try:
                task = _read_line(line, path.parent)
                task.id = task.id or f"line-{number}"
                if tasks.setdefault(task.id, task) is not task:
                    raise ValueError(f'another task has the id "{shorten(task.id, 100)}"')
            except (ValueError, RecursionError) as error:
                errors.append(f"{path}:{number}: {describe_error(error)}.")
    if errors:
        raise UsageError("\n".join(errors[:MAX_ERRORS_SHOWN]))
    return list(tasks.values())


def append_task(path: Path, task: CheckedTask) -> None:
    saved = read_text(path) if path.exists() else SavedText("")
    ending = "\r\n" if "\r\n" in saved.text else "\n"
    earlier = saved.text
    if earlier and not earlier.endswith("\n"):
        earlier += ending
    write_atomically(path, saved.encode(earlier + json.dumps(task.as_json()) + ending))


def describe_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON ({error.msg}, at column {error.colno}). Write each task as one object on one line"
    return str(error)


def _read_line(line: str, folder: Path) -> CheckedTask:
    given = json.loads(line)
    files = (given.get("files") or {}) if isinstance(given, dict) else None
    if not isinstance(files, dict):
        raise ValueError('expected {"task": "...", "files": {"PATH": "TEXT"}, "checks": [...]}')
    return CheckedTask.model_validate(
        {**given, "files": {name: _read_content(name, each, folder) for name, each in files.items()}}
    )


def _read_content(name: str, written: object, folder: Path) -> bytes:
    parts = PurePosixPath(name).parts
    if not parts or parts[0] == "/" or ".." in parts:
        raise ValueError(f'files: "{shorten(name, 100)}" is not a path inside a workspace')
    try:
        match written:
            case str():
                return written.encode(errors="replace")
            case {"base64": str(encoded)}:
                return base64.b64decode(encoded, validate=True)
            case {"from": str(source)}:
                path = (folder / source).resolve()
                if path.is_relative_to(folder.resolve()):
                    return path.read_bytes()
    except (OSError, binascii.Error) as error:
        raise ValueError(f"files.{name}: {error}") from None
    raise ValueError(
        f'files.{name}: expected text, {{"base64": "..."}}, or {{"from": "a file in or under this folder"}}'
    )


def _content_as_json(content: bytes) -> str | dict[str, str]:
    try:
        return content.decode()
    except UnicodeError:
        return {"base64": base64.b64encode(content).decode()}
