"""The kinds of server. Each has one module, with the model of its keys and the connector that reaches it.

To add a kind, write its module and add its connector to `CONNECTORS`.
"""

from typing import TYPE_CHECKING, Any

from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.schema.server_schema import ServerSchema
from toolscore.process.reaper import Reaper
from toolscore.upstream.kinds.builtin import BuiltinConnector
from toolscore.upstream.kinds.command import CommandConnector
from toolscore.upstream.kinds.connector import Connector
from toolscore.upstream.kinds.image import ImageConnector
from toolscore.upstream.kinds.openapi.connector import OpenApiConnector
from toolscore.upstream.kinds.pypi import PypiConnector
from toolscore.upstream.kinds.python import PythonConnector
from toolscore.upstream.kinds.url import UrlConnector
from toolscore.upstream.log import ServerLog

if TYPE_CHECKING:  # these load the database library, which a command that only edits the manifest does not need
    from toolscore.sandbox.workspaces.manager import Workspaces
    from toolscore.store.store import Store

CONNECTORS: list[type[Connector[Any]]] = [
    CommandConnector,
    UrlConnector,
    PythonConnector,
    BuiltinConnector,
    ImageConnector,
    OpenApiConnector,
    PypiConnector,
]

SERVER_SCHEMA = ServerSchema(connector.settings_model for connector in CONNECTORS)


def create_connector(
    entry: ServerEntry, store: "Store", reaper: Reaper, workspaces: "Workspaces", log: ServerLog
) -> Connector[Any]:
    connector = next(each for each in CONNECTORS if each.settings_model.kind == entry.kind)
    return connector(entry, store, reaper, workspaces, log)
