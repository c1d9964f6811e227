"""One memory, as the tools return it."""

import json
from typing import Any, NamedTuple, Self

import sqlalchemy as sa


class MemoryEntry(NamedTuple):
    """One memory. Its fields are columns of the table, which explains them."""

    id: str
    collection: str
    text: str
    metadata: str
    sequence: int
    created_at: str | None
    updated_at: str | None

    @classmethod
    def from_row(cls, row: sa.Row[Any]) -> Self:
        # A replica of an earlier release, which was running when the format changed, stores no sequence.
        sequence = row.change if row.sequence is None else row.sequence
        return cls(row.id, row.collection, row.text, row.metadata, sequence, row.created_at, row.updated_at)

    def as_result(self, max_chars: int | None = None) -> dict[str, Any]:
        cut = {"text": self.text[:max_chars], "cut": True} if max_chars and len(self.text) > max_chars else {}
        return {
            "id": self.id,
            "collection": self.collection,
            "text": self.text,
            "metadata": json.loads(self.metadata),
            "createdAt": self.created_at,
            "updatedAt": self.updated_at,
            **cut,
        }
