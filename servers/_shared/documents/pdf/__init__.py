"""The text of a PDF, and its pages as pictures."""

from .reader import read, read_end, read_page

__all__ = ["read", "read_end", "read_page"]
