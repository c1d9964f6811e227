"""The files inside an Office document, which are called parts, and the relationships that lead from one to another."""

import posixpath
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from ..archive import Archive
from ..errors import UnreadableDocument


class Part:
    """One file in a document's archive."""

    def __init__(self, archive: Archive, name: str) -> None:
        self.archive = archive
        self.name = name

    @classmethod
    def main(cls, archive: Archive) -> "Part":
        """The document, workbook or presentation itself."""
        for part in cls(archive, "").related("officeDocument"):
            return part
        raise UnreadableDocument("it is damaged: its main part is missing. Get another copy")

    @cached_property
    def xml(self) -> Element:
        return self.archive.xml(self.name)

    def related(self, kind: str) -> list["Part"]:
        """The parts that this one has relationships of one kind to, such as "styles"."""
        relationships = self._relationships.values()
        parts = (self._part(each) for each in relationships if each.get("Type", "").endswith(f"/{kind}"))
        return [part for part in parts if part.name in self.archive]

    def refers_to(self, kind: str) -> bool:
        """Whether it has a relationship of this kind, even to a part that is missing."""
        return any(each.get("Type", "").endswith(f"/{kind}") for each in self._relationships.values())

    def related_xml(self, kind: str) -> Element:
        """The root of the first related part of one kind, or an empty element if there is none."""
        return next((part.xml for part in self.related(kind)), Element("missing"))

    def target(self, relationship_id: str | None) -> "Part | None":
        relationship = self._relationships.get(relationship_id)
        part = None if relationship is None else self._part(relationship)
        return part if part and part.name in self.archive else None

    def address(self, relationship_id: str | None) -> str:
        """Where a link leads, or "" if that is inside the document."""
        relationship = self._relationships.get(relationship_id)
        if relationship is None or relationship.get("TargetMode") != "External":
            return ""
        return relationship.get("Target", "")

    @cached_property
    def _relationships(self) -> dict[str | None, Element]:
        folder, file = posixpath.split(self.name)
        name = posixpath.join(folder, "_rels", f"{file}.rels")
        return {each.get("Id", ""): each for each in self.archive.xml(name)} if name in self.archive else {}

    def _part(self, relationship: Element) -> "Part":
        target = relationship.get("Target", "").replace("\\", "/")
        name = posixpath.normpath(posixpath.join(posixpath.dirname(self.name), target)).lstrip("/")
        return Part(self.archive, name if name in self.archive else unquote(name))


def children(element: Element) -> Iterator[Element]:
    """An element's children. Where Office stores one thing in several forms, only the newest is given."""
    for child in element:
        if child.tag != "AlternateContent":
            yield child
        elif len(child):
            yield from children(child[0])
