"""The gateway's side of the built-in servers. Those that run as their own processes are in `servers/`."""
