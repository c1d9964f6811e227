"""The workspace's own Python, which the `code` and `shell` servers share."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from toolscore import ToolError
from toolscore.common.workspace import WorkspaceEnv

_NO_EDITOR = "sh -c 'echo \"There is no editor here. Pass the text as an option or in a file.\" >&2; exit 1' --"
_NON_INTERACTIVE = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL"), _NO_EDITOR),
    **dict.fromkeys(("NO_COLOR", "PYTHONUNBUFFERED", "PIP_NO_INPUT", "PIP_DISABLE_PIP_VERSION_CHECK"), "1"),
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
}


class WorkspacePython:
    """The workspace's virtual environment, and the environment variables for programs that run in it."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self._env = env
        self._folder = Path(env.home, "python")
        self._is_checked = False

    @property
    def variables(self) -> dict[str, str]:
        search_path = os.pathsep.join([str(self._folder / "bin"), os.environ.get("PATH", os.defpath)])
        return {**os.environ, **_NON_INTERACTIVE, "TERM": "dumb", "PATH": search_path, "VIRTUAL_ENV": str(self._folder)}

    def python(self) -> str:
        """The interpreter's path. The environment is made on first use, and remade if its base Python changes.

        Installed packages stay when it is remade.
        """
        if sys.platform == "win32":
            raise ToolError("On Windows this needs the Docker sandbox. Start Docker, and run `toolscore setup`.")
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
        script = str(Path(__file__).with_name("make_venv.py"))
        command = [base, "-I", script, str(self._folder), sysconfig.get_config_var("EXT_SUFFIX")]
        command += self._env.libraries
        recipe = repr([command, os.path.realpath(base)])
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / ".recipe").open("a+") as recipe_file:
            fcntl.flock(recipe_file, fcntl.LOCK_EX)
            recipe_file.seek(0)
            if recipe_file.read() != recipe or not python.exists():
                recipe_file.truncate(0)
                done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
                if done.returncode:
                    reason = done.stderr.decode(errors="replace")[-1000:]
                    raise ToolError(f"The workspace's Python could not be set up from {base}:\n{reason}")
                recipe_file.write(recipe)
