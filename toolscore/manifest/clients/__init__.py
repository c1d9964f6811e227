"""Other MCP clients: where they keep their servers, and how their entries translate into ours."""
