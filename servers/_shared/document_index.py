"""Ranked search over the files in some folders."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from toolscore.common.encodings import decode_start
from toolscore.common.paths import PathRefused, open_regular
from toolscore.common.ranking.embedding.cache import VectorCache
from toolscore.common.ranking.embedding.model import DEFAULT_ID, EmbeddingModel
from toolscore.common.ranking.index import TextIndex
from toolscore.common.text import file_size

from .documents import UnreadableDocument, is_document
from .embedding import embed_query
from .language import seems_foreign
from .passages import Passage, max_file_bytes, read_passages
from .skipped_files import Cause, Skip, describe_skipped
from .tree_walk import SearchDeadline, TreeWalk

MAX_PASSAGES = 100_000
EMBEDDING_BATCH = 16  # passages embedded between checks for a new search
WAIT_SECONDS = 10.0  # how long a search waits before it uses an incomplete index
_NOT_PROSE = (".min.js", ".min.css", ".map", ".lock", "-lock.json", ".svg", ".pem", ".key")
_UNSUPPORTED_DOCUMENTS = (".doc", ".ppt", ".xlsb", ".epub", ".msg", ".numbers", ".odg", ".pages", ".vsdx", ".xps")
_NOT_ENGLISH = "The query does not seem to be in English, the one language that the embedding model knows well."
_NOTHING_FITS = "No passage fits the query well. These are only the closest, and may be unrelated."
_EXCLUDED = "Hidden files, and those that git ignores, are not searched."


_Stamp: TypeAlias = tuple[int, int, int]  # a file's size and times, which change when it does


class PassageHit(NamedTuple):
    """A passage, and the file that it is in."""

    path: Path
    passage: Passage


class _IndexedFile(NamedTuple):
    stamp: _Stamp
    rows: list[int]
    skip: Skip | None


class DocumentIndex:
    """An index of the passages in some folders. Each search has a worker thread re-read the changed files."""

    def __init__(self, folders: Sequence[Path], cache: Path, model: EmbeddingModel) -> None:
        self._folders = folders
        self._cache = VectorCache(cache, model, 2 * MAX_PASSAGES)
        self._model = model
        self._index = TextIndex()
        self._hits: list[PassageHit] = []  # by row
        self._files: dict[Path, _IndexedFile] = {}
        self._excluded: list[Path] = []  # hidden, or ignored by git
        self._changed = threading.Condition()  # guards every attribute
        self._scans_requested = self._scans_done = 0
        self._worker: threading.Thread | None = None

    def search(self, query: str, limit: int, under: Path | None = None) -> tuple[list[PassageHit], list[str]]:
        """Return the best passages, and notes about anything that the search could not cover."""
        embedding = embed_query(self._model, query)
        began = time.monotonic()
        with self._changed:
            self._scans_requested = requested = self._scans_requested + 1
            was_busy = self._worker is not None
            if not was_busy:
                self._worker = threading.Thread(target=self._work, name="indexing", daemon=True)
                self._worker.start()
            is_current = self._changed.wait_for(lambda: self._scans_done >= requested or not self._worker, WAIT_SECONDS)
            if not was_busy:  # Only the first search waits for vectors, since a large folder takes long.
                self._changed.wait_for(lambda: not self._worker, began + WAIT_SECONDS - time.monotonic())
            among = None
            if under:
                prefix = f"{under}{os.sep}"
                among = np.array([f"{each.path}{os.sep}".startswith(prefix) for each in self._hits], np.bool_)
            matches = self._index.matches(query, embedding, limit, among, self._model.sample_queries)
            hits = [self._hits[each.row] for each in matches]
            notes = [self._model.caveat(len(self._index.rows_without_vectors())), *self._skip_notes(under)]
            if not any(each.is_good for each in matches):
                notes = [_NOTHING_FITS if matches else None, *notes, _EXCLUDED if self._excludes(under) else None]
            if embedding is not None and self._model.id == DEFAULT_ID and matches and seems_foreign(query):
                notes.append(_NOT_ENGLISH)
            if not is_current:
                notes += [f"Still reading the files: {len(self._files):,} so far. Ask again soon."]
        return hits, list(filter(None, notes))

    def _skip_notes(self, under: Path | None) -> Iterator[str]:
        yield from (f"{folder} is not there." for folder in self._folders if not folder.is_dir())
        skipped = {
            self._short_name(path): each.skip
            for path, each in self._files.items()
            if each.skip and (under is None or path.is_relative_to(under))
        }
        if skipped:
            yield describe_skipped(skipped)

    def _short_name(self, path: Path) -> str:
        """A path from the folder, unless there are several folders."""
        root = os.path.realpath(self._folders[0])
        is_short = len(self._folders) == 1 and path.parent.is_relative_to(root)
        return path.relative_to(root).as_posix() if is_short else str(path)

    def _excludes(self, under: Path | None) -> bool:
        return any(not under or each.is_relative_to(under) or under.is_relative_to(each) for each in self._excluded)

    def _work(self) -> None:
        try:
            pending: list[int] = []
            while True:
                with self._changed:
                    if (requested := self._scans_requested) == self._scans_done and not pending:
                        self._worker = None
                        return
                if requested != self._scans_done:
                    self._scan()
                    with self._changed:
                        self._scans_done = requested
                        pending = self._index.rows_without_vectors() if self._model.is_ready(0) else []
                        self._changed.notify_all()
                else:
                    self._embed(pending[-EMBEDDING_BATCH:])
                    del pending[-EMBEDDING_BATCH:]
        finally:
            with self._changed:
                if self._worker is threading.current_thread():
                    self._worker = None
                self._changed.notify_all()

    def _embed(self, rows: Sequence[int]) -> None:
        texts = [self._hits[row].passage.text for row in rows]
        vectors = self._cache.embed(texts)
        with self._changed:
            for row, text in zip(rows, texts, strict=True):
                self._index.set_vector(row, vectors[text])

    def _scan(self) -> None:
        found, excluded = _walk(self._folders)
        with self._changed:
            self._excluded = excluded
            if self._index.is_mostly_removed:
                self._index = TextIndex()
                self._hits = []
                self._files = {}
            for path in [path for path, known in self._files.items() if found.get(path) != known.stamp]:
                for row in self._files.pop(path).rows:
                    self._index.remove(row)
        for path, stamp in found.items():
            if path not in self._files:
                is_full = self._index.count >= MAX_PASSAGES
                passages, skip = ([], Skip(Cause.INDEX_FULL)) if is_full else _read(path)
                with self._changed:
                    rows = [self._index.add((each.text, 1), (path.stem, 0.5)) for each in passages]
                    self._hits += [PassageHit(path, each) for each in passages]
                    self._files[path] = _IndexedFile(stamp, rows, skip)


def _walk(folders: Sequence[Path]) -> tuple[dict[Path, _Stamp], list[Path]]:
    """The files to index, with the folders that cannot be listed; and what is hidden or ignored."""
    found: dict[Path, _Stamp] = {}
    excluded = []
    for folder in (Path(os.path.realpath(each)) for each in folders):
        if folder.is_dir() and not os.access(folder, os.R_OK | os.X_OK):
            found[folder] = 0, 0, 0
        for item in TreeWalk(folder, folder, SearchDeadline(600)).items():
            path = Path(item.entry.path)
            if item.is_ignored or item.relative.startswith(".") or "/." in item.relative:  # as .env is
                excluded.append(path)
            elif not (item.is_folder and os.access(path, os.R_OK | os.X_OK)):
                with contextlib.suppress(OSError):
                    status = item.entry.stat(follow_symlinks=False)
                    found[path] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return found, excluded


def _read(path: Path) -> tuple[list[Passage], Skip | None]:
    """A file's passages, and why it was skipped in whole or in part."""
    if path.is_symlink():
        return [], Skip(Cause.LINK)
    if path.name.endswith(_NOT_PROSE):
        return [], Skip(Cause.GENERATED)
    is_unsupported = path.suffix.lower() in _UNSUPPORTED_DOCUMENTS
    try:
        with open_regular(path) as file:
            opened = f"/proc/self/fd/{file.fileno()}"
            # Whoever can write there may have put a link in its place since the walk.
            if os.path.realpath(opened if os.path.exists(opened) else path) != str(path):  # noqa: PTH110
                return [], Skip(Cause.LINK)
            if not is_document(path.suffix) and decode_start(file).is_binary:
                return [], Skip(Cause.UNSUPPORTED if is_unsupported else Cause.BINARY)
            size = os.fstat(file.fileno()).st_size
            if size > (limit := max_file_bytes(path.suffix)):
                return [], Skip(Cause.TOO_LARGE, f"over {file_size(limit)}")
            file.seek(0)
            pages_without_text: list[int] = []
            passages = read_passages(file, path.suffix, pages_without_text.append)
            if passages and pages_without_text:
                pages = ", ".join(map(str, pages_without_text))
                return passages, Skip(Cause.NO_TEXT, f"only page {pages}; the rest was searched")
            return passages, Skip(Cause.NO_TEXT) if size and not passages else None
    except OSError as error:
        return [], Skip(Cause.UNREADABLE, error.strerror or "")
    except PathRefused:
        return [], Skip(Cause.UNREADABLE, "not a regular file")
    except (UnreadableDocument, ImportError) as error:
        return [], Skip(Cause.UNSUPPORTED if is_unsupported else Cause.UNREADABLE, str(error))
    except (MemoryError, RecursionError):
        return [], Skip(Cause.TOO_LARGE)
