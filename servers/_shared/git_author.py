"""Giving git the agent's name, so that the first commit in a workspace works."""

import contextlib
import os
import re
from pathlib import Path

_VARIABLE = "GIT_CONFIG_SYSTEM"


class GitAuthor:
    """Keeps a file that git reads as its system configuration, which every other configuration overrides.

    It is a file, and not git's variables for an author, because a spare's kernel starts before its agent is known.
    """

    def __init__(self) -> None:
        self._path = Path(os.environ.get("TMPDIR") or "/tmp", ".toolscore-gitconfig")
        self._real_system_file = os.environ.get(_VARIABLE) or "/etc/gitconfig"
        self._agent: str | None = None

    @property
    def variables(self) -> dict[str, str]:
        return {_VARIABLE: str(self._path)}

    def set(self, agent: str) -> None:
        if agent == self._agent and self._path.exists():
            return
        email = agent if "@" in agent else f"{agent}@toolscore.invalid"
        lines = ["[user]", f"name = {_quoted(agent)}", f"email = {_quoted(email)}"]
        lines += ["[include]", f"path = {_quoted(self._real_system_file)}", ""]
        with contextlib.suppress(OSError):  # git then asks for a name, and everything else still works
            draft = self._path.with_suffix(f".{os.getpid()}")  # `code` and `shell` both write it
            draft.write_bytes("\n".join(lines).encode(errors="replace"))
            draft.replace(self._path)
            self._agent = agent


def _quoted(value: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value.replace("\n", " ")) + '"'
