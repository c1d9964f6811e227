"""Adding, finding and changing memories."""

import hashlib
import json
import os
import threading
import time
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from toolscore.common.environment import DATABASE_URL
from toolscore.common.ranking.embedding.model import DEFAULT_ID, EmbeddingModel
from toolscore.common.text import iso_time

from .._shared.embedding import embed_query
from .._shared.errors import CallerError
from .._shared.language import seems_foreign
from .entry import MemoryEntry
from .filters import is_scalar
from .index import MemoryIndex, vector_columns
from .selection import MemoryFilter
from .store import TOMBSTONE, MemoryStore, MemoryTransaction
from .versions import CANDIDATES, Versions

MAX_TEXT_CHARS = 100_000
MAX_METADATA_CHARS = 10_000
RESULT_CHARS = 24_000  # shared among the texts of one result
MAX_CACHED_INDEXES = 64
BACKFILL_WAIT_SECONDS = 3.0
MAX_SIMILAR = 3
PREVIEW_CHARS = 200
_HOW_TO_REPLACE = "If this makes a similar memory outdated, add the same text again with replaces set to that one's id."
_NOTHING_FITS = "No memory fits the query well. These are only the closest, and may be unrelated."
_NEWER_FIRST = "A memory that seems to be a newer version of another is put before it, even with a lower score."
_NOT_ENGLISH = (
    "The query does not seem to be in English, the one language that the embedding model knows well. "
    "So a high score may be chance, and a fitting memory may be missed. Judge each by its text."
)


class MemoryService:
    """Carries out the memory tools for any owner, with the store and an index for each recent owner."""

    def __init__(self, path: Path, model: EmbeddingModel) -> None:
        self._store = MemoryStore(path, os.environ.get(DATABASE_URL))
        self._model = model
        self._indexes: dict[str, MemoryIndex] = {}
        self._indexes_lock = threading.Lock()

    def add(self, owner: str, text: str, collection: str, metadata: dict[str, Any], replaces: str) -> dict[str, Any]:
        _check_lengths(collection, text)
        vector = self._vector(text)
        with self._store.writing(owner) as transaction:
            old = _find(transaction, replaces) if replaces else None
            collection = collection or (old.collection if old else "default")
            id = _id_of(collection, text)
            result: dict[str, Any] = {"id": id, "added": _put(transaction, collection, text, metadata, vector, old)}
        if old and old.id != id:
            result["replaced"] = old.id
        notes = []
        if similar := self._similar(owner, id, collection):
            result["similar"] = similar
            notes.append(_HOW_TO_REPLACE)
        if self._model.setting and self._model.problem:
            notes.append(f"It is stored, but queries will fail: {self._model.problem}.")
        return {**result, **_as_note(notes)}

    def update(self, owner: str, id: str, text: str, metadata: dict[str, Any]) -> dict[str, Any]:
        if text:
            _check_lengths("", text)
        vector = self._vector(text) if text else {}
        with self._store.writing(owner) as transaction:
            old = _find(transaction, id)
            if text:
                _put(transaction, old.collection, text, metadata, vector, old)
            else:
                transaction.set(old.id, metadata=_encoded({**json.loads(old.metadata), **metadata}), updated_at=_now())
            return _find(transaction, old.id).as_result(PREVIEW_CHARS)

    def get(self, owner: str, id: str) -> dict[str, Any]:
        with self._store.writing(owner) as transaction:
            return _find(transaction, id).as_result()

    def query(self, owner: str, query: str, limit: int, selection: MemoryFilter) -> dict[str, Any]:
        embedding = embed_query(self._model, query)
        index = self._index_of(owner)
        with index.lock:
            index.catch_up()
            backfill = index.start_backfill() if embedding else None
        if backfill:  # Only the query that starts it waits, since a large store takes long.
            backfill.join(BACKFILL_WAIT_SECONDS)
        with index.lock:
            if backfill:
                index.catch_up()
            among = index.matching_rows(selection)
            candidates = index.text_index.matches(
                query, embedding, limit + CANDIDATES, among, self._model.sample_queries
            )
            matches = Versions(index, self._model.text_scale).newer_first(candidates, limit)
            found = [
                {**index.entries[each.row].as_result(RESULT_CHARS // len(matches)), "score": round(each.score, 3)}
                for each in matches
            ]
            is_weak = matches and not any(each.is_good for each in candidates)
            is_reordered = any(mine.score < best.score for mine, best in zip(matches, candidates, strict=False))
            knows_only_english = embedding is not None and self._model.id == DEFAULT_ID
            notes = [
                _NOTHING_FITS if is_weak else None,
                _NEWER_FIRST if is_reordered else None,
                _NOT_ENGLISH if knows_only_english and among.any() and seems_foreign(query) else None,
                self._model.caveat(len(index.text_index.rows_without_vectors())),
            ]
            if index.text_index.count and not among.any():
                notes = ["There are no memories with that collection and those filters. get lists the collections."]
        return {"results": found, **_as_note(notes)}

    def list_page(self, owner: str, limit: int, offset: int, selection: MemoryFilter) -> dict[str, Any]:
        entries = self._matching(owner, selection)
        page = sorted(entries, key=lambda each: each.sequence, reverse=True)[offset : offset + limit]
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

    def _similar(self, owner: str, id: str, collection: str) -> list[dict[str, Any]]:
        """The memories in the same collection that may be other versions of this one."""
        index = self._index_of(owner)
        with index.lock:
            index.catch_up()
            if self._model.is_ready(0):
                index.start_backfill()
            if id not in index.rows:  # Another call has deleted it already.
                return []
            among = index.matching_rows(MemoryFilter(collection, {}))
            rows = Versions(index, self._model.text_scale).similar_to(index.rows[id], among)
            return [index.entries[row].as_result(PREVIEW_CHARS) for row in rows[:MAX_SIMILAR]]

    def _vector(self, text: str) -> dict[str, Any]:
        return vector_columns(self._model, text) if self._model.is_ready() else {}

    def _index_of(self, owner: str) -> MemoryIndex:
        with self._indexes_lock:
            index = self._indexes.pop(owner, None) or MemoryIndex(self._store, owner, self._model)
            self._indexes[owner] = index  # The most recently used comes last.
            if len(self._indexes) > MAX_CACHED_INDEXES:
                del self._indexes[next(iter(self._indexes))]
            return index


def _as_note(notes: Iterable[str | None]) -> dict[str, str]:
    note = " ".join(filter(None, notes))
    return {"note": note} if note else {}


def _now() -> str:
    return iso_time(time.time())


def _check_lengths(collection: str, text: str) -> None:
    if not text.strip() or len(text) > MAX_TEXT_CHARS:
        raise CallerError(f"A memory has from 1 to {MAX_TEXT_CHARS:,} characters. Store a long text in parts.")
    if len(collection) > 100:
        raise CallerError("A collection's name has up to 100 characters.")


def _id_of(collection: str, text: str) -> str:
    content = unicodedata.normalize("NFC", text.replace("\r\n", "\n").strip())
    return hashlib.sha256(json.dumps([collection, content]).encode()).hexdigest()[:16]


def _put(
    transaction: MemoryTransaction,
    collection: str,
    text: str,
    metadata: dict[str, Any],
    vector: dict[str, Any],
    replaced: MemoryEntry | None,
) -> bool:
    """Store a memory, and return whether its text is new.

    It inherits the metadata and the creation time of a memory with the same text, and of the one that it replaces.
    """
    id = _id_of(collection, text)
    row = transaction.row(id)
    same = MemoryEntry.from_row(row) if row and row.text is not None else None
    earlier = [each for each in (replaced, same) if each]
    inherited = {key: value for each in earlier for key, value in json.loads(each.metadata).items()}
    now = _now()
    transaction.set(
        id,
        collection=collection,
        text=text,
        metadata=_encoded(inherited | metadata),
        successor=None,
        sequence=transaction.next_change,
        created_at=earlier[0].created_at if earlier else now,
        updated_at=now,
        **vector,
    )
    if replaced and replaced.id != id:
        transaction.set(replaced.id, **{**TOMBSTONE, "successor": id})
    return same is None


def _encoded(metadata: dict[str, Any]) -> str:
    """Checked, and as JSON. A null removes its key."""
    kept = {key: value for key, value in metadata.items() if value is not None}
    for key, value in kept.items():
        if key.startswith("$") or not all(map(is_scalar, value if isinstance(value, list) else [value])):
            raise CallerError(
                f"metadata: {key} must be a text, a number, a boolean or a list of those, under a key without $."
            )
    if len(encoded := json.dumps(kept)) > MAX_METADATA_CHARS:
        raise CallerError(f"metadata: more than {MAX_METADATA_CHARS:,} characters. Put long values in the text.")
    return encoded


def _find(transaction: MemoryTransaction, id: str) -> MemoryEntry:
    """Find a memory by its id, or by an id that it had before its text was rewritten."""
    row = transaction.row(id.strip())
    while row and row.successor:
        row = transaction.row(row.successor)
    if row is None or row.text is None:
        raise CallerError(f"There is no memory with the id {id[:40]}. Find it with query, or list them with get.")
    return MemoryEntry.from_row(row)
