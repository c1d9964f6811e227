"""An `openapi` server: each operation of an HTTP API as a tool. It has no process."""
