"""A cache of embeddings on disk."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from toolscore.common.ranking.arrays import Floats
from toolscore.common.ranking.embedding.model import EmbeddingModel


class VectorCache:
    """Stores vectors in SQLite by the digest of their text. Errors are ignored: they only slow indexing.

    Each model has a file of its own, which is named after `path` and the model's id.
    """

    def __init__(self, path: Path, model: EmbeddingModel, max_rows: int = 100_000) -> None:
        self._path = path
        self._model = model
        self._max_rows = max_rows

    def read(self, texts: Sequence[str]) -> dict[str, Floats]:
        if self._model.id is None:
            return {}
        wanted = {_digest(text): text for text in texts}
        found = {}
        digests = list(wanted)
        with suppress(sqlite3.Error, OSError), self._opened() as database:
            for start in range(0, len(digests), 500):
                part = digests[start : start + 500]
                query = f"SELECT digest, vector FROM vectors WHERE digest IN ({','.join('?' * len(part))})"
                for digest, vector in database.execute(query, part):
                    if len(vector) == self._model.dimensions * 4:
                        found[wanted[digest]] = np.frombuffer(vector, np.float32)
        return found

    def embed(self, texts: Sequence[str]) -> dict[str, Floats]:
        """The vector of each text. Those that are not stored yet are computed and stored."""
        stored = self.read(texts)
        if fresh := {text: self._model.embed_text(text).vector for text in texts if text not in stored}:
            self._write(fresh)
        return stored | fresh

    def _write(self, vectors: Mapping[str, Floats]) -> None:
        rows = [(_digest(text), vector.tobytes()) for text, vector in vectors.items()]
        with suppress(sqlite3.Error, OSError), self._opened() as database, database:
            database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
            database.execute(
                "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [self._max_rows]
            )

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        path = self._path.with_stem(f"{self._path.stem}-{self._model.id}")
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(path, timeout=2)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB UNIQUE, vector BLOB)")
                yield database
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                path.unlink(missing_ok=True)
            raise


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()[:16]
