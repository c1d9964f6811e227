"""What `import` has copied into a manifest. `connect --replace` reads it too."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from toolscore.common.files import write_atomically
from toolscore.manifest.jsonc_editor import JsonFile
from toolscore.manifest.sources import Sources
from toolscore.store.home import Home

if TYPE_CHECKING:
    from toolscore.manifest.importer import ImportCandidate


class ImportHistory:
    """The name under which each server was imported, so that its entry is still recognized after it is edited."""

    def __init__(self, manifest: Path) -> None:
        self._path = Home.locate().folder("imports") / f"{Sources((manifest,)).identity}.json"
        try:
            self._names: dict[str, str] = json.loads(self._path.read_bytes())  # by the server's identity
        except (OSError, ValueError):
            self._names = {}

    def name_in(self, manifest: JsonFile, candidate: "ImportCandidate") -> str | None:
        """The name that this server has in the manifest, if it is there."""
        from toolscore.manifest.editor import servers_in
        from toolscore.manifest.importer import identity, servers_by_identity
        from toolscore.upstream.kinds import SERVER_SCHEMA

        key = identity(candidate.settings)
        if same := servers_by_identity(manifest, SERVER_SCHEMA).get(key):
            return same[0].name
        name = self._names.get(key)
        return name if any(server.name == name for server in servers_in(manifest, SERVER_SCHEMA)) else None

    def remember(self, identity: str, name: str) -> None:
        self._names[identity] = name

    def save(self) -> None:
        write_atomically(self._path, json.dumps(self._names).encode(), private=True)
