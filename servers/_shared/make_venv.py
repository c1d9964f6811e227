"""Making a workspace's virtual environment, with the Python that runs this code.

For another Python than ToolScore's, this is run as a script, with the arguments of `make_venv` as JSON.

An import looks in these places, in order. pip sees all but the last, so it never counts on ToolScore's own packages.

1. What the workspace has installed.
2. The packages of `sandbox.python`, or of the image's Python.
3. The shared environment, which has `sandbox.packages`.
4. ToolScore's own packages. See `venv_hooks.py`.
"""

from __future__ import annotations

import json
import site
import sys
import venv
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

HOOKS = Path(__file__).with_name("venv_hooks.py")


def make_venv(
    folder: str, libraries: list[str], our_suffix: str, toolscore: str, shared: str | None, fonts: list[str]
) -> None:
    """`libraries` are ToolScore's, and `our_suffix` is that of its compiled modules.

    `toolscore` is the folder that holds that package, and `fonts` are patterns for the paths of a fallback font.
    """
    programs = Path(folder, "bin")
    for link in programs.glob("*python*"):
        if link.is_symlink():
            link.unlink()  # it may lead to another Python
    venv.EnvBuilder(symlinks=True).create(folder)
    (programs / "workspace-python").symlink_to("python")  # the shared environment's scripts start with this
    for name in ("pip", "pip3"):
        (programs / name).write_text('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
        (programs / name).chmod(0o755)

    suffix = EXTENSION_SUFFIXES[0]
    visible = [each for each in _base_site_packages() if each not in libraries]
    if shared:
        shared = f"{shared}/{suffix.split('.')[1]}"
        visible.append(f"{shared}/lib")
    lent = {"pip": libraries}  # pip is pure Python
    if suffix == our_suffix:
        lent = {"*": libraries, "toolscore": [toolscore]}
    packages = Path(folder, "lib", f"python{sys.version_info[0]}.{sys.version_info[1]}", "site-packages")
    (packages / "_toolscore_hooks.py").write_bytes(HOOKS.read_bytes())
    arguments = ascii((visible, lent, shared, fonts))
    # pip can take the folders that are listed plainly out of `sys.path`, when it isolates a build.
    lines = [*visible, f"import _toolscore_hooks; _toolscore_hooks.install{arguments}", ""]
    (packages / "zz-underneath.pth").write_text("\n".join(lines))
    # PATH names this link, so that it does not depend on the Python's version.
    Path(folder, "shared").unlink(missing_ok=True)
    if shared:
        Path(folder, "shared").symlink_to(shared)


def _base_site_packages() -> list[str]:
    # A built-in runs without `site`, so it would take a virtual environment's base for its own installation.
    is_in_toolscores_venv = sys.flags.no_site and Path(sys.executable).parents[1].joinpath("pyvenv.cfg").exists()
    return [] if is_in_toolscores_venv else site.getsitepackages()


if __name__ == "__main__":
    make_venv(*json.loads(sys.argv[1]))
