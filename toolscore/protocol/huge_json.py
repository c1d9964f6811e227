"""Encoding a huge value in a thread. One call of the encoder would hold the GIL, and so stop every caller."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw

from toolscore.protocol import limits
from toolscore.protocol.messages import Encoder, Result

STEP_BYTES = 2**20
STEP_ITEMS = 1000
_DEPTH = 5  # Anything deeper is encoded whole, since going through every value in Python would take seconds.


def has_huge_field(result: Result) -> bool:
    """Only the fields that are still the bytes that a server sent are looked at."""
    for value in result.values():  # noqa: SIM110 (every call comes here, and `any` costs three times as much)
        if type(value) is Raw and len(value) > limits.HUGE_BYTES:
            return True
    return False


def encode_in_steps(value: object, encode: Encoder = msgspec.json.encode) -> bytes:
    """The same bytes as `encode(value)`."""
    return b"".join(_pieces(value, encode, _DEPTH))  # which releases the GIL while it copies


def _pieces(value: object, encode: Encoder, depth: int) -> Iterator[bytes]:
    if isinstance(value, Raw):
        view = memoryview(value)
        yield from (bytes(view[part]) for part in _slices(len(view), STEP_BYTES))
    elif isinstance(value, str) and len(value) > STEP_BYTES:
        yield b'"'
        yield from (encode(value[part])[1:-1] for part in _slices(len(value), STEP_BYTES))
        yield b'"'
    elif isinstance(value, list) and len(value) > STEP_ITEMS:
        yield from _enclosed(b"[", ([encode(value[part])[1:-1]] for part in _slices(len(value), STEP_ITEMS)), b"]")
    elif isinstance(value, list) and depth:
        yield from _enclosed(b"[", (_pieces(each, encode, depth - 1) for each in value), b"]")
    elif isinstance(value, dict) and depth and len(value) <= STEP_ITEMS:
        # A name is encoded inside an object, where a number gets quotes.
        members = ([encode({name: 0})[1:-2], *_pieces(each, encode, depth - 1)] for name, each in value.items())
        yield from _enclosed(b"{", members, b"}")
    else:
        yield encode(value)


def _enclosed(opening: bytes, members: Iterable[Iterable[bytes]], closing: bytes) -> Iterator[bytes]:
    yield opening
    for number, pieces in enumerate(members):
        if number:
            yield b","
        yield from pieces
    yield closing


def _slices(length: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, length, step))
