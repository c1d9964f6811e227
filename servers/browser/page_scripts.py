"""The longer scripts that run in a page, which are kept in the `scripts` folder."""

from pathlib import Path


def _read(name: str) -> str:
    return (Path(__file__).parent / "scripts" / f"{name}.js").read_text(encoding="utf-8")


DESCRIBE_FIELD = _read("describe_field")
MARK_ELEMENTS = _read("mark_elements")
RECORD_LISTENERS = _read("record_listeners")
