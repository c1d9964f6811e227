"""The error that every reader raises."""


class UnreadableDocument(Exception):
    """A document cannot be read. The message gives the cause, and follows "NAME cannot be read: "."""


class PasswordProtected(UnreadableDocument):
    """An Office or OpenDocument file is encrypted."""

    def __init__(self) -> None:
        super().__init__("it is protected by a password. Get a copy that was saved without one")
