"""Small PDFs, written by hand so that a test can say exactly what a page draws."""

_FONT = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica{}>>"


def text(x, y, words, size=12):
    return f"BT /F1 {size} Tf {x} {y} Td ({words}) Tj ET\n"


def stream(content, entries=""):
    return f"<</Length {len(content)}{entries}>>stream\n{content}\nendstream "


def field(name, y, entries):
    return f"<</Type/Annot/Subtype/Widget/F 4/T({name})/Rect[150 {y - 4} 300 {y + 12}]{entries}>>"


def one_page(drawing, annotations=(), *, page="", catalog="", trailer="", glyphs=()):
    """With `glyphs`, the letters from A onwards stand for these strings. Annotations are objects 6 onwards."""
    references = " ".join(f"{6 + index} 0 R" for index, each in enumerate(annotations) if "/Rect" in each)
    fields = " ".join(f"{6 + index} 0 R" for index, each in enumerate(annotations) if "/Widget" in each)
    form = f"/AcroForm<</Fields[{fields}]>>" if fields else ""
    font = _FONT.format("/ToUnicode 5 0 R" if glyphs else "")
    meanings = " ".join(f"<{65 + index:02x}> <{each.encode('utf-16-be').hex()}>" for index, each in enumerate(glyphs))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{form}{catalog}>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R/Annots[{references}]"
        f"/Resources<</Font<</F1{font}>>>>{page}>>",
        stream(drawing),
        stream(f"begincmap {len(glyphs)} beginbfchar {meanings} endbfchar endcmap"),
        *annotations,
    ]
    body = "".join(f"{number} 0 obj{each}endobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R{trailer}>>\n%%EOF".encode("latin-1")
