"""The charts, equations and form controls of an OpenDocument file."""

import posixpath
from xml.etree.ElementTree import Element

from .. import markup
from ..archive import Archive, attribute, integer
from ..cell_formats import FormatOfCells
from .charts import ChartReader
from .styles import Styles

# How each construct of MathML is written, from its children in order.
_MATH_FORMS = {
    "mfrac": "{}/{}",
    "mroot": "root[{1}]{0}",
    **dict.fromkeys(("msup", "mover"), "{}^{}"),
    **dict.fromkeys(("msub", "munder"), "{}_{}"),
    **dict.fromkeys(("msubsup", "munderover"), "{}_{}^{}"),
}


def embedded(archive: Archive, element: Element, description: str, format_of_cells: FormatOfCells) -> str:
    folder = posixpath.normpath(element.get("href", "?"))
    name = f"{folder}/content.xml"
    root = archive.xml(name) if name in archive else element
    if (math := next(root.iter("math"), None)) is not None:
        return markup.note("equation", _math(math))
    if (chart := root.find("body/chart/chart")) is not None:
        styles = Styles(archive, folder)
        styles.add(root)
        return ChartReader(root, chart, styles, format_of_cells).text()
    return markup.left_out("embedded object", description)


def control(element: Element | None) -> str:
    if element is None:
        return markup.left_out("control")
    texts = [element.get("label", ""), element.get("current-value", "")]
    if element.tag in ("checkbox", "radio"):
        texts.insert(
            0, markup.check_box(element.get("current-state") == "checked" or element.get("current-selected") == "true")
        )
    else:
        texts[1] = texts[1] or element.get("value", "")
    texts += [each.get("label", "") for each in element.iterfind("option[@current-selected='true']")]
    return markup.note("control", markup.one_line(" ".join(texts)))


def form_field(element: Element) -> str:
    """A check box or a drop-down list that came from Word."""
    if element.get("type", "").endswith("CHECKBOX"):
        return markup.check_box(attribute(element, "param[@name='Checkbox_Checked']", "value") == "true")
    entries = dict(enumerate(each.get("value", "") for each in element.iterfind("param[@name='Dropdown_ListEntry']")))
    return entries.get(integer(attribute(element, "param[@name='Dropdown_Selected']", "value")), "")


def _math(element: Element) -> str:
    if element.tag.startswith("annotation"):
        return ""
    parts = [_math(child) for child in element]
    form = _MATH_FORMS.get(element.tag, "")
    if form and form.count("{") == len(parts):
        return form.format(*(part if len(part) <= 1 or part.isdigit() else f"({part})" for part in parts))
    text = (element.text or "").strip() + {"mtable": "; ", "mtr": ", "}.get(element.tag, "").join(parts)
    if element.tag == "mfenced":
        return element.get("open", "(") + text + element.get("close", ")")
    return f"√({text})" if element.tag == "msqrt" else text
