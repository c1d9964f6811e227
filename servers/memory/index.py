"""One owner's memories, indexed in RAM."""

import json
import threading
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from toolscore.common.ranking.index import Floats, Mask, TextIndex
from toolscore.common.ranking.model import EmbeddingModel

from .filters import MetadataColumn, matching
from .selection import MemoryFilter
from .store import MemoryStore

BATCH = 32  # vectors in one transaction


class MemoryEntry(NamedTuple):
    """One memory. Its metadata is JSON text."""

    id: str
    collection: str
    text: str
    metadata: str

    def as_result(self, max_chars: int | None = None) -> dict[str, Any]:
        cut = {"text": self.text[:max_chars], "cut": True} if max_chars and len(self.text) > max_chars else {}
        return {**self._asdict(), "metadata": json.loads(self.metadata), **cut}


def as_bytes(vector: Floats) -> bytes:
    return vector.astype("<f4").tobytes()


class MemoryIndex:
    """A searchable copy of one owner's memories. Hold `lock` around `catch_up` and whatever is then read."""

    def __init__(self, store: MemoryStore, owner: str) -> None:
        self.lock = threading.Lock()
        self.backfill: threading.Thread | None = None
        self._store = store
        self._owner = owner
        self._change = 0
        self._clear()

    def catch_up(self) -> None:
        """Apply the changes that any process has stored since the last call."""
        if self.text_index.is_mostly_removed:
            self._clear()
        for stored in self._store.changes(self._owner, self._change):
            id, text, vector = stored.id, stored.text, stored.vector
            entry = MemoryEntry(id, stored.collection, text, stored.metadata)
            row = self._rows.get(id)
            if row is not None and self.entries[row] != entry:
                self.text_index.remove(self._rows.pop(id))
            if text is not None:
                row = self._rows[id] if id in self._rows else self._add(entry)
                if vector:
                    self.text_index.set_vector(row, np.frombuffer(vector, "<f4"))
            self._change = stored.change

    def matching_rows(self, selection: MemoryFilter) -> Mask:
        mask = self.text_index.alive.copy()
        size = self.text_index.size
        if selection.collection:
            mask &= self._collections.holding([selection.collection], size)
        if selection.where:
            mask &= matching(selection.where, self._columns, size)
        if selection.contains:
            mask &= np.array([selection.contains in text for text in self._texts], np.bool_)
        return mask

    def start_backfill(self, model: EmbeddingModel) -> None:
        """Start embedding the memories that were added while there was no model."""
        if not (self.backfill and self.backfill.is_alive()) and self.text_index.rows_without_vectors():
            self.backfill = threading.Thread(target=self._run_backfill, args=(model,), name="vectors", daemon=True)
            self.backfill.start()

    def _run_backfill(self, model: EmbeddingModel) -> None:
        while True:
            with self.lock:
                self.catch_up()
                batch = [self.entries[row] for row in self.text_index.rows_without_vectors()[-BATCH:]]
            if not batch:
                return
            vectors = {each.id: as_bytes(model.embed(each.text)) for each in batch}
            with self._store.writing(self._owner) as transaction:
                for id, vector in vectors.items():
                    if (row := transaction.row(id)) and row.text is not None:
                        transaction.set(id, vector=vector)

    def _add(self, entry: MemoryEntry) -> int:
        row = self._rows[entry.id] = self.text_index.add((entry.text, 1))
        self.entries.append(entry)
        self._texts.append(entry.text)
        self._collections.add(row, entry.collection)
        for key, value in json.loads(entry.metadata).items():
            self._columns[key].add(row, value)
        return row

    def _clear(self) -> None:
        self.text_index = TextIndex()
        self.entries: list[MemoryEntry] = []
        self._texts: list[str] = []
        self._rows: dict[str, int] = {}
        self._collections = MetadataColumn()
        self._columns: dict[str, MetadataColumn] = defaultdict(MetadataColumn)
        self._change = 0
