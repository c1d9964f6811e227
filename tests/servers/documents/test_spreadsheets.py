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

from tests.support.office import opendocument, replaced, saved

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
    (42, ";;;", "[42]"),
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
