"""Run as a script, to build the shared environment: `install_packages.py FOLDER LIBRARIES PACKAGE ...`.

The Python that agents' code will use runs this, and may be as old as 3.9. `LIBRARIES` is a search path with a pip, in
case that Python has none. The environment can be moved, and its folder is named after the Python's binary interface:

| in `FOLDER/cpython-313-x86_64-linux-gnu/` | |
|---|---|
| `lib/`, `bin/` | the packages and their programs |
| `matplotlib/` | matplotlib's list of fonts |
| `packages.json` | the packages that were asked for |
"""

import json
import os
import re
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

_SHEBANG = re.compile(rb"\A#!(?:/bin/sh\n'''exec' .*\n' '''|.*python.*)\n")  # pip uses the first for long paths


def install(folder: Path, libraries: str, packages: list[str]) -> None:
    library = folder / "lib"
    runners = [Path(each, "pip", "__pip-runner__.py") for each in libraries.split(os.pathsep)]
    pip = ["-m", "pip"] if find_spec("pip") else [str(next(filter(Path.exists, runners)))]
    options = ["--quiet", "--no-input", "--no-cache-dir", "--disable-pip-version-check", "--no-warn-conflicts"]
    _run_python(*pip, "install", *options, "--compile", f"--target={library}", "--", *packages)
    for script in library.glob("bin/*"):
        if script.is_file():  # It has to run on the workspace's Python, which sees what the workspace has installed.
            script.write_bytes(_SHEBANG.sub(b"#!/usr/bin/env workspace-python\n", script.read_bytes()))
    (folder / "bin").symlink_to("lib/bin")
    if (library / "matplotlib").is_dir():
        variables = {"PYTHONPATH": str(library), "MPLCONFIGDIR": str(folder / "matplotlib")}
        _run_python("-c", "import matplotlib.font_manager", **variables)
    (folder / "packages.json").write_text(json.dumps(packages))


def _run_python(*arguments: str, **variables: str) -> None:
    environment = {**os.environ, **variables}
    if status := subprocess.call([sys.executable, *arguments], stdin=subprocess.DEVNULL, env=environment):
        sys.exit(status)


if __name__ == "__main__":
    install(Path(sys.argv[1], EXTENSION_SUFFIXES[0].split(".")[1]), sys.argv[2], sys.argv[3:])
