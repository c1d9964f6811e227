"""Signed tokens: session ids, `requestState` values and dashboard logins all have this one format."""

import hashlib
from typing import TypeVar

import msgspec
from itsdangerous import BadSignature, Signer, base64_decode, base64_encode

T = TypeVar("T")


class TokenSigner:
    """Turns a JSON value into a token that a client can carry and read, but cannot change.

    A token is valid only with the `context` that it was signed with, which is not part of the token.
    """

    def __init__(self, key: bytes) -> None:
        self._key = key

    def sign(self, payload: object, context: object) -> str:
        return self._signer(context).sign(base64_encode(msgspec.json.encode(payload))).decode()

    def verify(self, token: str | bytes, context: object, payload_type: type[T]) -> T | None:
        """The payload, or None if this key did not sign the token for this context."""
        try:
            body = self._signer(context).unsign(token)
        except BadSignature:
            return None
        return decode_payload(body, payload_type)

    def signature(self, context: object) -> str:
        """A token with no payload, which only the holder of this key can compute."""
        return self._signer(context).get_signature(b"").decode()

    def _signer(self, context: object) -> Signer:
        salt = msgspec.json.encode(context, order="sorted")
        return Signer(self._key, salt, key_derivation="hmac", digest_method=hashlib.sha256)


def decode_payload(body: str | bytes, payload_type: type[T]) -> T:
    """`body` is the part of a token before the dot. This checks no signature."""
    return msgspec.json.decode(base64_decode(body), type=payload_type)
