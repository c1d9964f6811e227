"""FastMCP's proxy at its fastest: over a client that is already connected, and answering in plain JSON."""

import asyncio
import sys

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main(port: int, command: str, *arguments: str) -> None:
    async with Client(StdioTransport(command, list(arguments))) as client:
        await create_proxy(client).run_http_async(
            host="127.0.0.1",
            port=port,
            json_response=True,
            show_banner=False,
            log_level="error",
            uvicorn_config={"access_log": False},
        )


asyncio.run(main(int(sys.argv[1]), *sys.argv[2:]))
