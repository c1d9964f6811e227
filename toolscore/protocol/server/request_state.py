"""The `requestState` that a stateless client carries from one round of a request to the next."""

import time
from collections.abc import Hashable

import msgspec
from itsdangerous import BadData

from toolscore.protocol import eras, limits
from toolscore.protocol.calls import Request
from toolscore.protocol.messages import INVALID_PARAMS, RpcError
from toolscore.protocol.server.tokens import TokenSigner, decode_payload


class RequestState(msgspec.Struct, array_like=True):
    """Either the ticket of a call that is suspended here, or a server's own state."""

    ticket: str | None = None
    upstream: str | None = None
    replica: str | None = None  # the one that has the suspended call
    expires: int = msgspec.field(default_factory=lambda: int(time.time() + limits.QUESTION_SECONDS))


class RequestStateSigner:
    """Signs a state so that only the same caller can bring it back, and only with the same request."""

    def __init__(self, key: bytes) -> None:
        self._signer = TokenSigner(key)

    def sign(self, state: RequestState, address: Hashable, request: Request) -> str:
        return self._signer.sign(state, _context(address, request))

    def verify(self, token: object, address: Hashable, request: Request) -> RequestState:
        state = self._signer.verify(str(token), _context(address, request), RequestState)
        if state is None or state.expires < time.time():
            raise stale_state()
        return state


def _context(address: Hashable, request: Request) -> list[object]:
    subject = request.params.get(eras.SUBJECTS[request.method])
    return [repr(address), request.method, subject, request.params.get("arguments") or {}]


def stale_state() -> RpcError:
    return RpcError(
        INVALID_PARAMS,
        "The requestState is invalid, expired or already used. Send the request again without it.",
    )


def replica_named(token: object) -> str | None:
    """The replica that a state names. The signature is not checked here, because that replica checks it."""
    try:
        return decode_payload(str(token).partition(".")[0], RequestState).replica
    except (BadData, msgspec.DecodeError, UnicodeError):
        return None
