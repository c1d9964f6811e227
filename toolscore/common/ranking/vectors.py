"""A cache of embeddings on disk."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from toolscore.common.ranking.index import DIMENSIONS, Floats
from toolscore.common.ranking.model_files import REVISION


class VectorCache:
    """Stores vectors in SQLite by the digest of their text. Errors are ignored: they only slow indexing."""

    def __init__(self, path: Path, max_rows: int = 100_000) -> None:
        self._path = path.with_stem(f"{path.stem}-{REVISION[:8]}")
        self._max_rows = max_rows

    def read(self, texts: Sequence[str]) -> dict[str, Floats]:
        wanted = {_digest(text): text for text in texts}
        found = {}
        digests = list(wanted)
        with suppress(sqlite3.Error, OSError), self._opened() as database:
            for start in range(0, len(digests), 500):
                part = digests[start : start + 500]
                query = f"SELECT digest, vector FROM vectors WHERE digest IN ({','.join('?' * len(part))})"
                for digest, vector in database.execute(query, part):
                    if len(vector) == DIMENSIONS * 4:
                        found[wanted[digest]] = np.frombuffer(vector, np.float32)
        return found

    def write(self, vectors: Mapping[str, Floats]) -> None:
        rows = [(_digest(text), vector.tobytes()) for text, vector in vectors.items()]
        with suppress(sqlite3.Error, OSError), self._opened() as database, database:
            database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
            database.execute(
                "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [self._max_rows]
            )

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self._path, timeout=2)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB UNIQUE, vector BLOB)")
                yield database
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                self._path.unlink(missing_ok=True)
            raise


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()[:16]
