"""Keeping what agents can write from running on the host: such a server is moved into the sandbox."""

import os
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.errors import KeyProblem
from toolscore.manifest.schema.server import ServerSettings
from toolscore.manifest.trust import WritablePathTrust

EMPTY_FOLDER = "empty"  # in the home


def place_entry(entry: ServerEntry, trust: WritablePathTrust, notes: list[KeyProblem]) -> ServerEntry:
    settings = entry.settings
    if not (settings.command or settings.python or settings.pypi) or (settings.command and settings.sandbox is False):
        return entry
    if folder := _writable_code_folder(entry, trust):
        if not settings.sandbox:
            release = f"`toolscore accept {shlex.quote(str(folder))}`"
            way_out = f'set "sandbox": false, or see {release}' if settings.command else f"move it, or see {release}"
            notes.append(((), f"Runs in the sandbox, since agents can write to {folder}. For the host, {way_out}."))
        return replace(entry, settings=settings.model_copy(update={"sandbox": True}), writable_folder=folder)
    changes: dict[str, object] = {}
    if not settings.sandbox:
        search_path = search_path_of(settings)
        if any(trust.folder_of(entry.cwd / each) for each in search_path.split(os.pathsep)):
            changes["env"] = {**settings.env, "PATH": trust.search_path(search_path)}
        if settings.command and trust.folder_of(entry.cwd):  # `npx` and `python -m` look for code in it first
            changes["cwd"] = str(trust.home / EMPTY_FOLDER)
            changes["args"] = [str(path) if (path := existing_path(entry, each)) else each for each in settings.args]
    return replace(entry, settings=settings.model_copy(update=changes))


def existing_path(entry: ServerEntry, word: str) -> Path | None:
    """The file or folder that an argument names, if it names one."""
    path = Path(os.path.normpath(entry.cwd / word))
    return path if word and not entry.addition and os.path.exists(path) else None  # noqa: PTH110


def search_path_of(settings: ServerSettings) -> str:
    return settings.env.get("PATH", os.environ.get("PATH", os.defpath))


def _writable_code_folder(entry: ServerEntry, trust: WritablePathTrust) -> Path | None:
    settings = entry.settings
    found = next(filter(None, map(trust.folder_of, _paths_named(entry))), None)
    words = [*settings.args, *(value for name, value in settings.env.items() if name != "PATH")]
    mentioned = (each for each in trust.folders if any(f"{each}{os.sep}" in f"{word}{os.sep}" for word in words))
    return found or next(mentioned, None)


def _paths_named(entry: ServerEntry) -> Iterator[Path]:
    settings = entry.settings
    if program := settings.command or settings.interpreter:
        found = program if Path(program).is_absolute() else shutil.which(program, path=search_path_of(settings))
        yield from [entry.cwd / found] if found else []
    if settings.python:
        target = Path(settings.python)
        yield target if target.is_absolute() else entry.cwd  # a module is looked for there first
        yield from (each for each in entry.files if each.suffix == ".py")
    elif settings.cwd:
        yield entry.cwd
    words = [word for each in settings.args for word in (each, each.partition("=")[2])]
    yield from filter(None, (existing_path(entry, word) for word in words))
