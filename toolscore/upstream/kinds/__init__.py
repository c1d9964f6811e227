"""The kinds of server."""

from toolscore.manifest.schema.server_schema import ServerSchema

SERVER_SCHEMA = ServerSchema()
