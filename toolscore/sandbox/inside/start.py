"""Runs one of ToolScore's modules: `python -I -S start.py PATHS MODULE [ARGUMENT ...]`.

PATHS says where our two packages and their libraries are. Nothing else is searched, so nothing in a
workspace can stand in for them, however ToolScore was installed.
"""

import gc
import json
import runpy
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType


class OwnPackageFinder:
    """An import hook that finds ToolScore's packages without putting their parent folders on `sys.path`."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return spec_from_file_location(name, f"{self._folders[name]}/__init__.py") if name in self._folders else None


def _import_asyncio_without_tls() -> None:
    """A supervisor and the servers forked from it use only pipes and loopback, so they save OpenSSL's start."""
    sys.modules["ssl"] = None  # type: ignore[assignment]
    import_module("asyncio")
    del sys.modules["ssl"]


if __name__ == "__main__":
    paths = json.loads(sys.argv.pop(1))
    module = sys.argv.pop(1)
    gc.set_threshold(20_000)  # imports make little garbage
    sys.meta_path.insert(0, OwnPackageFinder(paths["packages"]))
    sys.path += paths["libraries"]
    if sys.platform == "linux":
        try:
            with open("/proc/self/comm", "w") as name:  # noqa: PTH123
                name.write("toolscore")  # so that an agent's `pkill python` spares its tools
        except OSError:
            pass
    if module == "toolscore.sandbox.inside.supervisor":
        _import_asyncio_without_tls()
    runpy.run_module(module, run_name="__main__", alter_sys=True)
