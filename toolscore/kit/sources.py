"""The Python files behind a `python` server."""

import importlib.util
from pathlib import Path

from toolscore.kit.files import read_text

_NOT_TOOLS = ("setup.py", "conftest.py")


def folder_holding(package: str) -> str:
    spec = importlib.util.find_spec(package)
    assert spec
    assert spec.origin
    return str(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0])


def builtins_folder() -> Path:
    return Path(folder_holding("toolscore_servers"), "toolscore_servers").resolve()


def python_files(path: Path) -> list[Path]:
    """The file itself, or those directly in the folder that may hold tools."""
    if not path.is_dir():
        return [path]
    return [
        each
        for each in sorted(path.glob("*.py"))
        if each.name == "__init__.py" or not (each.name.startswith(("_", ".", "test_")) or each.name in _NOT_TOOLS)
    ]


def source_text(path: Path) -> str:
    """As Python reads it, or where Python would refuse the encoding, as an editor does."""
    data = path.read_bytes()
    try:
        if b"\0" not in data:
            return importlib.util.decode_source(data)
    except (SyntaxError, UnicodeDecodeError):
        pass
    return read_text(path).text.replace("\r\n", "\n")
