"""Keeping secrets out of what the gateway stores and shows."""

from collections.abc import Iterable
from typing import Any

from toolscore.common.json_redaction import JsonRedactor


class SecretMasker:
    """Masks every secret that the gateway has known since it started.

    None is ever forgotten, because a call may outlast the edit that replaced its secret.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = set(secrets)
        self._scrubber = JsonRedactor(self._secrets)

    def add(self, secrets: Iterable[str]) -> None:
        if new := set(secrets) - self._secrets:
            self._secrets |= new
            self._scrubber = JsonRedactor(self._secrets)

    def text(self, text: str) -> str:
        return self._scrubber.text(text)

    def json(self, value: Any) -> bytes:
        """The value as JSON on one line."""
        return self._scrubber.json(value)

    def masked(self, value: Any) -> Any:
        """The value itself if it holds no secret, and otherwise a masked copy."""
        return self._scrubber.masked(value)
