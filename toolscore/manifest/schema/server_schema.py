"""Validating a server's entry."""


class ServerSchema:
    """The kinds of server that a manifest may name."""
