"""The refs by which the model names elements."""

import re
from collections.abc import Iterator


class Refs:
    """Gives a ref to each element of a tab's outline, and keeps it for as long as the element stays.

    Playwright counts its refs from 1 in each document, so an old one would come to mean another element. Ours never do.
    """

    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers
        self._ours: dict[tuple[object, str], str] = {}  # by the document and Playwright's ref
        self._earlier: dict[tuple[object, str], str] = {}

    @staticmethod
    def is_ref(given: str) -> bool:
        return bool(re.fullmatch(r"e\d+", _bare(given)))

    def begin_outline(self) -> None:
        """An element keeps its ref only if the outline that follows names it."""
        self._earlier, self._ours = self._ours, {}

    def name(self, document: object, playwright_ref: str) -> str:
        key = document, playwright_ref
        if key not in self._ours:
            self._ours[key] = self._earlier.get(key) or f"e{next(self._numbers)}"
        return self._ours[key]

    def to_playwright(self, given: str) -> str | None:
        wanted = _bare(given)
        return next((playwright_ref for (_, playwright_ref), ours in self._ours.items() if ours == wanted), None)

    def rename(self, new_names: dict[str, str]) -> bool:
        """Give elements the refs that their twins had on an earlier page, unless two would then share one."""
        renamed = {key: new_names.get(ours, ours) for key, ours in self._ours.items()}
        if len(set(renamed.values())) < len(renamed):
            return False
        self._ours = renamed
        return True


def _bare(given: str) -> str:
    return given.strip("[] ").removeprefix("ref=")
