"""Finding a server's program, or saying how to get it."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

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
    search_path = environment.get("PATH", os.defpath)
    if found := shutil.which(command, path=search_path):
        return found
    if Path(command).is_absolute():
        if Path(command).is_file():
            raise CannotStart(f"cannot start: {command} is not executable. Run `chmod +x` on it.")
        if Path(command).is_dir():
            raise CannotStart(f"cannot start: {command} is a folder. Name the program in it, such as bin/python.")
        problem, advice = f"{command} does not exist", "Correct the path in the manifest"
    else:
        problem = f'the command "{command}" was not found on PATH ({search_path})'
        install = next((text for names, text in _INSTALL_ADVICE.items() if command in names), "Install it")
        advice = f"{install}, or give its full path in the manifest"
    if " " in command:
        advice += '. "command" is the program alone: its arguments go in "args"'
    raise CannotStart(f"cannot start: {problem}. {advice}.")
