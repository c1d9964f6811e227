"""Spreadsheets give their cells as they are displayed, and all that lies around them."""

import datetime
import io

import openpyxl
import pytest
import xlsxwriter
import xlwt
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from tests.support.office import NUMBER_STYLES, opendocument, opendocument_chart, replaced, saved

pytestmark = pytest.mark.backends("bubblewrap")

ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'
DISPLAYED = [
    (1200, '"$"#,##0.00', "$1,200.00"),
    (-1200, "[$¥-411]#,##0", "-¥1,200"),
    (1234567.891, "#,##0.00\\ [$€-407]", "1,234,567.89 €"),
    (-3, '"$"#,##0_);("$"#,##0)', "($3)"),
    (0.15, "0.0%", "15.0%"),
    (2134, "00000", "02134"),
    (5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
    (2.675, "0.00", "2.68"),
    (0.5, "#.##", ".5"),
    (0.1 + 0.2, "General", "0.3"),
    (3, 'General" kg"', "3 kg"),
    (-5, ACCOUNTING, "$ (5.00)"),
    (0, ACCOUNTING, "$ -"),
    (12345, "0.00E+00", "1.23E+04"),
    (1.5, "# ?/?", "1 1/2 [1.5]"),
    (0.3, "?/8", "2/8 [0.3]"),
    (0.4, "0", "0 [0.4]"),
    (1250000, '0.0,,"M"', "1.3M [1250000]"),
    (-7, "0;[Red]0", "7 [-7]"),
    (42, ";;;", "[hidden by the cell's format: 42]"),
    ("key", ";;;", "[hidden by the cell's format: key]"),
    (0, "0;-0;;@", "[hidden by the cell's format: 0]"),
    ("soon", '0;0;0;"n/a"', "n/a [soon]"),
    ("soon", "0;-0", "soon"),
    (1, '"Yes";;"No"', "Yes [1]"),
    ("17", '"No. "@', "No. 17"),
    (True, "General", "TRUE"),
    ("#N/A", "General", "#N/A"),
    (46085, "mm-dd-yy", "2026-03-04"),
    (46085, "dd/mm/yy", "04/03/26 [2026-03-04]"),
    (46085, "[$-409]dddd, mmmm d, yyyy;@", "Wednesday, March 4, 2026"),
    (46085.75, "yyyy-mm-dd h:mm AM/PM", "2026-03-04 6:00 PM"),
    (1.5, "[h]:mm:ss", "36:00:00"),
    (1.5, "h:mm", "12:00 [1.5 days]"),
    (3, "0.00 EUR", "3.00 EUR"),
    (83.4 / 86400, "mm:ss.0", "01:23.4"),
    (46085, "[$-107041E]d mmmm yyyy", "2026-03-04 [displayed in the Buddhist calendar]"),
    (46085, "d/m/bbbb", "2026-03-04 [displayed in the Buddhist calendar]"),
    (46085.5, "[$-th-TH,107]d/m/yyyy h:mm", "2026-03-04 12:00:00 [displayed in the Buddhist calendar]"),
    (46085, "B2dd/mm/yyyy", "2026-03-04 [displayed in the Hijri calendar]"),
    (46085, "[$-1170401]yyyy-mm-dd", "2026-03-04 [displayed in the Hijri calendar]"),
    (46085, '[$-411]ggge"年"m"月"d"日"', "2026-03-04 [displayed in the Japanese calendar]"),
    (46085, "[$-ja-JP-x-gannen]ge-mm-dd", "2026-03-04 [displayed in the Japanese calendar]"),
    (46085, "[$-404]e/m/d", "2026-03-04 [displayed in the Taiwanese calendar]"),
    (46085, "[$-1010409]d mmm yyyy", "4 Mar 2026"),
    (46085, "B1d mmm yyyy", "4 Mar 2026"),
    (0.5, "[$-107041E]h:mm", "12:00"),
    (5, "0 B", "5 B"),
]


def test_values_are_shown_as_displayed_with_the_stored_value_where_that_misleads(read):
    book = openpyxl.Workbook()
    for row, (value, code, _) in enumerate(DISPLAYED, 1):
        book.active.cell(row, 1, value).number_format = code
    assert read("a.xlsx", saved(book))[1:] == [shown for _, _, shown in DISPLAYED]


def test_dates_can_count_from_1904(read):
    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    book.active.append([datetime.date(2026, 3, 4)])
    assert read("a.xltx", saved(book))[1:] == ["2026-03-04"]


def test_a_formula_without_a_result_is_marked(read):
    book = openpyxl.Workbook()
    book.active.append([2, "=A1*2", "=A1*3"])
    assert read("a.xlsx", saved(book))[1] == "2\t=A1*2 [not calculated]\t=A1*3 [not calculated]"
    filled = replaced(saved(book), "xl/worksheets/sheet1.xml", "<f>A1*2</f>", '<f t="shared" si="0">A1*2</f>')
    filled = replaced(filled, "xl/worksheets/sheet1.xml", "<f>A1*3</f>", '<f t="shared" si="0"/>')
    assert read("a.xlsx", filled)[1].endswith("\t[=A1*2 filled from B1] [not calculated]")

    with xlsxwriter.Workbook(file := io.BytesIO()) as book:  # It stores 0 unless it is given the result.
        sheet = book.add_worksheet()
        sheet.write_formula("A1", "=1+1")
        sheet.write_formula("B1", "=1+2", None, 3)
        sheet.write_formula("C1", "=1/0", None, "#DIV/0!")
    assert read("a.xlsx", file.getvalue())[1] == "=1+1 [not calculated]\t3\t#DIV/0!"


def test_each_cell_can_be_placed_and_what_is_hidden_is_marked(read):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet["B3"], sheet["C4"], sheet["B9"], sheet["Z9"] = "Title", "two\nlines", "cancelled", "far"
    sheet["B9"].font = Font(strike=True)
    sheet["B3"].comment = Comment("Check this", "Ann")
    sheet["B3"].hyperlink = "https://example.com/"
    sheet.merge_cells("B3:C3")
    sheet.row_dimensions[4].hidden = sheet.column_dimensions["C"].hidden = True
    sheet.oddFooter.center.text = "&BSecret, page &P"
    book.create_sheet("Costs").sheet_state = "veryHidden"
    assert read("a.xlsm", saved(book)) == [
        "## Sheet Sheet (7 rows, 25 columns, from B3)",
        *("[hidden columns: C]", "[row 3]", "\tTitle", "[hidden row] \t\ttwo lines", "[row 9]"),
        *("\t~~cancelled~~\t[Z9] far", "[merged cells: B3:C3]", "[link on B3: https://example.com/]"),
        *("[comment on B3 by Ann: Check this]", "[footer: Secret, page [page]]"),
        "## Sheet Costs (0 rows, 0 columns) [hidden sheet]",
    ]


def test_charts_text_boxes_and_controls_are_read(read):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["Oslo", 3])
        chart = book.add_chart({"type": "pie"})
        cells = {"categories": "=Sheet1!$A$1:$A$1", "values": "=Sheet1!$B$1:$B$1"}
        chart.add_series({"name": "Ships", "data_labels": {"percentage": True}, **cells})
        chart.set_title({"name": "Ports"})
        sheet.insert_chart("D2", chart)
        sheet.insert_textbox("A9", "Estimates only")
        sheet.insert_button("A20", {"caption": "Refresh"})
        sheet.conditional_format("B1", {"type": "data_bar"})
    assert read("a.xlsx", file.getvalue())[2:] == [
        *("[at D2] [pie chart:", "Ports", "|  | Ships | Ships (share) |", "| --- | --- | --- |"),
        *("| Oslo | 3 | 100% |", "]"),
        *(
            "[at A9] [text box: Estimates only]",
            "[control: Refresh]",
            "[conditional colours, bars and icons, left out]",
        ),
    ]


def test_the_start_of_a_long_sheet_is_read_without_its_end(read, agent):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        book.add_worksheet().write_column("A1", range(30_000))
    broken = replaced(file.getvalue(), "xl/worksheets/sheet1.xml", "</sheetData>", "</broken>")
    assert read("a.xlsx", broken, limit=2)[:2] == ["## Sheet Sheet1 (up to 30,000 rows, at least 1 columns)", "0"]
    assert "damaged" in agent.failure("files_read", path="a.xlsx", offset=-1)


def test_the_format_of_excel_97_is_read_in_the_same_way(read):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Prices")
    for column, (value, code) in enumerate([(1200, '"$"#,##0.00'), (501, "00000"), (46085, "M/D/YY")]):
        sheet.write(0, column, value, xlwt.easyxf(num_format_str=code))
    sheet.write(0, 3, xlwt.Formula("A1*2"))
    sheet.row(1).set_cell_error(0, "#DIV/0!")
    sheet.row(1).hidden = sheet.visibility = 1
    sheet.header_str, sheet.footer_str = b"Draft", b""
    assert read("a.xls", saved(book)) == [
        "## Sheet Prices (2 rows, 4 columns) [hidden sheet]",
        "$1,200.00\t00501\t2026-03-04\t[formula with an empty result, or not calculated]",
        *("[hidden row] #DIV/0!", "[header: Draft]"),
    ]


def test_an_opendocument_spreadsheet_is_read_in_the_same_way(read):
    body = """
        <table:table table:name="Prices" table:style-name="Hidden">
        <table:table-column/><table:table-column table:visibility="collapse" table:number-columns-repeated="2"/>
        <table:table-row table:number-rows-repeated="2"><table:table-cell table:number-columns-repeated="999"/></table:table-row>
        <table:table-row>
            <table:table-cell office:value="1200.5" table:number-columns-repeated="2"><text:p>1.200,50 €</text:p></table:table-cell>
            <table:table-cell office:value="0.4"><office:annotation><text:p>Small</text:p></office:annotation><text:p>0</text:p></table:table-cell>
            <table:table-cell office:date-value="2026-03-04"><text:p>04.03.26</text:p></table:table-cell>
            <table:table-cell table:formula="of:=[.A3]*2"/>
        </table:table-row>
        <table:table-row table:number-rows-repeated="1000000"><table:table-cell><text:p>x</text:p></table:table-cell></table:table-row>
        </table:table><table:table table:name="Empty"/>"""
    styles = '<style:style style:family="table" style:name="Hidden"><style:table-properties table:display="false"/></style:style>'
    assert read("a.ods", opendocument("spreadsheet", body, styles)) == [
        *("## Sheet Prices (2 rows, 5 columns, from A3) [hidden sheet]", "[hidden columns: B:C]", "[row 3]"),
        "1.200,50 €\t1.200,50 €\t0 [0.4]\t04.03.26 [2026-03-04]\t=[.A3]*2 [not calculated]",
        *("x", "[comment on C3: Small]", "[rows 5 to 1000003 are the same as row 4]"),
        "## Sheet Empty (0 rows, 0 columns)",
    ]


RICH_TEXTS = ["10^3", "was ~~30~~ 60", "~~old~~ new", "😀101_2", "H2O"]


def test_parts_of_a_cell_can_be_raised_lowered_or_struck_out_in_xlsx(read):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        raised, lowered = (book.add_format({"font_script": each}) for each in (1, 2))
        struck, bold = book.add_format({"font_strikeout": True}), book.add_format({"bold": True})
        rows = [("10", raised, "3"), ("was ", struck, "3", struck, "0", " 60"), ("old", bold, " new", struck)]
        for row, parts in enumerate([*rows, ("😀101", lowered, "2"), ("H", lowered, "2", "O")]):
            sheet.write_rich_string(row, 0, *parts)
    assert read("a.xlsx", file.getvalue())[1:] == RICH_TEXTS


def test_parts_of_a_cell_can_be_raised_lowered_or_struck_out_in_xls(read):
    book = xlwt.Workbook()
    sheet = book.add_sheet("A")
    sheet.header_str = sheet.footer_str = b""
    raised, lowered = xlwt.easyfont("escapement superscript"), xlwt.easyfont("escapement subscript")
    sheet.write_rich_text(0, 0, ["10", ("3", raised)])
    sheet.write_rich_text(1, 0, ["was ", ("30", xlwt.easyfont("struck_out on")), " 60"])
    sheet.write_rich_text(2, 0, ["old", (" new", xlwt.easyfont(""))], xlwt.easyxf("font: struck_out on"))
    sheet.write_rich_text(3, 0, ["😀101", ("2", lowered)])
    sheet.write_rich_text(4, 0, ["H", ("2", lowered), "O"])
    sheet.write(5, 0, "key", xlwt.easyxf(num_format_str=";;;"))
    assert read("a.xls", saved(book))[1:] == [*RICH_TEXTS, "[hidden by the cell's format: key]"]


def test_parts_of_a_cell_can_be_raised_lowered_or_struck_out_in_ods(read):
    def style(family, name, properties):
        return f'<style:style style:family="{family}" style:name="{name}"><style:text-properties {properties}/></style:style>'

    def span(name, text):
        return f'<text:span text:style-name="{name}">{text}</text:span>'

    def row(text, attributes='table:style-name="Default"'):
        return f"<table:table-row><table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell></table:table-row>"

    styles = style("text", "Up", 'style:text-position="33.3% 58%"') + style("text", "Down", 'style:text-position="sub"')
    styles += style("text", "Struck", 'style:text-line-through-type="single"')
    styles += style("text", "Plain", 'style:text-line-through-type="none" style:text-position="0% 100%"')
    styles += style("table-cell", "Column", 'style:text-line-through-style="solid"')
    rows = row(f"10{span('Up', 3)}") + row(f"was {span('Struck', 30)} 60") + row(f"old{span('Plain', ' new')}", "")
    rows += row(f"😀101{span('Down', 2)}") + row(f"H{span('Down', 2)}O") + row("", 'office:value="5"')
    body = f'<table:table><table:table-column table:default-cell-style-name="Column"/>{rows}</table:table>'
    assert read("a.ods", opendocument("spreadsheet", body, styles))[1:] == [
        *RICH_TEXTS,
        "[hidden by the cell's format: 5]",
    ]


def test_a_chart_has_the_formats_of_its_cells_in_xlsx(read):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        front, data = book.add_worksheet(), book.add_worksheet("Bo's data")
        data.write("A2", 46085, book.add_format({"num_format": "d mmm yyyy"}))
        data.write("B2", 0.25, book.add_format({"num_format": "0.0%"}))
        chart = book.add_chart({"type": "line"})
        chart.add_series({"categories": [data.name, 1, 0, 1, 0], "values": [data.name, 1, 1, 1, 1]})
        front.insert_chart("A1", chart)
    assert "| 4 Mar 2026 | 25.0% |" in read("a.xlsx", file.getvalue())


def test_a_chart_has_the_formats_of_its_cells_in_ods(read):
    styles = NUMBER_STYLES + "".join(
        f'<style:style style:family="table-cell" style:name="{name}" style:data-style-name="{name}"/>'
        for name in ("Date", "Percent")
    )
    body = """
        <table:table><table:shapes><draw:frame><draw:object xlink:href="./Object 1"/></draw:frame></table:shapes></table:table>
        <table:table table:name="My data">
            <table:table-column table:default-cell-style-name="Date"/>
            <table:table-row table:number-rows-repeated="2"/>
            <table:table-row>
                <table:table-cell office:date-value="2026-03-04"/><table:table-cell table:style-name="Percent" office:value="0.25"/>
            </table:table-row>
        </table:table>"""
    dates, shares = "'My data'.A3:'My data'.A3", "'My data'.B3:'My data'.B3"
    series = f'<chart:series chart:values-cell-range-address="{shares}"><chart:domain table:cell-range-address="{dates}"/></chart:series>'
    files = opendocument_chart("scatter", series, [["", "Day", "Share"], ["1", (46085, dates), (0.25, shares)]])
    assert read("a.ods", opendocument("spreadsheet", body, styles, files=files))[1:5] == [
        *("[scatter chart:", "|  | Day (x) | Share |", "| --- | --- | --- |", "| 1 | 4 Mar 2026 | 25.0% |"),
    ]
