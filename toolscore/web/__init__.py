"""The HTTP interface of the gateway: the MCP endpoint, the REST API and the dashboard."""
