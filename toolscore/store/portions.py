"""Reading many rows a few at a time, so that a list of any length takes little memory."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

K = TypeVar("K")

_ROWS_AT_ONCE = 200
_BYTES_AT_ONCE = 512 * 1024


def portions(
    sizes: Iterable[tuple[K, int]], rows: int = _ROWS_AT_ONCE, size: int = _BYTES_AT_ONCE
) -> Iterator[list[K]]:
    """Group the keys of rows, given with their sizes in bytes. A portion ends with the row that fills it."""
    keys: list[K] = []
    total = 0
    for key, row_size in sizes:
        keys.append(key)
        total += row_size
        if len(keys) == rows or total >= size:
            yield keys
            keys, total = [], 0
    if keys:
        yield keys
