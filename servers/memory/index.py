"""One owner's memories, indexed in RAM."""

import json
import threading
from collections import defaultdict
from typing import Any

import numpy as np

from toolscore.common.ranking.arrays import Mask
from toolscore.common.ranking.embedding.model import DEFAULT_ID, EmbeddingModel
from toolscore.common.ranking.index import TextIndex

from .entry import MemoryEntry
from .filters import MetadataColumn, matching
from .selection import MemoryFilter
from .store import MemoryStore

BATCH = 32  # vectors in one transaction


def vector_columns(model: EmbeddingModel, text: str) -> dict[str, Any]:
    """A text's vector, and the model that made it. They are always stored together."""
    vector = model.embed_text(text).vector.astype("<f4").tobytes()
    return {"vector": vector, "model": None if model.id == DEFAULT_ID else model.id}


class MemoryIndex:
    """A searchable copy of one owner's memories. Hold `lock` around `catch_up` and whatever is then read.

    It takes only the vectors that its own model made. To it, a memory with another model's vector has none yet.
    """

    def __init__(self, store: MemoryStore, owner: str, model: EmbeddingModel) -> None:
        self.lock = threading.Lock()
        self._store = store
        self._owner = owner
        self._model = model
        self._backfill: threading.Thread | None = None
        self._change = 0
        self._clear()

    def catch_up(self) -> None:
        """Apply the changes that any process has stored since the last call."""
        if self.text_index.is_mostly_removed or self._model_id != self._model.id:
            self._clear()
        for stored in self._store.changes(self._owner, self._change):
            entry = MemoryEntry.from_row(stored)
            row = self.rows.get(entry.id)
            if row is not None and self.entries[row] != entry:
                self.text_index.remove(self.rows.pop(entry.id))
            if stored.text is not None:
                row = self.rows[entry.id] if entry.id in self.rows else self._add(entry)
                is_ours = (stored.model or DEFAULT_ID) == self._model_id
                if is_ours and len(stored.vector or b"") == 4 * self._model.dimensions:
                    self.text_index.set_vector(row, np.frombuffer(stored.vector, "<f4"))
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

    def start_backfill(self) -> threading.Thread | None:
        """Start embedding the memories that lack a vector of this model. Returns the thread if it is a new one."""
        if (self._backfill and self._backfill.is_alive()) or not self.text_index.rows_without_vectors():
            return None
        self._backfill = threading.Thread(target=self._run_backfill, name="vectors", daemon=True)
        self._backfill.start()
        return self._backfill

    def _run_backfill(self) -> None:
        """Each batch is a transaction, so after a crash the work goes on from where it was."""
        while True:
            with self.lock:
                self.catch_up()
                batch = [self.entries[row] for row in self.text_index.rows_without_vectors()[-BATCH:]]
            if not batch:
                return
            vectors = {each.id: vector_columns(self._model, each.text) for each in batch}
            with self._store.writing(self._owner) as transaction:
                for id, columns in vectors.items():
                    if (row := transaction.row(id)) and row.text is not None:
                        transaction.set(id, **columns)

    def _add(self, entry: MemoryEntry) -> int:
        row = self.rows[entry.id] = self.text_index.add((entry.text, 1))
        self.entries.append(entry)
        self._texts.append(entry.text)
        self._collections.add(row, entry.collection)
        for key, value in json.loads(entry.metadata).items():
            self._columns[key].add(row, value)
        return row

    def _clear(self) -> None:
        self._model_id = self._model.id
        self.text_index = TextIndex()
        self.entries: list[MemoryEntry] = []
        self._texts: list[str] = []
        self.rows: dict[str, int] = {}  # by id
        self._collections = MetadataColumn()
        self._columns: dict[str, MetadataColumn] = defaultdict(MetadataColumn)
        self._change = 0
