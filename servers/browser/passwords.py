"""Keeping passwords out of what the model is shown."""

import re

MASK = "********"
_IN_QUERY = re.compile(r"([?&](?:[^=&#]*(?:passw(?:or)?d|passphrase|pwd)[^=&#]*|pass|pw)=)[^&#]+", re.IGNORECASE)
_BEFORE_HOST = re.compile(r"^(\w+://[^/:@]*:)[^/@]+(?=@)")
_VALUE_ATTRIBUTE = re.compile(r' value="[^"]*"?')


def mask_url(url: str) -> str:
    """A form that is sent with GET puts its password in the address."""
    return _BEFORE_HOST.sub(rf"\1{MASK}", _IN_QUERY.sub(rf"\1{MASK}", url))


def without_values(html: str) -> str:
    """For Playwright's descriptions of elements. React copies what is typed in a field to its `value` attribute."""
    return _VALUE_ATTRIBUTE.sub("", html)
