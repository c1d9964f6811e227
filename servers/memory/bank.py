"""Adding, finding and changing memories, for any owner."""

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

from ..mistakes import Mistake
from .filters import is_scalar
from .shelf import Entry, Shelf, as_bytes
from .store import GONE, Store, Transaction

LONGEST_TEXT = 100_000
LARGEST_METADATA = 10_000
RESULT_CHARS = 24_000  # shared among the texts of one result
SHELVES_HELD = 64
FILLING_SECONDS = 3.0


class Bank:
    def __init__(self, path: Path, model_folder: Path) -> None:
        self._store = Store(path, os.environ.get(DATABASE_URL))
        self._model = EmbeddingModel(model_folder)
        self._shelves: dict[str, Shelf] = {}
        self._choosing = threading.Lock()

    def add(self, owner: str, text: str, collection: str, metadata: dict[str, Any]) -> dict[str, Any]:
        id, vector = _id_of(collection, text), self._vector(text)
        with self._store.writing(owner) as transaction:
            return {"id": id, "added": _put(transaction, id, collection, text, metadata, vector)}

    def update(self, owner: str, id: str, text: str, metadata: dict[str, Any]) -> dict[str, Any]:
        vector = self._vector(text) if text else None
        with self._store.writing(owner) as transaction:
            old = _find(transaction, id)
            new_id = _id_of(old.collection, text or old.text)
            if new_id != old.id:
                transaction.set(old.id, **{**GONE, "successor": new_id})
            _put(
                transaction, new_id, old.collection, text or old.text, {**json.loads(old.metadata), **metadata}, vector
            )
            return _find(transaction, new_id).shown(200)

    def get(self, owner: str, id: str) -> dict[str, Any]:
        with self._store.writing(owner) as transaction:
            return _find(transaction, id).shown()

    def query(self, owner: str, query: str, limit: int, *filters: Any) -> dict[str, Any]:
        vector = self._model.embed(query) if self._model.is_ready() else None
        with (shelf := self._shelf(owner)).lock:
            shelf.catch_up()
            if vector is not None:
                shelf.fill_in(self._model)
        if shelf.filling:
            shelf.filling.join(FILLING_SECONDS)
        with shelf.lock:
            if shelf.filling:
                shelf.catch_up()
            hits = shelf.index.search(query, vector, limit, among := shelf.among(*filters))
            found = [
                {**shelf.entries[row].shown(RESULT_CHARS // len(hits)), "score": round(score, 3)} for row, score in hits
            ]
            note = self._model.caveat(len(shelf.index.rows_without_vectors()))
            if shelf.index.count and not among.any():
                note = "There are no memories with that collection and those filters. get lists the collections."
        return {"results": found, **({"note": note} if note else {})}

    def listed(self, owner: str, limit: int, offset: int, *filters: Any) -> dict[str, Any]:
        entries = self._matching(owner, *filters)
        page = entries[::-1][offset : offset + limit]
        collections = dict(Counter(each.collection for each in entries).most_common(50))
        return {
            "results": [each.shown(RESULT_CHARS // len(page)) for each in page],
            "total": len(entries),
            "collections": collections,
        }

    def delete(self, owner: str, id: str, *filters: Any) -> dict[str, Any]:
        with self._store.writing(owner) as transaction:  # first, so that nothing changes between choosing and deleting
            doomed = [_find(transaction, id)] if id else self._matching(owner, *filters)
            for each in doomed:
                transaction.set(each.id, **GONE)
        return {"deleted": len(doomed)}

    def _matching(self, owner: str, *filters: Any) -> list[Entry]:
        with (shelf := self._shelf(owner)).lock:
            shelf.catch_up()
            return [shelf.entries[row] for row in np.flatnonzero(shelf.among(*filters))]

    def _vector(self, text: str) -> bytes | None:
        return as_bytes(self._model.embed(text)) if self._model.is_ready(0) else None

    def _shelf(self, owner: str) -> Shelf:
        with self._choosing:
            shelf = self._shelves[owner] = (
                self._shelves.pop(owner) if owner in self._shelves else Shelf(self._store, owner)
            )
            if len(self._shelves) > SHELVES_HELD:
                del self._shelves[next(iter(self._shelves))]
            return shelf


def _id_of(collection: str, text: str) -> str:
    if not text.strip() or len(text) > LONGEST_TEXT:
        raise Mistake(f"A memory has from 1 to {LONGEST_TEXT:,} characters. Store a long text in parts.")
    if len(collection) > 100:
        raise Mistake("A collection's name has up to 100 characters.")
    content = unicodedata.normalize("NFC", text.replace("\r\n", "\n").strip())
    return hashlib.sha256(json.dumps([collection, content]).encode()).hexdigest()[:16]


def _put(
    transaction: Transaction, id: str, collection: str, text: str, metadata: dict[str, Any], vector: bytes | None
) -> bool:
    """Whether it is new. If not, its metadata is merged."""
    earlier = row if (row := transaction.row(id)) and row.text is not None else None
    merged = {**(json.loads(earlier.metadata) if earlier else {}), **metadata}
    merged = {key: value for key, value in merged.items() if value is not None}
    for key, value in merged.items():
        if key.startswith("$") or not all(map(is_scalar, value if isinstance(value, list) else [value])):
            raise Mistake(
                f"metadata: {key} must be a text, a number, a boolean or a list of those, under a key without $."
            )
    if len(encoded := json.dumps(merged)) > LARGEST_METADATA:
        raise Mistake(f"metadata: more than {LARGEST_METADATA:,} characters. Put long values in the text.")
    vector = vector or (earlier.vector if earlier else None)
    transaction.set(id, collection=collection, text=text, metadata=encoded, vector=vector, successor=None)
    return earlier is None


def _find(transaction: Transaction, id: str) -> Entry:
    """An id from before its text was rewritten still leads to the memory."""
    row = transaction.row(id.strip())
    while row and row.successor:
        row = transaction.row(row.successor)
    if row is None or row.text is None:
        raise Mistake(f"There is no memory with the id {id[:40]}. Find it with query, or list them with get.")
    return Entry(row.id, row.collection, row.text, row.metadata)
