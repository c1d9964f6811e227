"""The longer scripts that run in a page, which are kept in the `scripts` folder."""

from pathlib import Path


def _read(name: str) -> str:
    return (Path(__file__).parent / "scripts" / f"{name}.js").read_text(encoding="utf-8")


def _with_helpers(name: str) -> str:
    """A script that is given the functions which the outline and `read` share."""
    helpers = {"appearance": "appearance", "tableLayout": "table_layout", "partialLists": "partial_lists"}
    given = ", ".join(f"{key}: {_read(file)}" for key, file in helpers.items())
    return f"() => ({_read(name)})({{{given}}})"


DESCRIBE_FIELD = _read("describe_field")
FIND_DETAILS = _with_helpers("find_details")
MARK_ELEMENTS = _read("mark_elements")
RECORD_LISTENERS = _read("record_listeners")
VISIBLE_HTML = _with_helpers("visible_html")
