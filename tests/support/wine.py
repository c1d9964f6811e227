"""Python for Windows, with this checkout installed in a virtual environment, under Wine.

Run as a module, this runs a Windows program: `python -m tests.support.wine toolscore doctor`.
"""

import contextlib
import os
import platform
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support.externals import ROOT, Unavailable, conda_install, once, python_environment, run, system_program

PYTHON = "3.11.16"  # later ones call WMI and CopyFile2, which crash Wine 8
# Rust's standard library imports this function, which Wine 8 has only under an older name.
RANDOM_LIBRARY = "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
# Of Wine. The first two would offer a download, and with the mount manager every `stat` is slow.
UNUSED_PARTS = ("mscoree", "mshtml", "winemenubuilder.exe", "winedbg.exe", "winebus.sys", "wineusb.sys", "mountmgr.sys")


def windows_path(path):
    """Wine's drive Z is the root folder."""
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    """A Windows drive of its own, and the Python that is installed beside it."""

    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "venv" / "Scripts" / "python.exe"
        self._loader = system_program("wine64", "wine64")

    @property
    def environment(self):
        base = self.folder / "python"
        kept = {name: os.environ[name] for name in ("PATH", "HOME", "USER") if name in os.environ}
        return {
            **kept,
            "LANG": "C.UTF-8",  # for file names. Programs still get the code pages 1252 and 437
            "WINEPREFIX": str(self.folder / "drive"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": f"{','.join(UNUSED_PARTS)}=;ucrtbase=native,builtin",  # numpy needs Microsoft's
            "WINEPATH": ";".join(map(windows_path, (self.python.parent, base, base / "Library" / "bin"))),
        }

    def command(self, *words):
        return [self._loader, *map(str, words)]

    def run(self, *words):
        return run(*self.command(*words), env=self.environment, input="")

    @contextlib.contextmanager
    def running(self):
        """Wine's services start first, or they would hold the first program's pipes open. All is ended afterwards."""
        server = Path(self._loader).with_name("wineserver")
        quiet = {"env": self.environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "check": False}
        (self.folder / "drive").mkdir(parents=True, exist_ok=True)
        subprocess.run([server, "--persistent"], **quiet)
        try:
            subprocess.run(self.command("wineboot"), **quiet)
            yield self
        finally:
            subprocess.run([server, "--kill"], **quiet)


@cache
def wine():
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise Unavailable("The tests under Wine need Linux on x86-64.")

    def install(folder):
        with Wine(folder).running() as windows:
            windows.run("winecfg", "-v", "win10")
            conda_install(folder / "python", f"python={PYTHON}", options=["--platform", "win-64"])
            _link_random_library(folder / "drive" / "drive_c" / "windows" / "system32")
            windows.run(folder / "python" / "python.exe", "-m", "venv", "--without-pip", windows_path(folder / "venv"))
            _install_dependencies(folder / "venv" / "Lib" / "site-packages")
            editable = ["--no-deps", "--no-index", "--no-build-isolation", "--editable", windows_path(ROOT)]
            windows.run(windows.python, "-m", "pip", "install", *editable)

    pins = [(ROOT / name).read_text() for name in ("pyproject.toml", "constraints.txt")]
    return Wine(once("windows", [PYTHON, ROOT, *pins], install))


def _link_random_library(folder):
    (definition := folder / "bcryptprimitives.def").write_text(RANDOM_LIBRARY)
    linker = system_program("ld", "binutils")
    run(linker, "-m", "i386pep", "--shared", "--entry=0", "-o", definition.with_suffix(".dll"), definition)


def _install_dependencies(folder):
    """pip would choose by this machine's markers, so uv installs them."""
    target = ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", PYTHON, "--target", folder]
    wanted = ["-r", ROOT / "pyproject.toml", "--extra", "dev", "-c", ROOT / "constraints.txt", "editables"]
    run(python_environment("uv") / "uv", "pip", "install", "--python", sys.executable, *target, *wanted)


if __name__ == "__main__":
    with wine().running() as windows:
        sys.exit(subprocess.run(windows.command(*sys.argv[1:]), env=windows.environment, check=False).returncode)
