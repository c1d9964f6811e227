"""A chart as its titles and a table of the data that it draws."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from .. import markup, number_formats
from ..archive import attribute, integer, is_true
from ..cell_formats import FormatOfCells
from .parts import Part


class _Series(NamedTuple):
    """One line, set of bars or ring of a chart. Its labels and values are keyed by the number of the point."""

    name: str
    labels: dict[int, str]
    values: dict[int, str]


def chart(part: Part, format_of_cells: FormatOfCells) -> str:
    root = part.xml
    kinds = [each.tag.removesuffix("Chart") for each in root.iterfind(".//plotArea/*") if each.tag.endswith("Chart")]
    kinds += [each.get("layoutId", "") for each in root.iter("series")]
    texts = [_text(root.find("chart/title"))]
    texts += [f"Axis: {text}" for title in root.iterfind(".//plotArea/*/title") if (text := _text(title))]
    texts += _tables([*_series(root, format_of_cells), *_newer_series(root)])
    labels = [*root.iterfind(".//dLbl/tx"), *root.iterfind(".//datalabelsRange//pt")]
    labels += [shape for drawing in part.related("chartUserShapes") for shape in drawing.xml.iter("txBody")]
    texts += [f"Label: {text}" for label in labels if (text := _text(label))]
    texts += [
        f"Trend line: {attribute(each, 'trendlineType')} {each.findtext('name', '')}" for each in root.iter("trendline")
    ]
    return markup.note(f"{' and '.join(dict.fromkeys(kinds))} chart".strip(), markup.lines(texts))


def _text(element: Element | None) -> str:
    """A title or a name, which is typed in or comes from a cell."""
    if element is None:
        return ""
    typed = ["".join(each.text or "" for each in paragraph.iter("t")) for paragraph in element.iter("p")]
    from_cells = [each.text or "" for each in element.iter("v")]
    return markup.one_line(" ".join(typed + from_cells)) or element.findtext(".//f", "")


def _series(root: Element, format_of_cells: FormatOfCells) -> Iterator[_Series]:
    from_1904 = is_true(attribute(root, "date1904"))
    is_round = any(re.match("pie|doughnut|ofPie", each.tag) for each in root.iterfind(".//plotArea/*"))
    shows_shares = is_round and any(is_true(each.get("val", "1")) for each in root.iter("showPercent"))
    for number, series in enumerate(root.iter("ser"), 1):
        name = _text(series.find("tx")) or f"Series {number}"
        data = {}
        for source in series:
            if re.fullmatch("cat|.?[vV]al|bubbleSize", source.tag):
                codes = [source.findtext(".//formatCode", ""), *_chart_formats(root, series, source.tag)]
                if not _first_format(codes[:1]) and source.find("numRef") is not None:
                    codes.append(format_of_cells(source.findtext(".//f", "")))
                data[source.tag] = _points(source, from_1904, _first_format(codes))
        labels = data.get("cat") or data.get("xVal") or {}
        yield _Series(name, labels, data.get("val") or data.get("yVal") or {})
        if shows_shares:
            stored = {integer(each.get("idx")): each.findtext("v", "") for each in series.iterfind("val//pt")}
            shares = number_formats.shares(list(stored.values()))
            yield _Series(f"{name} (share)", labels, dict(zip(stored, shares, strict=True)))
        if "bubbleSize" in data:
            yield _Series(f"{name} (size)", labels, data["bubbleSize"])


def _chart_formats(root: Element, series: Element, role: str) -> Iterator[str]:
    """The formats that a chart has of its own for some data of a series: that of its labels, and that of its axis."""
    plot = next((each for each in root.iterfind(".//plotArea/*") if series in each), series)
    holders = []
    if role in ("val", "yVal"):
        labels = [*series.findall("dLbls"), *plot.findall("dLbls")]
        holders += [
            each
            for each in labels
            if is_true(attribute(each, "showVal")) and not is_true(attribute(each, "showPercent"))
        ]
    axis_ids = [each.get("val") for each in plot.findall("axId")]
    if role in ("cat", "xVal"):
        axis_ids = axis_ids[:1]
    elif role == "bubbleSize" or attribute(plot, "grouping") == "percentStacked":  # The axis is not in their units.
        axis_ids = []
    else:
        axis_ids = axis_ids[1:2]
    holders += [each for each in root.iterfind(".//plotArea/*[scaling]") if attribute(each, "axId") in axis_ids]
    for holder in holders:
        if not is_true(attribute(holder, "numFmt", "sourceLinked")):
            yield attribute(holder, "numFmt", "formatCode")


def _first_format(codes: list[str]) -> str:
    return next((code for code in codes if code.lower() not in ("", "general") and code.strip(";")), "")


def _newer_series(root: Element) -> Iterator[_Series]:
    """Waterfalls, treemaps and the other charts that came with Office 2016 keep their data apart from the series."""
    data = {each.get("id"): each for each in root.iterfind("chartData/data")}
    for number, series in enumerate(root.iter("series"), 1):
        if (source := data.get(attribute(series, "dataId"))) is not None:
            name = _text(series.find("tx")) or f"Series {number}"
            yield _Series(name, _points(source.find("strDim")), _points(source.find("numDim")))


def _points(source: Element | None, from_1904: bool = False, code: str = "") -> dict[int, str]:
    """The values that were stored with the chart. If there are none, it gives the cells that they come from."""
    if source is None:
        return {}
    is_numeric = source.find(".//numCache") is not None or source.find("numLit") is not None
    points: dict[int, str] = {}
    for point in source.iter("pt"):  # Categories with several levels come innermost first.
        text = "".join(point.itertext()).strip()
        if is_numeric and number_formats.is_number(text):
            text = number_formats.display(float(text), point.get("formatCode") or code, from_1904)
        index = integer(point.get("idx"))
        points[index] = f"{text} / {points[index]}" if index in points else text
    cells = source.findtext(".//f")
    return points or ({0: f"[cells {cells}]"} if cells else {})


def _tables(all_series: list[_Series]) -> Iterator[str]:
    """Series that have the same labels share a table."""
    groups: dict[tuple[tuple[int, str], ...], list[_Series]] = {}
    for series in all_series:
        groups.setdefault(tuple(series.labels.items()), []).append(series)
    for group in groups.values():
        labels = group[0].labels
        rows = [["", *(series.name for series in group)]]
        for index in sorted(set(labels).union(*(series.values for series in group))):
            rows.append([labels.get(index, str(index + 1)), *(series.values.get(index, "") for series in group)])
        yield markup.table(rows)
