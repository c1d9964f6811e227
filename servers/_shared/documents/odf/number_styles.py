"""OpenDocument's number formats, which are made of elements, as the codes that Excel would use."""

from xml.etree.ElementTree import Element

from ..archive import integer, is_true

NUMBER_STYLES = ("number-style", "percentage-style", "currency-style", "date-style", "time-style", "text-style")
_DATE_PARTS = {  # the short and the long form
    "year": ("yy", "yyyy"),
    "month": ("m", "mm"),
    "day": ("d", "dd"),
    "day-of-week": ("ddd", "dddd"),
    "hours": ("h", "hh"),
    "minutes": ("m", "mm"),
    "seconds": ("s", "ss"),
    "am-pm": ("AM/PM", "AM/PM"),
}


def format_code(style: Element) -> str:
    """It is "" for the general format, and for one that shows neither a date nor a decimal number."""
    if not any(each.tag in _DATE_PARTS or each.tag.endswith("number") for each in style):
        return ""
    code = "".join(_part(each, style) for each in style)
    calendars = {each.get("calendar", "gregorian") for each in style} - {"gregorian"}
    return "" if code == "General" else "".join(f"[~{name}]" for name in calendars) + code


def _part(part: Element, style: Element) -> str:
    if part.tag in _DATE_PARTS:
        code = _DATE_PARTS[part.tag][part.get("style") == "long"]
        if part.tag == "month" and is_true(part.get("textual")):
            return f"mm{code}"
        return f"[{code}]" if part is style[0] and style.get("truncate-on-overflow") == "false" else code
    places = min(integer(part.get("decimal-places")), 20)
    decimals = f".{'0' * places}" if places else ""
    match part.tag:
        case "number" if "decimal-places" not in part.attrib:
            return "General" if style.tag == "number-style" else "0"
        case "number":
            thousands = "," * (part.get("display-factor", "").count("0") // 3)
            return ("#,##0" if is_true(part.get("grouping")) else "0") + decimals + thousands
        case "scientific-number":
            return f"0{decimals}E+00"
        case "text" | "currency-symbol":
            scales = style.tag == "percentage-style"
            return "".join(each if each == "%" and scales else f"\\{each}" for each in part.text or "")
    return ""
