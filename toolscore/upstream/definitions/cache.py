"""Remembering each server's definitions in the home, so that a later launch need not start it to list its tools."""

import contextlib
import hmac
from pathlib import Path

import msgspec

from toolscore.common.files import write_atomically
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.protocol.eras import Era
from toolscore.protocol.huge_json import encode_in_steps
from toolscore.store.cipher import derive_key
from toolscore.store.home import Home
from toolscore.upstream.definitions.reader import without_secrets


class CachedDefinitions(msgspec.Struct):
    """One file of the cache."""

    definitions: ServerDefinitions = msgspec.field(name="offer")
    era: Era | None = None
    sources: dict[str, int] = {}  # the files that a `python` server imported, with their modification times


class DefinitionsCache:
    """The files of the cache, each named after an entry's `launch_key`."""

    def __init__(self, home: Home) -> None:
        self._folder = home.folder("cache")
        self._key = derive_key(home, "cache")

    def read(self, entry: ServerEntry) -> CachedDefinitions | None:
        try:
            return msgspec.json.decode(self._path(entry).read_bytes(), type=CachedDefinitions)
        except (OSError, msgspec.DecodeError):
            return None

    def write(self, entry: ServerEntry, cached: CachedDefinitions) -> None:
        masked = without_secrets(cached.definitions, entry)
        without_tools = msgspec.structs.replace(masked, tools=[])
        content = msgspec.to_builtins(msgspec.structs.replace(cached, definitions=without_tools))
        content["offer"]["tools"] = masked.tools  # `to_builtins` would copy them all at once
        data = encode_in_steps(content)
        with contextlib.suppress(OSError):  # without a cache the next launch is only slower
            write_atomically(self._path(entry), data, private=True)

    def _path(self, entry: ServerEntry) -> Path:
        # The digest is keyed, because it depends on the values of secrets.
        return self._folder / f"{hmac.new(self._key, entry.launch_key.encode(), 'sha256').hexdigest()[:32]}.json"


def modification_times(paths: list[str]) -> dict[str, int]:
    times = dict.fromkeys(paths, 0)
    for path in paths:
        with contextlib.suppress(OSError):
            times[path] = Path(path).stat().st_mtime_ns
    return times
