"""IBM's ContextForge in front of the trivial server, which it can reach only over HTTP."""

import contextlib
import secrets
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import httpx2

from tests.support import externals

ADMIN = "admin@example.com"
# It keeps its defaults for keys, validation and stored metrics.
SETTINGS = {
    "JWT_SECRET_KEY": secrets.token_urlsafe(48),
    "AUTH_ENCRYPTION_SECRET": secrets.token_urlsafe(48),
    "PLATFORM_ADMIN_EMAIL": ADMIN,
    "PLATFORM_ADMIN_PASSWORD": f"{secrets.token_urlsafe(24)}-Aa1!",
    "SSRF_ALLOW_LOCALHOST": "true",
    "RATE_LIMITING_ENABLED": "false",
    "USE_STATEFUL_SESSIONS": "true",  # without which it connects to the server again for each call
}


def command(port: int, scratch: Path) -> list:
    settings = {**SETTINGS, "DATABASE_URL": f"sqlite:///{scratch}/contextforge.db"}
    serving = [_python(), "-m", "uvicorn", "mcpgateway.main:app", "--port", port, "--no-access-log"]
    return ["env", "-C", scratch, *(f"{name}={value}" for name, value in settings.items()), *serving]


@contextlib.contextmanager
def connected_to(server: list[str], port: int, scratch: Path) -> Iterator[str]:
    """Starts the server, registers it with the ContextForge on `port`, and yields a token for its clients."""
    making = [_python(), "-m", "mcpgateway.utils.create_jwt_token", "--username", ADMIN, "--admin", "--exp", "600"]
    token = externals.run(*making, env=SETTINGS, cwd=scratch).split()[-1]
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        process = subprocess.Popen([*server, "--http"], stdin=listening)
    try:
        httpx2.post(
            f"http://127.0.0.1:{port}/gateways",
            json={"name": "t", "url": url, "transport": "STREAMABLEHTTP"},
            headers={"authorization": f"Bearer {token}"},
            trust_env=False,
            timeout=60,
        ).raise_for_status()
        yield token
    finally:
        process.kill()
        process.wait()


def _python() -> Path:
    return externals.python_environment("contextforge") / "python"
