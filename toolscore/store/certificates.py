"""The certificates of replicas and pods. All are derived from the secret key, so none has to be stored."""

from datetime import UTC, datetime
from functools import cached_property
from ssl import SSLContext

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from toolscore.common.tls import mutual_context
from toolscore.store.cipher import derive_key
from toolscore.store.home import Home

_AUTHORITY = "toolscore authority"


class CertificateAuthority:
    """Issues the certificates for mutual TLS. Every replica with the same secret key is the same authority."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self.certificate = self._certify(_AUTHORITY, x509.BasicConstraints(ca=True, path_length=0))

    @cached_property
    def client_context(self) -> SSLContext:
        """The context for connecting as a gateway. A pod has only a server's certificate, so it cannot connect."""
        identity = self._identity("gateway", x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))
        return mutual_context(identity, self.certificate, is_server=False)

    def server_identity(self, host: str) -> str:
        """The private key and certificate for `host`, as PEM."""
        names = x509.SubjectAlternativeName([x509.DNSName(host)])
        return self._identity(host, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), names)

    def _identity(self, name: str, *extensions: x509.ExtensionType) -> str:
        key = self._key(name).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
        return key + self._certify(name, x509.BasicConstraints(ca=False, path_length=None), *extensions)

    def _certify(self, name: str, *extensions: x509.ExtensionType) -> str:
        draft = x509.CertificateBuilder(
            issuer_name=_x509_name(_AUTHORITY),
            subject_name=_x509_name(name),
            public_key=self._key(name).public_key(),
            serial_number=1,
            not_valid_before=datetime(2000, 1, 1, tzinfo=UTC),
            not_valid_after=datetime(9999, 12, 31, tzinfo=UTC),
        )
        for each in extensions:
            draft = draft.add_extension(each, critical=True)
        return draft.sign(self._key(_AUTHORITY), None).public_bytes(Encoding.PEM).decode()

    def _key(self, name: str) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(derive_key(self._home, f"certificate of {name}"))


def _x509_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
