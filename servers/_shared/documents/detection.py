"""Telling a document's format from its content, or why it cannot be read. A file's name is often wrong."""

import io
import re
import zipfile
from typing import BinaryIO

from toolscore.common.encodings import decode_start

from .archive import Archive
from .errors import PasswordProtected, UnreadableDocument
from .html import looks_like_html
from .ooxml.parts import Part

_ZIP_START = b"PK\x03\x04"
_COMPOUND_FILE_START = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # Office 97 to 2003, and every encrypted Office file
_OFFICE_READERS = {"document": "ooxml.docx", "workbook": "ooxml.xlsx", "presentation": "ooxml.pptx"}
_OPENDOCUMENT_READERS = {"text": "odf.odt", "spreadsheet": "odf.ods", "presentation": "odf.odp"}
_OLD_FORMATS = {"worddocument": ("Word", "docx"), "powerpoint document": ("PowerPoint", "pptx")}


def detect(file: BinaryIO, suffix: str) -> tuple[str, Archive | BinaryIO]:
    """The name of the module that reads this file, and what to pass to its `read`."""
    file.seek(0)
    start = file.read(1024)
    file.seek(0)
    if not start:
        raise UnreadableDocument("it is empty (0 bytes). Get another copy")
    if start.startswith(_ZIP_START):
        archive = _open_archive(file)
        return _archive_reader(archive), archive
    if start.startswith(_COMPOUND_FILE_START):
        reader = _compound_file_reader(file.read())
    elif suffix == ".ipynb":
        reader = "notebook"
    elif suffix == ".pdf" or start.startswith(b"%PDF-"):
        reader = "pdf"
    else:
        reader = _other_reader(file, start, suffix)
    file.seek(0)
    return reader, file


def is_office_file(data: bytes) -> bool:
    """Whether these bytes, which may be only the start of a file, are an Office or OpenDocument file."""
    if data.startswith(_ZIP_START):
        return b"_rels/.rels" in data or b"application/vnd.oasis.opendocument" in data[:200] or b"content.xml" in data
    return data.startswith(_COMPOUND_FILE_START)


def _open_archive(file: BinaryIO) -> Archive:
    try:
        return Archive(file)
    except zipfile.BadZipFile:
        raise UnreadableDocument(
            "it is damaged: its end is missing, as if it was cut short. Get another copy"
        ) from None


def _archive_reader(archive: Archive) -> str:
    if Part(archive, "").refers_to("officeDocument"):
        main = Part.main(archive)
        if main.name.endswith(".bin"):
            raise _convert_it("a binary Excel workbook (.xlsb)", "xlsx")
        if reader := _OFFICE_READERS.get(archive.root_tag(main.name)):
            return reader
    elif "content.xml" in archive and "mimetype" in archive:
        if "META-INF/manifest.xml" in archive and b"encryption-data" in archive.read("META-INF/manifest.xml"):
            raise PasswordProtected
        kind = re.search(rb"opendocument\.([a-z]+)", archive.read("mimetype"))
        if reader := kind and _OPENDOCUMENT_READERS.get(kind[1].decode()):
            return reader
    elif "encrypted-package" in archive:
        raise PasswordProtected
    raise UnreadableDocument("it is a zip archive, but not a text document, a spreadsheet or a presentation. Unpack it")


def _compound_file_reader(data: bytes) -> str:
    from xlrd.compdoc import CompDoc

    try:
        entries = CompDoc(data, logfile=io.StringIO()).dirlist
        streams = {entries[index].name.lower() for index in entries[0].children}
    except Exception:  # xlrd raises whatever its parsing runs into.
        raise UnreadableDocument("it is damaged, or was cut short. Get another copy") from None
    if "encryptedpackage" in streams:
        raise PasswordProtected
    if streams & {"workbook", "book"}:
        return "xls"
    for stream, (program, suffix) in _OLD_FORMATS.items():
        if stream in streams:
            raise _convert_it(f"in the old format of {program} 97 to 2003", suffix)
    raise UnreadableDocument("it is a Windows compound file, but not one of Word, Excel or PowerPoint")


def _other_reader(file: BinaryIO, start: bytes, suffix: str) -> str:
    if re.match(rb"\x09[\x00\x02\x04\x08].\x00", start):  # Excel 2 to 4
        return "xls"
    if start.startswith(b"version https://git-lfs"):
        raise UnreadableDocument("it is only a Git LFS pointer to the document. Run `git lfs pull`")
    sample = decode_start(file)
    if sample.is_binary:
        raise UnreadableDocument("it is damaged, or is not a document. Check its type with `file`")
    if suffix in (".doc", ".ppt") or "\n" in sample.text or looks_like_html(sample.text):
        return "misnamed"
    raise UnreadableDocument(
        f"it is damaged, or is not a {suffix} file: it has just a line of text, {sample.text[:100]!r}"
    )


def _convert_it(what: str, suffix: str) -> UnreadableDocument:
    return UnreadableDocument(
        f"it is {what}. Convert it first, as with `soffice --headless --convert-to {suffix} FILE`"
    )
