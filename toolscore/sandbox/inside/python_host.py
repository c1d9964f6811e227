"""Starts a `python` or `pypi` server in a sandbox, after installing its declared dependencies there.

The host cannot do the installing, since an agent may have written the declaration.
"""

import base64
import hashlib
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from toolscore.authoring.source_files import folder_holding
from toolscore.protocol import meta_keys

_BINARY_TAG = "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))"


def _install(python: str, tag: str, packages: list[str]) -> str:
    """Install the packages into a cached folder of their own, and return that folder."""
    folder = Path.home() / ".cache" / "toolscore" / hashlib.sha256(repr([tag, packages]).encode()).hexdigest()[:16]
    if not (folder / ".complete").exists():
        pip = [python, str(Path(folder_holding("pip"), "pip", "__pip-runner__.py")), "install", "--quiet", "--upgrade"]
        result = subprocess.run(
            [*pip, "--target", folder, *packages], stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        if result.returncode:
            reason = result.stderr.decode(errors="replace").splitlines()[-4:]
            print(
                meta_keys.LOAD_REPORT,
                f"{', '.join(packages)} could not be installed.",
                *reason,
                sep="\n",
                file=sys.stderr,
            )
            sys.exit(meta_keys.LOAD_FAILED)
        (folder / ".complete").touch()
    return str(folder)


def _save_source(source: bytes) -> str:
    folder = Path(tempfile.gettempdir(), ".created", hashlib.sha256(source).hexdigest()[:16])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / meta_keys.CREATED_FILE
    path.write_bytes(source)
    return str(path)


def main(
    target: str,
    python: str,
    dependencies: list[str],
    host_needs: list[str],
    host_imports: list[str],
    arguments: list[str] | None = None,
) -> None:
    """`target` is a file of tools. With `arguments`, it is a package instead, whose program is run with them."""
    if source := os.environ.pop(meta_keys.SOURCE_VARIABLE, None):
        target = _save_source(base64.b64decode(source))
    tag = our_tag = sysconfig.get_config_var("EXT_SUFFIX")
    if python:
        tag = subprocess.run([python, "-I", "-c", _BINARY_TAG], stdout=subprocess.PIPE, text=True, check=True).stdout
    python = python or sys.executable
    package_folders = {name: folder_holding(name) for name in ("toolscore", *host_imports)}
    if tag.strip() != our_tag:
        package_folders.update(dict.fromkeys(host_imports, _install(python, tag, host_needs)))
    if dependencies:
        os.environ["PYTHONPATH"] = _install(python, tag, dependencies)
    if arguments is not None:  # -S: it gets what it declares, and none of our own packages
        script = Path(package_folders["toolscore"], "toolscore", "sandbox", "inside", "console_script.py")
        os.execvp(python, [python, "-P", "-S", str(script), target, *arguments])
    bootstrap = Path(package_folders["toolscore"], "toolscore", "authoring", "bootstrap.py")
    os.execvp(python, [python, "-P", str(bootstrap), target, json.dumps(package_folders)])


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
