"""The official Python client, 1.x or 2.x: connects as the JSON argument says, makes its calls, prints the results."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import mcp
from mcp.client.streamable_http import streamable_http_client

plan = json.loads(sys.argv[1])


@asynccontextmanager
async def connected():
    is_second = hasattr(mcp, "Client")
    if "url" in plan:
        http = __import__("httpx2" if is_second else "httpx").AsyncClient(headers=plan["headers"], timeout=60)
        transport = streamable_http_client(plan["url"], http_client=http)
    else:
        transport = mcp.stdio_client(mcp.StdioServerParameters(**plan["stdio"]))
    if is_second:
        async with mcp.Client(transport, mode=plan.get("mode", "auto")) as client:
            yield client, client.protocol_version
    else:
        async with transport as streams, mcp.ClientSession(*streams[:2]) as session:
            yield session, (await session.initialize()).protocolVersion


async def main():
    async with connected() as (client, version):
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [(await client.call_tool(*call)).model_dump(mode="json", by_alias=True) for call in plan["calls"]]
        prompts = [prompt.name for prompt in (await client.list_prompts()).prompts]
        first = (await client.list_resources()).resources[0]
        contents = (await client.read_resource(first.uri)).contents[0].text
    print(json.dumps({"version": version, "tools": tools, "results": results, "prompts": prompts, "read": contents}))


asyncio.run(main())
