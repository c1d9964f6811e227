"""The text of a Word document."""

from collections.abc import Iterator
from typing import BinaryIO

from .html import html_as_markdown


def read(file: BinaryIO) -> Iterator[str]:
    import mammoth

    no_pictures = mammoth.images.img_element(lambda picture: {"src": "picture"})
    yield html_as_markdown(mammoth.convert_to_html(file, convert_image=no_pictures).value)
