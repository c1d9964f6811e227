"""The results of `list` and `glob`."""

import contextlib
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from toolscore.common.text import count, file_size

from .._shared.errors import CallerError
from .._shared.tree_walk import SearchDeadline, TreeWalk, WalkItem
from .paging import Result


def ignored_note(walk: TreeWalk | None) -> list[str]:
    if not (walk and walk.ignored):
        return []
    return [f"[Passed over {count(walk.ignored, 'ignored path')}: set ignored to include them]"]


def tree(walk: TreeWalk, depth: int, name_of: Callable[[WalkItem], str]) -> Iterator[Result]:
    for item in walk.items(depth):
        with contextlib.suppress(FileNotFoundError):
            if item.is_folder:
                detail = "/ (ignored)" if item.is_ignored else "/"
            elif item.entry.is_symlink():
                detail = f" -> {Path(item.entry.path).readlink()}"
            else:
                detail = f" ({file_size(item.entry.stat().st_size) if item.entry.is_file() else 'special'})"
            name = name_of(item)
            yield Result(f"{'  ' * (item.depth - 1)}{item.entry.name}{detail}", name, len(name))


def glob_test(pattern: str, deadline: SearchDeadline) -> Callable[[WalkItem], bool]:
    import regex
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE | glob.FORCEUNIX
    try:
        translated, _ = glob.translate(unicodedata.normalize("NFC", pattern).removeprefix("./"), flags=flags)
        compiled = regex.compile("|".join(translated))
    except Exception as error:  # too many braces, for one
        raise CallerError(f"The glob cannot be used ({error}). Write it as in src/**/*.{{py,md}}.") from None

    def matches(item: WalkItem) -> bool:
        name = unicodedata.normalize("NFC", item.relative)
        return bool(deadline.search(compiled, f"{name}/" if item.is_folder else name))

    return matches
