"""Starts a `python` server in a sandbox, having installed there what it declares.

The host cannot do the installing, since an agent may have written the declaration.
"""

import hashlib
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from toolscore.kit.sources import folder_holding
from toolscore.protocol import stamps

_BINARY_TAG = "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))"


def _installed(python: str, tag: str, packages: list[str]) -> str:
    folder = Path.home() / ".cache" / "toolscore" / hashlib.sha256(repr([tag, packages]).encode()).hexdigest()[:16]
    if not (folder / ".complete").exists():
        pip = [python, str(Path(folder_holding("pip"), "pip", "__pip-runner__.py")), "install", "--quiet", "--upgrade"]
        done = subprocess.run(
            [*pip, "--target", folder, *packages], stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        if done.returncode:
            reason = done.stderr.decode(errors="replace").splitlines()[-4:]
            print(
                stamps.LOAD_REPORT, f"{', '.join(packages)} could not be installed.", *reason, sep="\n", file=sys.stderr
            )
            sys.exit(stamps.LOAD_FAILED)
        (folder / ".complete").touch()
    return str(folder)


def main(target: str, python: str, dependencies: list[str], host_needs: list[str], host_imports: list[str]) -> None:
    tag = our_tag = sysconfig.get_config_var("EXT_SUFFIX")
    if python:
        tag = subprocess.run([python, "-I", "-c", _BINARY_TAG], stdout=subprocess.PIPE, text=True, check=True).stdout
    python = python or sys.executable
    loans = {name: folder_holding(name) for name in ("toolscore", *host_imports)}
    if tag.strip() != our_tag:
        loans.update(dict.fromkeys(host_imports, _installed(python, tag, host_needs)))
    if dependencies:
        os.environ["PYTHONPATH"] = _installed(python, tag, dependencies)
    bootstrap = Path(loans["toolscore"], "toolscore", "authoring", "bootstrap.py")
    os.execvp(python, [python, "-P", str(bootstrap), target, json.dumps(loans)])


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
