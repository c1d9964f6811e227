"""Where a server's process is started: on the host, in a sandbox, or as a container."""

import asyncio
import base64
import hashlib
import json
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TypeAlias

from toolscore.common import environment
from toolscore.common.ranking.model_files import model_folder
from toolscore.common.workspace import WorkspaceEnv
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.placement import existing_path
from toolscore.process.base import Process, Program, Sink
from toolscore.process.host import HostProcess
from toolscore.process.reaper import Reaper
from toolscore.protocol import meta_keys
from toolscore.sandbox.backends.base import PythonRuntime
from toolscore.sandbox.factory import SandboxFactory
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.spec import host_program, search_path, server_spec
from toolscore.sandbox.storage.folders import WorkspaceFolders
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.upstream.errors import CannotStart
from toolscore.upstream.launchers.programs import find_program

# Starts a process whose stdout and stderr go to the two sinks. The stack is closed after it has been stopped.
Launcher: TypeAlias = Callable[[AsyncExitStack, Sink, Sink], Awaitable[Process]]

_SYSTEM_PATH = ["/usr/local/bin", "/usr/bin", "/bin"]


def on_host(program: Program, reaper: Reaper) -> Launcher:
    async def start(stack: AsyncExitStack, on_stdout: Sink, on_stderr: Sink) -> Process:
        child = HostProcess(reaper, on_stdout, on_stderr)
        try:
            await child.start(program.command, program.cwd, program.environment)
        except (OSError, ValueError) as error:
            raise _not_run(program, error, "If it is a script, check its first line (#!).") from None
        except asyncio.CancelledError:
            await child.stop()
            raise
        return child

    return start


def builtin_on_host(entry: ServerEntry, home: Path, reaper: Reaper) -> Launcher:
    """A trusted built-in; or another, only to say what it offers where no agent can have touched it."""
    settings, variables = entry.settings, {}
    if not settings.sandbox:
        surroundings = WorkspaceEnv(str(home), str(home), model=str(model_folder()))
        variables = {**settings.env, **surroundings.encode(), meta_keys.OPTIONS_VARIABLE: json.dumps(settings.options)}
    if settings.builtin == "memory":
        variables |= environment.for_database()
    command = PythonRuntime.of_host().command(f"toolscore_servers.{settings.builtin}")
    return on_host(Program(command, os.sep, environment.for_command(variables)), reaper)


def in_sandbox(entry: ServerEntry, owner: str, workspaces: Workspaces, era: str | None = None) -> Launcher:
    """In the sandbox of the workspace `owner`, or with none, in one of its own."""

    async def start(stack: AsyncExitStack, on_stdout: Sink, on_stderr: Sink) -> Process:
        async with AsyncExitStack() as starting:
            if owner:
                sandbox = await starting.enter_async_context(workspaces.use(owner, runs_code=runs_code(entry)))
            else:
                sandbox = await _own_sandbox(entry, workspaces.sandboxes, stack)
            program = program_in(sandbox, entry)
            try:
                return await sandbox.run(program, on_stdout, on_stderr, role=f"{entry.name} {era}")
            except OSError as error:
                place = "the system or in sandbox.mounts" if sandbox.backend.shares_host_system else "sandbox.image"
                raise _not_run(
                    program, error, f"It runs in the sandbox, so what it needs must be in {place}."
                ) from None

    return start


def runs_code(entry: ServerEntry) -> bool:
    return entry.settings.builtin != "files"


def program_in(sandbox: Sandbox, entry: ServerEntry) -> Program:
    settings, variables = entry.settings, {**sandbox.environment, **entry.settings.env}
    if entry.is_first_party:
        variables |= {meta_keys.OPTIONS_VARIABLE: json.dumps(settings.options), "PYTHONIOENCODING": "utf-8"}
    if entry.addition and entry.addition.source:
        variables[meta_keys.SOURCE_VARIABLE] = base64.b64encode(entry.addition.source.encode()).decode()
    if settings.builtin:
        command = sandbox.backend.runtime.command(f"toolscore_servers.{settings.builtin}")
        return Program(command, sandbox.root, {**variables, **sandbox.workspace_env.encode()})
    program = settings.command or settings.interpreter or ""
    if program and sandbox.backend.shares_host_system:
        program = str(host_program(entry) or find_program(program, {"PATH": search_path(entry)}))
        own = [each.target for each in sandbox.spec.program_mounts if each.target.endswith("/bin")]
        inside = os.pathsep.join([str(Path(program).parent), *own, *_SYSTEM_PATH])
        variables["PATH"] = inside if sandbox.backend.confines else search_path(entry)
    # One that was moved here keeps its folder, and its arguments mean what they did.
    keeps_folder = bool(
        settings.cwd
        or (entry.writable_folder and not entry.in_workspace and entry.cwd.is_relative_to(entry.writable_folder))
    )
    if settings.python or settings.pypi:
        from toolscore.upstream.launchers.python_environment import sandbox_request

        command = sandbox.backend.runtime.command(
            "toolscore.sandbox.inside.python_host", sandbox_request(entry, program)
        )
    else:
        files = {word: path for word in settings.args if (path := existing_path(entry, word)) and path.is_file()}
        command = [program, *(str(files.get(word, word)) for word in settings.args)]
    return Program(command, entry.cwd if keeps_folder else sandbox.root, variables)


async def _own_sandbox(entry: ServerEntry, provider: SandboxFactory, stack: AsyncExitStack) -> Sandbox:
    plan = server_spec(provider.manifest, provider.indexes, entry)
    folder = None if entry.in_workspace else server_folder(entry, provider.folders)
    sandbox = await provider.start(await provider.backends.choose(plan), plan, folder)
    stack.push_async_callback(provider.release, sandbox)
    return sandbox


def server_folder(entry: ServerEntry, storage: WorkspaceFolders) -> Path:
    if entry.addition:
        return storage.addition_folder(entry.addition.id)
    return storage.server_folder(hashlib.sha256(os.fsencode(entry.folder)).hexdigest()[:8], entry.name)


def _not_run(program: Program, error: Exception, advice: str) -> CannotStart:
    reason = getattr(error, "strerror", None) or error
    return CannotStart(f"cannot start: {program.command[0]} could not be run in {program.cwd} ({reason}). {advice}")
