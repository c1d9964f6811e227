"""`mcp_servers.json`, `mcp_tools.json`, and other clients' files of the same kind."""
