"""A rule in a server's `outcomes`, which overrules how its results are judged."""

import math
import re
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator

from toolscore.manifest.schema.section import NonEmpty, Section

if TYPE_CHECKING:
    import regex

MAX_REPEATS = 10_000
_COUNT = re.compile(r"(\)?)\{(\d{1,20})")


def _compile(written: str) -> "regex.Pattern[str]":
    import regex  # unlike `re`, it can give up on a search; few manifests need it

    try:
        return regex.compile(written, regex.MULTILINE)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"Is not a regular expression: {error}. Put \\\\ before a sign that is plain text.") from None


def _checked(written: str) -> str:
    # Compiling writes out every counted repeat, so counts within counts could take all the memory.
    counts = [(bool(closes_group), max(int(count), 1)) for closes_group, count in _COUNT.findall(written)]
    of_groups = math.prod(count for is_group, count in counts if is_group)
    if of_groups * max((count for is_group, count in counts if not is_group), default=1) > MAX_REPEATS:
        raise ValueError(f"Its counts repeat something more than {MAX_REPEATS} times. Use + in place of a count.")
    _compile(written)
    return written


class OutcomeRule(Section):
    """Gives an outcome to every answer whose text matches a regular expression."""

    match: Annotated[NonEmpty, AfterValidator(_checked)]
    outcome: Literal["ok", "caller_error", "bad_arguments", "tool_error", "server_fault"]
    tool: NonEmpty | None = None  # as its server names it; without this, the rule is for every tool

    @cached_property
    def pattern(self) -> "regex.Pattern[str]":
        return _compile(self.match)
