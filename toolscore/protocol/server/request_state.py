"""Signing the `requestState` that a client carries from one round of a request to the next."""

import base64
import hmac
import time
from collections.abc import Hashable
from contextlib import suppress

import msgspec

from toolscore.protocol import eras, limits
from toolscore.protocol.calls import Request
from toolscore.protocol.messages import INVALID_PARAMS, RpcError


class RequestState(msgspec.Struct, array_like=True):
    ticket: str | None = None  # a call parked here
    upstream: str | None = None  # or a server's own state, which only this caller may bring back
    replica: str | None = None  # that has the parked call
    expires: int = msgspec.field(default_factory=lambda: int(time.time() + limits.QUESTION_SECONDS))


def stale_state() -> RpcError:
    return RpcError(
        INVALID_PARAMS,
        "The requestState is invalid, expired or already used. Send the request again without it.",
    )


def replica_named(sealed: object) -> str | None:
    """Unchecked: the replica that it names does that."""
    with suppress(ValueError, msgspec.DecodeError):
        return msgspec.json.decode(base64.urlsafe_b64decode(str(sealed).partition(".")[0]), type=RequestState).replica
    return None


class RequestStateSigner:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def close(self, state: RequestState, address: Hashable, request: Request) -> str:
        body = base64.urlsafe_b64encode(msgspec.json.encode(state)).decode()
        return f"{body}.{self._signature(body, address, request)}"

    def open(self, sealed: object, address: Hashable, request: Request) -> RequestState:
        body, _, signature = sealed.partition(".") if isinstance(sealed, str) else ("", "", "")
        if not hmac.compare_digest(signature.encode(), self._signature(body, address, request).encode()):
            raise stale_state()
        state = msgspec.json.decode(base64.urlsafe_b64decode(body), type=RequestState)
        if state.expires < time.time():
            raise stale_state()
        return state

    def _signature(self, body: str, address: Hashable, request: Request) -> str:
        subject = request.params.get(eras.SUBJECTS[request.method])
        bound = [body, repr(address), request.method, subject, request.params.get("arguments") or {}]
        return hmac.new(self._key, msgspec.json.encode(bound, order="sorted"), "sha256").hexdigest()
