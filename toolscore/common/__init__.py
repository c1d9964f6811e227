"""Small helpers that know nothing of MCP or of the gateway."""
