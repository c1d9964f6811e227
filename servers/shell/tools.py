"""The tools of the `shell` server."""

import asyncio
import contextlib
import os
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from toolscore import Context, ToolError, tool
from toolscore.common.result_fields import MAX_FIELD_CHARS, FieldHelp, Fields, with_fields
from toolscore.common.text import shorten
from toolscore.common.workspace import LAST_JOB_FILE, WorkspaceEnv

from .._shared.errors import CallerError
from .._shared.jobs import Job
from .._shared.output import OutputCapture
from .._shared.processes import describe_status
from .._shared.progress import Seconds, wait_with_progress
from .._shared.resource_limits import ResourceLimits
from .._shared.workspace_python import WorkspacePython, refuse_on_windows
from .lost_jobs import LostJobs
from .streams import STREAMS, WholeStreams

MAX_RUNNING_JOBS = 32
MAX_ENDED_JOBS = 100
STARTING_SECONDS = 0.5  # a background job that fails at once says so at once
QUIET_SECONDS = 0.3  # output that pauses this long after input is taken to be the reply
MAX_REPLY_POLLS = 9
_MAX_ARGUMENT_BYTES = 100_000

Report = Annotated[
    str, FieldHelp(".stdout, .stderr, .exit_code and .job. A failed command raises a ToolError that has them too.")
]


@dataclass
class _JobEntry:
    """A job, with its number and what else is reported about it."""

    number: int
    command: str
    job: Job
    streams: WholeStreams | None  # if a cell started it
    notes: list[str] = field(default_factory=list)
    was_killed: bool = False


class Shell:
    """The tools that run commands, and manage those that go on as numbered jobs."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self._root = Path(env.root)
        self._python = WorkspacePython(env)
        self._limits = ResourceLimits(env)
        self._entries: dict[int, _JobEntry] = {}
        self._counter = Path(env.home, LAST_JOB_FILE)
        self._last_number = 0
        self._lost_jobs = LostJobs(Path(env.home, "running-jobs"))

    @tool
    async def run(
        self,
        ctx: Context,
        command: str,
        cwd: str = ".",
        timeout: Seconds = 30,
        tty: bool = False,
        background: bool = False,
        stdin: str = "",
    ) -> Report:
        """Run a bash command in the workspace. Each is a new shell, and what it started ends with it.

        Args:
            timeout: Seconds to wait. It then goes on as a job.
            tty: Give it a terminal, for interactive programs.
            background: Return at once, as for a server. Use this instead of &.
            stdin: Its input.
        """
        self._python.set_git_author(ctx.agent)
        entry = self._start(command, cwd, tty, WholeStreams() if ctx.from_code else None)
        entry.job.write(stdin, then_close=not (tty or background))
        seconds = min(timeout, STARTING_SECONDS) if background else timeout
        try:
            await wait_with_progress(entry.job.ended, seconds, ctx, lambda: entry.job.output.last_line)
        except asyncio.CancelledError:
            entry.job.kill()
            raise
        return self._report(ctx, entry, entry.job.output.take())

    @tool(read_only=True)
    async def read(self, ctx: Context, job: int, timeout: Seconds = 10) -> Report:
        """Get a job's new output, waiting up to `timeout` seconds for it to end."""
        entry = self._find(job)
        output = entry.job.output
        was_read = entry.job.ended.done() and not output.has_unread
        await wait_with_progress(entry.job.ended, timeout, ctx, lambda: output.last_line)
        return self._report(ctx, entry, output.everything() if was_read else output.take())

    @tool
    async def write(self, ctx: Context, job: int, text: str, close: bool = False) -> Report:
        """Send input to a job started with `background` or `tty`, and get its reply.

        Args:
            text: End a line with \\n. With a terminal, \\u0003 is Ctrl-C.
            close: Then end its input.
        """
        entry = self._find(job)
        if entry.job.ended.done():
            raise CallerError(
                f"Job {job} has ended ({describe_status(entry.job.ended.result())}). Read it for its output."
            )
        if not entry.job.takes_input:
            raise CallerError(f"Job {job}'s input is closed. Start it with background or tty to write to it.")
        entry.job.write(text, then_close=close)
        await _wait_for_reply(entry.job)
        return self._report(ctx, entry, entry.job.output.take())

    @tool(idempotent=True)
    async def kill(self, ctx: Context, job: int) -> Report:
        """End a job and all that it started."""
        entry = self._find(job)
        entry.was_killed = True
        await entry.job.terminate()
        return self._report(ctx, entry, entry.job.output.take())

    @tool(name="list", read_only=True)
    async def list_jobs(self) -> str:
        """List the running and recent jobs."""
        recent = list(self._entries)[-20:]
        shown = [each for each in self._entries.values() if each.number in recent or not each.job.ended.done()]
        lines = [f"{each.number}\t{_state(each.job)}\t{shorten(' '.join(each.command.split()), 100)}" for each in shown]
        return self._lost_jobs.take_notice() + ("\n".join(lines) or "No jobs.")

    def close(self) -> None:
        for entry in self._entries.values():
            entry.job.kill()

    def _start(self, command: str, cwd: str, tty: bool, streams: WholeStreams | None) -> _JobEntry:
        ended = [number for number, each in self._entries.items() if each.job.ended.done()]
        if len(self._entries) - len(ended) >= MAX_RUNNING_JOBS:
            raise CallerError(f"{MAX_RUNNING_JOBS} jobs are running. List them, and kill some first.")
        for number in ended[:-MAX_ENDED_JOBS]:
            del self._entries[number]
        self._forget_old_streams()
        if not (folder := self._root / os.path.expanduser(cwd)).is_dir():  # noqa: PTH111 (Path raises)
            raise CallerError(f"cwd: there is no folder {cwd}. Relative paths start at {self._root}.")
        refuse_on_windows()
        with contextlib.suppress(ToolError):  # The shell must work without Python, to be able to repair it.
            self._python.python()
        number = self._next_number()
        counts = self._limits.counts()
        shell = shutil.which("bash") or "/bin/sh"
        with contextlib.ExitStack() as stack:
            arguments = ["-c", command]
            if len(encoded := command.encode(errors="replace")) > _MAX_ARGUMENT_BYTES:
                script = stack.enter_context(tempfile.NamedTemporaryFile(prefix="command-", buffering=0))
                script.write(encoded)
                arguments = [script.name]
            output = OutputCapture(self._root, f"job-{number}")
            on_text = streams.add if streams else None
            job = Job([shell, *arguments], folder, self._python.variables, output, tty=tty, on_text=on_text)
            entry = self._entries[number] = _JobEntry(number, command[:1000], job, streams)
            cleanup = stack.pop_all()

        def on_end(ended: asyncio.Future[int]) -> None:
            if not ended.cancelled():  # as it is when the server stops
                self._lost_jobs.note_end(number)
            cleanup.close()
            entry.notes += self._limits.hit_since(counts)

        job.ended.add_done_callback(on_end)
        return entry

    def _forget_old_streams(self) -> None:
        """Bound the memory that the output of ended jobs takes."""
        size = 0
        for entry in reversed(self._entries.values()):
            if entry.streams and entry.job.ended.done():
                size += entry.streams.size
                if size > 2 * MAX_FIELD_CHARS:
                    entry.streams.forget()

    def _next_number(self) -> int:
        """Job numbers continue across restarts, so that a lost job's number never names another job."""
        with contextlib.suppress(OSError, ValueError):
            self._last_number = self._last_number or int(self._counter.read_text())
        self._last_number += 1
        with contextlib.suppress(OSError):
            self._counter.write_text(str(self._last_number))
        return self._last_number

    def _find(self, number: int) -> _JobEntry:
        if number not in self._entries:
            raise CallerError(
                f"{self._lost_jobs.take_notice()}There is no job {number}. "
                "Jobs are lost when their workspace stops; list shows the others."
            )
        return self._entries[number]

    def _report(self, ctx: Context, entry: _JobEntry, output: str) -> str:
        job = entry.job
        fields = _fields(entry) if ctx.from_code else None
        notice = self._lost_jobs.take_notice()
        lines = [output.removesuffix("\n")] if output else []
        if not job.ended.done():
            self._lost_jobs.note_running(entry.number, entry.command)
            verbs = "read, write to or kill" if job.takes_input else "read or kill"
            lines.append(f"[job {entry.number} is {_state(job)}: {verbs} it]")
            return with_fields(notice + "\n".join(lines), fields)
        lines += entry.notes
        if job.leftovers and not (entry.was_killed or entry.notes):
            names = ", ".join(name for name, _ in Counter(job.leftovers).most_common(5))
            lines.append(f"What it left running was ended ({names}). To keep a program running, set background.")
        text = with_fields(notice + "\n".join([*lines, f"[job {entry.number}: {_state(job)}]"]), fields)
        if job.ended.result() and not entry.was_killed:
            raise CallerError(text)
        return text


def _fields(entry: _JobEntry) -> Fields:
    job = entry.job
    fields = Fields(is_text_cut=job.output.is_long)
    if entry.streams is None:
        fields.missing = dict.fromkeys(STREAMS, "No cell started this job, so its output was not kept whole.")
    elif job.ended.done():
        entry.streams.add_to(fields)
    else:
        reason = f"The command is still running. Give it a longer timeout, or wait with read({entry.number}, timeout)."
        fields.missing = dict.fromkeys(STREAMS, reason)
    status = job.ended.result() if job.ended.done() else None
    exit_code = 128 - status if status and status < 0 else status  # as a shell reports a signal
    fields.values.update(exit_code=exit_code, job=entry.number)
    return fields


async def _wait_for_reply(job: Job) -> None:
    """Wait until the job has printed something and then paused, or has ended. The wait is bounded."""
    initial = previous = job.output.size
    for _ in range(MAX_REPLY_POLLS):
        if job.ended.done():
            return
        await asyncio.wait([job.ended], timeout=QUIET_SECONDS)
        if job.output.size == previous and previous != initial:
            return
        previous = job.output.size


def _state(job: Job) -> str:
    if job.ended.done():
        return describe_status(job.ended.result())
    return f"still running after {time.monotonic() - job.began:.0f} s"
