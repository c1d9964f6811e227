"""The tools of the `files` server."""

import contextlib
import errno
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

from msgspec import Meta

from toolscore import Image, tool
from toolscore.common.paths import PathRefused, confine, open_regular
from toolscore.common.text import count, did_you_mean, file_size
from toolscore.common.workspace import WorkspaceEnv

from .._shared.documents import UnreadableDocument, document_lines, is_document
from .._shared.errors import CallerError
from .._shared.images import fit_image
from .._shared.tree_walk import SearchDeadline, TreeWalk
from . import line_reader, queries, writes
from .edits import apply_edit
from .locks import WriteLock

if TYPE_CHECKING:
    from .._shared.document_index import DocumentIndex

MAX_EDIT_BYTES = 32 * 2**20
MAX_DOCUMENT_BYTES = 200 * 2**20
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_ADVICE = {errno.EISDIR: " Use list.", errno.EROFS: " Write a copy in the workspace."}


class Files:
    """The tools that read, change and search the files in a workspace and its mounts."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self._roots = env.roots
        self._write_lock = WriteLock(env.roots)
        self._index_lock = threading.Lock()
        self._env = env
        self._document_index: DocumentIndex | None = None

    @tool(read_only=True)
    def read(self, path: str, offset: int = 1, limit: int = 1000, column: int = 1) -> list[str | Image]:
        """Read numbered lines of a text, PDF, Office or notebook file, or see an image.

        Args:
            offset: First line; negative counts from the end.
        """
        with self._resolved(path) as real, open_regular(real) as file:
            size = os.fstat(file.fileno()).st_size
            suffix = real.suffix.lower()
            if (suffix in _PICTURES or is_document(suffix)) and size > MAX_DOCUMENT_BYTES:
                raise CallerError(f"{path} is {file_size(size)}, too large to open here. Use code.")
            if suffix in _PICTURES:
                image, dimensions = fit_image(file.read())
                return [f"{path}: {dimensions}", image]
            if limit < 1 or column < 1:
                raise CallerError("limit and column start at 1.")
            if is_document(suffix):
                return [self._read_document(file, path, suffix, offset, limit, column - 1)]
            return [self._read_text(file, path, offset, limit, column - 1)]

    @tool(destructive=True)
    def write(self, path: str, content: str, append: bool = False) -> str:
        """Create or replace a text file, making its folders."""
        with self._resolved(path) as real, self._write_lock.held_for(real):
            if path.endswith("/"):
                raise CallerError(f"{path} names a folder. Write a file in it, and it is made.")
            existed = real.exists()
            data = content.encode(errors="replace")
            if append and existed:
                writes.append(real, content)
                return f"Appended {file_size(len(data))} to {path}."
            writes.save(real, data)
        return f"{'Replaced' if existed else 'Created'} {path} ({file_size(len(data))})."

    @tool
    def edit(self, path: str, old: str, new: str, all: bool = False, encoding: str = "") -> str:
        """Replace exact text in a file, and get a diff. `old` must occur once, unless `all`.

        Args:
            encoding: Only if an error asks for it.
        """
        with self._resolved(path) as real, self._write_lock.held_for(real):
            with open_regular(real) as file:
                data = file.read(MAX_EDIT_BYTES + 1)
                if len(data) > MAX_EDIT_BYTES:
                    raise CallerError(f"{path} is larger than {file_size(MAX_EDIT_BYTES)}. Change it with the shell.")
            changed, report = apply_edit(data, old, new, everywhere=all, encoding=encoding)
            writes.save(real, changed)
        return f"Edited {path}{report}"

    @tool(name="list", read_only=True)
    def list_folder(self, path: str = ".", depth: int = 2, offset: int = 0) -> str:
        """Show a folder as a tree, with sizes."""
        with self._resolved(path) as real:
            return queries.page(queries.tree(self._walk(real, SearchDeadline()), depth), offset, "[empty folder]")

    @tool(read_only=True)
    def glob(self, pattern: str, path: str = ".", ignored: bool = False, offset: int = 0) -> str:
        """Find files by name, as in *.py or src/**/*.{js,ts}. Skips what git ignores, unless `ignored`."""
        for root in self._roots:
            if pattern.startswith(f"{root.as_posix()}/"):
                path, pattern = str(root), pattern.removeprefix(f"{root.as_posix()}/")
        with self._resolved(path) as real:
            deadline = SearchDeadline()
            walk = self._walk(real, deadline, ignoring=not ignored)
            fits = queries.glob_test(pattern, deadline)
            items = (each for each in walk.items() if not each.is_ignored and fits(each))
            names = (self._display_path(Path(each.entry.path)) + ("/" if each.is_folder else "") for each in items)
            return queries.page(names, offset, "No file matches.", walk)

    @tool(read_only=True)
    def grep(
        self, pattern: str, path: str = ".", glob: str = "", context: int = 0, ignored: bool = False, offset: int = 0
    ) -> str:
        """Find lines by regular expression; (?i) ignores case. Skips what git ignores, unless `ignored`.

        Args:
            glob: Only files with such names.
            context: Lines around each match.
        """
        compiled = queries.compile_pattern(pattern)
        deadline = SearchDeadline()
        walk = None
        with self._resolved(path) as real:
            paths: Iterator[Path] = iter([real])
            if real.is_dir():
                walk = self._walk(real, deadline, ignoring=not ignored)
                fits = queries.glob_test(glob or "*", deadline)
                files = (each for each in walk.items() if each.entry.is_file(follow_symlinks=False))
                paths = (Path(each.entry.path) for each in files if not each.is_ignored and fits(each))
            else:
                open_regular(real).close()
            context = min(max(context, 0), 20)
            lines = (
                line
                for each in paths
                for line in queries.grep_file(each, self._display_path(each), compiled, context, deadline)
            )
            return queries.page(lines, offset, "No line matches.", walk)

    @tool(read_only=True)
    def search(self, query: str, path: str = ".", limit: Annotated[int, Meta(ge=1, le=20)] = 5) -> str:
        """Find passages by meaning and words, in text, HTML, PDF and docx files."""
        from .._shared.document_index import DocumentIndex

        with self._resolved(path) as real, self._index_lock:
            real.stat()
            if not (query.strip() and real.is_relative_to(self._roots[0])):
                raise CallerError("Give a query, and a path in the workspace. For a mount, use grep.")
            cache = Path(self._env.home, ".cache", "passages.db")
            self._document_index = self._document_index or DocumentIndex(self._roots[:1], cache, self._env.model_folder)
        hits, notes = self._document_index.search(query, limit, None if real == self._roots[0] else real)
        found = [f"{self._display_path(path)}, {each.unit} {each.number}:\n{each.text}" for path, each in hits]
        return "\n\n".join([*(found or ["Nothing matches."]), *(f"[{each}]" for each in notes)])

    @tool(destructive=True)
    def move(self, source: str, destination: str, overwrite: bool = False) -> str:
        """Move or rename a file or folder."""
        return f"Moved {source} to {self._transfer(source, destination, overwrite, keep_source=False)}."

    @tool(destructive=True)
    def copy(self, source: str, destination: str, overwrite: bool = False) -> str:
        """Copy a file or folder."""
        return f"Copied {source} to {self._transfer(source, destination, overwrite, keep_source=True)}."

    @tool(destructive=True)
    def delete(self, path: str, recursive: bool = False) -> str:
        """Delete a file, or with `recursive` a folder and all in it."""
        with self._resolved(path, follow=False) as real, self._write_lock.held_for(real):
            if real in self._roots:
                raise CallerError("The workspace itself cannot be deleted. Name something in it.")
            if not recursive and not real.is_symlink() and real.is_dir() and (inside := len(os.listdir(real))):  # noqa: PTH208
                raise CallerError(
                    f"{path} is a folder that holds {count(inside, 'item')}. Set recursive to delete it all."
                )
            writes.remove(real)
        return f"Deleted {path}."

    @contextlib.contextmanager
    def _resolved(self, path: str, *, follow: bool = True) -> Iterator[Path]:
        """Yield the real path, and turn any error in using it into a message for the caller."""
        real = None
        path = os.path.expanduser(path) if path.partition("/")[0] == "~" else path  # noqa: PTH111
        try:
            real = confine(self._roots, path, follow=follow)
            yield real
        except PathRefused as error:
            raise CallerError(str(error)) from None
        except FileNotFoundError:
            near = [each.name for each in real.parent.iterdir()] if real and real.parent.is_dir() else []
            hint = did_you_mean(Path(path).name, near[:2000]) or " Use list or glob to see what there is."
            raise CallerError(f"There is no {path}.{hint}") from None
        except OSError as error:
            raise CallerError(f"{path}: {error.strerror or error}.{_ADVICE.get(error.errno or 0, '')}") from None

    def _display_path(self, path: Path) -> str:
        return (path.relative_to(self._roots[0]) if path.is_relative_to(self._roots[0]) else path).as_posix()

    def _walk(self, folder: Path, deadline: SearchDeadline, *, ignoring: bool = True) -> TreeWalk:
        os.scandir(folder).close()  # to fail here, if it is no folder
        return TreeWalk(
            next(root for root in self._roots if folder.is_relative_to(root)), folder, deadline, ignoring=ignoring
        )

    def _transfer(self, source: str, destination: str, overwrite: bool, *, keep_source: bool) -> str:
        with self._resolved(source, follow=keep_source) as origin:
            origin.lstat()
        with self._resolved(destination, follow=False) as target, self._write_lock.held_for(target):
            if destination.endswith("/") or (target.is_dir() and not origin.is_dir()) or target in self._roots:
                target = confine(self._roots, str(target / origin.name), follow=False)
            if target.is_relative_to(origin) or origin.is_relative_to(target):
                raise CallerError(
                    f"{source} and {self._display_path(target)} are the same, or one is inside the other."
                )
            if not target.is_symlink() and target.is_dir() and any(target.iterdir()):
                raise CallerError(
                    f"{self._display_path(target)} is a folder with files in it. "
                    f"To put {source} inside, end the destination with /. To replace it, delete it first."
                )
            if os.path.lexists(target) and not overwrite:
                raise CallerError(
                    f"{self._display_path(target)} already exists. Choose another name, or set overwrite."
                )
            writes.transfer(origin, target, keep_source=keep_source)
        return self._display_path(target)

    def _read_text(self, file: BinaryIO, path: str, offset: int, limit: int, column: int) -> str:
        if (text := line_reader.LineReader.of(file)) is None:
            size = file_size(os.fstat(file.fileno()).st_size)
            raise CallerError(f"{path} is a binary file ({size}). Open it with code or the shell.")
        if offset < 0:
            offset += text.count_lines() + 1
        first = max(offset, 1)
        shown = line_reader.numbered(text.lines(first - 1, column, line_reader.width(limit)), first, limit, column)
        if text.sample.is_guess:
            shown += f"\n[Not UTF-8: shown as {text.sample.encoding}, which is a guess]"
        return shown

    def _read_document(self, file: BinaryIO, path: str, suffix: str, offset: int, limit: int, column: int) -> str:
        try:
            if offset < 0:
                offset += sum(1 for _ in document_lines(file, suffix)) + 1
            first = max(offset, 1)
            file.seek(0)
            with contextlib.closing(document_lines(file, suffix)) as lines:
                return line_reader.numbered(
                    line_reader.window(lines, first - 1, column, line_reader.width(limit)), first, limit, column
                )
        except UnreadableDocument as error:
            raise CallerError(f"{path} cannot be read: {error}. Look at it with code or the shell.") from None
