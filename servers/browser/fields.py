"""Giving one field of a form its value."""

import contextlib
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec
from playwright.async_api import ElementHandle, Error, Locator, TimeoutError

from toolscore.common.text import file_size, shorten

from .._shared.errors import CallerError, path_within
from .page_scripts import DESCRIBE_FIELD
from .tab import READY_MILLISECONDS, Tab

Value: TypeAlias = str | bool | list[str]

MAX_SLIDER_STEPS = 500
SEARCH_MILLISECONDS = 400  # a search box waits for a pause in the typing
READ_ONLY = "It is read-only. If it opens a calendar or a list, click it, and then click your choice there."
_CHOICES = "[type=radio], [type=checkbox], :is([role=radio], [role=checkbox], [role=option]):not(label)"
_INDEX_OF_RADIO = """(element, wanted) => {
  const radio = element.control ?? element;
  const names = each => [each.labels[0]?.innerText, each.ariaLabel, each.value];
  return [...document.querySelectorAll("input[type=radio]")].findIndex(each =>
    each.name && each.name === radio.name && each.form === radio.form
    && names(each).some(name => name?.trim().toLowerCase() === wanted));
}"""
_BOX_OR_LABEL = """box => {
  box.scrollIntoViewIfNeeded();
  const {x, y, width, height} = box.getBoundingClientRect();
  const isOnTop = box.contains(box.getRootNode().elementFromPoint(x + width / 2, y + height / 2));
  return isOnTop ? box : [...box.labels ?? []].find(each => each.offsetWidth > 1) ?? box;
}"""
_FITS_FORMAT = """(_, [type, value]) => type === "range" ? !isNaN(value)
  : type === "color" ? /^#[0-9a-f]{6}$/i.test(value)
  : Boolean(Object.assign(document.createElement("input"), {type, value}).value)"""
_EXAMPLES = {
    "date": "2026-12-31",
    "time": "15:30",
    "datetime-local": "2026-12-31T15:30",
    "month": "2026-12",
    "week": "2026-W52",
    "color": "#ff8800",
}
_TICKED = dict.fromkeys(("true", "yes", "on", "checked", "check", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "unchecked", "uncheck", "0", ""), False
)


class Option(msgspec.Struct):
    """One of the choices in a list or a group."""

    label: str
    value: str
    index: int


class Field(msgspec.Struct):
    """What a field is, and what it holds.

    A `dropdown` is a list that the page draws itself. A `picker` is a search box that stands in for a `<select>`.
    """

    kind: Literal[
        "text", "editor", "select", "dropdown", "picker", "checkbox", "radio", "group", "slider", "file", "other"
    ]
    value: Value
    format: str  # the type of an input that takes only certain text, such as "date"
    takes_many: bool
    has_suggestions: bool
    text_around: str  # a box with suggestions, where it may show the one that was chosen
    is_secret: bool
    is_disabled: bool
    is_read_only: bool
    options: list[Option]


async def describe(element: Locator | ElementHandle) -> Field:
    return msgspec.convert(await element.evaluate(DESCRIBE_FIELD), Field)


async def type_into(element: Locator, text: str) -> None:
    described = await describe(element)
    if described.is_read_only:
        raise CallerError(f"Nothing was typed. {READ_ONLY}")
    kind = described.format
    if kind and text and not await element.evaluate(_FITS_FORMAT, [kind, text]):
        raise CallerError(f"Nothing was typed: a {kind} field takes text such as {_EXAMPLES.get(kind, '42.5')}.")
    try:
        await element.fill(text, timeout=READY_MILLISECONDS)
    except Error as error:
        if "Malformed value" not in error.message:
            raise
        # The browser has put the nearest value that it allows, and Playwright then sent no events.
        for event in ("input", "change"):
            await element.dispatch_event(event)


async def select(element: Locator, values: list[str]) -> list[str]:
    """Returns the labels of the options that were chosen."""
    described = await describe(element)
    if described.kind != "select":
        raise CallerError("That is not a <select>. Use fill, or click it and then click the option.")
    chosen = _find_options(described, values)
    await element.select_option(index=[each.index for each in chosen], timeout=READY_MILLISECONDS)
    return [each.label for each in chosen]


async def set_checked(element: Locator, wanted: bool) -> None:
    described = await describe(element)
    if described.value == wanted:
        return
    if described.kind == "radio" and not wanted:
        raise CallerError("A radio button cannot be turned off. Choose another one in its group.")
    # A styled box is often hidden, or lies under its label.
    clickable = await element.evaluate_handle(_BOX_OR_LABEL, timeout=READY_MILLISECONDS)
    await (clickable.as_element() or element).click(timeout=READY_MILLISECONDS)


async def choose_in_group(group: Locator, values: list[str]) -> list[str]:
    """Tick those of a group's radio buttons or check boxes, and no others. Returns their labels."""
    described = await describe(group)
    chosen = _find_options(described, values)
    for option in described.options:
        if described.takes_many or option in chosen:
            await set_checked(group.locator(_CHOICES).nth(option.index), option in chosen)
    return [each.label for each in chosen]


async def find_radio(radio: Locator, wanted: str) -> Locator | None:
    """The button with that label or value, in the same group as `radio`."""
    index = await radio.evaluate(_INDEX_OF_RADIO, wanted.strip().lower(), timeout=READY_MILLISECONDS)
    return None if index < 0 else radio.locator("xpath=ancestor::html//input[@type='radio']").nth(index)


async def choose_in_dropdown(tab: Tab, element: Locator, wanted: str) -> None:
    """Open a list that the page draws itself, and click the option. If it is not there, try the list's search box."""
    began = time.monotonic()
    await element.click(timeout=READY_MILLISECONDS)
    if await click_option(tab, wanted, began):
        return
    if await tab.page.evaluate("document.activeElement.matches('[role=searchbox], [role=combobox]:read-write')"):
        await tab.page.keyboard.type(wanted)
        await tab.page.wait_for_timeout(SEARCH_MILLISECONDS)
        if await click_option(tab, wanted, began):
            return
    await tab.page.keyboard.press("Escape")
    raise CallerError(f'It showed no option "{shorten(wanted, 100)}". Click it to see its options.')


async def click_option(tab: Tab, label: str, since: float) -> bool:
    await tab.settle(since)
    await tab.refresh()
    # A list that has just opened is usually last in the page. An <option> belongs to some other field.
    for option in reversed(tab.elements_named(label, ("option", "menuitem", "menuitemradio"))):
        if await option.evaluate("each => each.localName !== 'option'", timeout=READY_MILLISECONDS):
            await option.click(timeout=READY_MILLISECONDS)
            return True
    return False


async def move_slider(element: Locator, text: str) -> None:
    """Move a slider that the page draws itself, with the arrow keys, as near to the number as it goes."""
    try:
        wanted, at = float(text), float(str((await describe(element)).value))
    except ValueError:
        raise CallerError("A slider takes a number, and must show one. Otherwise use drag.") from None
    direction = math.copysign(1, wanted - at)
    is_upright = await element.get_attribute("aria-orientation") == "vertical"
    keys = ("ArrowUp", "ArrowDown") if is_upright else ("ArrowRight", "ArrowLeft")
    await element.focus(timeout=READY_MILLISECONDS)
    for _ in range(MAX_SLIDER_STEPS):
        if (wanted - at) * direction <= 0:
            return
        await element.page.keyboard.press(keys[direction < 0])
        before, at = at, float(await element.get_attribute("aria-valuenow") or at)
        if at == before:
            return


async def upload(tab: Tab, element: Locator, roots: Sequence[Path], names: list[str]) -> str:
    """Returns a sentence that names the files."""
    paths = [path_within(roots, each) for each in names]
    if absent := [name for name, path in zip(names, paths, strict=True) if not path.is_file()]:
        raise CallerError(f"There is no file {absent[0]} in the workspace.")
    listed = ", ".join(f"{each.name} ({file_size(each.stat().st_size)})" for each in paths)
    described = await describe(element)
    if described.kind == "file":
        if described.is_disabled:
            raise CallerError("Nothing was attached: the field is disabled.")
        _check_count(paths, described.takes_many)
        control = (await element.evaluate_handle("each => each.control ?? each")).as_element()
        await (control or element).set_input_files(paths)
        return f"Attached {listed}." if paths else "Removed the field's files."
    try:
        with tab.expecting_file_chooser():
            async with element.page.expect_file_chooser(timeout=2 * READY_MILLISECONDS) as opened:
                await element.click(timeout=READY_MILLISECONDS)
    except TimeoutError:
        with contextlib.suppress(Error):  # the element does not take a drop either
            await element.drop({"files": paths}, timeout=READY_MILLISECONDS)
            return f"Dropped {listed} on it."
        raise CallerError(
            "Clicking that opened no file chooser. Use the ref of the file field or its button."
        ) from None
    chooser = await opened.value
    _check_count(paths, chooser.is_multiple())
    await chooser.set_files(paths)
    return f"Attached {listed}."


def as_ticked(value: Value) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, list) or (ticked := _TICKED.get(value.strip().lower())) is None:
        raise CallerError("It takes true or false.")
    return ticked


def _check_count(paths: list[Path], takes_many: bool) -> None:
    if len(paths) > 1 and not takes_many:
        raise CallerError("Nothing was attached: the field takes only one file.")


def _find_options(described: Field, values: list[str]) -> list[Option]:
    """By label, else by value, else by label in any case."""
    chosen = []
    for value in values:
        found = (
            [each for each in described.options if each.label == value]
            or [each for each in described.options if each.value == value]
            or [each for each in described.options if each.label.casefold() == value.strip().casefold()]
        )
        if not found:
            names = shorten(" | ".join(each.label for each in described.options), 2000)
            raise CallerError(f'It has no option "{shorten(value, 100)}" that can be chosen. It has: {names}')
        chosen.append(found[0])
    if len(chosen) > 1 and not described.takes_many:
        raise CallerError("It takes only one option.")
    return chosen
