"""What `files_read` gives for a PDF."""

import base64
import io
import re
import subprocess

import pypdfium2
import pytest
from PIL import Image
from toolscore_servers.files.reading import ReadRequest, read_file

from tests.support import externals, web
from tests.support.pdfs import field, one_page, stream, text
from tests.support.wire import PATIENCE, text_of


def lines_in(agent, pdf):
    shown = agent.text("files_read", path=agent.put("document.pdf", pdf))
    return [line.partition("\t")[2] for line in shown.split("\n")[1:]]


def squeezed(lines):
    return [" ".join(line.split()) for line in lines]


def test_a_forms_values_stand_beside_their_labels(agent):
    box = "/FT/Btn/AP<</N<</Yes 4 0 R>>>>"
    fields = [
        field("name", 700, r"/FT/Tx/V(Zo\353 Example)"),
        field("f2", 680, r"/FT/Tx/Ff 4096/TU(Postal address)/V(1 High St\rLeeds)"),
        field("urgent", 660, f"{box}/V/Yes/AS/Yes"),
        field("paid", 640, f"{box}/V/Off/AS/Off"),
        field("country", 620, "/FT/Ch/Ff 131072/Opt[[(de)(Germany)][(pl)(Poland)]]/V(pl)"),
        field("pin", 600, "/FT/Tx/Ff 8192/V(1234)"),
        field("notes", 580, "/FT/Tx"),
        field("internal", 560, "/FT/Tx/V(unseen)").replace("/F 4", "/F 2"),
    ]
    labels = ["Name", "Address", "Urgent", "Paid", "Country", "PIN", "Notes"]
    drawing = "".join(text(50, 700 - 20 * index, f"{label}:") for index, label in enumerate(labels))
    assert squeezed(lines_in(agent, one_page(drawing, fields))) == [
        "Name: [field name: Zoë Example]",
        "Address: [field Postal address: 1 High St / Leeds]",
        "Urgent: [checkbox urgent: checked]",
        "Paid: [checkbox paid: not checked]",
        "Country: [field country: Poland]",
        "PIN: [field pin: ********]",
        "Notes: [empty field notes]",
    ]


def test_what_a_field_or_a_stamp_draws_is_read_too(agent):
    entries = "/Subtype/Form/BBox[0 0 150 16]/Resources<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Courier>>>>>>"
    annotations = [
        field("total", 700, "/FT/Tx/V(1234.5)/AP<</N 8 0 R>>"),
        "<</Subtype/Stamp/Rect[400 600 550 616]/AP<</N 9 0 R>>>>",
        *(stream(text(2, 4, words), entries) for words in ("$1,234.50", "PAID")),
    ]
    assert squeezed(lines_in(agent, one_page(text(50, 700, "Total:"), annotations))) == [
        *("Total: [field total: 1234.5 (shown as $1,234.50)]", '[left out: a stamp that says "PAID"]')
    ]


def test_comments_and_marks_are_read_with_the_text_that_they_are_about(agent):
    annotations = [
        "<</Subtype/StrikeOut/Rect[88 696 102 712]/T(Legal)/Contents(Make it 60)>>",
        "<</Subtype/FreeText/Rect[50 640 200 660]/Contents(Agreed by phone)>>",
        "<</Subtype/Text/Rect[400 700 420 720]/Contents(Check this)>>",
        "<</Subtype/Stamp/Name/Draft/Rect[400 600 500 640]>>",
        "<</Subtype/Ink/InkList[[1 1 9 9]]/Rect[0 0 10 10]>>",
    ]
    assert lines_in(agent, one_page(text(50, 700, "Due in 30 days") + text(50, 600, "Signed"), annotations)) == [
        "Due in 30 days",
        "[added text: Agreed by phone]",
        "Signed",
        '[struck out "30" by Legal: Make it 60]',
        "[comment: Check this]",
        "[left out: a stamp named Draft]",
        "[left out: handwriting]",
    ]


@pytest.mark.parametrize("turn", ["", "0 1 -1 0 800 0 cm\n", "0 -1 1 0 -400 700 cm\n"])
@pytest.mark.parametrize("by_column", [False, True])
def test_a_table_keeps_its_columns_however_it_is_drawn(agent, turn, by_column):
    rows = [["Item", "Paid in", "Paid out"], ["Salary", "2500", ""], ["Rent", "", "900"]]
    cells = [(50 + 150 * x, 700 - 20 * y, words) for y, row in enumerate(rows) for x, words in enumerate(row) if words]
    drawing = turn + "".join(text(*cell) for cell in (sorted(cells, key=lambda each: each[0]) if by_column else cells))
    heading, salary, rent = lines_in(agent, one_page(drawing))
    assert (salary.index("2500"), rent.index("900")) == (heading.index("Paid in"), heading.index("Paid out"))


def test_two_columns_of_paragraphs_are_read_one_after_the_other(agent):
    left = ["The first column begins here and it", "goes on for a second line, and then", "ends."]
    right = ["The second column begins here and", "has its own second line, before it", "stops."]
    columns = [(x, 700 - 14 * row, line) for x, lines in ((50, left), (320, right)) for row, line in enumerate(lines)]
    assert lines_in(agent, one_page("".join(text(*each) for each in columns))) == left + right


def test_a_power_is_marked_and_text_outside_the_page_is_not_read(agent):
    drawing = "BT /F1 12 Tf 50 700 Td (10) Tj /F1 8 Tf 5 Ts (3) Tj /F1 12 Tf 0 Ts ( litres) Tj ET\n"
    assert lines_in(agent, one_page(drawing + text(50, 20, "proof"), page="/CropBox[0 100 600 800]")) == ["10^3 litres"]


@pytest.mark.parametrize(
    ("seen_from_the_left", "read"),
    [
        (["م", "لا", "س", " ", "7", "3", "1", " ", "م", "ق", "ر"], "رقم 731 سلام"),
        ([".", "P", "D", "F", " ", "(", "ן", "כ", ")", " ", "ץ", "ב", "ו", "ק"], "קובץ (כן) PDF."),  # noqa: RUF001
        ([*"Say ", "ם", "ו", "ל", "ש", *" now"], "Say שלום now"),  # noqa: RUF001
        (["\ufe8e", "\ufeaa", "\ufecf"], "غدا"),
    ],
)
def test_right_to_left_text_is_in_reading_order(agent, seen_from_the_left, read):
    letters = "".join(" " if each == " " else chr(65 + index) for index, each in enumerate(seen_from_the_left))
    assert lines_in(agent, one_page(text(50, 700, letters), glyphs=seen_from_the_left)) == [read]


def printed(html, folder):
    (folder / "a.html").write_text(f"<meta charset=utf-8>{html}")
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--no-pdf-header-footer"]
    command = [externals.chromium(), *flags, f"--user-data-dir={folder}", "--print-to-pdf=a.pdf", "a.html"]
    subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=PATIENCE)
    return (folder / "a.pdf").read_bytes()


@pytest.mark.slow
def test_right_to_left_text_as_a_browser_prints_it(agent, tmp_path):
    sentences = [
        "السلام عليكم، هذه فقرة لا تحتوي إلا على الأمثلة.",
        "السعر 1,250.50 دولار (شامل الضريبة)",
        "استخدم برنامج Microsoft Word لفتح الملف",
        "ההזמנה מוכנה למשלוח",
    ]
    paragraphs = "".join(f"<p>{each}" for each in sentences)
    pdf = printed(f"<body dir=rtl style='font-family: DejaVu Sans'>{paragraphs}", tmp_path)
    assert lines_in(agent, pdf) == sentences


@pytest.mark.slow
def test_struck_raised_and_hidden_text_as_a_browser_prints_it(agent, tmp_path):
    html = """<body style="font-family: DejaVu Sans">
        <p>Due in <s>30</s> <u>60</u> days, at $19 <sup>99</sup>
        <p>Pay <span style="color: white">nothing</span> now
        <p style="background: black; color: white">Seen <span style="color: black">secret</span>
        <p dir=rtl>המחיר <s>מאה</s> 10<sup>3</sup> שקל"""
    first, second, third, fourth, _, hidden = squeezed(lines_in(agent, printed(html, tmp_path)))
    assert (first, second, third) == ("Due in ~~30~~ 60 days, at $19 ^99", "Pay now", "Seen")
    assert fourth == 'המחיר מאה 10^3 שקל [struck out "מאה"]'
    assert hidden == "[hidden text, which does not show on the page: nothing / secret]"


def test_a_line_through_a_row_strikes_it_out_and_a_grid_line_does_not(agent):
    row = text(50, 700, "Rent") + text(200, 700, "900") + "45 704 m 230 704 l S\n"
    label = text(50, 600, "12") + "40 604 m 560 604 l S\n"
    assert squeezed(lines_in(agent, one_page(row + label))) == ["~~Rent~~ ~~900~~", "12"]


def test_a_correction_on_a_white_box_takes_the_place_of_the_text_under_it(agent):
    original = text(50, 700, "Due in 30 days of the date of this letter") + text(50, 680, "Yours sincerely")
    correction = "1 g 87 697 16 13 re f 0 g\n" + text(88, 700, "45")
    assert lines_in(agent, one_page(original + correction)) == [
        "Due in 45 days of the date of this letter",
        "Yours sincerely",
        "[hidden text, which does not show on the page: 30]",
    ]


def test_text_with_a_white_copy_under_it_is_not_hidden(agent):
    assert lines_in(agent, one_page(f"1 g {text(50, 700, 'Leeds')} 0 g {text(50, 700, 'Leeds')}")) == ["Leeds"]


@pytest.mark.parametrize("drawing", ["{scan} 3 Tr {words}", "{words} {scan}"])
def test_the_recognised_text_of_a_scan_is_read_with_a_warning(agent, drawing):
    scan = "q 600 0 0 800 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q\n"
    first, *_, last = lines_in(agent, one_page(drawing.format(scan=scan, words=text(50, 700, "Total 41"))))
    assert (first, last) == ("Total 41", "[this text was probably recognised from a scan, and may have mistakes]")


def test_a_script_whose_letters_pdfs_often_confuse_gets_a_warning(agent):
    words, warning = lines_in(agent, one_page(text(50, 700, "ABC"), glyphs=["कि", "रा", "या"]))
    assert words == "किराया"
    assert "this script may have wrong" in warning


def test_pictures_and_drawings_are_said_to_be_left_out(agent):
    picture = "q 100 0 0 100 50 500 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q\n"
    chart, rule = "1 0 0 rg 50 300 40 100 re f\n", "50 690 m 300 690 l S\n"
    title = text(50, 700, "Sales")
    assert lines_in(agent, one_page(title + rule)) == ["Sales"]
    assert lines_in(agent, one_page(title + picture + chart)) == [
        *("Sales", "[left out: the page has 1 picture and drawings. files_read shows it with page=1]")
    ]
    assert lines_in(agent, one_page(picture)) == ["[no text: the page may be a scan. files_read shows it with page=1]"]


def test_attachments_and_xfa_forms_are_named(agent):
    attachment = "/Names<</EmbeddedFiles<</Names[(a)<</Type/Filespec/F(costs.csv)/EF<</F 4 0 R>>>>]>>>>"
    lines = lines_in(agent, one_page(text(50, 700, "Please wait"), catalog=f"{attachment}/AcroForm<</XFA 4 0 R>>"))
    assert "XFA form" in lines[1]
    assert lines[2] == "[left out: the attached file costs.csv]"


def test_one_page_is_read_alone_and_shown_as_a_picture(agent):
    agent.put("long", web.pdf(*(f"Sheet {n}" for n in range(1, 301))))
    assert text_of(agent.call("files_read", path="long", page=299)) == "1\t## Page 299 of 300\n2\tSheet 299"
    assert "has 300 pages" in agent.failure("files_read", path="long", page=301)
    assert "works only for a PDF" in agent.failure("files_read", path=agent.put("plain.txt", b"a"), page=1)
    result = agent.call("files_read", path=agent.put("red.pdf", one_page("1 0 0 rg 0 0 300 800 re f")), page=1)
    shown = Image.open(io.BytesIO(base64.b64decode(result["content"][1]["data"]))).convert("RGB")
    assert (shown.getpixel((10, 10)), shown.getpixel((shown.width - 10, 10))) == ((255, 0, 0), (255, 255, 255))
    assert 1500 < shown.height <= 1568


def test_the_end_of_a_long_file_is_read_without_the_pages_before_it(agent, tmp_path, monkeypatch):
    long = web.pdf(*(f"Sheet {n}" for n in range(1, 5001)))
    end = agent.text("files_read", path=agent.put("long.pdf", long), offset=-4, limit=3)
    assert end.split("\n")[1:] == [
        "-3\tSheet 4999",
        "-2\t## Page 5000 of 5000",
        "[There is more: go on with offset=-1]",
    ]
    assert agent.text("files_read", path=agent.put("short.pdf", web.pdf("a", "b")), offset=-1) == "4\tb"

    loaded, load = [], pypdfium2.PdfDocument.get_page
    monkeypatch.setattr(
        pypdfium2.PdfDocument, "get_page", lambda self, index: loaded.append(index) or load(self, index)
    )
    (tmp_path / "long.pdf").write_bytes(long)
    for offset, page in ((-3, None), (1, 4000)):
        with (tmp_path / "long.pdf").open("rb") as file:
            read_file(file, ".pdf", ReadRequest("long.pdf", offset, None, 1, None, page, from_code=False))
    assert set(loaded) == {3999, 4998, 4999}


def test_a_rewritten_file_is_read_anew(agent):
    assert [lines_in(agent, web.pdf(word)) for word in ("old", "new")] == [["old"], ["new"]]


def test_a_file_that_cannot_be_opened_gets_its_cause(agent):
    encryption = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>/ID[(a)(a)]"
    causes = {
        "protected by a password": one_page("", trailer=encryption),
        "cut short": one_page("")[:60],
        r"not a PDF, since it begins with b'<html>": b"<html>Log in",
        "empty": b"",
    }
    for cause, content in causes.items():
        assert re.search(cause, agent.failure("files_read", path=agent.put("unreadable.pdf", content)))
