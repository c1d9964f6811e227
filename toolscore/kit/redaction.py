"""Taking known secrets out of text."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

MASK = "[secret]"
# Masking anything shorter would mangle ordinary words and numbers.
SHORTEST_SECRET = 6
_SECRET_NAME = re.compile(r"key|token|secret|passw|credential|authorization|cookie", re.IGNORECASE)


def names_a_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = frozenset(secrets)
        spellings = {
            spelling
            for secret in self.secrets
            for spelling in (secret, json.dumps(secret)[1:-1], quote(secret, safe=""), *secret.splitlines())
            if len(spelling) >= SHORTEST_SECRET
        }
        self.spellings = sorted(spellings, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self.spellings:
            text = text.replace(secret, MASK)
        return text
