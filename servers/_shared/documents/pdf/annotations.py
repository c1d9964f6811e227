"""What lies over a page: the fields of a form, comments, stamps and marked text."""

import ctypes
from collections.abc import Callable
from typing import Any

from pypdfium2 import raw

from .appearances import Appearances
from .box import Box
from .characters import PageText
from .layout import line_text

_HIDDEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_NOT_CONTENT = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)
_DRAWS_TEXT = (raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_WATERMARK)
_MARKED_TEXT = {
    raw.FPDF_ANNOT_HIGHLIGHT: "highlighted",
    raw.FPDF_ANNOT_UNDERLINE: "underlined",
    raw.FPDF_ANNOT_SQUIGGLY: "underlined",
    raw.FPDF_ANNOT_STRIKEOUT: "struck out",
    raw.FPDF_ANNOT_REDACT: "marked for removal",
}
_OTHERS = {
    raw.FPDF_ANNOT_TEXT: "comment",
    raw.FPDF_ANNOT_CARET: "text to insert",
    raw.FPDF_ANNOT_STAMP: "left out: a stamp",
    raw.FPDF_ANNOT_INK: "left out: handwriting",
    raw.FPDF_ANNOT_FILEATTACHMENT: "left out: an attached file",
    raw.FPDF_ANNOT_WATERMARK: "left out: a watermark",
    **dict.fromkeys(
        (raw.FPDF_ANNOT_SOUND, raw.FPDF_ANNOT_MOVIE, raw.FPDF_ANNOT_SCREEN, raw.FPDF_ANNOT_RICHMEDIA),
        "left out: sound or video",
    ),
}
_PASSWORD_FLAG = 1 << 13


class Annotations:
    """Reads a page's annotations. Those in `placed` belong among its lines, and `notes` come after them."""

    def __init__(self, document: Any, page: Any, text: PageText, appearances: Appearances) -> None:
        self.placed: list[Box] = []
        self.notes: list[str] = []
        self.fields = 0
        self._form = document.formenv.raw if document.formenv else None
        self._text = text
        self._appearances = appearances
        for index in range(raw.FPDFPage_GetAnnotCount(page)):
            if annotation := raw.FPDFPage_GetAnnot(page, index):
                try:
                    self._add(annotation)
                finally:
                    raw.FPDFPage_CloseAnnot(annotation)

    def _add(self, annotation: Any) -> None:
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if kind in _NOT_CONTENT or raw.FPDFAnnot_GetFlags(annotation) & _HIDDEN:
            return
        raw.FPDFAnnot_GetRect(annotation, edges := raw.FS_RECTF())
        box = self._text.box("", edges.left, edges.bottom, edges.right, edges.top)
        contents = _entry(annotation, "Contents")
        shown = _text_within([box], self._appearances.lines) if kind in _DRAWS_TEXT else ""
        if kind == raw.FPDF_ANNOT_WIDGET:
            self.fields += 1
            self.placed.append(box._replace(text=f"[{self._field(annotation, shown)}]"))
        elif kind == raw.FPDF_ANNOT_FREETEXT and (contents or shown):
            self.placed.append(box._replace(text=f"[added text: {contents or shown}]"))
        else:
            note = _OTHERS.get(kind, "left out: a drawn mark")
            if kind in _MARKED_TEXT:
                marked = _text_within(self._marked_areas(annotation) or [box], self._text.lines)
                note = f'{_MARKED_TEXT[kind]} "{marked}"'
            if kind == raw.FPDF_ANNOT_STAMP and (name := _entry(annotation, "Name")).isalpha():
                note += f" named {name}"
            if shown:
                note += f' that says "{shown}"'
            if author := _entry(annotation, "T"):
                note += f" by {author}"
            self.notes.append(f"[{note}: {contents}]" if contents else f"[{note}]")

    def _field(self, widget: Any, shown: str) -> str:
        form = self._form
        kind = raw.FPDFAnnot_GetFormFieldType(form, widget) if form else -1
        if kind < 0:  # The document does not list it as a field, but viewers still draw it.
            value = _entry(widget, "AS") or shown or _entry(widget, "V") or "empty"
            return f"field {_entry(widget, 'TU') or _entry(widget, 'T')}: {value}"
        name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, widget)
        name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, widget).rpartition(".")[2]
        value = _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)
        if kind == raw.FPDF_FORMFIELD_PUSHBUTTON:
            return f"button {shown or name}"
        if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
            option = _string(raw.FPDFAnnot_GetFormFieldExportValue, form, widget)
            label = name if option in ("", "Yes", "On") else f"{name} ({option})"
            control = "checkbox" if kind == raw.FPDF_FORMFIELD_CHECKBOX else "radio button"
            return f"{control} {label}: {'checked' if raw.FPDFAnnot_IsChecked(form, widget) else 'not checked'}"
        if kind == raw.FPDF_FORMFIELD_SIGNATURE:
            is_signed = raw.FPDFAnnot_HasKey(widget, b"V")
            return f"signature {name}: {f'signed, not verified. {shown}'.strip() if is_signed else 'empty'}"
        if kind in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):
            value = self._choices(widget, is_list=kind == raw.FPDF_FORMFIELD_LISTBOX) or value
        elif raw.FPDFAnnot_GetFormFieldFlags(form, widget) & _PASSWORD_FLAG:
            value = "********" if value else ""
        elif _without_spaces(shown) not in _without_spaces(value):  # A form's script may format the value.
            value = f"{value} (shown as {shown})" if value else shown
        return f"field {name}: {value}" if value else f"empty field {name}"

    def _choices(self, widget: Any, *, is_list: bool) -> str:
        """A choice is stored as a code, and shown as its label. A list shows the other labels too."""
        chosen: list[str] = []
        others: list[str] = []
        for index in range(raw.FPDFAnnot_GetOptionCount(self._form, widget)):
            is_chosen = raw.FPDFAnnot_IsOptionSelected(self._form, widget, index)
            (chosen if is_chosen else others).append(_string(raw.FPDFAnnot_GetOptionLabel, self._form, widget, index))
        text = ", ".join(chosen)
        return f"{text or 'nothing'} (not chosen: {', '.join(others)})" if is_list and others else text

    def _marked_areas(self, annotation: Any) -> list[Box]:
        areas = []
        for index in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
            raw.FPDFAnnot_GetAttachmentPoints(annotation, index, corners := raw.FS_QUADPOINTSF())
            xs, ys = (corners.x1, corners.x2, corners.x3, corners.x4), (corners.y1, corners.y2, corners.y3, corners.y4)
            areas.append(self._text.box("", min(xs), min(ys), max(xs), max(ys)))
        return areas


def _text_within(areas: list[Box], lines: list[list[Box]]) -> str:
    parts = ([each for each in line if _is_within(each, area)] for area in areas for line in lines)
    return " ".join(line_text(part) for part in parts if part)


def _without_spaces(text: str) -> str:
    return "".join(text.replace(" / ", "").split())


def _is_within(character: Box, area: Box) -> bool:
    return (
        area.bottom <= character.middle <= area.top
        and area.left <= (character.left + character.right) / 2 <= area.right
    )


def _entry(annotation: Any, key: str) -> str:
    return _string(raw.FPDFAnnot_GetStringValue, annotation, key.encode())


def _string(getter: Callable[..., int], *arguments: object) -> str:
    """Call one of PDFium's functions that fill a buffer with UTF-16. Line breaks become " / "."""
    size = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size + 2)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(ctypes.c_ushort)), size)
    text = buffer.raw[:size].decode("utf-16-le", "replace").rstrip("\0")
    return " / ".join(filter(None, map(str.strip, text.splitlines())))
