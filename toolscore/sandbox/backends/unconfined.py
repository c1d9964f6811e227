"""The `none` back end: the supervisor as a plain process of the user's."""

import os

from toolscore.common.environment import for_command
from toolscore.process.base import Process, Sink
from toolscore.process.host import HostProcess
from toolscore.process.reaper import Reaper
from toolscore.sandbox.backends.base import SUPERVISOR, Backend, PythonRuntime, SandboxUnavailable
from toolscore.sandbox.inside.hardening import Restrictions
from toolscore.sandbox.mounts import SandboxFolders
from toolscore.sandbox.spec import SandboxSpec


class UnconfinedBackend(Backend):
    """Runs code on the host, unprotected.

    With an `unavailable_reason`, nobody chose it: it is the fallback that serves files when no real sandbox works.
    """

    name = "none"
    limiter = "nothing"
    confines = False
    shares_host_system = True

    def __init__(self, reaper: Reaper, unavailable_reason: SandboxUnavailable | None = None) -> None:
        self.runtime = PythonRuntime.of_host()
        self.unavailable_reason = unavailable_reason
        self._reaper = reaper

    async def start(self, spec: SandboxSpec, folders: SandboxFolders, on_stdout: Sink, on_stderr: Sink) -> Process:
        process = HostProcess(self._reaper, on_stdout, on_stderr)
        command = self.runtime.command(SUPERVISOR, str(folders.files), Restrictions().encode())
        await process.start(command, os.sep, for_command({"TMPDIR": str(folders.scratch / "tmp")}))
        return process

    async def close(self) -> None:
        pass
