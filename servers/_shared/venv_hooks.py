"""Import hooks for a workspace's Python. ToolScore copies this file into its virtual environment.

It runs whenever that Python starts, so it imports almost nothing. That Python may be as old as 3.9.
"""

from __future__ import annotations

import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType
    from typing import Any


class LentPackageFinder:
    """Finds ToolScore's own packages, as a last resort and without putting them on `sys.path`.

    So they can be imported, but pip installs its own copies, and programs such as pytest find no plugins among them.
    """

    def __init__(self, folders: dict[str, list[str]]) -> None:
        """`folders` says where to look for each top-level package. "*" stands for all others."""
        self._folders = folders
        self._found: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        parts = name.split(".")
        roots = self._folders.get(parts[0]) or self._folders.get("*", [])
        parents = [os.path.join(root, *parts[:-1]) for root in roots]
        # Only a namespace package, such as `google`, may have its parts in several places.
        spec = PathFinder.find_spec(name, [each for each in parents if not os.path.exists(f"{each}/__init__.py")])
        if spec:
            self._found.add(name.replace(".", "/"))
        return spec

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Give `importlib.metadata` a package that is asked for by name, and list those that are in use."""
        from importlib.metadata import DistributionFinder, MetadataPathFinder

        if context is None or context.path is not sys.path or not (context.name or self._found):
            return  # pip names the folders that it searches
        lent = DistributionFinder.Context(name=context.name, path=self._folders.get("*", []))
        for distribution in MetadataPathFinder().find_distributions(lent):
            if context.name or self._is_in_use(distribution):
                yield distribution

    def invalidate_caches(self) -> None:
        pass

    def _is_in_use(self, distribution: Any) -> bool:
        files = "\n" + (distribution.read_text("RECORD") or "")
        return any(f"\n{name}/" in files or f"\n{name}.py," in files for name in list(self._found))


class FontManagerHook:
    """Gives matplotlib the shared list of fonts, which is slow to build, and a font for the glyphs that others lack.

    A setting would not do for that font, because seaborn and matplotlib's styles replace the settings.
    """

    def __init__(self, shared: str | None, font_patterns: list[str]) -> None:
        self._shared = shared
        self._font_patterns = font_patterns

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "matplotlib.font_manager" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_with_fonts(module: ModuleType) -> None:
                self._copy_font_list()
                execute(module)
                _add_fallback_font(module, self._font_patterns)
                _log_each_warning_once(module.__name__)

            spec.loader.exec_module = execute_with_fonts  # type: ignore[method-assign]
        return spec

    def _copy_font_list(self) -> None:
        import contextlib
        import glob
        import shutil

        for source in glob.glob(f"{glob.escape(self._shared)}/matplotlib/fontlist-*.json") if self._shared else ():
            copy = os.path.join(sys.modules["matplotlib"].get_cachedir(), os.path.basename(source))
            with contextlib.suppress(OSError):  # matplotlib then builds its own
                if not os.path.exists(copy) or os.path.getmtime(copy) < os.path.getmtime(source):
                    os.replace(shutil.copyfile(source, f"{copy}.{os.getpid()}"), copy)


def _add_fallback_font(font_manager: Any, patterns: list[str]) -> None:
    import glob

    font = next((path for pattern in patterns for path in glob.iglob(pattern, recursive=True)), None)
    find_fonts = getattr(font_manager.FontManager, "_find_fonts_by_props", None)  # matplotlib 3.6 and later
    if not (font and find_fonts):
        return

    def find_fonts_with_fallback(manager: Any, prop: Any, fontext: str = "ttf", *others: Any, **options: Any) -> Any:
        paths = find_fonts(manager, prop, fontext, *others, **options)
        return [*paths, font] if fontext == "ttf" and font not in paths else paths

    font_manager.FontManager._find_fonts_by_props = find_fonts_with_fallback


def _log_each_warning_once(logger: str) -> None:
    """Code often asks for a font that is not here, such as SimHei, and matplotlib then warns for every label."""
    import logging

    seen = set()

    def is_new(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        was_seen = message in seen
        seen.add(message)
        return not was_seen

    logging.getLogger(logger).addFilter(is_new)


def install(visible: list[str], lent: dict[str, list[str]], shared: str | None, font_patterns: list[str]) -> None:
    if any(isinstance(each, LentPackageFinder) for each in sys.meta_path):
        return  # `site` reads a virtual environment's .pth files twice
    sys.meta_path.insert(0, FontManagerHook(shared, font_patterns))
    for folder in filter(os.path.isdir, visible):
        site.addsitedir(folder)  # for its own .pth files
    sys.meta_path.append(LentPackageFinder(lent))
