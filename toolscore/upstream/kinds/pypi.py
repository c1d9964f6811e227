"""A "pypi" server: a Python package's own program, installed in an environment of its own."""

import json
import re
import shutil
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from toolscore.common import environment
from toolscore.common.threads import in_thread
from toolscore.manifest.errors import KeyProblem
from toolscore.manifest.schema.section import Names, NonEmpty, Text
from toolscore.manifest.schema.server import (
    Expanded,
    Identifying,
    ProgramSettings,
)
from toolscore.process.base import Program
from toolscore.protocol.messages import JsonObject
from toolscore.upstream.kinds.python import PythonEnvironmentConnector
from toolscore.upstream.launchers.sdk_version import OLD_SDK, chooses_sdk, needs_old_sdk

if TYPE_CHECKING:
    from toolscore.upstream.launchers.python_environment import Requirements

_PACKAGE_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*(\[[\w,. -]*\])? *([=<>~!]|$)")


class PypiSettings(ProgramSettings):
    """The keys of a "pypi" server."""

    kind = "pypi"

    pypi: Identifying[Expanded[NonEmpty]]
    args: Identifying[Expanded[list[Text]]] = []
    requirements: Identifying[Names] = []  # other packages to install beside it

    @property
    def arguments(self) -> list[str]:
        return self.args

    def check_values(self) -> list[KeyProblem]:
        problems = super().check_values()
        if self.pypi and not _PACKAGE_REQUIREMENT.match(self.pypi):
            problems.append((("pypi",), 'Expected a package, as in "some-server==1.2.0".'))
        return problems


class PypiConnector(PythonEnvironmentConnector[PypiSettings]):
    """Installs the package, and runs its console script."""

    settings_model = PypiSettings

    async def prepare_dry_run(self, undo: AsyncExitStack) -> None:
        from toolscore.upstream.launchers.python_environment import environment_folder

        if self.settings.sandbox:
            return
        folder = environment_folder(self._requirements(), self._store.home)
        if not folder.exists():
            undo.push_async_callback(in_thread, shutil.rmtree, folder, ignore_errors=True)

    def keys_that_may_fix(self, failure: str) -> JsonObject:
        is_about_sdk = needs_old_sdk(failure) or "No module named 'mcp'" in failure
        may_help = is_about_sdk and not chooses_sdk(self.settings.requirements)
        return {"requirements": [*self.settings.requirements, OLD_SDK]} if may_help else {}

    def _how_to_get_old_sdk(self) -> str | None:
        if chooses_sdk(self.settings.requirements):
            return None
        return f'Give its entry "requirements": {json.dumps([*self.settings.requirements, OLD_SDK])}.'

    def _requirements(self) -> "Requirements":
        from toolscore.upstream.launchers.python_environment import Requirements

        return Requirements(sorted({self.settings.pypi, *self.settings.requirements}))

    async def _program_on_host(self) -> Program:
        python = await self._prepare_python()
        command = python.console_script_command(self.settings.pypi, self.settings.args)
        return Program(command, self.entry.cwd, environment.for_command(self.settings.env))
