"""FastMCP's BM25 search over a file of tool definitions, held in its own process."""

import json
import sys
from pathlib import Path

from fastmcp import FastMCP
from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool

port, path, limit = sys.argv[1:]
tools = [
    Tool(name=each["name"], description=each.get("description"), parameters=each["inputSchema"])
    for each in json.loads(Path(path).read_text())
]
server = FastMCP("tools", tools=tools, transforms=[BM25SearchTransform(max_results=int(limit))])
server.run(
    "http",
    host="127.0.0.1",
    port=int(port),
    json_response=True,
    show_banner=False,
    log_level="error",
    uvicorn_config={"access_log": False},
)
