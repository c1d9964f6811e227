"""A web server in a workspace, and a person who opens its preview link."""

import contextlib
import json
import socket
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from tests.support.wire import PATIENCE

WEB_APP = Path(__file__).parents[1] / "fixtures" / "web_app.py"


def serve_in(agent, port=8000, host="127.0.0.1"):
    """Returns the number of the job."""
    agent.put("web_app.py", WEB_APP.read_bytes())
    return agent.job(f"python3 web_app.py {host} {port}", "serving")


def ask_for_link(agent, port=8000):
    return agent.rest("POST", "/preview", json.dumps({"port": port}), **{"content-type": "application/json"})


def link_to(agent, port=8000):
    answer = ask_for_link(agent, port)
    assert answer.status_code == 200, answer.text
    return answer.json()["url"]


class Visitor:
    """Sends a link's requests to loopback, as a browser does for `*.localhost`, or else to `gateway`."""

    def __init__(self, site, url, gateway=None):
        self.origin, self.host = url.removesuffix("/"), urlsplit(url).netloc
        self._port = urlsplit(gateway.url if gateway else url).port
        self._cleanup = site.cleanup
        options = {"headers": {"host": self.host}, "trust_env": False, "timeout": PATIENCE}
        self.http = site.cleanup.enter_context(httpx2.Client(base_url=f"http://127.0.0.1:{self._port}", **options))
        self.get = self.http.get

    def request(self, path, *header_lines):
        """The connection as a file, on which nothing has been read yet."""
        with socket.create_connection(("127.0.0.1", self._port), PATIENCE) as connection:
            lines = [f"GET {path} HTTP/1.1", f"Host: {self.host}", *header_lines, "", ""]
            connection.sendall("\r\n".join(lines).encode())
            return self._cleanup.enter_context(connection.makefile("rwb"))

    def upgrade(self):
        """An upgraded connection as a file, after the server's greeting."""
        connection = self.request("/socket", "Connection: Upgrade", "Upgrade: websocket", f"Origin: {self.origin}")
        assert connection.readline().startswith(b"HTTP/1.1 101 ")
        while connection.readline().strip():
            pass
        host, origin = connection.readline().decode().split()
        assert host.startswith("localhost:")
        assert origin == f"http://{host}"
        return connection


def echo(connection, data):
    connection.write(data)
    connection.flush()
    return connection.read(len(data))


def read_to_end(connection):
    with contextlib.suppress(ConnectionResetError):
        while connection.read(1 << 20):
            pass
