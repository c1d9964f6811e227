"""Web servers on loopback, for sandboxes to reach or to be kept from."""

import contextlib
import datetime
import http.server
import io
import ipaddress
import socket
import ssl
import threading
import zipfile

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.command, self.path, dict(self.headers.items())))
        received = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = received or self.server.pages.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("content-type", "text/html")
        self.send_header("content-length", len(body or b""))
        self.end_headers()
        self.wfile.write(body or b"")

    do_POST = do_CONNECT = do_GET

    def log_message(self, *arguments):
        pass


def serve(site, pages, certificate=None):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.pages, server.requests, server.port = pages, [], server.server_address[1]
    server.handle_error = lambda *_: None
    server.place = f"127.0.0.1:{server.port}"
    server.url = f"{'https' if certificate else 'http'}://{server.place}"
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
    site.cleanup.callback(server.server_close)
    site.cleanup.callback(server.shutdown)
    return server


def free_port():
    with contextlib.closing(socket.create_server(("127.0.0.1", 0))) as probe:
        return probe.getsockname()[1]


def make_certificate(folder):
    """Self-signed, for 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
        )
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (path := folder / "authority.pem").write_bytes(certificate.public_bytes(pem))
    path.with_suffix(".key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def wheel(name, source):
    about = f"{name}-1.0.dist-info"
    files = {
        f"{name}.py": source,
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/RECORD": "",
    }
    return {f"{name}-1.0-py3-none-any.whl": zipped(files)}


def package_index(site, wheels, certificate=None):
    """Serves them, and makes it the only index that this site's pip knows."""
    pages = {f"/files/{name}": content for name, content in wheels.items()}
    for name in wheels:
        page = f"/simple/{name.partition('-')[0].lower().replace('_', '-')}/"
        pages[page] = pages.get(page, b"") + f'<a href="/files/{name}">{name}</a>'.encode()
    server = serve(site, pages, certificate)
    site.env = {name: value for name, value in site.env.items() if not name.startswith("PIP_")}
    site.env |= {"PIP_CONFIG_FILE": "/dev/null", "PIP_INDEX_URL": f"{server.url}/simple"}
    site.env |= dict.fromkeys(("PIP_CERT", "REQUESTS_CA_BUNDLE"), str(certificate)) if certificate else {}
    return server
