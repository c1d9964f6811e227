"""Adding, finding and changing memories."""

import hashlib
import json
import os
import threading
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from toolscore.common.environment import DATABASE_URL
from toolscore.common.ranking.model import EmbeddingModel

from .._shared.errors import CallerError
from .filters import is_scalar
from .index import MemoryEntry, MemoryIndex, as_bytes
from .selection import MemoryFilter
from .store import TOMBSTONE, MemoryStore, MemoryTransaction

MAX_TEXT_CHARS = 100_000
MAX_METADATA_CHARS = 10_000
RESULT_CHARS = 24_000  # shared among the texts of one result
MAX_CACHED_INDEXES = 64
BACKFILL_WAIT_SECONDS = 3.0


class MemoryService:
    """Carries out the memory tools for any owner, with the store and an index for each recent owner."""

    def __init__(self, path: Path, model_folder: Path) -> None:
        self._store = MemoryStore(path, os.environ.get(DATABASE_URL))
        self._model = EmbeddingModel(model_folder)
        self._indexes: dict[str, MemoryIndex] = {}
        self._indexes_lock = threading.Lock()

    def add(self, owner: str, text: str, collection: str, metadata: dict[str, Any]) -> dict[str, Any]:
        id = _id_of(collection, text)
        vector = self._vector(text)
        with self._store.writing(owner) as transaction:
            return {"id": id, "added": _put(transaction, id, collection, text, metadata, vector)}

    def update(self, owner: str, id: str, text: str, metadata: dict[str, Any]) -> dict[str, Any]:
        vector = self._vector(text) if text else None
        with self._store.writing(owner) as transaction:
            old = _find(transaction, id)
            new_id = _id_of(old.collection, text or old.text)
            if new_id != old.id:
                transaction.set(old.id, **{**TOMBSTONE, "successor": new_id})
            _put(
                transaction, new_id, old.collection, text or old.text, {**json.loads(old.metadata), **metadata}, vector
            )
            return _find(transaction, new_id).as_result(200)

    def get(self, owner: str, id: str) -> dict[str, Any]:
        with self._store.writing(owner) as transaction:
            return _find(transaction, id).as_result()

    def query(self, owner: str, query: str, limit: int, selection: MemoryFilter) -> dict[str, Any]:
        vector = self._model.embed(query) if self._model.is_ready() else None
        index = self._index_of(owner)
        with index.lock:
            index.catch_up()
            if vector is not None:
                index.start_backfill(self._model)
        if index.backfill:
            index.backfill.join(BACKFILL_WAIT_SECONDS)
        with index.lock:
            if index.backfill:
                index.catch_up()
            among = index.matching_rows(selection)
            hits = index.text_index.search(query, vector, limit, among)
            found = [
                {**index.entries[row].as_result(RESULT_CHARS // len(hits)), "score": round(score, 3)}
                for row, score in hits
            ]
            note = self._model.caveat(len(index.text_index.rows_without_vectors()))
            if index.text_index.count and not among.any():
                note = "There are no memories with that collection and those filters. get lists the collections."
        return {"results": found, **({"note": note} if note else {})}

    def list_page(self, owner: str, limit: int, offset: int, selection: MemoryFilter) -> dict[str, Any]:
        entries = self._matching(owner, selection)
        page = entries[::-1][offset : offset + limit]
        collections = dict(Counter(each.collection for each in entries).most_common(50))
        return {
            "results": [each.as_result(RESULT_CHARS // len(page)) for each in page],
            "total": len(entries),
            "collections": collections,
        }

    def delete(self, owner: str, id: str, selection: MemoryFilter) -> dict[str, Any]:
        with self._store.writing(owner) as transaction:  # first, so that nothing changes between choosing and deleting
            chosen = [_find(transaction, id)] if id else self._matching(owner, selection)
            for each in chosen:
                transaction.set(each.id, **TOMBSTONE)
        return {"deleted": len(chosen)}

    def _matching(self, owner: str, selection: MemoryFilter) -> list[MemoryEntry]:
        index = self._index_of(owner)
        with index.lock:
            index.catch_up()
            return [index.entries[row] for row in np.flatnonzero(index.matching_rows(selection))]

    def _vector(self, text: str) -> bytes | None:
        return as_bytes(self._model.embed(text)) if self._model.is_ready(0) else None

    def _index_of(self, owner: str) -> MemoryIndex:
        with self._indexes_lock:
            index = self._indexes.pop(owner, None) or MemoryIndex(self._store, owner)
            self._indexes[owner] = index  # The most recently used comes last.
            if len(self._indexes) > MAX_CACHED_INDEXES:
                del self._indexes[next(iter(self._indexes))]
            return index


def _id_of(collection: str, text: str) -> str:
    if not text.strip() or len(text) > MAX_TEXT_CHARS:
        raise CallerError(f"A memory has from 1 to {MAX_TEXT_CHARS:,} characters. Store a long text in parts.")
    if len(collection) > 100:
        raise CallerError("A collection's name has up to 100 characters.")
    content = unicodedata.normalize("NFC", text.replace("\r\n", "\n").strip())
    return hashlib.sha256(json.dumps([collection, content]).encode()).hexdigest()[:16]


def _put(
    transaction: MemoryTransaction, id: str, collection: str, text: str, metadata: dict[str, Any], vector: bytes | None
) -> bool:
    """Store a memory, and return whether it is new. If it is not, its metadata is merged."""
    row = transaction.row(id)
    earlier = row if row and row.text is not None else None
    merged = {**(json.loads(earlier.metadata) if earlier else {}), **metadata}
    merged = {key: value for key, value in merged.items() if value is not None}
    for key, value in merged.items():
        if key.startswith("$") or not all(map(is_scalar, value if isinstance(value, list) else [value])):
            raise CallerError(
                f"metadata: {key} must be a text, a number, a boolean or a list of those, under a key without $."
            )
    if len(encoded := json.dumps(merged)) > MAX_METADATA_CHARS:
        raise CallerError(f"metadata: more than {MAX_METADATA_CHARS:,} characters. Put long values in the text.")
    vector = vector or (earlier.vector if earlier else None)
    transaction.set(id, collection=collection, text=text, metadata=encoded, vector=vector, successor=None)
    return earlier is None


def _find(transaction: MemoryTransaction, id: str) -> MemoryEntry:
    """Find a memory by its id, or by an id that it had before its text was rewritten."""
    row = transaction.row(id.strip())
    while row and row.successor:
        row = transaction.row(row.successor)
    if row is None or row.text is None:
        raise CallerError(f"There is no memory with the id {id[:40]}. Find it with query, or list them with get.")
    return MemoryEntry(row.id, row.collection, row.text, row.metadata)
