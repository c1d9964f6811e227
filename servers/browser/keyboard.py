"""Pressing keys, by the names that people give them."""

import contextlib
import re
from collections.abc import AsyncIterator, Sequence
from typing import Literal, TypeAlias, cast

from playwright.async_api import Error, Page

from .._shared.errors import CallerError

Modifier: TypeAlias = Literal["Alt", "Control", "ControlOrMeta", "Meta", "Shift"]

_MODIFIERS = ("Alt", "Control", "ControlOrMeta", "Meta", "Shift")
_NAMED_KEYS = (
    *("Enter", "Tab", "Escape", "Space", "Backspace", "Delete", "Insert", "Home", "End", "PageUp", "PageDown"),
    *("ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight", "ContextMenu", "CapsLock"),
    *(f"F{number}" for number in range(1, 13)),
)
_SPELLINGS = {
    **{each.lower(): each for each in (*_MODIFIERS, *_NAMED_KEYS)},
    **{each.lower(): f"Arrow{each}" for each in ("Up", "Down", "Left", "Right")},
    **dict.fromkeys(("cmd", "command", "mod"), "ControlOrMeta"),  # a page expects Control, except on a Mac
    **dict.fromkeys(("win", "super"), "Meta"),
    "ctrl": "Control",
    "option": "Alt",
    "esc": "Escape",
    "return": "Enter",
    "del": "Delete",
    "pgup": "PageUp",
    "pgdn": "PageDown",
    "plus": "+",
}


def read_modifiers(given: Sequence[str] | str | None) -> list[Modifier]:
    names = re.findall(r"[^\s+,]+", given if isinstance(given, str) else " ".join(given or ()))
    for name in names:
        if _key(name) not in _MODIFIERS:
            raise CallerError(f'"{name[:40]}" is not a modifier. Use Shift, Control, Alt or Meta.')
    return [cast(Modifier, _key(name)) for name in names]


@contextlib.asynccontextmanager
async def holding(page: Page, keys: Sequence[str]) -> AsyncIterator[None]:
    """Hold keys down. They are released whatever happens, or they would change every later action."""
    held: list[str] = []
    try:
        for key in keys:
            await page.keyboard.down(key)
            held.append(key)
        yield
    finally:
        for key in reversed(held):
            with contextlib.suppress(Error):  # the key may have closed the page
                await page.keyboard.up(key)


async def press(page: Page, given: str) -> None:
    """Press a key or a combination, or several with spaces between them."""
    combinations = [given] if len(given) < 2 or given.endswith("+ ") else given.replace(" + ", "+").split()
    for index, combination in enumerate(combinations):
        *held, last = map(_key, re.split(r"(?<=[^+])\+", combination))
        try:
            async with holding(page, held):
                is_on_keyboard = last.isascii() or len(last) > 1
                await (page.keyboard.press(last) if is_on_keyboard else page.keyboard.type(last))
        except Error as error:
            if "Unknown key" not in error.message:
                raise
            pressed = f"Only {' '.join(combinations[:index])} was pressed. " if index else ""
            raise CallerError(
                f'{pressed}"{combination[:40]}" is not a key. Use names such as Enter, PageDown or Control+a, '
                "or use type for text."
            ) from None


def _key(name: str) -> str:
    return _SPELLINGS.get(name.lower().replace("_", ""), name)
