"""Tasks with their files and checks, as lines of a JSON Lines file."""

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
    """Keys that it does not know are the author's own."""

    model_config = ConfigDict(extra="allow")

    id: Text = ""
    task: Annotated[str, Field(pattern=r"\S", validation_alias=AliasChoices("task", "input", "prompt"))]
    files: dict[str, bytes] = {}
    checks: Annotated[list[Check], Field(min_length=1)]
    profile: NonEmpty | None = None

    @property
    def answers(self) -> list[str]:
        values = [each.value for each in self.checks if isinstance(each, ANSWER_CHECKS)]
        return [each if isinstance(each, str) else f"{each:.15g}" for each in values]

    def as_json(self) -> dict[str, Any]:
        files = {path: _written(content) for path, content in self.files.items()}
        return {**self.model_dump(by_alias=True, exclude_none=True), "files": files}


def read_tasks(path: Path) -> list[CheckedTask]:
    problems, errors = dict[str, CheckedTask](), list[str]()
    try:
        lines = read_text(path).text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{path} cannot be read ({getattr(error, 'strerror', error)}).") from None
    if next(filter(None, map(str.strip, lines)), "") in ("[", "{"):
        raise UsageError(f"{path} is JSON, not JSON Lines. Write each task as one object on one line: jq -c '.[]'")
    for number, line in enumerate(lines, 1):
        if (line := line.strip().lstrip("\ufeff")) and not line.startswith(("#", "//")):
            try:
                problem = _read_line(line, path.parent)
                problem.id = problem.id or f"line-{number}"
                if problems.setdefault(problem.id, problem) is not problem:
                    raise ValueError(f'another task has the id "{shorten(problem.id, 100)}"')
            except (ValueError, RecursionError) as error:
                errors.append(f"{path}:{number}: {explain(error)}.")
    if errors:
        raise UsageError("\n".join(errors[:MAX_ERRORS_SHOWN]))
    return list(problems.values())


def append_task(path: Path, problem: CheckedTask) -> None:
    saved = read_text(path) if path.exists() else SavedText("")
    ending = "\r\n" if "\r\n" in saved.text else "\n"
    earlier = saved.text + ending * (saved.text[-1:] not in ("", "\n"))
    write_atomically(path, saved.encode(earlier + json.dumps(problem.as_json()) + ending))


def explain(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON ({error.msg}, at column {error.colno}). Write each task as one object on one line"
    return str(error)


def _read_line(line: str, folder: Path) -> CheckedTask:
    given = json.loads(line)
    if not isinstance(given, dict) or not isinstance(files := given.get("files") or {}, dict):
        raise ValueError('expected {"task": "...", "files": {"PATH": "TEXT"}, "checks": [...]}')
    return CheckedTask.model_validate(
        {**given, "files": {name: _content(name, each, folder) for name, each in files.items()}}
    )


def _content(name: str, written: object, folder: Path) -> bytes:
    if not (parts := PurePosixPath(name).parts) or parts[0] == "/" or ".." in parts:
        raise ValueError(f'files: "{shorten(name, 100)}" is not a path inside a workspace')
    try:
        match written:
            case str():
                return written.encode(errors="replace")
            case {"base64": str(encoded)}:
                return base64.b64decode(encoded, validate=True)
            case {"from": str(source)} if (path := (folder / source).resolve()).is_relative_to(folder.resolve()):
                return path.read_bytes()
    except (OSError, binascii.Error) as error:
        raise ValueError(f"files.{name}: {error}") from None
    raise ValueError(
        f'files.{name}: expected text, {{"base64": "..."}}, or {{"from": "a file in or under this folder"}}'
    )


def _written(content: bytes) -> str | dict[str, str]:
    try:
        return content.decode()
    except UnicodeError:
        return {"base64": base64.b64encode(content).decode()}
