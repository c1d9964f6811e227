"""The workspace's own Python, which the `code` and `shell` servers share."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import toolscore
from toolscore import ToolError
from toolscore.common.fonts import CJK_FONT_PATTERNS
from toolscore.common.workspace import BUILTIN_VARIABLE, WorkspaceEnv

from . import make_venv
from .git_author import GitAuthor

_NO_EDITOR = "sh -c 'echo \"There is no editor here. Pass the text as an option or in a file.\" >&2; exit 1' --"
_NON_INTERACTIVE = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL"), _NO_EDITOR),
    **dict.fromkeys(("NO_COLOR", "PYTHONUNBUFFERED", "PIP_NO_INPUT", "PIP_DISABLE_PIP_VERSION_CHECK"), "1"),
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
}


def refuse_on_windows() -> None:
    if sys.platform == "win32":
        raise ToolError("On Windows this needs the Docker sandbox. Start Docker, and run `toolscore setup`.")


class WorkspacePython:
    """The workspace's virtual environment, and the environment variables for programs that run in it."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self._env = env
        self._folder = Path(env.home, "python")
        self._git_author = GitAuthor() if env.is_given else None
        self._is_checked = False

    @property
    def variables(self) -> dict[str, str]:
        search_path = os.environ.get("PATH", os.defpath).split(os.pathsep)
        # pip counts the packages of `sandbox.python` and the shared ones as installed, so their programs must be found.
        programs = [str(self._folder / "bin"), str(self._folder / "shared" / "bin")]
        if (users_programs := os.path.dirname(self._env.python or "")) not in ("", *search_path):  # noqa: PTH120
            programs.insert(1, users_programs)
        npm_folder = Path(self._env.home, "npm")  # npm's own place for `install -g` is read-only in a sandbox
        programs.append(str(npm_folder / "bin"))
        return {
            "NPM_CONFIG_PREFIX": str(npm_folder),
            **{name: value for name, value in os.environ.items() if name != BUILTIN_VARIABLE},
            **_NON_INTERACTIVE,
            **(self._git_author.variables if self._git_author else {}),
            "TERM": "dumb",
            "PATH": os.pathsep.join([*programs, *search_path]),
            "VIRTUAL_ENV": str(self._folder),
        }

    def set_git_author(self, agent: str) -> None:
        if self._git_author:
            self._git_author.set(agent)

    def python(self) -> str:
        """The interpreter's path. The environment is made on first use, and remade if its base Python changes.

        Installed packages stay when it is remade.
        """
        refuse_on_windows()
        python = self._folder / "bin" / "python"
        if not (self._is_checked and python.exists()):
            try:
                self._make(python)
            except OSError as error:
                raise ToolError(f"The workspace's Python could not be set up: {error}") from None
            self._is_checked = True
        return str(python)

    def _make(self, python: Path) -> None:
        import fcntl

        wanted = self._env.python or sys.executable
        if not (base := shutil.which(wanted)):
            raise ToolError(
                f"sandbox.python is {wanted}, which is not there in the sandbox. The user has to correct it."
            )
        our_folder = str(Path(toolscore.__file__).parents[1])
        arguments = [
            str(self._folder),
            self._env.libraries,
            EXTENSION_SUFFIXES[0],
            our_folder,
            self._env.packages,
            CJK_FONT_PATTERNS,
        ]
        sources = Path(make_venv.__file__).read_bytes() + make_venv.HOOKS.read_bytes()
        recipe = repr([base, os.path.realpath(base), arguments, zlib.crc32(sources)])
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / ".recipe").open("a+") as recipe_file:
            fcntl.flock(recipe_file, fcntl.LOCK_EX)
            recipe_file.seek(0)
            if recipe_file.read() != recipe or not python.exists():
                recipe_file.truncate(0)
                _make_venv(base, arguments)
                recipe_file.write(recipe)


def _make_venv(base: str, arguments: list[Any]) -> None:
    if base == sys.executable:
        make_venv.make_venv(*arguments)
        return
    command = [base, "-I", make_venv.__file__, json.dumps(arguments)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        reason = done.stderr.decode(errors="replace")[-1000:]
        raise ToolError(f"The workspace's Python could not be set up from {base}:\n{reason}")
