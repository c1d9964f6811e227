"""What the real servers talk to: a mock HTTP API that fails on request, and Redis."""

import contextlib
import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support import externals
from tests.support.site import eventually
from tests.support.web import free_port

# Each way in which the API fails: its message, and who is at fault.
API_FAILURES = {
    400: ("The field sort takes asc or desc", "caller"),
    404: ("Not Found", "caller"),
    422: ("Validation Failed", "caller"),
    401: ("Bad credentials", "tool"),
    403: ("Your account is suspended", "tool"),
    429: ("Slow down", "tool"),
    500: ("Something went wrong", "tool"),
    "refused": ("", "tool"),
}


class MockApi:
    """Gives every request the same answer."""

    def __init__(self) -> None:
        self.port = free_port()
        self.status, self.body = 200, {}
        self._server: HTTPServer | None = None
        self.answer(200, {})

    def answer(self, status: int | str, body: object = None) -> None:
        """With the status "refused", nothing listens."""
        if status == "refused":
            self.close()
            return
        self.status = status
        self.body = body if status == 200 else {"message": API_FAILURES[status][0]}
        if self._server is None:
            self._server = HTTPServer(("127.0.0.1", self.port), _Handler)
            self._server.api = self
            threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        api = self.server.api
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_text = isinstance(api.body, str)
        body = (api.body if is_text else json.dumps(api.body)).encode()
        self.send_response(api.status)
        self.send_header("Content-Type", "text/plain" if is_text else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Elastic-Product", "Elasticsearch")  # or its client refuses every answer
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


class Redis:
    def __init__(self) -> None:
        self.port = free_port()
        self.start()

    @staticmethod
    def program() -> str:
        return str(externals.conda_programs("redis", "redis-server") / "redis-server")

    def start(self) -> None:
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen([self.program(), *options], stdout=subprocess.DEVNULL)
        eventually(self._listens)

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()

    @contextlib.contextmanager
    def stopped(self):
        self.close()
        try:
            yield
        finally:
            self.start()

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
