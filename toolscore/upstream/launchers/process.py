"""Starting a server's process on the host or in a sandbox."""

import asyncio
import glob
import hashlib
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from toolscore.manifest.entry import ServerEntry
from toolscore.process.base import Process, Program, Sink
from toolscore.process.host import HostProcess
from toolscore.process.reaper import Reaper
from toolscore.sandbox.npx_cache import using_npx_cache
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.spec import server_spec
from toolscore.upstream.errors import CannotStart

if TYPE_CHECKING:  # these load the database library, which a command that only edits the manifest does not need
    from toolscore.sandbox.factory import SandboxFactory
    from toolscore.sandbox.storage.folders import WorkspaceFolders
    from toolscore.sandbox.workspaces.manager import Workspaces

# Starts a process whose stdout and stderr go to the two sinks. The stack is closed after it has been stopped.
Launcher: TypeAlias = Callable[[AsyncExitStack, Sink, Sink], Awaitable[Process]]


def on_host(program: Program, reaper: Reaper) -> Launcher:
    async def start(stack: AsyncExitStack, on_stdout: Sink, on_stderr: Sink) -> Process:
        await stack.enter_async_context(using_npx_cache(program.command, program.environment))
        child = HostProcess(reaper, on_stdout, on_stderr)
        try:
            await child.start(program.command, program.cwd, program.environment)
        except (OSError, ValueError) as error:
            advice = "" if sys.platform == "win32" else "If it is a script, check its first line (#!)."
            raise _not_run(program, error, advice) from None
        except asyncio.CancelledError:
            await child.stop()
            raise
        return child

    return start


def in_sandbox(
    entry: ServerEntry,
    program_in: Callable[[Sandbox], Program],
    workspaces: "Workspaces",
    *,
    owner: str,
    role: str,
    runs_code: bool,
) -> Launcher:
    """Runs the program in the sandbox of the workspace `owner` or, if that is empty, in a sandbox of its own."""

    async def start(stack: AsyncExitStack, on_stdout: Sink, on_stderr: Sink) -> Process:
        async with AsyncExitStack() as starting:
            if owner:
                sandbox = await starting.enter_async_context(workspaces.use(owner, runs_code=runs_code))
            else:
                sandbox = await _own_sandbox(entry, workspaces.sandboxes, stack)
            program = program_in(sandbox)
            try:
                return await sandbox.run(program, on_stdout, on_stderr, role=role)
            except OSError as error:
                mounts = "sandbox.mounts" if entry.in_workspace else 'its "mounts"'
                place = f"the system or in {mounts}" if sandbox.backend.shares_host_system else "sandbox.image"
                raise _not_run(
                    program, error, f"It runs in the sandbox, so what it needs must be in {place}."
                ) from None

    return start


async def _own_sandbox(entry: ServerEntry, factory: "SandboxFactory", stack: AsyncExitStack) -> Sandbox:
    spec = server_spec(factory.manifest, factory.indexes, entry)
    folder = None if entry.in_workspace else server_folder(entry, factory.folders)
    sandbox = await factory.start(await factory.backends.choose(spec), spec, folder)
    stack.push_async_callback(factory.release, sandbox)
    return sandbox


def server_folder(entry: ServerEntry, folders: "WorkspaceFolders") -> Path:
    """Where a server that has a sandbox to itself keeps its files."""
    if entry.addition:
        return folders.addition_folder(entry.addition.id)
    manifest = hashlib.sha256(os.fsencode(entry.folder)).hexdigest()[:8]
    if entry.holder:  # a server may store its credential, or what it got with it
        manifest += "." + hashlib.sha256(entry.holder.agent.encode()).hexdigest()[:16]
    return folders.server_folder(manifest, entry.name)


def agents_folders(entry: ServerEntry, folders: "WorkspaceFolders") -> list[Path]:
    """The `server_folder` of each agent that has run this server with its own credential."""
    shared = server_folder(entry, folders)
    manifest, _, server = shared.name.partition("-")
    return list(shared.parent.glob(f"{manifest}.{'?' * 16}-{glob.escape(server)}"))


def _not_run(program: Program, error: Exception, advice: str) -> CannotStart:
    reason = getattr(error, "strerror", None) or error
    problem = f"cannot start: {program.command[0]} could not be run in {program.cwd} ({reason})."
    return CannotStart(f"{problem} {advice}".rstrip())
