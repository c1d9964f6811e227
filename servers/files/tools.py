"""The tools of the `files` server."""

import contextlib
import errno
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from toolscore import Context, Image, tool
from toolscore.common.paths import PathRefused, confine, open_regular
from toolscore.common.result_fields import FieldHelp, TextWithFields
from toolscore.common.text import count, did_you_mean, file_size
from toolscore.common.workspace import WorkspaceEnv

from .._shared.errors import CallerError
from .._shared.text_encodings import codec_named
from .._shared.tree_walk import SearchDeadline, TreeWalk, WalkItem
from . import queries, writes
from .edits import Edit, apply_edits
from .grep import Grep
from .locks import WriteLock
from .paging import Result, page
from .reading import ReadRequest, read_file

if TYPE_CHECKING:
    from .._shared.document_index import DocumentIndex

MAX_EDIT_BYTES = 32 * 2**20
_ADVICE = {errno.EISDIR: " Use list.", errno.EROFS: " Write a copy in the workspace."}

Lines = Annotated[
    list[str | Image],
    FieldHelp(".text, the lines without numbers (all of them, unless you give a limit), and a text file's .encoding."),
]
Paths = Annotated[str, FieldHelp(".paths, a list in which a folder's path ends with /. Only glob goes to every depth.")]
Matches = Annotated[str, FieldHelp('.matches, a list of {"path", "line", "text"}.')]


class Files:
    """The tools that read, change and search the files in a workspace and its mounts."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self._roots = env.roots
        self._write_lock = WriteLock(env.roots)
        self._index_lock = threading.Lock()
        self._env = env
        self._document_index: DocumentIndex | None = None

    @tool(read_only=True)
    def read(
        self,
        ctx: Context,
        path: str,
        offset: int = 1,
        limit: int | None = None,
        column: int = 1,
        encoding: str = "",
        page: int | None = None,
    ) -> Lines:
        """Read numbered lines of a text, PDF, Office or notebook file, or see an image.

        Args:
            offset: First line; negative counts from the end.
            page: See this page of a PDF.
        """
        request = ReadRequest(path, offset, limit, column, codec_named(encoding), page, ctx.from_code)
        with self._resolved(path) as real, open_regular(real) as file:
            return read_file(file, real.suffix.lower(), request)

    @tool(destructive=True)
    def write(self, path: str, content: str, append: bool = False, encoding: str = "") -> str:
        """Create or replace a text file, making its folders."""
        codec = codec_named(encoding)
        with self._resolved(path) as real, self._write_lock.held_for(real):
            if path.endswith("/"):
                raise CallerError(f"{path} names a folder. Write a file in it, and it is made.")
            existed = real.exists()
            if append and existed:
                return writes.append(real, path, content, codec)
            data = writes.encode(content, encoding or "utf-8")  # The name as given may ask for a byte order mark.
            writes.save(real, data)
        return f"{'Replaced' if existed else 'Created'} {path} ({file_size(len(data))})."

    @tool
    def edit(
        self,
        path: str,
        old: str = "",
        new: str | None = None,
        all: bool = False,
        encoding: str = "",
        edits: list[Edit] | None = None,
    ) -> str:
        """Replace exact text, and get a diff. `old` must occur once, unless `all`. `edits` are made all or none."""
        if edits and (old or new or all):
            raise CallerError("Give either `old` and `new`, or `edits`. Each of the edits has its own `all`.")
        if not edits:
            if new is None:
                raise CallerError('Give `old` and `new`, or `edits`. To delete text, give "" as `new`.')
            edits = [Edit(old, new, all)]
        with self._resolved(path) as real, self._write_lock.held_for(real):
            with open_regular(real) as file:
                data = file.read(MAX_EDIT_BYTES + 1)
                if len(data) > MAX_EDIT_BYTES:
                    raise CallerError(f"{path} is larger than {file_size(MAX_EDIT_BYTES)}. Change it with the shell.")
            changed, report = apply_edits(data, edits, codec_named(encoding))
            writes.save(real, changed)
        return f"Edited {path}{report}"

    @tool(name="list", read_only=True)
    def list_folder(self, ctx: Context, path: str = ".", depth: int = 2, offset: int = 0) -> Paths:
        """Show a folder as a tree, with sizes."""
        with self._resolved(path) as real:
            results = queries.tree(self._walk(real, SearchDeadline()), depth, self._item_path)
            return page(results, offset, "[empty folder]", list, "paths" if ctx.from_code else "")

    @tool(read_only=True)
    def glob(self, ctx: Context, pattern: str, path: str = ".", ignored: bool = False, offset: int = 0) -> Paths:
        """Find files by name, as in src/**/*.{js,ts}. Skips what git ignores, unless `ignored`."""
        for root in self._roots:
            if pattern.startswith(f"{root.as_posix()}/"):
                path, pattern = str(root), pattern.removeprefix(f"{root.as_posix()}/")
        with self._resolved(path) as real:
            deadline = SearchDeadline()
            walk = self._walk(real, deadline, ignoring=not ignored)
            wanted = queries.Glob(pattern, deadline)
            names = (self._item_path(each) for each in walk.items() if not each.is_ignored and wanted.fits(each))
            results = (Result(name, name) for name in names)
            field = "paths" if ctx.from_code else ""
            return page(
                results, offset, "No file matches.", lambda: [*wanted.notes(), *queries.ignored_note(walk)], field
            )

    @tool(read_only=True)
    def grep(
        self,
        ctx: Context,
        pattern: str,
        path: str = ".",
        glob: str = "",
        context: int = 0,
        ignored: bool = False,
        offset: int = 0,
        encoding: str = "",
    ) -> Matches:
        """Find lines by regular expression; (?i) ignores case. Skips what git ignores, unless `ignored`."""
        deadline = SearchDeadline()
        search = Grep(pattern, context, codec_named(encoding), deadline)
        wanted = queries.Glob(glob or "*", deadline)
        walk = None
        with self._resolved(path) as real:
            paths: Iterator[Path] = iter([real])
            if real.is_dir():
                walk = self._walk(real, deadline, ignoring=not ignored)
                files = (each for each in walk.items() if each.entry.is_file(follow_symlinks=False))
                paths = (Path(each.entry.path) for each in files if not each.is_ignored and wanted.fits(each))
            else:
                open_regular(real).close()

            def warnings() -> list[str]:
                no_file = [f"[No file's name fits {glob}]"] if walk and glob and not wanted.has_matched else []
                return [*no_file, *wanted.notes(), *search.warnings()]

            text = page(
                search.results(paths, self._display_path),
                offset,
                "No line matches.",
                lambda: [*warnings(), *queries.ignored_note(walk)],
                "matches" if ctx.from_code else "",
            )
        if isinstance(text, TextWithFields):
            text.fields.note = "\n".join(warnings())
        return text

    @tool(read_only=True)
    def search(self, ctx: Context, query: str, path: str = ".", limit: Annotated[int, Meta(ge=1, le=20)] = 5) -> str:
        """Find passages by meaning and words, in text, HTML, PDF and Office files."""
        from .._shared.document_index import DocumentIndex
        from .._shared.embedding import server_model

        with self._resolved(path) as real, self._index_lock:
            real.stat()
            if not (query.strip() and real.is_relative_to(self._roots[0])):
                raise CallerError("Give a query, and a path in the workspace. For a mount, use grep.")
            cache = Path(self._env.home, ".cache", "passages.db")
            self._document_index = self._document_index or DocumentIndex(
                self._roots[:1], cache, server_model(self._env, ctx.options)
            )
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

    def _item_path(self, item: WalkItem) -> str:
        return self._display_path(Path(item.entry.path)) + ("/" if item.is_folder else "")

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
