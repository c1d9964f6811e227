"""What can be wrong with a manifest, and where."""

from dataclasses import dataclass
from typing import TypeAlias

from toolscore.common.errors import UsageError

KeyPath: TypeAlias = tuple[str | int, ...]
# What is wrong at a key. `ConfigDocument.problem` adds the file and the line.
KeyProblem: TypeAlias = tuple[KeyPath, str]


@dataclass(frozen=True)
class ManifestProblem:
    """An error or a note about a manifest, with its file, line and key."""

    file: str
    line: int | None
    key: KeyPath
    text: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.key)
        return f"{place}: {key[1:]}: {self.text}" if key else f"{place}: {self.text}"


class ManifestError(UsageError, ValueError):
    """The manifest cannot be used. This is also a `ValueError`, which programs that embed the gateway catch."""

    def __init__(self, *problems: ManifestProblem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class NotAccepted(ValueError):
    """A file that agents could write differs from what the user last accepted."""
