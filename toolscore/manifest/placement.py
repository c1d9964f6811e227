"""Keeping what agents can write from running on the host: such a server is moved into the sandbox."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from toolscore.common import shell_words
from toolscore.common.programs import which
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.errors import KeyProblem
from toolscore.manifest.schema.server import ProgramSettings, ServerSettings
from toolscore.manifest.trust import WritablePathTrust

EMPTY_FOLDER = "empty"  # a folder in the home, for a server that must not start where agents can write


def place_entry(entry: ServerEntry, trust: WritablePathTrust, notes: list[KeyProblem]) -> ServerEntry:
    """The entry, changed so that it runs no code of an agent's on the host."""
    settings = entry.settings
    if not isinstance(settings, ProgramSettings) or not settings.target:
        return entry
    if settings.is_command_line and settings.sandbox is False:
        return entry
    if folder := _writable_code_folder(entry, settings, trust):
        if settings.sandbox and (settings.mounts or trust.is_server_folder(folder)):
            return entry  # only "mounts" gives it a folder, so that naming another server's folder gains it nothing
        if not settings.sandbox:
            remedy = 'set "sandbox": false' if settings.is_command_line else "move it"
            advice = f"For the host, {remedy}, or see `toolscore accept {shell_words.quote(str(folder))}`."
            notes.append(((), f"Runs in the sandbox, since agents can write to {folder}. {advice}"))
        return replace(entry, settings=settings.model_copy(update={"sandbox": True}), writable_folder=folder)
    if settings.sandbox:
        return entry
    changes: dict[str, object] = {}
    search_path = search_path_of(settings)
    if any(trust.folder_of(entry.cwd / each) for each in search_path.split(os.pathsep)):
        changes["env"] = {**settings.env, "PATH": trust.search_path(search_path)}
    if settings.is_command_line and trust.folder_of(entry.cwd):  # `npx` and `python -m` look for code there first
        changes["cwd"] = str(trust.home / EMPTY_FOLDER)
        changes["args"] = [str(existing_path(entry, word) or word) for word in settings.arguments]
    return replace(entry, settings=settings.model_copy(update=changes))


def existing_path(entry: ServerEntry, word: str) -> Path | None:
    """The file or folder that an argument names, if it names one."""
    path = Path(os.path.normpath(entry.cwd / word))
    return path if word and not entry.addition and os.path.exists(path) else None  # noqa: PTH110


def search_path_of(settings: ServerSettings) -> str:
    return settings.env.get("PATH", os.environ.get("PATH", os.defpath))


def _writable_code_folder(entry: ServerEntry, settings: ProgramSettings, trust: WritablePathTrust) -> Path | None:
    """The first folder, writable by agents, that the entry's paths lead into or that its text mentions."""
    for path in _paths_named(entry, settings):
        if folder := trust.folder_of(path):
            return folder
    words = [*settings.arguments, *(value for name, value in settings.env.items() if name != "PATH")]
    for folder in trust.folders:
        if any(f"{folder}{os.sep}" in f"{word}{os.sep}" for word in words):
            return folder
    return None


def _paths_named(entry: ServerEntry, settings: ProgramSettings) -> Iterator[Path]:
    if program := settings.executable:
        found = program if Path(program).is_absolute() else which(program, search_path_of(settings))
        if found:
            yield entry.cwd / found
    if settings.python_target:
        target = Path(settings.python_target)
        yield target if target.is_absolute() else entry.cwd  # a module is looked for there first
        yield from (each for each in entry.files if each.suffix == ".py")
    elif settings.cwd:
        yield entry.cwd
    for argument in settings.arguments:
        for word in (argument, argument.partition("=")[2]):
            if path := existing_path(entry, word):
                yield path
