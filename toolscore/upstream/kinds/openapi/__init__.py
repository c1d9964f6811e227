"""An "openapi" server: each operation of an HTTP API is a tool. Start at `settings` and `connector`."""
