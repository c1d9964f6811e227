"""Python functions as tools, and a file of them as an MCP server."""
