"""Filling a whole form, and reporting on each of its fields."""

import contextlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playwright.async_api import ElementHandle, Error, Locator, TimeoutError

from toolscore.common.text import shorten

from .._shared.errors import CallerError
from . import fields
from .fields import Field, Value
from .formatting import is_same_but_for_format
from .obstacles import find_obstacle
from .pickers import choose_in_picker
from .tab import READY_MILLISECONDS, Tab

MAX_FIELDS = 100
_NAME_KEYS = ("ref", "target", "field", "label", "name", "element")
_VALUE_KEYS = ("value", "values", "text", "checked", "paths", "files", "path", "option", "options")
_SUBMIT_BUTTON = """field => [...(field.closest("form") ?? field.form)?.elements ?? []]
  .find(each => each.type === "submit" && each.checkVisibility())"""


@dataclass
class Entry:
    """One field that the caller asked for, by its ref or label, and what became of it."""

    name: str
    value: Value
    element: ElementHandle | None = None  # once it is filled
    expected: Value = ""
    failure: str = ""
    change: str = ""
    is_different: bool = False  # whether the change is more than formatting
    is_unchecked: bool = False


def read_entries(given: dict[str, Any] | list[Any]) -> list[Entry]:
    """Accepts an object of names and values, or a list of objects or pairs."""
    is_one_entry = isinstance(given, dict) and "ref" in given and not given.keys().isdisjoint(_VALUE_KEYS)
    items = given if isinstance(given, list) else [given] if is_one_entry else list(given.items())
    pairs = [pair for each in items for pair in _pairs(each)]
    if not 0 < len(pairs) <= MAX_FIELDS:
        raise CallerError(f'Give from 1 to {MAX_FIELDS} fields, as in {{"e5": "Ada", "e6": true}}.')
    return [Entry(name, _value(name, value)) for name, value in pairs]


def _pairs(item: object) -> list[tuple[str, object]]:
    match item:
        case [str(name), value]:
            return [(name, value)]
        case dict():
            label = next((item[key] for key in _NAME_KEYS if item.get(key)), None)
            values = [item[key] for key in _VALUE_KEYS if key in item]
            if isinstance(label, str) and values:
                return [(label, next((each for each in values if each is not None), None))]
            if item and not values and "ref" not in item:
                return list(item.items())
    raise CallerError('Nothing was filled: each field needs a ref and a value, as in {"e5": "Ada", "e6": true}.')


def _value(name: str, given: object) -> Value:
    match given:
        case None:
            return ""
        case bool() | str():
            return given
        case int() | float():
            return str(given).removesuffix(".0")
        case list() if all(isinstance(each, str | int | float) for each in given):
            return [str(each) for each in given]
        case {"value": value}:
            return _value(name, value)
    raise CallerError(f"Nothing was filled: the value of {name} must be text, a number, true, false or a list.")


class Form:
    """Fills fields in order. A field that cannot be filled does not stop the others."""

    def __init__(self, tab: Tab, roots: Sequence[Path], entries: list[Entry]) -> None:
        self._tab = tab
        self._roots = roots
        self._entries = entries
        self._began = time.monotonic()

    @property
    def is_complete(self) -> bool:
        """Whether every field was filled, and none is known to hold another value."""
        return all(each.element and not each.is_different for each in self._entries)

    @property
    def is_as_asked(self) -> bool:
        return self.is_complete and not any(each.is_unchecked for each in self._entries)

    async def fill(self, on_progress: Callable[[str], None]) -> None:
        """`on_progress` gets the report so far, for the case that a dialog or the time limit ends the work."""
        await self._tab.refresh()
        document = self._tab.document
        for entry in self._entries:
            on_progress(self.report(stopped_at=entry))
            await self._try(entry, document)
            if entry.failure and any(each.element for each in self._entries):
                # An earlier field may yet bring this one, or its options.
                await self._tab.settle(self._began)
                await self._tab.refresh()
                await self._try(entry, document)
        on_progress(self.report())
        if last := self._last_filled():
            with contextlib.suppress(Error):
                await last.evaluate("each => each.blur()")  # which is when many pages check or reformat a value
        await self._tab.settle(self._began)
        for entry in self._entries:
            await self._check(entry)

    async def submit(self) -> None:
        """Click the form's first submit button, as Enter would. Without one, press Enter."""
        last = self._last_filled()
        assert last
        if button := (await last.evaluate_handle(_SUBMIT_BUTTON)).as_element():
            await button.click(timeout=READY_MILLISECONDS)
        else:
            await last.press("Enter", timeout=READY_MILLISECONDS)

    def report(self, stopped_at: Entry | None = None) -> str:
        filled = [each.name for each in self._entries if each.element]
        untried = [each.name for each in self._entries if not (each.element or each.failure or each is stopped_at)]
        return "\n".join(
            [
                f"Filled {', '.join(filled) or 'nothing'}.",
                *(f"{each.name}: {each.change}" for each in self._entries if each.change),
                *(f"Not filled: {each.name}. {each.failure}" for each in self._entries if each.failure),
                *([f"Stopped while filling {stopped_at.name}, which may have its value."] if stopped_at else []),
                *([f"Not filled: {', '.join(untried)}."] if untried else []),
            ]
        )

    def _last_filled(self) -> ElementHandle | None:
        return next((each.element for each in reversed(self._entries) if each.element), None)

    async def _try(self, entry: Entry, document: object) -> None:
        entry.failure = ""
        try:
            if self._tab.document != document:
                raise CallerError("An earlier field led to another page.")
            element = self._tab.field(entry.name)
            if not await element.count():
                raise CallerError("It is no longer on the page.")
            is_radio = (await fields.describe(element)).kind == "radio"
            if is_radio and isinstance(entry.value, str) and (radio := await fields.find_radio(element, entry.value)):
                element, entry.value = radio, True
            handle = await element.element_handle(timeout=READY_MILLISECONDS)
            entry.expected = await self._set(element, entry.value)
            entry.element = handle
        except CallerError as error:
            entry.failure = str(error)
        except TimeoutError as error:
            entry.failure = f"It could not be used: {find_obstacle(error) or 'the page did not respond'}."
        except Error as error:
            if self._tab.page.is_closed():
                raise
            entry.failure = shorten(error.message.partition("\n")[0].rpartition("Error: ")[2], 200)

    async def _set(self, element: Locator, value: Value) -> Value:
        """Returns what the field should then hold."""
        field = await fields.describe(element)
        if field.is_disabled or field.is_read_only:
            raise CallerError("It is disabled." if field.is_disabled else fields.READ_ONLY)
        match field.kind:
            case "checkbox" | "radio":
                await fields.set_checked(element, ticked := fields.as_ticked(value))
                return ticked
            case "select":
                return await fields.select(element, _as_list(value, keep_empty=not field.takes_many))
            case "picker":
                return await choose_in_picker(self._tab, element, _as_list(value))
            case "group":
                return await fields.choose_in_group(element, _as_list(value))
            case "file":
                self._tab.announce(await fields.upload(self._tab, element, self._roots, _as_list(value)))
                return value
            case "other":
                raise CallerError("It is not a field. Use click for a button, or upload for one that asks for files.")
        return await self._set_text(element, field, _as_text(value))

    async def _set_text(self, element: Locator, field: Field, text: str) -> str:
        began = time.monotonic()
        if field.kind == "slider":
            await fields.move_slider(element, text)
        elif field.kind == "dropdown":
            await fields.choose_in_dropdown(self._tab, element, text)
        else:
            await fields.type_into(element, text)
            await element.page.keyboard.press("Shift")  # some pages wait for a key
            if field.has_suggestions and text:
                await fields.click_option(self._tab, text, began)
        return text

    async def _check(self, entry: Entry) -> None:
        """Compare what the field holds in the end with what it was given."""
        if not entry.element:
            return
        try:
            if not await entry.element.evaluate("each => each.isConnected"):
                entry.change = "the page then replaced the field, so its value was not checked."
                entry.is_unchecked = True
                return
            field = await fields.describe(entry.element)
        except Error:  # the field has led to another page, which the result shows
            return
        if _holds(field, entry.expected):
            return
        shown = "another value" if field.is_secret else shorten(json.dumps(field.value, ensure_ascii=False), 300)
        entry.is_different = not _is_reformatted(field, entry.expected)
        entry.change = f"the page {'changed it to' if entry.is_different else 'reformatted it as'} {shown}."


def _is_reformatted(field: Field, expected: Value) -> bool:
    if field.is_secret or not (isinstance(field.value, str) and isinstance(expected, str)):
        return False
    return is_same_but_for_format(expected, field.value)


def _holds(field: Field, expected: Value) -> bool:
    actual = field.value
    if field.kind == "file":  # a page often empties the field once it has taken the files
        return True
    if isinstance(actual, list) and isinstance(expected, list):
        if field.kind == "picker":  # the label of an option that it had to fetch was not known beforehand
            return {each.casefold() for each in actual} == {each.casefold() for each in expected}
        return set(actual) == set(expected)
    if not (isinstance(actual, str) and isinstance(expected, str)):
        return actual == expected
    if field.kind == "dropdown":
        return expected.casefold() in actual.casefold()
    if field.has_suggestions and expected and not actual:  # it has emptied the box, and shows the choice beside it
        return expected.casefold() in field.text_around.casefold().splitlines()
    if field.kind == "editor":
        return actual.split() == expected.split()
    if field.kind == "slider":
        with contextlib.suppress(ValueError):
            return float(actual) == float(expected)
    return actual == expected.replace("\r\n", "\n")


def _as_list(value: Value, *, keep_empty: bool = False) -> list[str]:
    if isinstance(value, list):
        return value
    return [_as_text(value)] if value != "" or keep_empty else []


def _as_text(value: Value) -> str:
    if isinstance(value, list):
        if len(value) != 1:
            raise CallerError("It takes one value, not a list.")
        return value[0]
    return json.dumps(value) if isinstance(value, bool) else value
