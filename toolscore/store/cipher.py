"""Encrypting what the store keeps secret."""

import hmac
import os
from functools import cached_property
from typing import TYPE_CHECKING

from toolscore.store.home import SECRET_KEY, Home

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

# A sealed value is this byte, a nonce, then AES-256-GCM with the value's name as associated data.
_FORMAT = b"\x01"
_NONCE_BYTES = 12


def derive_key(home: Home, purpose: str) -> bytes:
    return hmac.digest(home.key(SECRET_KEY).encode(), f"toolscore {purpose}".encode(), "sha256")


class Cipher:
    """Encrypts values with a key that is derived from the home's secret key for one `purpose`."""

    def __init__(self, home: Home, purpose: str) -> None:
        self._home = home
        self._purpose = purpose

    @cached_property
    def _aes(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(derive_key(self._home, self._purpose))

    def seal(self, name: str, value: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return _FORMAT + nonce + self._aes.encrypt(nonce, value, name.encode())

    def unseal(self, name: str, sealed: bytes) -> bytes | None:
        """Returns None if the value was sealed with another key."""
        from cryptography.exceptions import InvalidTag

        try:
            return self._aes.decrypt(sealed[1 : 1 + _NONCE_BYTES], sealed[1 + _NONCE_BYTES :], name.encode())
        except InvalidTag:
            return None
