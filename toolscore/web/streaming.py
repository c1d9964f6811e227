"""Responses that are made while they are sent, so that their size costs no memory."""

import logging
from collections.abc import AsyncIterator, Iterator, Mapping

import msgspec
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Send

from toolscore.common.errors import Failure
from toolscore.common.threads import in_turn
from toolscore.protocol.server.reply import LINE_STREAM
from toolscore.web.connections.claims import owner_of

logger = logging.getLogger("toolscore")

JSON_LINES = LINE_STREAM.decode()
_CHUNK_BYTES = 128 * 1024


class BreakableResponse(StreamingResponse):
    """A streamed response that is left unfinished if it fails on the way, so that no client takes it for whole."""

    async def stream_response(self, send: Send) -> None:
        try:
            await super().stream_response(send)
        except Failure as failure:
            logger.warning("An answer was broken off. %s", failure)
            if self.media_type == JSON_LINES:  # for a person, and for a client that keeps what it got
                last_line = msgspec.json.encode({"type": "error", "message": str(failure)}) + b"\n"
                await send({"type": "http.response.body", "body": last_line, "more_body": True})


def reader_of(request: Request) -> str:
    """Whose turn it takes to read for this request. It is not the agent's own, so that its calls do not wait."""
    return f"lists of {owner_of(request.scope)}"


async def streamed(
    request: Request, pieces: Iterator[bytes], media_type: str, headers: Mapping[str, str] | None = None
) -> Response:
    """`pieces` may block. The first of them are made here, so that an early failure still gets its status."""
    reader = reader_of(request)
    first = await in_turn(reader, _next_chunk, pieces)
    if len(first) < _CHUNK_BYTES:
        return Response(first, headers=headers, media_type=media_type)
    return BreakableResponse(_chunks(reader, first, pieces), headers=headers, media_type=media_type)


async def _chunks(reader: str, chunk: bytes, pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    while chunk:
        yield chunk
        chunk = await in_turn(reader, _next_chunk, pieces)


def _next_chunk(pieces: Iterator[bytes]) -> bytes:
    taken, size = [], 0
    while size < _CHUNK_BYTES and (piece := next(pieces, None)) is not None:
        taken.append(piece)
        size += len(piece)
    return b"".join(taken)
