"""Finding a program on the host by its name."""

import os
import shutil
import sys
from pathlib import Path

_WINDOWS_SUFFIXES = (".com", ".exe", ".bat", ".cmd")  # what Windows can start as a process


def which(name: str, search_path: str | None = None) -> str | None:
    """Like `shutil.which`, except that on Windows that looks first in the current folder, which may be an agent's."""
    if sys.platform != "win32":
        return shutil.which(name, path=search_path)
    names = [name] if name.lower().endswith(_WINDOWS_SUFFIXES) else [name + suffix for suffix in _WINDOWS_SUFFIXES]
    if Path(name).name == name:
        listed = os.environ.get("PATH", "") if search_path is None else search_path
        folders = [folder.strip('"') for folder in listed.split(os.pathsep) if folder]
        names = [str(Path(folder, each)) for folder in folders for each in names]
    return next(filter(os.path.isfile, names), None)
