"""Serving preview links: a reverse proxy from a browser to a port in a workspace."""
