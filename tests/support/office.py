"""Small Office and OpenDocument files, built from XML for the features that no Python library writes."""

import io
import struct
import zipfile

OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006"
DRAWING = "http://schemas.openxmlformats.org/drawingml/2006"
_OFFICE_NAMESPACES = {
    "w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
    "w14": "http://schemas.microsoft.com/office/word/2010/wordml",
    "wps": "http://schemas.microsoft.com/office/word/2010/wordprocessingShape",
    "mc": "http://schemas.openxmlformats.org/markup-compatibility/2006",
    "v": "urn:schemas-microsoft-com:vml",
    "o": "urn:schemas-microsoft-com:office:office",
    "r": f"{OFFICE}/relationships",
    "m": f"{OFFICE}/math",
    "a": f"{DRAWING}/main",
    "c": f"{DRAWING}/chart",
    "dgm": f"{DRAWING}/diagram",
    "pic": f"{DRAWING}/picture",
    "wp": f"{DRAWING}/wordprocessingDrawing",
}
_OPENDOCUMENT_NAMESPACES = {
    **{
        prefix: f"urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"
        for prefix in ("office", "text", "table", "style", "draw", "presentation", "chart", "svg", "form")
    },
    "number": "urn:oasis:names:tc:opendocument:xmlns:datastyle:1.0",
    "fo": "urn:oasis:names:tc:opendocument:xmlns:xsl-fo-compatible:1.0",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xlink": "http://www.w3.org/1999/xlink",
}


def saved(document):
    """The bytes of a document of python-docx, python-pptx, openpyxl or xlwt."""
    document.save(file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def replaced(data, name, old, new):
    """An archive with a change to one of its files."""
    files = unzipped(data)
    assert old.encode() in files[name], files[name]
    return zipped({**files, name: files[name].replace(old.encode(), new.encode())})


def _xml(tag, content, namespaces):
    declarations = " ".join(f'xmlns:{prefix}="{name}"' for prefix, name in namespaces.items())
    return f"<{tag} {declarations}>{content}</{tag}>"


def _relationships(entries):
    return (
        f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{entries}</Relationships>'
    )


def word(body, **parts):
    """Each part is related to the document by its name, which is also the id and the type of the relationship."""
    entries = "".join(
        f'<Relationship Id="{name}" Type="{OFFICE}/relationships/{name}" Target="{name}.xml"/>' for name in parts
    )
    site = 'Target="https://example.com/" TargetMode="External"'
    entries += f'<Relationship Id="site" Type="{OFFICE}/relationships/hyperlink" {site}/>'
    main = f'<Relationship Id="main" Type="{OFFICE}/relationships/officeDocument" Target="word/document.xml"/>'
    return zipped(
        {
            "_rels/.rels": _relationships(main),
            "word/_rels/document.xml.rels": _relationships(entries),
            "word/document.xml": _xml("w:document", f"<w:body>{body}</w:body>", _OFFICE_NAMESPACES),
            **{f"word/{name}.xml": _xml(f"w:{name}", content, _OFFICE_NAMESPACES) for name, content in parts.items()},
        }
    )


def opendocument(kind, body, automatic_styles="", styles="", files=None):
    """`files` are further XML files, by their names."""
    content = f"<office:automatic-styles>{automatic_styles}</office:automatic-styles>"
    content += f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    others = {"content.xml": content, "styles.xml": styles, **(files or {})}
    return zipped(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            **{name: _xml("office:document", text, _OPENDOCUMENT_NAMESPACES) for name, text in others.items()},
        }
    )


NUMBER_STYLES = """
    <number:percentage-style style:name="Percent">
        <number:number number:decimal-places="1"/><number:text>%</number:text>
    </number:percentage-style>
    <number:date-style style:name="Date">
        <number:day/><number:text> </number:text><number:month number:textual="true"/><number:text> </number:text>
        <number:year number:style="long"/>
    </number:date-style>"""


def opendocument_chart(kind, plot_area, rows, styles=""):
    """The files of the chart `Object 1`. A cell is a text, or a number, or a number with the range that it starts."""

    def cell(value):
        if isinstance(value, str):
            return f"<table:table-cell><text:p>{value}</text:p></table:table-cell>"
        number, source = value if isinstance(value, tuple) else (value, None)
        start = f"<draw:g><svg:desc>{source}</svg:desc></draw:g>" if source else ""
        return f'<table:table-cell office:value="{number}"><text:p>{number}</text:p>{start}</table:table-cell>'

    table = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    chart = f'<chart:chart chart:class="chart:{kind}"><chart:plot-area chart:style-name="Plot">{plot_area}'
    chart += f"</chart:plot-area><table:table>{table}</table:table></chart:chart>"
    content = f"<office:automatic-styles>{styles}</office:automatic-styles>"
    return {"Object 1/content.xml": f"{content}<office:body><office:chart>{chart}</office:chart></office:body>"}


def compound_file(stream):
    """A file in the container of Office 97 to 2003, with one empty stream of this name."""
    end, free = -2, -1

    def entry(name, kind, child):
        encoded = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBBiii36xiI4x", encoded, len(encoded), kind, 1, free, free, child, end, 0)

    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16xHHHHH10xiiiiiiii109i", 0x3E, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, end, 0, end, 0, 0, *[free] * 108
    )
    sectors = struct.pack("<128i", -3, end, *[free] * 126)
    return header + sectors + (entry("Root Entry", 5, 1) + entry(stream, 2, free)).ljust(512, b"\0")
