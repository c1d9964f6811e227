"""The `none` back end: the supervisor as a plain process of the user's."""

import os
import sys

from toolscore.common.environment import for_command
from toolscore.process.base import Process, Sink
from toolscore.process.host import HostProcess
from toolscore.process.reaper import Reaper
from toolscore.sandbox.backends.base import SUPERVISOR, PythonRuntime, SandboxUnavailable
from toolscore.sandbox.installations import our_libraries, our_packages
from toolscore.sandbox.mounts import SandboxFolders
from toolscore.sandbox.spec import SandboxSpec


def host_runtime() -> PythonRuntime:
    return PythonRuntime(sys.executable, {name: str(path) for name, path in our_packages().items()}, our_libraries())


class UnconfinedBackend:
    name, confines, limiter = "none", False, "nothing"

    def __init__(self, reaper: Reaper, lack: SandboxUnavailable | None = None) -> None:
        """With a `lack`, nobody chose this: it stands in, for files alone, where no sandbox can be had."""
        self.runtime = host_runtime()
        self.unavailable_reason = lack
        self._reaper = reaper

    async def start(self, spec: SandboxSpec, folders: SandboxFolders, on_stdout: Sink, on_stderr: Sink) -> Process:
        child = HostProcess(self._reaper, on_stdout, on_stderr)
        command = self.runtime.command(SUPERVISOR, str(folders.files), "0")
        await child.start(command, os.sep, for_command({"TMPDIR": str(folders.scratch / "tmp")}))
        return child

    async def close(self) -> None:
        pass
