"""An OpenDocument chart as its titles and a table of the data that it draws."""

import itertools
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .. import markup, number_formats
from ..archive import attribute, is_true
from ..cell_formats import FormatOfCells, first_cell
from .styles import Styles

_KINDS = {"circle": "pie", "ring": "doughnut", "filled-radar": "radar"}  # as people and Excel call them


class ChartReader:
    """Reads one chart. Its table has bare numbers, whose formats are in its series, its axes or a sheet's cells."""

    def __init__(self, root: Element, chart: Element, styles: Styles, format_of_cells: FormatOfCells) -> None:
        self._root = root
        self._chart = chart
        self._styles = styles
        self._format_of_cells = format_of_cells
        self._plot = next(chart.iter("plot-area"), Element("missing"))
        self._is_by_rows = self._property(self._plot, "series-source") == "rows"
        self._cells = [list(row) for row in chart.iter("table-row")]
        if self._is_by_rows:  # From here on, each series is a column.
            self._cells = [list(row) for row in itertools.zip_longest(*self._cells, fillvalue=Element("missing"))]

    def text(self) -> str:
        chart = self._chart
        texts = [_text(each) for each in chart if each.tag not in ("plot-area", "table")]
        texts += [f"Axis: {_text(title)}" for title in self._plot.iterfind("axis/title")]
        texts += [f"Label: {_text(label)}" for label in chart.iter("data-label") if _text(label)]
        classes = [each.get("class", "").rpartition(":")[2] for each in (chart, *self._plot.iter("series"))]
        kinds = ["ring"] if classes[0] == "ring" else filter(None, classes)  # The series of a ring are circles.
        name = " and ".join(dict.fromkeys(_KINDS.get(kind, kind) for kind in kinds))
        return markup.note(f"{name} chart".strip(), markup.lines([*texts, markup.table(self._rows())]))

    def _rows(self) -> list[list[str]]:
        rows = [[_text(cell).replace("NaN", "") for cell in row] for row in self._cells]
        labels = [each.get("data-label-number", "") for each in self._root.iter("chart-properties")]
        if rows and any("percentage" in each for each in labels):
            for name, *values in list(zip(*rows, strict=False))[1:]:
                for row, share in zip(rows, [f"{name} (share)", *number_formats.shares(values)], strict=True):
                    row.append(share)
        roles = {
            self._column(cells): role for each in self._plot.iter("series") for role, cells in _ranges(each).items()
        }
        for column, role in roles.items():
            if column and role != "value" and rows and column < len(rows[0]):
                rows[0][column] += f" ({role})"
        codes = dict(self._formats())
        from_1904 = attribute(self._root, ".//null-date", "date-value").startswith("1904")
        for row, cells in zip(rows[1:], self._cells[1:], strict=True):
            for column, cell in enumerate(cells):
                if codes.get(column) and number_formats.is_number(value := cell.get("value", "")):
                    row[column] = number_formats.display(float(value), codes[column], from_1904)
        return rows

    def _formats(self) -> Iterator[tuple[int | None, str]]:
        """The columns of the table, each with its format."""
        axes = {each.get("name"): each for each in self._plot.iterfind("axis")}
        x_axis = self._plot.findall("axis[@dimension='x']")[:1]
        y_axis = self._plot.findall("axis[@dimension='y']")[:1]
        if cells := attribute(self._plot, "axis/categories", "cell-range-address"):
            has_dates = any(each.get("axis-type") == "date" for each in x_axis)
            yield 0, self._format(cells, x_axis) or (number_formats.ISO_DATE if has_dates else "")
        is_in_percent = is_true(self._property(self._plot, "percentage"))
        for series in self._plot.iterfind("series"):
            axis = [axes[name]] if (name := series.get("attached-axis", "")) in axes else y_axis
            if is_in_percent:  # Then the axis is not in the values' units.
                axis = []
            for role, cells in _ranges(series).items():
                holders = {"x": x_axis, "y": axis, "size": [series], "value": [series, *axis]}[role]
                yield self._column(cells), self._format(cells, holders)

    def _format(self, cells: str, holders: list[Element]) -> str:
        """A format that was chosen for a series or an axis counts first, and then that of the cells."""
        codes = {each: self._styles.number_format("chart", each.get("style-name")) for each in holders}
        chosen = (code for each, code in codes.items() if self._property(each, "link-data-style-to-source") == "false")
        return next(filter(None, chosen), "") or self._format_of_cells(cells) or next(filter(None, codes.values()), "")

    def _column(self, cells: str) -> int | None:
        """Where the table has a range. It is a range of the table itself, or is named in the first cell of its copy."""
        if (start := first_cell(cells)) and start.sheet == "local-table":
            return (start.row if self._is_by_rows else start.column) - 1
        named = (index for row in self._cells[:2] for index, cell in enumerate(row) if cell.findtext("g/desc") == cells)
        return next(named, None)

    def _property(self, element: Element, key: str) -> str | None:
        return self._styles.setting("chart", element.get("style-name"), "chart-properties", key)


def _ranges(series: Element) -> dict[str, str]:
    """The cells of a series, by what they are for."""
    domains = [each.get("cell-range-address", "") for each in series.iterfind("domain")]
    values = series.get("values-cell-range-address", "")
    if series.get("class", "").endswith("bubble"):
        return {**dict(zip(("y", "x"), domains, strict=False)), "size": values}
    return {"x": domains[0], "value": values} if domains else {"value": values}


def _text(element: Element) -> str:
    return markup.one_line(" ".join("".join(each.itertext()) for each in element.iter("p")))
