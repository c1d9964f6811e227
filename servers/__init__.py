"""The built-in servers. Each folder is one, run as `python -m toolscore_servers.NAME`."""
