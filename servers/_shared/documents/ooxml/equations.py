"""An Office equation as one line of text, such as `x=(-b±√(b^2-4ac))/(2a)`."""

import re
from xml.etree.ElementTree import Element

from ..archive import attribute

# How each construct is written. A name in braces is one of its children.
_FORMS = {
    "f": "{num}/{den}",
    "sSup": "{e}^{sup}",
    "sSub": "{e}_{sub}",
    "sSubSup": "{e}_{sub}^{sup}",
    "sPre": "_{sub}^{sup} {e}",
    "limLow": "{e}_{lim}",
    "limUpp": "{e}^{lim}",
    "bar": "bar({e})",
}


def equation(element: Element | None) -> str:
    if element is None or element.tag in ("del", "moveFrom"):
        return ""
    if element.tag == "t":
        return element.text or ""
    if element.tag == "f" and attribute(element, "fPr/type") == "noBar":
        return f"{_operand(element, 'num')} over {_operand(element, 'den')}"
    if form := _FORMS.get(element.tag):
        return re.sub(r"{(\w+)}", lambda name: _operand(element, name[1]), form)
    return _construct(element)


def _construct(element: Element) -> str:
    match element.tag:
        case "rad":
            degree = equation(element.find("deg"))
            return (f"root[{degree}]" if degree else "√") + _operand(element, "e")
        case "nary":
            limits = (mark + _operand(element, name) for mark, name in (("_", "sub"), ("^", "sup")))
            sign = _setting(element, "chr", "∫") + "".join(limit for limit in limits if len(limit) > 1)
            return f"{sign} {equation(element.find('e'))}"
        case "d":
            inside = _setting(element, "sepChr", "|").join(map(equation, element.findall("e")))
            return _setting(element, "begChr", "(") + inside + _setting(element, "endChr", ")")
        case "acc":
            return _operand(element, "e") + _setting(element, "chr", "\N{COMBINING CIRCUMFLEX ACCENT}")
        case "func":
            return f"{equation(element.find('fName'))} {_operand(element, 'e')}"
        case "m":
            return f"[{'; '.join(', '.join(map(equation, row.findall('e'))) for row in element.findall('mr'))}]"
        case "eqArr":
            return "; ".join(map(equation, element.findall("e")))
    return "".join(map(equation, element))


def _setting(element: Element, name: str, default: str) -> str:
    found = element.find(f"{element.tag}Pr/{name}")
    return default if found is None else found.get("val", "")


def _operand(element: Element, name: str) -> str:
    text = equation(element.find(name))
    is_one_piece = re.fullmatch(r".?|[\d.]+|\([^()]*\)|lim|log|max|min|sin|cos|tan", text)
    return text if is_one_piece else f"({text})"
