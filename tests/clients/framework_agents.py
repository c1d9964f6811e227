"""LangChain's adapter and the OpenAI Agents SDK, with the same plan and report as autogen_agent.py."""

import asyncio
import json
import sys

from agents import Agent, RunContextWrapper, set_tracing_disabled
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp
from langchain_mcp_adapters.client import MultiServerMCPClient

plan = json.loads(sys.argv[1])
way = {"url": plan["url"], "headers": plan["headers"]} if "url" in plan else plan["stdio"]
set_tracing_disabled(True)


async def main():
    client = MultiServerMCPClient({"toolscore": {"transport": "streamable_http" if "url" in way else "stdio", **way}})
    tools = {tool.name: tool for tool in await client.get_tools()}
    report = {"langchain": [list(tools), [str(await tools[name].ainvoke(given)) for name, given in plan["calls"]]]}

    kind = MCPServerStreamableHttp if "url" in way else MCPServerStdio
    async with kind(way, client_session_timeout_seconds=60) as server:
        listed = await Agent("agent", mcp_servers=[server]).get_all_tools(RunContextWrapper(None))
        results = [str(await server.call_tool(*call)) for call in plan["calls"]]
    print(json.dumps({"report": {**report, "openai-agents": [[tool.name for tool in listed], results]}}))


asyncio.run(main())
