"""Presentations give all that their slides show, with their notes and comments."""

import datetime
import io

import pptx
import pytest
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.enum.shapes import MSO_SHAPE
from pptx.util import Cm

from tests.support.office import (
    NUMBER_STYLES,
    OFFICE,
    opendocument,
    opendocument_chart,
    replaced,
    saved,
    unzipped,
    zipped,
)

pytestmark = pytest.mark.backends("bubblewrap")

PLACE = (0, 0, 900_000, 900_000)
TITLE_AND_CONTENT, BLANK = 1, 6


def add_slide(deck, layout=BLANK):
    return deck.slides.add_slide(deck.slide_layouts[layout])


def test_slides_come_in_the_order_shown_with_their_notes(read):
    deck = pptx.Presentation()
    add_slide(deck).element.set("show", "0")
    slide = add_slide(deck, TITLE_AND_CONTENT)
    slide.shapes.title.text = "Plan"
    body = slide.placeholders[1].text_frame
    body.text = "Dredge\nin May"
    body.paragraphs[1].level = 1
    slide.notes_slide.notes_text_frame.text = "Speak slowly."
    order = deck.element.sldIdLst
    order.append(order[0])
    assert read("a.ppsx", saved(deck)) == [
        *("## Slide 1 of 2", "### Plan", "- Dredge", "  - in May", "[notes: Speak slowly.]"),
        *("## Slide 2 of 2 [hidden slide]", "[empty slide]"),
    ]
    numbered = replaced(
        saved(deck), "ppt/slideMasters/slideMaster1.xml", "<a:buChar ", '<a:buAutoNum type="alphaLcParenR" '
    )
    assert read("a.pptx", numbered)[2:4] == ["a) Dredge", "  a) in May"]


def test_groups_tables_charts_and_pictures_are_read(read):
    deck = pptx.Presentation()
    shapes = add_slide(deck).shapes
    shapes.add_group_shape().shapes.add_group_shape().shapes.add_textbox(*PLACE).text = "Deep inside"
    table = shapes.add_table(1, 2, *PLACE).table
    table.cell(0, 0).merge(table.cell(0, 1))
    table.cell(0, 0).text = "Wide"
    data = CategoryChartData(number_format="0%")
    data.categories = [datetime.date(2026, 3, 4)]
    data.add_series("Share", [0.25])
    shapes.add_chart(XL_CHART_TYPE.LINE, *PLACE, data).chart.value_axis.axis_title.text_frame.text = "Of all"
    Image.new("RGB", (1, 1)).save(picture := io.BytesIO(), "PNG")
    shapes.add_picture(picture, 0, 0).element.nvPicPr.cNvPr.set("descr", "A map")
    shapes.add_shape(MSO_SHAPE.RIGHT_ARROW, *PLACE)
    assert read("a.pptx", saved(deck))[1:] == [
        *("Deep inside", "| Wide | [merged left] |", "| --- | --- |"),
        *("[line chart:", "Axis: Of all", "|  | Share |", "| --- | --- |", "| 2026-03-04 | 25% |", "]"),
        *("[picture: A map]", "[1 shape without text, left out]"),
    ]


def test_a_layout_gives_the_text_that_it_shows_but_not_its_prompts(read):
    deck = pptx.Presentation()
    box = add_slide(deck, TITLE_AND_CONTENT).shapes.add_textbox(*PLACE)
    box.text = "Internal use only"
    deck.slide_master.element.cSld.spTree.append(box.element)
    add_slide(deck).element.set("showMasterSp", "0")
    assert read("a.pptx", saved(deck))[1:] == [
        "[from the layout: Internal use only]",
        "## Slide 2 of 2",
        "[empty slide]",
    ]


def test_a_search_finds_the_text_of_slides(agent):
    deck = pptx.Presentation()
    add_slide(deck, TITLE_AND_CONTENT).shapes.title.text = "Dredging starts in May"
    agent.put("talks/plan.pptx", saved(deck))
    found = agent.text("files_search", query="dredging", path="talks")
    assert "plan.pptx, line 1" in found
    assert "## Slide 1 of 1\n### Dredging starts in May" in found


def test_comments_are_read_with_their_authors(read):
    deck = pptx.Presentation()
    add_slide(deck)
    content = saved(deck)
    for part, kind in (
        ("ppt/_rels/presentation.xml.rels", "commentAuthors"),
        ("ppt/slides/_rels/slide1.xml.rels", "comments"),
    ):
        entry = f'<Relationship Id="x" Type="{OFFICE}/relationships/{kind}" Target="/{kind}.xml"/>'
        content = replaced(content, part, "</Relationships>", f"{entry}</Relationships>")
    files = unzipped(content)
    files["commentAuthors.xml"] = '<cmAuthorLst><cmAuthor id="0" name="Ann"/></cmAuthorLst>'
    files["comments.xml"] = '<cmLst><cm authorId="0"><text>Too long</text></cm></cmLst>'
    assert read("a.pptx", zipped(files))[1:] == ["[comment by Ann: Too long]"]


def test_an_opendocument_presentation_is_read_in_the_same_way(read):
    def frame(text, role):
        return f'<draw:frame presentation:class="{role}"><draw:text-box><text:p>{text}</text:p></draw:text-box></draw:frame>'

    body = f"""
        <presentation:footer-decl presentation:name="f">Acme</presentation:footer-decl>
        <draw:page draw:style-name="P" draw:master-page-name="M" presentation:use-footer-name="f">
            <draw:g><draw:custom-shape><text:p>Step</text:p></draw:custom-shape><draw:line/></draw:g>
            {frame("Plan", "title")}
            <draw:frame><draw:object xlink:href="./Object 1"/></draw:frame>
            <presentation:notes>{frame("Speak slowly.", "notes")}</presentation:notes>
        </draw:page>"""
    page = '<style:drawing-page-properties presentation:visibility="hidden" presentation:display-footer="true"/>'
    automatic = f'<style:style style:family="drawing-page" style:name="P">{page}</style:style>'
    master = frame("Click to edit", "title") + frame("<presentation:footer/>", "footer")
    cell = "<table:table-row><table:table-cell><text:p>Oslo</text:p></table:table-cell></table:table-row>"
    chart = f'<chart:chart chart:class="chart:bar"><table:table>{cell}</table:table></chart:chart>'
    files = {"Object 1/content.xml": f"<office:body><office:chart>{chart}</office:chart></office:body>"}
    styles = f'<style:master-page style:name="M">{master}</style:master-page>'
    assert read("a.odp", opendocument("presentation", body, automatic, styles, files)) == [
        *("## Slide 1 of 1 [hidden slide]", "### Plan", "Step", "[bar chart:", "| Oslo |", "| --- |", "]"),
        *("[1 shape without text, left out]", "[from the layout: Acme]", "[notes: Speak slowly.]"),
    ]


def test_what_lies_wholly_off_a_slide_is_marked_in_pptx(read):
    def box(shapes, text, left, top, rotation=0):
        shape = shapes.add_textbox(Cm(left), Cm(top), Cm(10), Cm(1))
        shape.text, shape.rotation = text, rotation

    deck = pptx.Presentation()  # 25.4 by 19.05 cm
    slide = add_slide(deck, TITLE_AND_CONTENT)
    slide.shapes.title.text = "Unseen"
    title = slide.slide_layout.placeholders[0]
    title.left, title.top, title.width, title.height = 0, Cm(-5), Cm(9), Cm(2)
    box(slide.shapes, "right", 26, 0)
    box(slide.shapes, "partly", 25, 0)
    box(slide.shapes, "turned in", 0, -3, rotation=90)
    box(slide.shapes, "turned out", -7, 8, rotation=90)
    group = slide.shapes.add_group_shape()
    box(group.shapes, "moved in", 0, 30)
    box(group.shapes, "still out", 0, 60)
    group.top = 0
    assert read("a.pptx", saved(deck))[1:] == [
        *("### [off the slide: Unseen]", "[off the slide: right]", "partly", "turned in"),
        *("[off the slide: turned out]", "moved in", "[off the slide: still out]"),
    ]


def test_what_lies_wholly_off_a_slide_is_marked_in_odp(read):
    def box(text, place):
        return f'<draw:frame svg:width="10cm" svg:height="1cm" {place}><draw:text-box><text:p>{text}</text:p></draw:text-box></draw:frame>'

    turned = 'draw:transform="rotate (-1.5707963267949) translate ({})"'
    shapes = box("right", 'svg:x="10.1in" svg:y="0cm"') + box("partly", 'svg:x="-9cm" svg:y="0cm"')
    shapes += box("turned in", turned.format("5cm -7cm")) + box("turned out", turned.format("-1cm 5cm"))
    low = 'svg:y="20cm"'
    shapes += (
        f"<draw:g>{box('below', low)}</draw:g><presentation:notes>{box('Speak slowly.', low)}</presentation:notes>"
    )
    styles = """
        <style:page-layout style:name="L"><style:page-layout-properties fo:page-width="25.4cm" fo:page-height="19.05cm"/></style:page-layout>
        <style:master-page style:name="M" style:page-layout-name="L"/>"""
    body = f'<draw:page draw:master-page-name="M">{shapes}</draw:page>'
    assert read("a.odp", opendocument("presentation", body, styles=styles))[1:] == [
        *("[off the slide: right]", "partly", "turned in", "[off the slide: turned out]", "[off the slide: below]"),
        "[notes: Speak slowly.]",
    ]


def test_a_chart_has_the_format_of_its_axis_unless_that_shows_shares(read):
    deck = pptx.Presentation()
    data = CategoryChartData()
    data.categories = ["May"]
    data.add_series("Growth", [0.25])
    for kind in (XL_CHART_TYPE.LINE, XL_CHART_TYPE.COLUMN_STACKED_100):
        add_slide(deck).shapes.add_chart(kind, *PLACE, data).chart.value_axis.tick_labels.number_format = "0%"
    assert [line for line in read("a.pptx", saved(deck)) if "May" in line] == ["| May | 25% |", "| May | 0.25 |"]


def test_an_opendocument_chart_has_its_usual_name_and_its_formats(read):
    def lines(kind, rows, x_style="", series_style="", y_style="", plot="", values="$B$2:.$B$3"):
        plot_area = f"""
            <chart:axis chart:dimension="x" chart:style-name="{x_style}">
                <chart:date-scale/><chart:categories table:cell-range-address="local-table.$A$2:.$A$3"/>
            </chart:axis>
            <chart:axis chart:dimension="y" chart:style-name="{y_style}"/>
            <chart:series chart:style-name="{series_style}" chart:values-cell-range-address="local-table.{values}"/>"""
        styles = NUMBER_STYLES + "".join(
            f'<style:style style:family="chart" style:name="{name}" style:data-style-name="{name}"/>'
            for name in ("Date", "Percent")
        )
        styles += f'<style:style style:family="chart" style:name="Plot"><style:chart-properties {plot}/></style:style>'
        body = '<draw:page><draw:frame><draw:object xlink:href="./Object 1"/></draw:frame></draw:page>'
        files = opendocument_chart(kind, plot_area, rows, styles)
        _, name, _, _, *data, _ = read("a.odp", opendocument("presentation", body, files=files))
        return [name, *data]

    dated, years = [["", "Growth"], [46085, 0.25]], [["", "Growth"], [2026, 0.25]]
    assert lines("circle", dated, "Date", "Percent") == ["[pie chart:", "| 4 Mar 2026 | 25.0% |"]
    assert lines("ring", years) == ["[doughnut chart:", "| 2026 | 0.25 |"]
    assert lines("line", years, y_style="Percent")[1:] == ["| 2026 | 25.0% |"]
    assert lines("bar", years, y_style="Percent", plot='chart:percentage="true"')[1:] == ["| 2026 | 0.25 |"]
    in_rows = {"plot": 'chart:series-source="rows" chart:data-label-number="percentage"', "values": "$B$2:.$C$2"}
    assert lines("circle", [["", "May", "June"], ["Growth", 0.1, 0.3]], series_style="Percent", **in_rows)[1:] == [
        *("| May | 10.0% | 25% |", "| June | 30.0% | 75% |"),
    ]
