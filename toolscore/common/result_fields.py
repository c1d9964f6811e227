"""Whole values for code that calls a built-in, beside the text that is meant for a model."""

from dataclasses import dataclass, field

import msgspec

MAX_FIELD_CHARS = 16_000_000


@dataclass(frozen=True)
class FieldHelp:
    """Describes a tool's fields for `help()` in a cell. It goes in the return annotation, inside `Annotated`."""

    text: str


@dataclass
class Fields:
    """The attributes that a result has in a cell. A field is either whole, or missing for a stated reason."""

    values: dict[str, object] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # reading one of these raises its reason
    note: str = ""  # printed when a field is first read
    is_text_cut: bool = False  # the text lacks something that the fields have

    def to_wire(self) -> dict[str, object]:
        wire: dict[str, object] = {
            "values": self.values,
            "missing": self.missing,
            "note": self.note,
            "isTextCut": self.is_text_cut,
        }
        try:
            msgspec.json.encode(wire)
        except UnicodeEncodeError:
            reason = "It holds a name or text that is not valid Unicode. Use Python's own file functions."
            return {**wire, "values": {}, "missing": dict.fromkeys([*self.values, *self.missing], reason), "note": ""}
        return wire


class TextWithFields(str):
    """Text that a tool returns, or raises in a `ToolError`, with the fields that a cell gets beside it."""

    __slots__ = ("fields",)
    fields: Fields


def with_fields(text: str, fields: Fields | None) -> str:
    if fields is None:
        return text
    result = TextWithFields(text)
    result.fields = fields
    return result
