"""The tracked changes of an OpenDocument text.

A deleted text is usually stored apart, with a `change` element in its place. An inserted text stays where it is,
between `change-start` and `change-end`, and some programs store deleted texts in that way too.
"""

from xml.etree.ElementTree import Element

from .. import markup


class Changes:
    """Finds the change that a mark in the text stands for, and knows whether the reader is in deleted text."""

    def __init__(self) -> None:
        self._changes: dict[str | None, Element] = {}
        self._open_deletions: set[Element] = set()
        self._is_joined = False  # whether the next paragraph goes on from one whose end was deleted

    def learn(self, parent: Element) -> None:
        regions = (each for each in parent.iter("changed-region") if len(each) and each[0].tag != "format-change")
        self._changes |= {each.get("id", ""): each[0] for each in regions}

    def label(self, mark: Element) -> str:
        """Such as "deleted by Bo", or "" if the text itself did not change."""
        if (change := self._changes.get(mark.get("change-id"))) is None:
            return ""
        return markup.by("deleted" if change.tag == "deletion" else "inserted", change.findtext("change-info/creator"))

    def deleted_blocks(self, mark: Element) -> list[Element]:
        return [each for each in self._changes.get(mark.get("change-id"), ()) if each.tag != "change-info"]

    def mark_before(self, paragraph: Element) -> Element | None:
        """The mark at the start of a paragraph that belongs to the paragraphs before it, if it has one."""
        if paragraph.text or not len(paragraph) or paragraph[0].tag not in ("change", "change-end"):
            return None
        if paragraph[0].tag == "change-end":
            return paragraph[0]
        blocks = self.deleted_blocks(paragraph[0])
        deleted = [each for block in blocks for each in block.iter() if each.tag in ("p", "h")]
        return paragraph[0] if len(deleted) > 1 and not "".join(deleted[-1].itertext()) else None

    def keeps_number(self, paragraph: Element) -> bool:
        """Whether it still begins a paragraph once the deletions are accepted. Ask once for each, in order."""
        if not self._changes:
            return True
        has_text = self._follow(paragraph)
        keeps_number = not self._is_joined and (has_text or not self._open_deletions)
        self._is_joined = bool(self._open_deletions) and (has_text or self._is_joined)
        return keeps_number

    def pass_mark(self, mark: Element) -> None:
        change = self._changes.get(mark.get("change-id"))
        if change is not None and change.tag == "deletion":
            if mark.tag == "change-start":
                self._open_deletions.add(change)
            elif mark.tag == "change-end":
                self._open_deletions.discard(change)

    def _follow(self, parent: Element) -> bool:
        """Pass the marks in an element, and return whether it has text that is not deleted."""
        has_text = bool((parent.text or "").strip()) and not self._open_deletions
        for element in parent:
            self.pass_mark(element)
            if element.tag in ("span", "a"):
                has_text |= self._follow(element)
            has_text |= bool((element.tail or "").strip()) and not self._open_deletions
        return has_text
