"""A child and all that it starts, on Windows. `posix_tree.py` has the same class for other systems."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from toolscore.common.shell_words import in_double_quotes
from toolscore.process.reaper import Reaper

assert sys.platform == "win32"

import psutil
import pywintypes
import win32api
import win32con
import win32job

_LINE_VARIABLE = "TOOLSCORE_BATCH_COMMAND"


class ProcessTree:
    """Keeps the processes in a job object, which Windows ends however the gateway ends. So it needs no reaper."""

    def __init__(self, reaper: Reaper) -> None:
        # The child gets a console of its own that is not shown, so that Ctrl-C in the gateway's does not reach it.
        self.options: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW | win32con.CREATE_SUSPENDED}
        self._job = win32job.CreateJobObject(None, "")
        limits = win32job.QueryInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation)
        limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation, limits)

    def prepare(self, command: Sequence[str]) -> tuple[Sequence[str], dict[str, str]]:
        """A batch file, such as npx.cmd, is run by cmd.exe, which would act on the & | < > ^ and % in its arguments.

        Quotes disarm all but the %. The line goes in a variable, because cmd.exe expands no % in a variable's value.
        """
        script, *arguments = command
        if not script.lower().endswith((".bat", ".cmd")):
            return command, {}
        if any("\n" in word or "\r" in word for word in arguments):
            raise ValueError("a batch file cannot take an argument that has a line break")
        line = " ".join([f'"{Path(script)}"', *map(_batch_argument, arguments)])
        shell = Path(os.environ["SYSTEMROOT"], "System32", "cmd.exe")
        return [str(shell), "/d", "/v:off", "/c", f"%{_LINE_VARIABLE}%"], {_LINE_VARIABLE: line}

    def add(self, pid: int) -> None:
        self._pid = pid

    def resume(self) -> None:
        """The child was started suspended, so that it could start nothing before it was in the job."""
        try:
            handle = win32api.OpenProcess(win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, False, self._pid)
            win32job.AssignProcessToJobObject(self._job, handle)
            psutil.Process(self._pid).resume()
        except (pywintypes.error, psutil.Error) as error:
            psutil.Process(self._pid).kill()
            raise OSError(f"it could not be put in a job object: {error}") from None

    async def note_descendants(self) -> None:
        """The job knows them."""

    async def end(self, exited: asyncio.Future[int], grace: float) -> None:
        """There is no signal that asks a process to stop, so the child has the time to notice its closed input."""
        await asyncio.wait([exited], timeout=grace)
        if self._job:
            win32job.TerminateJobObject(self._job, 1)

    def close(self) -> None:
        self._job.Close()


def _batch_argument(word: str) -> str:
    """A plain word gets no quotes, because a batch file that compares %1 with it would see them."""
    is_plain = word and all(character.isalnum() or character in "#$*+-./:?@\\_" for character in word)
    return word if is_plain else in_double_quotes(word)
