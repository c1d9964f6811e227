"""A document is read by its content, and one that cannot be read gets its cause and the next step."""

import pytest

from tests.support import web
from tests.support.office import compound_file, opendocument, replaced, unzipped, word, zipped

pytestmark = pytest.mark.backends("bubblewrap")

LETTER = word("<w:p><w:r><w:t>Dear Ann</w:t></w:r></w:p>")


def test_a_document_with_the_wrong_name_is_read_by_its_content(read):
    assert read("a.xlsx", LETTER) == read("a.doc", LETTER) == ["Dear Ann"]
    assert read("a.docx", web.pdf("Hello")) == ["## Page 1 of 1", "Hello"]
    page = read("a.xls", b"<html><table><tr><th>City</th></tr><tr><td>Oslo</td></tr></table></html>")
    assert page[-2:] == ["| Oslo |", "[Despite its name, this file is a web page.]"]
    assert read("a.xls", b"city\tn\nOslo\t3\n") == [
        "city\tn",
        "Oslo\t3",
        "[Despite its name, this file is plain text.]",
    ]


def test_each_cause_is_named(agent):
    without_body = {name: content for name, content in unzipped(LETTER).items() if name != "word/document.xml"}
    encrypted = opendocument("text", "", files={"META-INF/manifest.xml": "<encryption-data/>"})
    repeated = '<table:table><table:table-row table:number-rows-repeated="99"><table:table-cell table:number-columns-repeated="99">{}</table:table-cell></table:table-row></table:table>'
    cases = {
        "endless.odt": (opendocument("text", repeated.format(repeated.format(""))), "it is too large: a table has"),
        "empty.docx": (b"", "it is empty (0 bytes). Get another copy."),
        "cut.docx": (LETTER[:-40], "its end is missing, as if it was cut short"),
        "part.docx": (zipped(without_body), "its main part is missing"),
        "xml.docx": (replaced(LETTER, "word/document.xml", "</w:p>", ""), "it is damaged (mismatched tag"),
        "locked.xlsx": (compound_file("EncryptedPackage"), "it is protected by a password"),
        "locked.odt": (encrypted, "it is protected by a password"),
        "old.doc": (compound_file("WordDocument"), "Word 97 to 2003. Convert it first"),
        "old.pptx": (compound_file("PowerPoint Document"), "--convert-to pptx"),
        "cut.xls": (compound_file("Workbook")[:600], "was cut short"),
        "photos.pptx": (zipped({"a.jpg": "x"}), "it is a zip archive, but not"),
        "pointer.pptx": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        "answer.xlsx": (b"Access denied", "just a line of text, 'Access denied'"),
        "bomb.docx": (word(" " * 12 * 2**20), "it looks like a zip bomb"),
    }
    for name, (content, cause) in cases.items():
        assert cause in agent.failure("files_read", path=agent.put(name, content)), name
