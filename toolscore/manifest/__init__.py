"""Reading and editing `mcp_servers.json` and its lock file `mcp_tools.json`. Start at `loader.load`."""
