"""The results of `list`, `glob` and `grep`, as text of a bounded size."""

import codecs
import contextlib
import itertools
import os
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from toolscore.common.encodings import decode_start
from toolscore.common.paths import PathRefused, open_regular
from toolscore.common.text import count, file_size

from .._shared.errors import CallerError
from .._shared.tree_walk import DEADLINE_SECONDS, SearchDeadline, TreeWalk, WalkItem

if TYPE_CHECKING:
    import regex  # It is slow to import, and reading or editing a file does not need it.

MAX_RESULTS = 200
RESULT_CHARS = 20_000
MATCH_CHARS = 300
_BLOCK_BYTES = 1024 * 1024
_MAX_LINE_CHARS = 64 * 1024 * 1024


def page(results: Iterator[str], offset: int, nothing: str, walk: TreeWalk | None = None) -> str:
    """Join one page of `results`, with notes on what was left out. `nothing` is the text for no results."""
    shown: list[str] = []
    size = 0
    offset = max(offset, 0)
    try:
        for result in itertools.islice(results, offset, None):
            if shown and (len(shown) >= MAX_RESULTS or size + len(result) > RESULT_CHARS):
                shown.append(f"[There is more: go on with offset={offset + len(shown)}, or narrow it]")
                break
            shown.append(result)
            size += len(result)
    except TimeoutError:
        shown.append(f"[Stopped at the deadline of {DEADLINE_SECONDS:g} s: use a simpler pattern or a narrower path]")
    if walk and walk.ignored:
        shown = [
            *(shown or [nothing]),
            f"[Passed over {count(walk.ignored, 'ignored path')}: set ignored to include them]",
        ]
    return "\n".join(shown) or nothing


def tree(walk: TreeWalk, depth: int) -> Iterator[str]:
    for item in walk.items(depth):
        with contextlib.suppress(FileNotFoundError):
            if item.is_folder:
                detail = "/ (ignored)" if item.is_ignored else "/"
            elif item.entry.is_symlink():
                detail = f" -> {Path(item.entry.path).readlink()}"
            else:
                detail = f" ({file_size(item.entry.stat().st_size) if item.entry.is_file() else 'special'})"
            yield f"{'  ' * (item.depth - 1)}{item.entry.name}{detail}"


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


def compile_pattern(pattern: str) -> "regex.Pattern[str]":
    import regex

    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, OverflowError) as error:
        raise CallerError(
            f"The pattern is not a regular expression ({error}). Put \\ before ( [ * + ? to match them."
        ) from None


def grep_file(
    path: Path, name: str, pattern: "regex.Pattern[str]", context: int, deadline: SearchDeadline
) -> Iterator[str]:
    """Yield matching lines as `name:number:text`, and the lines around them as `name-number-text`."""
    before: deque[str] = deque(maxlen=context)
    number = context_left = 0
    for block in _blocks(path, deadline):
        if not context_left and not deadline.search(pattern, block):
            number += block.count("\n") + 1
            last = block.rsplit("\n", context)[-context:] if context else []
            before.extend(
                f"{name}-{index}-{line[:MATCH_CHARS]}" for index, line in enumerate(last, number - len(last) + 1)
            )
            continue
        for line in block.split("\n"):
            number += 1
            if match := deadline.search(pattern, line):
                yield from before
                before.clear()
                context_left = context
                yield f"{name}:{number}:{_around(line, match.start())}"
            elif context_left:
                context_left -= 1
                yield f"{name}-{number}-{line[:MATCH_CHARS]}"
            elif context:
                before.append(f"{name}-{number}-{line[:MATCH_CHARS]}")


def _around(line: str, start: int) -> str:
    if len(line) <= MATCH_CHARS:
        return line
    first = max(min(start - MATCH_CHARS // 3, len(line) - MATCH_CHARS), 0)
    return f"[column {first + 1}] {line[first : first + MATCH_CHARS]} [cut]"


def _blocks(path: Path, deadline: SearchDeadline) -> Iterator[str]:
    """Yield whole lines, many at a time, without the last line's end. A binary file yields nothing."""
    try:
        file = open_regular(path)
    except (OSError, PathRefused):
        return
    with file:
        sample = decode_start(file)
        if sample.is_binary:
            return
        file.seek(len(sample.bom), os.SEEK_SET)
        decoder = codecs.getincrementaldecoder(sample.encoding)("replace")
        held = ""
        while data := file.read(_BLOCK_BYTES):
            deadline.left()
            whole, found, rest = decoder.decode(data).rpartition("\n")
            if found:
                yield (held + whole).replace("\r\n", "\n").removesuffix("\r")
                held = ""
            if len(held) < _MAX_LINE_CHARS:
                held += rest
        if held := held + decoder.decode(b"", final=True):
            yield held.replace("\r", "\n").removesuffix("\n")
