"""The `none` back end: the supervisor as a plain process of the user's."""

import os
import sys

from toolscore.common.environment import for_command
from toolscore.sandbox.host import Child, Reaper
from toolscore.sandbox.installations import our_libraries, our_packages
from toolscore.sandbox.plan import SUPERVISOR, Folders, NoSandbox, Plan, Runtime
from toolscore.sandbox.process import Process, Sink


def host_runtime() -> Runtime:
    return Runtime(sys.executable, {name: str(path) for name, path in our_packages().items()}, our_libraries())


class Unconfined:
    name, confines, limiter = "none", False, "nothing"

    def __init__(self, reaper: Reaper, lack: NoSandbox | None = None) -> None:
        """With a `lack`, nobody chose this: it stands in, for files alone, where no sandbox can be had."""
        self.runtime = host_runtime()
        self.lack = lack
        self._reaper = reaper

    async def start(self, plan: Plan, folders: Folders, on_stdout: Sink, on_stderr: Sink) -> Process:
        child = Child(self._reaper, on_stdout, on_stderr)
        command = self.runtime.command(SUPERVISOR, str(folders.files), "0")
        await child.start(command, os.sep, for_command({"TMPDIR": str(folders.scratch / "tmp")}))
        return child

    async def close(self) -> None:
        pass
