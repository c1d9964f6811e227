"""Ranked search over the files in some folders."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from toolscore.common.encodings import decode_start
from toolscore.common.paths import PathRefused, open_regular
from toolscore.common.ranking.index import TextIndex
from toolscore.common.ranking.model import EmbeddingModel
from toolscore.common.ranking.vectors import VectorCache
from toolscore.common.text import count

from .documents import UnreadableDocument, is_document
from .passages import Passage, max_file_bytes, read_passages
from .tree_walk import SearchDeadline, TreeWalk

MAX_PASSAGES = 100_000
EMBEDDING_BATCH = 16  # passages embedded between checks for a new search
WAIT_SECONDS = 10.0  # how long a search waits before it uses an incomplete index
_NOT_PROSE = (".min.js", ".min.css", ".map", ".lock", "-lock.json", ".svg", ".pem", ".key")


class PassageHit(NamedTuple):
    """A passage, and the file that it is in."""

    path: Path
    passage: Passage


class _IndexedFile(NamedTuple):
    stamp: tuple[int, int, int]
    rows: list[int]
    skip_reason: str | None


class DocumentIndex:
    """An index of the passages in some folders. Each search has a worker thread re-read the changed files."""

    def __init__(self, folders: Sequence[Path], cache: Path, model_folder: Path) -> None:
        self._folders = folders
        self._cache = VectorCache(cache, 2 * MAX_PASSAGES)
        self._model = EmbeddingModel(model_folder)
        self._index = TextIndex()
        self._hits: list[PassageHit] = []  # by row
        self._files: dict[Path, _IndexedFile] = {}
        self._changed = threading.Condition()  # guards every attribute
        self._scans_requested = self._scans_done = 0
        self._worker: threading.Thread | None = None

    def search(self, query: str, limit: int, under: Path | None = None) -> tuple[list[PassageHit], list[str]]:
        """Return the best passages, and notes about anything that the search could not cover."""
        has_model = self._model.is_ready()
        began = time.monotonic()
        vector = self._model.embed(query) if has_model else None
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
            hits = [self._hits[row] for row, _ in self._index.search(query, vector, limit, among)]
            notes = [self._model.caveat(len(self._index.rows_without_vectors())), *self._skip_notes()]
            if not is_current:
                notes += [f"Still reading the files: {len(self._files):,} so far. Ask again soon."]
        return hits, list(filter(None, notes))

    def _skip_notes(self) -> Iterator[str]:
        yield from (f"{folder} is not there." for folder in self._folders if not folder.is_dir())
        if skipped := [f"{path.name} ({each.skip_reason})" for path, each in self._files.items() if each.skip_reason]:
            yield f"Not searched: {count(len(skipped), 'file')}, such as {', '.join(skipped[:3])}."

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
        vectors = self._cache.read(texts)
        if fresh := {text: self._model.embed(text) for text in texts if text not in vectors}:
            self._cache.write(fresh)
            vectors |= fresh
        with self._changed:
            for row, text in zip(rows, texts, strict=True):
                self._index.set_vector(row, vectors[text])

    def _scan(self) -> None:
        found = dict(self._stamps())
        with self._changed:
            if self._index.is_mostly_removed:
                self._index = TextIndex()
                self._hits = []
                self._files = {}
            for path in [path for path, known in self._files.items() if found.get(path) != known.stamp]:
                for row in self._files.pop(path).rows:
                    self._index.remove(row)
        for path, stamp in found.items():
            if path not in self._files:
                passages, skip_reason = self._read(path, stamp[0])
                with self._changed:
                    rows = [self._index.add((each.text, 1), (path.stem, 0.5)) for each in passages]
                    self._hits += [PassageHit(path, each) for each in passages]
                    self._files[path] = _IndexedFile(stamp, rows, skip_reason)

    def _stamps(self) -> Iterator[tuple[Path, tuple[int, int, int]]]:
        for folder in (Path(os.path.realpath(each)) for each in self._folders):
            for item in TreeWalk(folder, folder, SearchDeadline(600)).items():
                is_hidden = item.relative.startswith(".") or "/." in item.relative  # as .env is
                if not (item.is_ignored or is_hidden or item.relative.endswith(_NOT_PROSE)):
                    with contextlib.suppress(OSError):
                        if item.entry.is_file(follow_symlinks=False):
                            status = item.entry.stat(follow_symlinks=False)
                            yield Path(item.entry.path), (status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def _read(self, path: Path, size: int) -> tuple[list[Passage], str | None]:
        if self._index.count >= MAX_PASSAGES:
            return [], f"past {MAX_PASSAGES:,} passages"
        try:
            with open_regular(path) as file:
                opened = f"/proc/self/fd/{file.fileno()}"
                # Whoever can write there may have put a link in its place since the walk.
                if os.path.realpath(opened if os.path.exists(opened) else path) != str(path):  # noqa: PTH110
                    return [], None
                if size > max_file_bytes(path.suffix):
                    is_searchable = is_document(path.suffix) or not decode_start(file).is_binary
                    return [], "too large" if is_searchable else None
                return read_passages(file, path.suffix), None
        except (OSError, PathRefused, UnreadableDocument):
            return [], "unreadable"
