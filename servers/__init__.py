"""The built-in servers. Each folder but `_shared` is one, run as `python -m toolscore_servers.NAME`."""
