"""AutoGen's two ways of using an MCP server. Prints, for each, the tools that it found and what a call gave."""

import asyncio
import json
import sys

from autogen_core import CancellationToken
from autogen_ext.tools.mcp import McpWorkbench, StdioServerParams, StreamableHttpServerParams, mcp_server_tools

plan = json.loads(sys.argv[1])


async def main():
    if "url" in plan:
        server = StreamableHttpServerParams(url=plan["url"], headers=plan["headers"])
    else:
        server = StdioServerParams(**plan["stdio"], read_timeout_seconds=60)
    async with McpWorkbench(server) as workbench:
        listed = [tool["name"] for tool in await workbench.list_tools()]
        report = {"McpWorkbench": [listed, [(await workbench.call_tool(*call)).to_text() for call in plan["calls"]]]}
    tools = {tool.name: tool for tool in await mcp_server_tools(server)}
    results = [str(await tools[name].run_json(arguments, CancellationToken())) for name, arguments in plan["calls"]]
    print(json.dumps({"report": {**report, "mcp_server_tools": [list(tools), results]}}))


asyncio.run(main())
