"""Importing a user's file, folder or module, and explaining why that failed."""

import importlib
import importlib.util
import sys
import sysconfig
import traceback
from importlib.machinery import EXTENSION_SUFFIXES, SOURCE_SUFFIXES, ExtensionFileLoader, FileFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from toolscore.authoring.source_files import python_files, source_text
from toolscore.protocol import meta_keys

_LIBRARY_FOLDERS = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_OUR_FOLDER = Path(__file__).parents[1]


class _FreshLoader(SourceFileLoader):
    """Skips cached bytecode, which misses an edit of the same length made within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(source_text(Path(self.path)), self.path, "exec", dont_inherit=True)


def _find_fresh(folder: str) -> FileFinder:
    """Skips cached bytecode for whatever the user's files import from their own folders, too."""
    if not (Path(folder).is_dir() and is_users_file(folder)):
        raise ImportError  # the usual finders take it from here
    return FileFinder(folder, (ExtensionFileLoader, EXTENSION_SUFFIXES), (_FreshLoader, SOURCE_SUFFIXES))


def load(target: str, problems: list[str]) -> list[ModuleType]:
    """The modules that imported. Each that did not is explained in `problems`."""
    path = Path(target)
    sys.path_hooks.insert(0, _find_fresh)
    modules = []
    for each in python_files(path) if path.is_absolute() else [None]:
        try:
            modules.append(_import_file(each) if each else _import_module(target))
        except BaseException as error:
            _print_users_frames(error)
            problems.append(_explain(error, each or target))
    return modules


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").exists() and root.name.isidentifier():  # so that relative imports work
        parts.insert(0, root.name)
        root = root.parent
    name = ".".join(parts) or path.parent.name
    for folder in (str(root), str(path.parent)):
        # A file named like a module that it imports, say calendar.py, must not find itself first.
        if folder not in sys.path:
            sys.path.insert(len(sys.path) if path.stem in sys.stdlib_module_names else 0, folder)
    if root != path.parent:
        return importlib.import_module(name)
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]  # a neighbour has imported it
    if name in sys.modules or name in sys.stdlib_module_names or not name.isidentifier():
        name = "tools_" + "".join(each if each.isalnum() else "_" for each in name)
    spec = importlib.util.spec_from_file_location(name, path, loader=_FreshLoader(name, str(path)))
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def is_users_file(filename: str) -> bool:
    path = Path(filename)
    libraries = (*_LIBRARY_FOLDERS, _OUR_FOLDER)
    return (
        path.is_absolute()
        and not {"site-packages", "dist-packages"} & set(path.parts)
        and not any(map(path.is_relative_to, libraries))
    )


def _print_users_frames(error: BaseException) -> None:
    trace = error.__traceback__
    while trace and not is_users_file(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace, file=sys.stderr)


def _users_frames(error: BaseException) -> list[tuple[str, int | None]]:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    return [place for place in places if is_users_file(place[0])]


def _explain(error: BaseException, target: Path | str) -> str:
    places = _users_frames(error)
    place = "{}:{}".format(*places[-1]) if places else str(target)
    reason = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    if isinstance(error, ModuleNotFoundError) and not places:
        return f'There is no file, folder or module named {target}. Check "python" in the manifest.'
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        advice = (
            f"{place}: {reason}. Declare its package at the top of the file, and it will be installed:\n"
            f'  # /// script\n  # dependencies = ["{package}"]\n  # ///'
        )
        if Path(target).name != meta_keys.CREATED_FILE:  # an agent's own server has no manifest entry
            advice += '\nOr set "interpreter" in the manifest to a Python that has it.'
        return advice
    if isinstance(error, SystemExit):
        return f'{place}: the file exits when imported. Put its script under `if __name__ == "__main__":`.'
    return f"{place}: {reason}"
