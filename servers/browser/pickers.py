"""Filling a picker: a search box that stands in for a hidden `<select>`, as in Tom Select, Select2 and Choices."""

import json
import re
import time

from playwright.async_api import ElementHandle, Frame, Locator

from toolscore.common.text import shorten

from .._shared.errors import CallerError
from .fields import SEARCH_MILLISECONDS, Field, describe
from .tab import READY_MILLISECONDS, Tab

_OPTIONS = (
    ":is(.ts-dropdown, .select2-dropdown, .choices__list--dropdown) [role=option]:not([aria-disabled=true]):visible"
)
_NEW_ITEM = ".ts-dropdown .create:visible"
_FOCUS = """each => (each.tomselect?.focus_node ?? each.querySelector("input, textarea") ?? each).focus()"""


async def choose_in_picker(tab: Tab, box: Locator, values: list[str]) -> list[str]:
    """Make those the only chosen options, with the keys and clicks that a person would use. Returns their labels."""
    field = await describe(box)
    wanted = list(dict.fromkeys(_label(field, each) for each in values))
    if len(wanted) > 1 and not field.takes_many:
        raise CallerError("It takes only one option.")
    # A ref ends when the element's name changes, as it does when a picker drops its placeholder.
    handle = await box.element_handle(timeout=READY_MILLISECONDS)
    frame = await handle.owner_frame() or tab.page.main_frame
    keyboard = tab.page.keyboard

    async def chosen() -> list[str]:
        return _chosen(await describe(handle))

    async def clear_search() -> None:
        await handle.evaluate(_FOCUS)
        if await frame.evaluate("document.activeElement.value"):
            await keyboard.press("ControlOrMeta+a")
            await keyboard.press("Backspace")

    try:
        while (field.takes_many or not wanted) and not set(before := await chosen()) <= set(wanted):
            await clear_search()
            await keyboard.press("Backspace")  # which removes the last item
            if await chosen() == before:
                raise CallerError(f'"{shorten(before[-1], 100)}" could not be removed from it. Click it to remove it.')
        for label in wanted:
            if label not in await chosen():
                await clear_search()
                if not await _search_and_click(tab, frame, handle, label):
                    await clear_search()
                    holds = shorten(", ".join(await chosen()), 300) or "nothing"
                    raise CallerError(
                        f'It showed no option "{shorten(label, 100)}", and now holds {holds}. '
                        "Click it to see its options."
                    )
    finally:
        await frame.evaluate("document.activeElement?.blur()")  # an open list would cover the next field
    return wanted


async def _search_and_click(tab: Tab, frame: Frame, box: ElementHandle, label: str) -> bool:
    began = time.monotonic()
    await tab.page.keyboard.type(label)
    await tab.page.wait_for_timeout(SEARCH_MILLISECONDS)
    await tab.settle(began)
    whole_text = re.compile(rf"^\s*{re.escape(label)}\s*$", re.IGNORECASE)
    # A page can draw an option with more than its label.
    values = [each.value for each in (await describe(box)).options if whole_text.match(each.label)]
    by_value = [frame.locator(f"{_OPTIONS}[data-value={json.dumps(each, ensure_ascii=False)}]") for each in values]
    for found in (*by_value, frame.locator(_OPTIONS).filter(has_text=whole_text), frame.locator(_NEW_ITEM)):
        if await found.count():
            await found.first.click(timeout=READY_MILLISECONDS)
            return True
    return False


def _chosen(field: Field) -> list[str]:
    return field.value if isinstance(field.value, list) else []


def _label(field: Field, given: str) -> str:
    """A picker may fetch its options only as one types, so a text that is not known yet is taken for a label."""
    labels = [each.label for each in field.options]
    by_value = [each.label for each in field.options if each.value == given]
    by_letters = [each for each in labels if each.casefold() == given.strip().casefold()]
    return given if given in labels else [*by_value, *by_letters, given][0]
