"""Finding a server's program, or saying how to get it."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from toolscore.common.programs import which
from toolscore.manifest.entry import ServerEntry
from toolscore.sandbox.host_programs import HostProgram, host_program, search_path, shimmed_versions
from toolscore.upstream.errors import CannotStart

_INSTALL_ADVICE = {
    ("npx", "npm", "node"): "Install Node.js (https://nodejs.org)",
    ("uvx", "uv"): "Install uv (`pip install uv`)",
    ("docker",): "Install Docker (https://docs.docker.com/get-docker)",
    ("bunx", "bun"): "Install Bun (https://bun.sh)",
    ("deno",): "Install Deno (https://deno.com)",
    ("pipx",): "Install pipx (`pip install pipx`)",
    ("python",): 'Write "python3", or install Python',
}


def find_program(command: str, environment: Mapping[str, str]) -> str:
    searched = environment.get("PATH", os.defpath)
    if found := which(command, searched):
        return found
    if Path(command).is_absolute():
        if Path(command).is_file() and sys.platform == "win32":
            raise CannotStart(f'cannot start: {command} is not a program. Name what runs it, and put it in "args".')
        if Path(command).is_file():
            raise CannotStart(f"cannot start: {command} is not executable. Run `chmod +x` on it.")
        if Path(command).is_dir():
            raise CannotStart(f"cannot start: {command} is a folder. Name the program in it, such as bin/python.")
        problem, advice = f"{command} does not exist", "Correct the path in the manifest"
    else:
        problem = f'the command "{command}" was not found on PATH ({searched})'
        install = next((text for names, text in _INSTALL_ADVICE.items() if command in names), "Install it")
        advice = f"{install}, or give its full path in the manifest"
    if " " in command:
        advice += '. "command" is the program alone: its arguments go in "args"'
    raise CannotStart(f"cannot start: {problem}. {advice}.")


def find_program_for_sandbox(command: str, entry: ServerEntry) -> HostProgram:
    if program := host_program(entry):
        return program
    if versions := shimmed_versions(command, entry):
        raise CannotStart(
            f'cannot start: "{command}" is a version manager\'s shim, which does not work in the sandbox. '
            f"Give the full path of one version in the manifest: {', '.join(map(str, versions))}."
        )
    path = Path(find_program(command, {"PATH": search_path(entry)}))  # this says why it was not found
    return HostProgram(path, path, ())
