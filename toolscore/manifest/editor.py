"""Adding servers to a manifest and removing them, without ever leaving it broken."""

from typing import Any

from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import did_you_mean
from toolscore.manifest.clients.dialects import find_servers, points_at_toolscore
from toolscore.manifest.clients.translation import WrittenServer
from toolscore.manifest.document import ConfigDocument
from toolscore.manifest.errors import ManifestProblem
from toolscore.manifest.jsonc_editor import JsonFile
from toolscore.manifest.loader import check_server
from toolscore.manifest.schema.server import server_prefix
from toolscore.manifest.schema.server_schema import ServerSchema
from toolscore.manifest.schema.validation import is_http_url

_POINTS_AT_TOOLSCORE = (
    "It points at ToolScore itself, so calls would go round in a loop. If it is another server, "
    'serve it on a port other than 8765, and give it a name other than "toolscore".'
)


def servers_in(file: JsonFile, schema: ServerSchema) -> list[WrittenServer]:
    return find_servers(ConfigDocument(str(file.path), file.path.parent, file.data), schema, [])


def _refuse_mistakes(name: str, entry: dict[str, Any], schema: ServerSchema) -> None:
    _, problems = check_server(WrittenServer(name, (), entry), schema)
    if (url := entry.get("url")) and "${" not in url and not is_http_url(url):
        problems.append((("url",), "Is not a valid address."))
    if points_at_toolscore(name, entry):
        problems.append(((), _POINTS_AT_TOOLSCORE))
    if problems:
        raise UsageError("\n".join(str(ManifestProblem(f'Cannot add "{name}"', None, *each)) for each in problems))


def add_server(file: JsonFile, schema: ServerSchema, name: str, entry: dict[str, Any]) -> None:
    _refuse_mistakes(name, entry, schema)
    for other in servers_in(file, schema):
        if other.name == name:
            raise Failure(f'{file.path} already has a server "{name}". Remove it first, or choose another name.')
        if server_prefix(other.name) == server_prefix(name):
            raise Failure(f'"{name}" and "{other.name}" would give their tools the same names. Choose another name.')
    file.set(("mcpServers", name), entry)


def change_python_server(file: JsonFile, schema: ServerSchema, name: str, entry: dict[str, Any]) -> bool:
    """If the server exists and runs the same code, set the entry's other keys in it. Returns whether it did."""
    found = next((each for each in servers_in(file, schema) if each.name == name), None)
    changes = {key: value for key, value in entry.items() if key != "python"}
    if not (found and changes and "python" in entry and isinstance(found.data, dict)):
        return False
    if str(found.data.get("python")).removeprefix("./") != entry["python"].removeprefix("./"):
        return False
    if "env" in changes:
        changes["env"] = {**found.data.get("env", {}), **changes["env"]}
    _refuse_mistakes(name, entry, schema)
    for key, value in changes.items():
        file.set((*map(str, found.key), key), value)
    return True


def remove_server(file: JsonFile, schema: ServerSchema, name: str) -> None:
    servers = {each.name: each for each in servers_in(file, schema)}
    found = servers.get(name) or next((each for each in servers.values() if server_prefix(each.name) == name), None)
    if found is None:
        hint = did_you_mean(name, servers) or f" It has: {', '.join(servers) or 'none'}."
        raise Failure(f'{file.path} has no server "{name}".{hint}')
    file.remove(found.key)
