"""Find a server in the MCP registry, and install it: `python install_server.py WORDS [REGISTRY_URL]`."""

import asyncio
import sys

from toolscore import Gateway


async def main(words: str, url: str | None = None) -> None:
    registry = {"builtin": "registry", "options": {"url": url} if url else {}}
    async with Gateway({"mcpServers": {"registry": registry}, "approvals": {"wait": 600}}) as gateway:
        found = await gateway.call("registry_find_servers", {"query": words})
        if not (servers := found.get("structuredContent", {}).get("servers")):
            sys.exit(found["content"][0]["text"])
        print(f"Installing {servers[0]['name']}. To decide, see `toolscore approvals list`.", flush=True)
        installed = await gateway.call("registry_install", {"name": servers[0]["name"]})
        print(installed["content"][0]["text"])


asyncio.run(main(*sys.argv[1:]))
