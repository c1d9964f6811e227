"""The `encoding` argument of the built-in tools."""

import codecs

from .errors import CallerError

# Python's forms of these write a byte order mark of their own. A mark in the file is obeyed anyway.
_WITHOUT_MARK = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_NOT_FOR_FILES = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")


def codec_named(name: str) -> str | None:
    """Python's name for the encoding that a caller named, or None if the caller named none."""
    if not name:
        return None
    try:
        "".encode(name)  # Codecs such as base64 fail here.
        codec = codecs.lookup(name).name
    except (LookupError, ValueError):
        codec = None
    if codec is None or codec in _NOT_FOR_FILES:
        raise CallerError(f'There is no encoding named "{name[:50]}". Use a name such as cp1252 or shift_jis.')
    return _WITHOUT_MARK.get(codec, codec)


def cannot_encode(encoding: str, error: UnicodeEncodeError) -> CallerError:
    character = error.object[error.start]
    shown = f"{character} " if character.isprintable() else ""
    return CallerError(
        f"The encoding {encoding} cannot hold the character {shown}(U+{ord(character):04X}), so nothing was written. "
        "Leave it out, or save the file as UTF-8."
    )
