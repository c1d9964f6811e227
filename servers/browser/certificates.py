"""Making Chromium trust the certificate authorities that `SSL_CERT_FILE` and its relatives name.

Chromium reads none of those variables. So the certificates go in the profile's own store, which is the one behind
chrome://certificate-manager. Unlike the flags that ignore errors, that leaves names and dates checked.
"""

import base64
import contextlib
import hashlib
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

_FILE_VARIABLES = ("SSL_CERT_FILE", "NIX_SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----(.+?)-----END CERTIFICATE-----", re.DOTALL)
_TRUSTED = bytes.fromhex("0a020803")  # Chromium's CertificateMetadata message, with the trust type "trusted"
_TABLES = """
CREATE TABLE meta(key LONGVARCHAR NOT NULL UNIQUE PRIMARY KEY, value LONGVARCHAR);
INSERT INTO meta VALUES ('version', '1'), ('last_compatible_version', '1');
CREATE TABLE certificates(sha256hash_hex TEXT PRIMARY KEY, der_cert BLOB NOT NULL, trust_settings BLOB NOT NULL);
"""


def trust_authorities(profile: Path, variables: Mapping[str, str]) -> None:
    """Replace the profile's store, so that an authority which is no longer named is no longer trusted."""
    store = profile / "ServerCertificate"
    for earlier in profile.glob(f"{store.name}*"):
        earlier.unlink()
    certificates = {each for path in set(_named_files(variables)) for each in _certificates_in(path)}
    if certificates:
        with contextlib.closing(sqlite3.connect(store)) as database, database:
            database.executescript(_TABLES)
            rows = [(hashlib.sha256(each).hexdigest().upper(), each, _TRUSTED) for each in certificates]
            database.executemany("INSERT INTO certificates VALUES (?, ?, ?)", rows)


def _named_files(variables: Mapping[str, str]) -> Iterator[Path]:
    named = [variables.get(name, "") for name in _FILE_VARIABLES] + variables.get("SSL_CERT_DIR", "").split(os.pathsep)
    for path in map(Path, filter(None, named)):
        with contextlib.suppress(OSError):
            yield from path.iterdir() if path.is_dir() else [path]


def _certificates_in(path: Path) -> Iterator[bytes]:
    try:
        text = path.read_bytes() if path.is_file() else b""
    except OSError:
        return
    for encoded in _PEM.findall(text):
        with contextlib.suppress(ValueError):  # one damaged certificate must not cost the others
            yield base64.b64decode(encoded)
