"""Word and OpenDocument texts give all that they show."""

import docx
import pytest

from tests.support.office import DRAWING, opendocument, saved, word

pytestmark = pytest.mark.backends("bubblewrap")


def run(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def paragraph(content, properties=""):
    return f"<w:p><w:pPr>{properties}</w:pPr>{content if '<' in content else run(content)}</w:p>"


def field(instruction, result=None, form=""):
    text = f'<w:r><w:fldChar w:fldCharType="begin">{form}</w:fldChar></w:r>'
    text += instruction if "<" in instruction else f"<w:r><w:instrText>{instruction}</w:instrText></w:r>"
    if result is not None:
        text += f'<w:r><w:fldChar w:fldCharType="separate"/></w:r>{run(result)}'
    return text + '<w:r><w:fldChar w:fldCharType="end"/></w:r>'


def drawing(uri, content, description=""):
    graphic = f'<a:graphic><a:graphicData uri="{uri}">{content}</a:graphicData></a:graphic>'
    return f'<w:drawing><wp:inline><wp:docPr descr="{description}"/>{graphic}</wp:inline></w:drawing>'


def test_headers_footers_and_comments_are_read(read):
    document = docx.Document()
    section = document.sections[0]
    section.header.paragraphs[0].text = "Confidential"
    section.first_page_header.paragraphs[0].text = "Turned off, so not shown"
    section.footer.paragraphs[0].text = "Acme Ltd"
    document.add_comment(document.add_paragraph("Pay in 30 days.").runs, "Make it 60.", author="Ann")
    document.add_section()
    assert read("a.docx", saved(document)) == [
        "[header: Confidential]",
        "Pay in 30 days. [comment by Ann: Make it 60.]",
        "[footer: Acme Ltd]",
    ]


def test_notes_are_numbered_in_the_order_of_the_text(read):
    references = (
        '<w:r><w:footnoteReference w:id="7"/><w:endnoteReference w:id="2"/><w:footnoteReference w:id="3"/></w:r>'
    )
    footnotes = (
        f'<w:footnote w:id="3">{paragraph("Later")}</w:footnote><w:footnote w:id="7">{paragraph("First")}</w:footnote>'
    )
    endnotes = f'<w:endnote w:id="2">{paragraph("Source")}</w:endnote>'
    content = word(paragraph(run("Claim") + references), footnotes=footnotes, endnotes=endnotes)
    assert read("a.docx", content) == ["Claim[^1][^i][^2]", "[^1]: First", "[^i]: Source", "[^2]: Later"]


def test_what_a_paragraph_can_hold_is_read(read):
    box = f"<w:txbxContent><w:sdt><w:sdtContent>{paragraph('Aside')}</w:sdtContent></w:sdt></w:txbxContent>"
    newer_box = drawing("x/wordprocessingShape", f"<wps:wsp><wps:txbx>{box}</wps:txbx></wps:wsp>")
    older_box = f"<w:pict><v:shape><v:textbox>{box}</v:textbox></v:shape></w:pict>"
    both = f"<mc:AlternateContent><mc:Choice>{newer_box}</mc:Choice><mc:Fallback>{older_box}</mc:Fallback></mc:AlternateContent>"
    choices = '<w:ddList><w:result w:val="1"/><w:listEntry w:val="Red"/><w:listEntry w:val="Blue"/></w:ddList>'
    a, b = "<m:r><m:t>a+1</m:t></m:r>", "<m:r><m:t>b</m:t></m:r>"
    cases = {
        run("Sh", "<w:b/>") + run("ip ", "<w:b/>") + run("it", '<w:b w:val="0"/>'): "**Ship** it",
        run("10") + run("3", '<w:vertAlign w:val="superscript"/>') + run(" old", "<w:strike/>"): "10^3 ~~old~~",
        run("10") + run("3", '<w:position w:val="6"/>'): "10^3",
        run("m", '<w:position w:val="8"/>') + run("2", '<w:position w:val="7pt"/>'): "m^2",
        run("Only ") + run("aligned", '<w:position w:val="1"/>'): "Only aligned",
        run("101") + run("2", '<w:position w:val="-6"/>'): "101_2",
        run("Note", '<w:highlight w:val="yellow"/>'): "==Note==",
        run("Key", "<w:vanish/>"): "[hidden: Key]",
        '<w:del w:author="Bo"><w:r><w:delText>30</w:delText></w:r></w:del>': "[deleted by Bo: 30]",
        f'<w:ins w:author="Bo">{run("60")}</w:ins>': "[inserted by Bo: 60]",
        f'<w:hyperlink r:id="site">{run("Site")}</w:hyperlink>': "[Site](https://example.com/)",
        field('HYPERLINK "https://example.org/"', "Other"): "[Other](https://example.org/)",
        field(field("MERGEFIELD title", "Dr"), "Dear Doctor"): "Dear Doctor",
        field("TOC"): "[field: TOC]",
        field(
            "FORMCHECKBOX", form='<w:ffData><w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox></w:ffData>'
        ): "☒",
        field("FORMDROPDOWN", form=f"<w:ffData>{choices}</w:ffData>"): "Blue",
        f"<w:sdt><w:sdtPr><w:showingPlcHdr/></w:sdtPr><w:sdtContent>{run('Name')}</w:sdtContent></w:sdt>": "[placeholder: Name]",
        f"<w:notYetInvented>{run('Still read')}</w:notYetInvented>": "Still read",
        run("5 ") + run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g"): "5 μg",
        '<w:r><w:sym w:font="Wingdings" w:char="F0FE"/><w:sym w:font="Wingdings" w:char="F021"/></w:r>': "☑[Wingdings symbol 33]",
        f"<m:oMath><m:f><m:num>{a}</m:num><m:den><m:rad><m:e>{b}</m:e></m:rad></m:den></m:f></m:oMath>": "[equation: (a+1)/(√b)]",
        f"<w:r>{both}</w:r>": "[text box: Aside]",
        f"<w:r>{older_box}</w:r>": "[text box: Aside]",
        '<w:r><w:pict><v:shape><v:textpath string="DRAFT"/></v:shape></w:pict></w:r>': "[watermark or WordArt: DRAFT]",
        f"<w:r>{drawing(f'{DRAWING}/picture', '<pic:pic/>', 'A map')}</w:r>": "[picture: A map]",
        f"<w:r>{drawing('x/model3d', '', 'A pump')}</w:r>": "[model3d, left out: A pump]",
        '<w:r><w:object><o:OLEObject ProgID="Visio.Drawing"/></w:object></w:r>': "[embedded object, left out: Visio.Drawing]",
    }
    assert read("a.docm", word("".join(map(paragraph, cases)))) == list(cases.values())


def test_a_large_first_letter_stays_with_its_word(read):
    assert read("a.docx", word(paragraph("O", '<w:framePr w:dropCap="drop"/>') + paragraph("nce"))) == ["Once"]


def test_smart_art_is_read_as_an_outline(read):
    names = {"c": "Sales", "b": "Board"}
    points = "".join(
        f'<dgm:pt modelId="{key}"><dgm:t><a:p><a:r><a:t>{name}</a:t></a:r></a:p></dgm:t></dgm:pt>'
        for key, name in names.items()
    )
    data = f'{points}<dgm:pt modelId="a" type="doc"/><dgm:cxn srcId="a" destId="b"/><dgm:cxn srcId="b" destId="c"/>'
    diagram = drawing(f"{DRAWING}/diagram", '<dgm:relIds r:dm="diagramData"/>')
    content = word(paragraph(f"<w:r>{diagram}</w:r>"), diagramData=data)
    assert read("a.docx", content) == ["[SmartArt:", "- Board", "  - Sales", "]"]


def test_automatic_numbers_are_those_that_word_shows(read):
    def item(text, list_id, level):
        return paragraph(text, f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{list_id}"/></w:numPr>')

    levels = "".join(
        f'<w:lvl w:ilvl="{level}"><w:start w:val="1"/><w:numFmt w:val="{kind}"/><w:lvlText w:val="{pattern}"/></w:lvl>'
        for level, (kind, pattern) in enumerate(
            [("upperRoman", "Article %1"), ("decimal", "%1.%2"), ("lowerLetter", "(%3)")]
        )
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride>'
    numbering = f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
    numbering += '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    numbering += f'<w:num w:numId="2"><w:abstractNumId w:val="0"/>{restart}</w:num>'
    styles = '<w:style w:styleId="Kop1"><w:name w:val="heading 1"/><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr></w:style>'
    heading = '<w:pStyle w:val="Kop1"/>'
    body = [paragraph("Scope", heading), item("a", 1, 1), item("b", 1, 2), item("c", 1, 2), item("d", 1, 1)]
    body += [item("e", 1, 2), paragraph("Fees", heading), item("f", 2, 0), item("g", 2, 0), item("h", 0, 0)]
    assert read("a.dotx", word("".join(body), numbering=numbering, styles=styles)) == [
        *("# Article I Scope", "  I.1 a", "    (a) b", "    (b) c", "  I.2 d", "    (a) e"),
        *("# Article II Fees", "Article IX f", "Article X g", "h"),
    ]


def test_merged_and_nested_tables_keep_their_columns(read):
    document = docx.Document()
    table = document.add_table(3, 3)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Wide"
    table.cell(0, 2).text = "a|b"
    table.cell(1, 0).merge(table.cell(2, 0)).text = "Tall"
    table.cell(2, 2).add_table(1, 1).cell(0, 0).text = "Inner"
    assert read("a.docx", saved(document)) == [
        r"| Wide | [merged left] | a\|b |",
        "| --- | --- | --- |",
        "| Tall |  |  |",
        r"| [merged up] |  | \| Inner \|<br>\| --- \| |",
    ]


def test_an_opendocument_text_is_read_in_the_same_way(read):
    def change(name, kind, content=""):
        author = "<office:change-info><dc:creator>Bo</dc:creator></office:change-info>"
        return (
            f'<text:changed-region text:id="{name}"><text:{kind}>{author}{content}</text:{kind}></text:changed-region>'
        )

    body = f"""
        <text:tracked-changes>{change("d", "deletion", "<text:p>30</text:p>")}{change("i", "insertion")}</text:tracked-changes>
        <office:forms><form:form><form:checkbox form:id="c" form:label="Paid" form:current-state="checked"/></form:form></office:forms>
        <text:h text:outline-level="1">Terms</text:h>
        <text:p><text:change text:change-id="d"/><text:change-start text:change-id="i"/>60<text:change-end text:change-id="i"/></text:p>
        <text:p>Tax<text:note><text:note-citation>1</text:note-citation><text:note-body><text:p>VAT</text:p></text:note-body></text:note></text:p>
        <text:p><office:annotation><dc:creator>Ann</dc:creator><text:p>Why?</text:p></office:annotation></text:p>
        <text:p><text:span text:style-name="Hidden">Key</text:span><text:s/><draw:control draw:control="c"/></text:p>
        <text:list text:style-name="L"><text:list-item><text:p>One</text:p></text:list-item></text:list>
        <text:p><draw:frame><draw:image/><svg:desc>A map</svg:desc></draw:frame></text:p>
        <text:list text:style-name="L" text:continue-numbering="true"><text:list-item><text:p>Two</text:p></text:list-item></text:list>
        <text:p><draw:frame><draw:object xlink:href="./Object 1"/><draw:image/></draw:frame></text:p>
        <table:table><table:table-row>
            <table:table-cell table:number-columns-spanned="2"><text:p>Wide</text:p></table:table-cell><table:covered-table-cell/>
        </table:table-row></table:table>"""
    automatic = """
        <style:style style:family="text" style:name="Hidden"><style:text-properties text:display="none"/></style:style>
        <text:list-style style:name="L"><text:list-level-style-number text:level="1" style:num-format="a" style:num-suffix=")"/></text:list-style>"""
    styles = """
        <office:styles><text:outline-style><text:outline-level-style text:level="1" style:num-format="1"/></text:outline-style></office:styles>
        <style:master-page style:name="Standard"><style:header><text:p>Draft</text:p></style:header></style:master-page>"""
    formula = {"Object 1/content.xml": "<math><mfrac><mi>a</mi><mn>2</mn></mfrac></math>"}
    assert read("a.odt", opendocument("text", body, automatic, styles, formula)) == [
        *(
            "[header: Draft]",
            "# 1 Terms",
            "[deleted by Bo: 30][inserted by Bo: 60]",
            "Tax[^1]",
            "[comment by Ann: Why?]",
        ),
        *("[hidden: Key] [control: ☒ Paid]", "a) One", "[picture: A map]", "b) Two", "[equation: a/2]"),
        *("| Wide | [merged left] |", "| --- | --- |", "[^1]: VAT"),
    ]


def test_a_deleted_list_item_takes_no_number_in_docx(read):
    def item(content, mark=""):
        return paragraph(content, f'<w:numPr><w:numId w:val="1"/></w:numPr><w:rPr>{mark}</w:rPr>')

    def deleted(text):
        return f"<w:del><w:r><w:delText>{text}</w:delText></w:r></w:del>"

    level = '<w:lvl w:ilvl="0"><w:start w:val="1"/><w:lvlText w:val="%1."/></w:lvl>'
    numbering = f'<w:abstractNum w:abstractNumId="0">{level}</w:abstractNum>'
    numbering += '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    # An item goes with its own end, or with the end of the item before it.
    body = item("a") + item(deleted("b"), "<w:del/>") + item("c", "<w:del/>") + item(deleted("d")) + item("e")
    assert read("a.docx", word(body, numbering=numbering)) == ["1. a", "[deleted: b]", "2. c", "[deleted: d]", "3. e"]


def test_a_deleted_list_item_or_heading_takes_no_number_in_odt(read):
    def items(*texts):
        content = "".join(f"<text:list-item><text:p>{text}</text:p></text:list-item>" for text in texts)
        return f'<text:list text:style-name="L" text:continue-numbering="true">{content}</text:list>'

    def mark(tag, name):
        return f'<text:{tag} text:change-id="{name}"/>'

    deletions = {"b": items("b", ""), "d": items("", "d"), "f": "", "old": "<text:h>Old</text:h><text:h/>"}
    regions = "".join(
        f'<text:changed-region text:id="{name}"><text:deletion>{content}</text:deletion></text:changed-region>'
        for name, content in deletions.items()
    )
    body = f"<text:tracked-changes>{regions}</text:tracked-changes>"
    body += items("a", f"{mark('change', 'b')}c{mark('change', 'd')}") + f"<text:h>{mark('change', 'old')}New</text:h>"
    body += items("e", f"{mark('change-start', 'f')}f", f"{mark('change-end', 'f')}g")
    numbers = 'text:level="1" style:num-format="1" style:num-suffix="."'
    automatic = f'<text:list-style style:name="L"><text:list-level-style-number {numbers}/></text:list-style>'
    styles = (
        f"<office:styles><text:outline-style><text:outline-level-style {numbers}/></text:outline-style></office:styles>"
    )
    assert read("a.odt", opendocument("text", body, automatic, styles)) == [
        *(
            "1. a",
            "[deleted: b]",
            "2. c[deleted: d]",
            "[deleted: # Old]",
            "# 1. New",
            "3. e",
            "[deleted: f",
            "]",
            "4. g",
        ),
    ]
