"""The side that faces clients. It turns their messages, of either era, into requests to an `McpService`."""
