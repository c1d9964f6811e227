"""A "python" server: a file, folder or module of `@tool` functions, which our own host serves.

`python_environment` is slow to import, so it is imported only when such a server starts.
"""

import base64
import json
import os
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from toolscore.authoring.source_files import python_files, source_text
from toolscore.common import environment
from toolscore.manifest.errors import KeyProblem
from toolscore.manifest.schema.section import NonEmpty
from toolscore.manifest.schema.server import Expanded, Identifying, ProgramSettings
from toolscore.manifest.variables import Variables, describe_missing
from toolscore.process.base import Program
from toolscore.protocol import meta_keys
from toolscore.sandbox.sandbox import Sandbox
from toolscore.upstream.kinds.connector import ProgramConnector

if TYPE_CHECKING:
    from toolscore.upstream.launchers.python_environment import PreparedPython, Requirements

P = TypeVar("P", bound=ProgramSettings)


class PythonSettings(ProgramSettings):
    """The keys of a "python" server."""

    kind = "python"
    is_first_party = True
    is_served_by_toolscore = True

    python: Identifying[Expanded[NonEmpty]]
    interpreter: Identifying[Expanded[NonEmpty | None]] = None
    options: Identifying[Expanded[dict[str, Any]]] = {}

    @property
    def executable(self) -> str | None:
        return self.interpreter

    @property
    def python_target(self) -> str:
        return self.python

    @property
    def tool_options(self) -> dict[str, Any]:
        return self.options

    def normalized(self, variables: Variables, problems: list[KeyProblem]) -> Self:
        settings = super().normalized(variables, problems)
        changes = {}
        if self.interpreter:
            changes["interpreter"] = self.absolute_program(self.interpreter, variables)
        if self.python:
            path = variables.path(self.python)
            is_module_name = not self.python.endswith(".py") and all(map(str.isidentifier, self.python.split(".")))
            if os.path.exists(path):  # noqa: PTH110
                changes["python"] = str(path)
            elif not is_module_name:
                variables.files.add(path)
                problems.append((("python",), describe_missing("file or folder", path)))
        return settings.model_copy(update=changes)

    def read_source(self, variables: Variables, problems: list[KeyProblem], *, is_resolved: bool) -> list[str] | None:
        target = Path(self.python)
        if problems or not target.is_absolute():
            return None
        files = python_files(target)
        variables.files.update([target, *files])
        return [source_or_nothing(path) for path in files]


class PythonEnvironmentConnector(ProgramConnector[P]):
    """Runs a server in a Python environment, which is made first if the server has dependencies."""

    reports_load_failure = True

    @abstractmethod
    def _requirements(self) -> "Requirements": ...

    def _start_timeout(self) -> float:
        from toolscore.upstream.launchers.python_environment import INSTALL_SECONDS

        installs_while_starting = self.settings.sandbox and self._requirements().dependencies
        return self.settings.start_timeout + (INSTALL_SECONDS if installs_while_starting else 0)

    async def _prepare_python(self) -> "PreparedPython":
        from toolscore.upstream.launchers.python_environment import PythonSetup

        setup = PythonSetup(self.entry, self._store.home, self._reaper, self._log)
        return await setup.prepare(self.settings.executable, self._requirements())

    def _command_in(self, sandbox: Sandbox, executable: str) -> list[str]:
        from toolscore.upstream.launchers.python_environment import sandbox_request

        # Without arguments, even empty ones, the sandbox serves the target's `@tool` functions.
        arguments = None if self.settings.is_first_party else self.settings.arguments
        request = sandbox_request(self.settings.target, executable, self._requirements(), arguments)
        return sandbox.backend.runtime.command("toolscore.sandbox.inside.python_host", request)


class PythonConnector(PythonEnvironmentConnector[PythonSettings]):
    """Runs the `@tool` host on the user's code, or on the code that an agent gave to `registry_create`."""

    settings_model = PythonSettings
    reads_host_report = True

    @property
    def may_change_unnoticed(self) -> bool:
        return not self.entry.addition  # the fingerprint does not cover the modules that the user's code imports

    def _requirements(self) -> "Requirements":
        from toolscore.upstream.launchers.python_environment import read_inline_requirements

        if self.entry.addition:
            return read_inline_requirements({Path(meta_keys.CREATED_FILE): self.entry.addition.source})
        target = Path(self.settings.python)
        files = python_files(target) if target.is_absolute() else []
        return read_inline_requirements({path: source_or_nothing(path) for path in files})

    async def _program_on_host(self) -> Program:
        python = await self._prepare_python()
        variables = {**environment.for_users_code(self.settings.env), **host_variables(self.settings.options)}
        return Program(python.tool_host_command(self.settings.python), self.entry.cwd, variables)

    def _own_variables(self) -> dict[str, str]:
        variables = {**self.settings.env, **host_variables(self.settings.options)}
        if self.entry.addition and self.entry.addition.source:
            variables[meta_keys.SOURCE_VARIABLE] = base64.b64encode(self.entry.addition.source.encode()).decode()
        return variables


def host_variables(options: dict[str, Any]) -> dict[str, str]:
    """The environment variables that configure the `@tool` host."""
    return {meta_keys.OPTIONS_VARIABLE: json.dumps(options), "PYTHONIOENCODING": "utf-8"}


def source_or_nothing(path: Path) -> str:
    try:
        return source_text(path) if path.is_file() else ""
    except (OSError, ValueError):
        return ""  # the server reports the reason when it starts
