"""Helpers that know nothing of MCP, shared by the gateway's packages and the built-in servers."""
