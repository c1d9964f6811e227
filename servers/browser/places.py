"""Reading where the caller wants the mouse: an element, a point, or a point of an element."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

from toolscore.common.text import shorten

from .._shared.errors import CallerError

Point: TypeAlias = tuple[float, float]

MAX_PATH_POINTS = 200
_NUMBER = r"(-?\d+(?:\.\d+)?)(?:px)?"
_POINT = re.compile(
    rf"(?:\[?(e\d+)]?[\s@:,]+)?[(\[{{]?\s*(?:x\s*[=:]\s*)?{_NUMBER}[\s,;x]+(?:y\s*[=:]\s*)?{_NUMBER}\s*[)\]}}]?"
)


@dataclass(frozen=True)
class Place:
    """With both a ref and a point, the point is measured from the element's top left corner."""

    ref: str = ""
    point: Point | None = None


def place_of(ref: str, x: float | None, y: float | None) -> Place:
    if x is not None and y is not None:
        return Place(ref, (x, y))
    if x is not None or y is not None:
        raise CallerError("A point needs both x and y.")
    if not ref:
        raise CallerError("Give a ref, or the x and y of a point in the last screenshot.")
    return read_place(ref)


def read_place(given: object) -> Place:
    match _decoded(given):
        case str(text) if found := _POINT.fullmatch(text.strip()):
            return Place(found[1] or "", (float(found[2]), float(found[3])))
        case str(ref) if ref.strip():
            return Place(ref)
        case [x, y] if point := _point(x, y):
            return Place("", point)
        case [str(ref), x, y] if point := _point(x, y):
            return Place(ref, point)
        case {"x": x, "y": y, **rest} if (point := _point(x, y)) and rest.keys() <= {"ref"}:
            return Place(str(rest.get("ref") or ""), point)
        case {"ref": str(ref), **rest} if ref and all(each is None for each in rest.values()):
            return Place(ref)
    raise CallerError(
        f'{shorten(json.dumps(given), 100)} is not a place. Give a ref such as "e12", a point such as [100, 200], '
        'or a point of an element such as {"ref": "e12", "x": 10, "y": 20}.'
    )


def read_path(given: object) -> list[Place]:
    """One place, or a list of places to pass through."""
    given = _decoded(given)
    if not isinstance(given, list) or not given or _is_number(given[-1]):
        return [read_place(given)]
    if len(given) > MAX_PATH_POINTS:
        raise CallerError(f"A drag can pass through {MAX_PATH_POINTS} places at most. Use several.")
    return [read_place(each) for each in given]


def _decoded(given: object) -> object:
    """Models often put JSON in a string."""
    if isinstance(given, str) and given.lstrip().startswith(("[", "{")):
        try:
            return json.loads(given)
        except ValueError:
            pass
    return given


def _point(x: Any, y: Any) -> Point | None:
    return (float(x), float(y)) if _is_number(x) and _is_number(y) else None


def _is_number(value: Any) -> bool:
    try:
        return not isinstance(value, bool) and math.isfinite(float(value))
    except (TypeError, ValueError, OverflowError):
        return False
