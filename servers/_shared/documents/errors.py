"""The error that every reader raises."""


class UnreadableDocument(Exception):
    """A document cannot be read. The message gives the cause, and follows "NAME cannot be read: "."""
