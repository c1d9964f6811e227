"""Metadata filters in Chroma's syntax, over all of an owner's memories at once."""

import math
import operator
from array import array
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from toolscore.common.ranking.arrays import Mask

from .._shared.errors import CallerError

_ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_OPERATORS = ["$eq", "$ne", *_ORDERS, "$in", "$nin"]


def is_scalar(value: object) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _key(value: Hashable) -> Hashable:
    return (value,) if isinstance(value, bool) else value  # or true would equal 1


class MetadataColumn:
    """The values that the memories have for one metadata key. A list counts once for each of its items."""

    def __init__(self) -> None:
        self._rows, self._codes = array("i"), array("i")
        self._numbers = array("d")  # by code
        self._known: dict[Hashable, int] = {}

    def add(self, row: int, value: Any) -> None:
        for each in value if isinstance(value, list) else [value]:
            if (code := self._known.setdefault(_key(each), len(self._known))) == len(self._numbers):
                self._numbers.append(each if type(each) in (int, float) and abs(each) < 1e308 else math.nan)
            self._rows.append(row)
            self._codes.append(code)

    def holding(self, values: list[Any], size: int) -> Mask:
        fits = np.zeros(len(self._known), np.bool_)
        fits[[code for each in values if (code := self._known.get(_key(each))) is not None]] = True
        return self._rows_of(fits, size)

    def ordered(self, compare: Callable[[Any, Any], Any], bound: str | float, size: int) -> Mask:
        if isinstance(bound, str):  # as for ISO dates
            fits = np.array([isinstance(each, str) and compare(each, bound) for each in self._known], np.bool_)
        else:
            fits = compare(np.array(self._numbers), bound)
        return self._rows_of(fits, size)

    def _rows_of(self, fits: Mask, size: int) -> Mask:
        mask = np.zeros(size, np.bool_)
        mask[np.array(self._rows, np.intp)[fits[np.array(self._codes, np.intp)]]] = True
        return mask


def matching(where: Any, columns: dict[str, MetadataColumn], size: int) -> Mask:
    """A mask of the rows that satisfy the `where` filter."""
    if not isinstance(where, dict) or not where:
        raise CallerError('where: expected a condition, as in {"year": {"$gte": 2020}}.')
    masks = []
    for key, wanted in where.items():
        if key in ("$and", "$or"):
            if not isinstance(wanted, list) or not wanted:
                raise CallerError(f'where: {key} takes a list of conditions, as in [{{"a": 1}}, {{"b": 2}}].')
            masks.append(
                (np.all if key == "$and" else np.any)([matching(each, columns, size) for each in wanted], axis=0)
            )
        elif key.startswith("$"):
            raise CallerError(f'where: expected a key, $and or $or, not {key}. Write {{"key": {{"$gt": 1}}}}.')
        else:
            tests = wanted if isinstance(wanted, dict) and wanted else {"$eq": wanted}
            masks += [_test(columns.get(key) or MetadataColumn(), name, value, size) for name, value in tests.items()]
    mask: Mask = np.all(masks, axis=0)
    return mask


def _test(column: MetadataColumn, name: str, value: Any, size: int) -> Mask:
    if name not in _OPERATORS:
        raise CallerError(f"where: there is no operator {name}. Known: {', '.join(_OPERATORS)}.")
    takes_list = name in ("$in", "$nin")
    if isinstance(value, list) != takes_list or not all(map(is_scalar, value if takes_list else [value])):
        raise CallerError(
            f"where: {name} takes {'a list' if takes_list else 'one text, number or boolean; for a list use $in'}."
        )
    if name in _ORDERS:
        return column.ordered(_ORDERS[name], value, size)
    mask = column.holding(value if takes_list else [value], size)
    return ~mask if name in ("$ne", "$nin") else mask
