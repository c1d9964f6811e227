"""The ways to exchange messages with a server: standard streams, Streamable HTTP and HTTP+SSE."""
