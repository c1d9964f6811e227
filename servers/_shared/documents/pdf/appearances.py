"""The text that a page's fields and stamps draw, which may differ from the values that they store."""

from contextlib import closing
from functools import cached_property
from typing import Any

import pypdfium2
from pypdfium2 import raw

from .box import Box
from .characters import PageText


class Appearances:
    """PDFium reads only a page's own text. So this merges the annotations into a copy of it, and finds what is new."""

    def __init__(self, document: Any, index: int, own_text: PageText) -> None:
        self._document = document
        self._index = index
        self._own_text = own_text

    @cached_property
    def lines(self) -> list[list[Box]]:
        own = {_key(each) for line in self._own_text.lines for each in line}
        new = ([each for each in line if _key(each) not in own] for line in self._merged_lines())
        return [line for line in new if line]

    def _merged_lines(self) -> list[list[Box]]:
        with closing(pypdfium2.PdfDocument.new()) as copy:
            try:
                copy.import_pages(self._document, [self._index])
            except pypdfium2.PdfiumError:
                return []
            with closing(copy[0]) as page:
                raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
            with closing(copy[0]) as page, closing(page.get_textpage()) as text_page:  # It must be loaded again.
                return PageText(page, text_page).lines


def _key(character: Box) -> tuple[str, int, int]:
    return character.text, round(character.left), round(character.bottom)
