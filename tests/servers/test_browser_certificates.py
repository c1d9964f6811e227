"""The `browser` server trusts the certificate authorities that the environment names, and no others."""

import datetime
import ipaddress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import web
from tests.support.browsing import Visitor, launch

pytestmark = pytest.mark.slow

PEM = serialization.Encoding.PEM


class Authority:
    """A root certificate in a file, which signs the certificates of sites."""

    def __init__(self, path):
        self.path = path
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.stem)])
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(self._sign(self._name, self._key, x509.BasicConstraints(True, None), 1))

    def issue(self, path, address="127.0.0.1", days_left=1):
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "site")])
        addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
        path.write_bytes(self._sign(name, key, addresses, days_left))
        path.with_suffix(".key").write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return path

    def _sign(self, name, key, extension, days_left):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            self._name, name, key.public_key(), serial, now - 5 * day, now + days_left * day
        )
        return builder.add_extension(extension, False).sign(self._key, hashes.SHA256()).public_bytes(PEM)


@pytest.mark.backends("bubblewrap", "docker")
def test_a_private_authority_is_trusted_and_other_bad_certificates_still_fail(site, backend, tmp_path):
    in_file, in_folder, unnamed = (Authority(tmp_path / each) for each in ("a.pem", "folder/b.pem", "c.pem"))
    damaged = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    in_file.path.write_bytes(b"# Ours\n" + damaged + in_file.path.read_bytes().replace(b"\n", b"\r\n"))
    self_signed = web.make_certificate(tmp_path)
    certificates = {
        in_file.issue(tmp_path / "1.pem"): None,
        in_folder.issue(tmp_path / "2.pem"): None,
        self_signed: None,
        unnamed.issue(tmp_path / "3.pem"): "ERR_CERT_AUTHORITY_INVALID",
        in_file.issue(tmp_path / "4.pem", days_left=-1): "ERR_CERT_DATE_INVALID",
        in_file.issue(tmp_path / "5.pem", address="127.0.0.2"): "ERR_CERT_COMMON_NAME_INVALID",
    }
    sites = {web.serve(site, {"/": "<h1>Inside</h1>"}, path): error for path, error in certificates.items()}
    named = {"SSL_CERT_FILE": in_file.path, "SSL_CERT_DIR": in_folder.path.parent, "NODE_EXTRA_CA_CERTS": self_signed}
    visitor = Visitor(*launch(site, backend, [each.place for each in sites], named))
    for server, error in sites.items():
        if error:
            assert error in visitor.failure("browser_navigate", url=server.url)
        else:
            assert "# Inside" in visitor.text("browser_navigate", url=server.url)
