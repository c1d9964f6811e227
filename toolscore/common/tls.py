"""TLS in which each end shows a certificate from the one authority that both trust."""

import ssl
import tempfile
from pathlib import Path


def mutual_context(identity: str, authority: str, *, is_server: bool) -> ssl.SSLContext:
    """Build a context from PEM text. `identity` is a private key and its certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=authority)
    with tempfile.TemporaryDirectory() as folder:  # The ssl module reads a key only from a file.
        path = Path(folder, "identity.pem")
        path.write_text(identity, encoding="ascii")
        context.load_cert_chain(path)
    return context
