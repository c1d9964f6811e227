"""What the gateway knows of one server's lists."""

import asyncio

from toolscore.manifest.lockfile import ServerDefinitions


class Listing:
    """A server's definitions. Those of this class are fixed; `LiveListing` keeps them in line with a running server."""

    def __init__(self, definitions: ServerDefinitions | None) -> None:
        self.definitions = definitions  # None until they are known
        self.pinned: ServerDefinitions | None = None  # what the lock file has
        self.may_be_stale = False  # the server must be asked before these definitions are relied on
        self.is_placeholder = False  # the gateway made them up, since the server's own need a credential
        self.sources: dict[str, int] = {}  # the files that its tools were loaded from, with their modification times
        self.problems: list[str] = []  # why some of its tools are left out
        self.catalog_build: asyncio.Task[None] | None = None  # set while a thread prepares them for the catalog

    @property
    def sources_changed(self) -> bool:
        return False

    @property
    def changes(self) -> dict[str, list[str]]:
        """The tools and skills that differ from their pinned definitions, each with the lines of the difference."""
        return {}
