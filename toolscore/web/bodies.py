"""JSON in and out, with numbers and unknown fields kept as they are."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from toolscore.common.encodings import decode_text
from toolscore.common.threads import in_turn, paced
from toolscore.protocol import limits
from toolscore.protocol.messages import JsonObject, nests_too_deep
from toolscore.protocol.server.http import hold_request
from toolscore.records.masking import SecretMasker
from toolscore.web.body_limits import too_large
from toolscore.web.connections.claims import owner_of

M = TypeVar("M", bound=BaseModel)

_MAX_MODEL_BYTES = 64 * 1024


def as_json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def as_masked_json(masker: SecretMasker, value: object) -> Response:
    return Response(masker.json(value), media_type="application/json")


async def as_json_list(items: Iterable[object], encode: Callable[[Any], bytes] = msgspec.json.encode) -> Response:
    """For a list that may be very long. It is encoded item by item, and other requests are served meanwhile."""
    parts = [encode(item) async for item in paced(items)]
    return Response(b"[%b]" % b",".join(parts), media_type="application/json")


async def read_object(request: Request, max_bytes: int, example: str) -> JsonObject:
    return await parse_in_turn(request.url.path, await read_bytes(request, max_bytes), example)


async def read_model(request: Request, model: type[M], example: str, max_bytes: int = _MAX_MODEL_BYTES) -> M:
    """A JSON body, whatever its Content-Type says, because `curl -d` calls it a form."""
    try:
        return model.model_validate(await read_object(request, max_bytes, example))
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def body_schema(model: type[BaseModel]) -> JsonObject:
    """What to add to the OpenAPI description of a route that uses `read_model`."""
    return {"requestBody": {"content": {"application/json": {"schema": model.model_json_schema()}}}}


async def read_bytes(request: Request, max_bytes: int) -> bytes:
    body, budget, owner = bytearray(), request.app.state.request_budget, owner_of(request.scope)
    try:
        async for data in request.stream():
            body += data
            if len(body) > max_bytes:
                raise too_large(max_bytes)
            if len(body) > limits.SMALL_BYTES and budget and owner:
                hold_request(budget, owner, len(body))
    except ClientDisconnect:
        raise HTTPException(400, "The caller hung up.") from None
    return bytes(body)


async def parse_in_turn(owner: object, body: bytes, example: str) -> JsonObject:
    """`parse_object`, in a thread if the body is huge."""
    if len(body) > limits.HUGE_BYTES:
        return await in_turn(owner, parse_object, body, example)
    return parse_object(body, example)


def parse_object(body: bytes, example: str) -> JsonObject:
    """An empty body is an empty object."""
    try:
        given = msgspec.json.decode(decode_text(body).text.strip() or "{}", type=JsonObject)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body must be a JSON object, as in {example}: {error}") from None
    if nests_too_deep(given):
        raise HTTPException(400, "The body nests too deeply. Send a flatter value.")
    return given
