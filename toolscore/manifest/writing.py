"""Adding servers to a manifest and removing them, without ever leaving it broken."""

from typing import Any

from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import did_you_mean
from toolscore.manifest.dialects import find_servers, points_at_toolscore
from toolscore.manifest.document import Document
from toolscore.manifest.editing import JsonFile
from toolscore.manifest.entries import is_http_url
from toolscore.manifest.errors import Problem
from toolscore.manifest.loading import check_server
from toolscore.manifest.settings import server_prefix
from toolscore.manifest.translation import Written


def servers_in(file: JsonFile) -> list[Written]:
    return find_servers(Document(str(file.path), file.path.parent, file.data), [])


def add_server(file: JsonFile, name: str, entry: dict[str, Any]) -> None:
    _, mistakes = check_server(Written(name, (), entry))
    if (url := entry.get("url")) and "${" not in url and not is_http_url(url):
        mistakes.append((("url",), "Is not a valid address."))
    if points_at_toolscore(name, entry):
        mistakes.append(((), "It points at ToolScore itself."))
    if mistakes:
        raise UsageError("\n".join(str(Problem(f'Cannot add "{name}"', None, *each)) for each in mistakes))
    for other in servers_in(file):
        if other.name == name:
            raise Failure(f'{file.path} already has a server "{name}". Remove it first, or choose another name.')
        if server_prefix(other.name) == server_prefix(name):
            raise Failure(f'"{name}" and "{other.name}" would give their tools the same names. Choose another name.')
    file.set(("mcpServers", name), entry)


def remove_server(file: JsonFile, name: str) -> None:
    servers = {each.name: each for each in servers_in(file)}
    found = servers.get(name) or next((each for each in servers.values() if server_prefix(each.name) == name), None)
    if found is None:
        hint = did_you_mean(name, servers) or f" It has: {', '.join(servers) or 'none'}."
        raise Failure(f'{file.path} has no server "{name}".{hint}')
    file.remove(found.key)
