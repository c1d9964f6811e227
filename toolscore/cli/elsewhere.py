"""The gateway that TOOLSCORE_URL names."""

import os
from typing import Any

from toolscore.cli.event_loop import run
from toolscore.common.errors import UsageError
from toolscore.store.home import Home


def remote_url() -> str | None:
    url = os.environ.get("TOOLSCORE_URL", "").strip().rstrip("/").removesuffix("/mcp")
    if url and not url.startswith(("http://", "https://")):
        raise UsageError(f"TOOLSCORE_URL must start with http:// or https://, as in http://{url}.")
    return url or None


def manage_remotely(route: str, method: str = "GET", body: dict[str, Any] | None = None) -> Any:
    from toolscore.cli.address import configured_address
    from toolscore.cli.remote import open_remote

    async def ask() -> Any:
        address = configured_address(Home.locate())
        assert address
        async with open_remote(address) as gateway:
            return await gateway.manage(route, method, body)

    return run(ask())
