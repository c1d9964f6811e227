"""Installing the real servers into `.cache`, and making the manifest entry and the folder of each."""

import subprocess
import sys
from pathlib import Path
from string import Template

import yaml

from tests.support import externals

SERVERS = yaml.safe_load(Path(__file__).with_name("servers.yaml").read_text())
# Reading any of these is a success, whatever it says.
FILES = {
    "notes.txt": "Buy milk.\nCall Ada.\n",
    "crash.txt": "Error: connection refused",
    "error.json": '{"error": "Invalid API key", "status": 401}',
    "app.log": "ERROR: database is locked\nFailed to save order 7: timed out\nINFO: retrying\n",
    "trace.txt": 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nKeyError: 7\n',
    "guide.md": "# Error handling\n\nFailed to connect? Check the cable.\n",
    "store/keep": "",
}


def program(name: str) -> list[str]:
    """Installs the server if need be. Python servers' dependencies clash, so each has an environment of its own."""
    server = SERVERS[name]
    command = server["run"].split()[0]
    if "pypi" not in server:
        return externals.node_program(command, "real-servers")
    requirements, uv = server["pypi"], externals.python_environment("uv") / "uv"

    def install(folder: Path) -> None:
        externals.run(uv, "venv", "--python", sys.executable, folder)
        externals.run(uv, "pip", "install", "--python", folder, *requirements)

    folder = externals.once(f"server-{requirements[0].partition('==')[0]}", requirements, install)
    return [str(folder / "bin" / command)]


def entry(name: str, variables: dict[str, str]) -> dict:
    """The server's entry in a manifest. The gateway does not check arguments, so every answer is the server's own."""
    server = SERVERS[name]
    command, *args = *program(name), *Template(server["run"]).substitute(variables).split()[1:]
    env = {key: Template(value).substitute(variables) for key, value in server.get("env", {}).items()}
    env["HOME"] = variables["HOME"]
    return {"command": command, "args": args, "env": env, "cwd": variables["DIR"], "validate": False, "timeout": 60}


def make_folder(folder: Path) -> None:
    """A git repository that has `FILES`."""
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    identity = "git config user.name Ada && git config user.email ada@example.com"
    commands = f"git init -qb main && {identity} && git add . && git commit -qm 'Fix error: not found'"
    subprocess.run(commands, shell=True, cwd=folder, check=True)
