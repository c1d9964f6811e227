"""The trivial server's tool, as ToolScore's authors and the SDK's write it. The argument says which."""

import sys


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


if sys.argv[1] == "toolscore":
    from toolscore import serve, tool

    serve(tool(add))
else:
    from mcp.server import MCPServer

    server = MCPServer("add", log_level="ERROR")
    server.tool()(add)
    server.run()
