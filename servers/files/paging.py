"""The results of `list`, `glob` and `grep`: a page of them for a model, and all of them for a cell."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from toolscore.common.result_fields import MAX_FIELD_CHARS, Fields, with_fields

from .._shared.tree_walk import DEADLINE_SECONDS

MAX_RESULTS = 200
RESULT_CHARS = 20_000
_PAST_DEADLINE = f"Stopped at the deadline of {DEADLINE_SECONDS:g} s: use a simpler pattern or a narrower path"


class Result(NamedTuple):
    """One result, as a line for a model and as a value for a cell. A line of context has no value."""

    line: str
    value: object = None
    size: int = 0  # of the value, if that is larger than the line


def page(results: Iterator[Result], offset: int, nothing: str, notes: Callable[[], list[str]], field: str = "") -> str:
    """Join one page of `results`, and say what was left out.

    `nothing` is the text for no results. With a `field`, all the results are also kept under that name.
    """
    offset = max(offset, 0)
    shown: list[str] = []
    values: list[object] = []
    shown_size = whole_size = 0
    has_more = False
    ending, why_not_whole = [], ""
    try:
        for result in itertools.islice(results, offset, None):
            has_more = has_more or (bool(shown) and _is_full(len(shown), shown_size + len(result.line)))
            if not has_more:
                shown.append(result.line)
                shown_size += len(result.line)
            elif not field:
                break
            if result.value is not None:
                values.append(result.value)
                whole_size += max(len(result.line), result.size) + 30  # with its share of the JSON
            if has_more and whole_size > MAX_FIELD_CHARS:
                break
    except TimeoutError:
        ending, why_not_whole = [f"[{_PAST_DEADLINE}]"], f"{_PAST_DEADLINE}."
    if has_more:
        ending = [f"[There is more: go on with offset={offset + len(shown)}, or narrow it]"]
    text = "\n".join([*([*shown, *ending] or [nothing]), *notes()])
    if not field:
        return text
    if whole_size > MAX_FIELD_CHARS:
        why_not_whole = f"The results have more than {MAX_FIELD_CHARS:,} characters. Narrow the search."
    fields = Fields(missing={field: why_not_whole}) if why_not_whole else Fields({field: values})
    fields.is_text_cut = has_more
    return with_fields(text, fields)


def _is_full(lines: int, characters: int) -> bool:
    return lines >= MAX_RESULTS or characters > RESULT_CHARS
