"""The zip archive of XML files that an Office or OpenDocument file is, read within limits.

Elements and attributes lose their namespaces here, so that one reader serves every version of a format. The one
exception is an attribute that names a relationship, which is called `r:id`, `r:embed` and so on.
"""

import functools
import re
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO
from xml.etree.ElementTree import Element, XMLPullParser

from toolscore.common.text import file_size

from .errors import UnreadableDocument

MAX_UNPACKED_BYTES = 2 * 2**30  # of one XML file
MAX_HELD_BYTES = 100 * 2**20  # of XML that is in memory at once
MAX_HELD_ELEMENTS = 2_000_000
MAX_COMPRESSION = 500  # Documents stay well below this ratio, and a zip bomb comes close to 1,000.
_CHUNK = 16 * 1024
_POINTS = {"pt": 1, "pc": 12, "pi": 12, "in": 72, "cm": 72 / 2.54, "mm": 72 / 25.4, "px": 0.75}


class Archive:
    """Gives the XML files of a zip archive, whole or a piece at a time."""

    def __init__(self, file: BinaryIO) -> None:
        self._zip = zipfile.ZipFile(file)
        # Office ignores case, and some programs on Windows write backslashes.
        self._members = {each.filename.replace("\\", "/").lstrip("/").lower(): each for each in self._zip.infolist()}

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._members

    def read(self, name: str) -> bytes:
        member = self._member(name, MAX_HELD_BYTES)
        with self._zip.open(member) as file:
            return file.read(member.file_size)

    def xml(self, name: str) -> Element:
        """The root of a whole XML file."""
        self._member(name, MAX_HELD_BYTES)
        ((root, _),) = self.stream(name)
        return root

    def root_tag(self, name: str) -> str:
        return next(_short_name(root.tag) for _, root in self._events(name, ()))

    def stream(self, name: str, *tags: str) -> Iterator[tuple[Element, list[Element]]]:
        """Yield each element that has one of `tags`, with its ancestors, and then drop it. The root comes last."""
        ancestors: list[Element] = []
        held = 0
        held_before: list[int] = []  # for each open element that will be dropped
        for event, element in self._events(name, tags):
            if event == "start":
                _drop_namespaces(element)
                ancestors.append(element)
                if element.tag in tags:
                    held_before.append(held)
                held += 1
                if held > MAX_HELD_ELEMENTS:
                    raise _too_large(f"{name} has more than {MAX_HELD_ELEMENTS:,} XML elements")
                continue
            ancestors.pop()
            if not ancestors:
                yield element, ancestors
            elif element.tag in tags:
                yield element, ancestors
                ancestors[-1].remove(element)
                held = held_before.pop()

    def _events(self, name: str, tags: tuple[str, ...]) -> Iterator[tuple[str, Element]]:
        parser: Any = XMLPullParser(("start", "end"))
        held_bytes = 0
        with self._zip.open(self._member(name, MAX_UNPACKED_BYTES)) as file:
            while chunk := file.read(_CHUNK):
                held_bytes += len(chunk)
                if held_bytes > MAX_HELD_BYTES:
                    raise _too_large(f"{name} has more than {file_size(MAX_HELD_BYTES)} in one piece")
                parser.feed(chunk)
                for event, element in parser.read_events():
                    if element.tag in tags:
                        held_bytes = 0
                    yield event, element
        parser.close()
        yield from parser.read_events()

    def _member(self, name: str, max_bytes: int) -> zipfile.ZipInfo:
        member = self._members.get(name.lower())
        if member is None:
            raise UnreadableDocument(f"it is damaged: its part {name} is missing. Get another copy")
        if member.flag_bits & 1:
            raise UnreadableDocument("it is a zip archive with a password. Get a copy without one")
        size = file_size(member.file_size)
        if member.file_size > max(member.compress_size * MAX_COMPRESSION, 10 * 2**20):
            packed = file_size(member.compress_size)
            raise UnreadableDocument(f"it looks like a zip bomb: {packed} of it unpack to {size}. Do not unpack it")
        if member.file_size > max_bytes:
            raise _too_large(f"{name} unpacks to {size}, and the limit is {file_size(max_bytes)}")
        return member


def integer(text: str | None, default: int = 0) -> int:
    """The value of an attribute that should be a whole number."""
    try:
        return int(text or "")
    except ValueError:
        return default


def points(text: str | None) -> float | None:
    """The value of an attribute that should be a length with a unit, such as `2.5cm`."""
    found = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+))([a-z]+)", text or "")
    return float(found[1]) * _POINTS[found[2]] if found and found[2] in _POINTS else None


def is_true(text: str | None) -> bool:
    return text in ("1", "true", "on")


def attribute(element: Element | None, path: str, name: str = "val") -> str:
    """An attribute of the first element at `path`, or "" if any of them is missing."""
    found = None if element is None else element.find(path)
    return "" if found is None else found.get(name, "")


def _too_large(reason: str) -> UnreadableDocument:
    return UnreadableDocument(f"it is too large: {reason}. Split it into smaller files")


def _drop_namespaces(element: Element) -> None:
    element.tag = _short_name(element.tag)
    if (names := element.keys()) and "{" in "".join(names):
        element.attrib = {_short_name(name): value for name, value in element.items()}


@functools.lru_cache(maxsize=4096)
def _short_name(name: str) -> str:
    namespace, _, local = name.rpartition("}")
    is_relationship = namespace.endswith("/relationships") and "officeDocument" in namespace
    return f"r:{local}" if is_relationship else local
