"""Preview links. Only a hash of each link's token is stored."""

import time
from typing import NamedTuple

import sqlalchemy as sa

from toolscore.common.owners import agent_of
from toolscore.common.sql.engine import Engine
from toolscore.store.agents import AgentStore, current_key, hash_key
from toolscore.store.home import Home
from toolscore.store.tables import previews

LINKS_PER_WORKSPACE = 100
_LOCK = "previews"


class Preview(NamedTuple):
    """The port of a workspace that a link leads to, and when the link expires."""

    owner: str
    port: int
    expires: float


class PreviewStore:
    """Stores preview links. A link is valid until it expires, or its agent's key is revoked or replaced."""

    def __init__(self, database: Engine, agents: AgentStore, home: Home) -> None:
        self._database = database
        self._agents = agents
        self._home = home

    def add(self, token: str, preview: Preview) -> None:
        """A workspace that has too many links loses those that would expire first."""
        row = {"token_hash": hash_key(token.encode()), "key_check": self._key_check(token, preview.owner) or ""}
        of_workspace = sa.select(previews.c.token_hash).where(previews.c.owner == preview.owner)
        surplus = of_workspace.order_by(previews.c.expires.desc()).offset(LINKS_PER_WORKSPACE - 1)
        has_expired = previews.c.expires < time.time()
        with self._database.writing(_LOCK) as connection:
            connection.execute(previews.delete().where(has_expired | previews.c.token_hash.in_(surplus)))
            connection.execute(previews.insert().values(**row, **preview._asdict()))

    def find(self, token: str) -> Preview | None:
        """None unless the link is valid."""
        query = previews.select().where(previews.c.token_hash == hash_key(token.encode()))
        with self._database.reading() as connection:
            row = connection.execute(query.where(previews.c.expires > time.time())).first()
        if row is None or row.key_check != self._key_check(token, row.owner):
            return None
        return Preview(row.owner, row.port, row.expires)

    def remove_all(self, owner: str) -> None:
        """This writes only if the workspace has links, so that one without any can be removed from a full disk."""
        with self._database.reading() as connection:
            has_links = connection.execute(previews.select().where(previews.c.owner == owner)).first() is not None
        if has_links:
            with self._database.writing(_LOCK) as connection:
                connection.execute(previews.delete().where(previews.c.owner == owner))

    def _key_check(self, token: str, owner: str) -> str | None:
        """A hash of the agent's current key, salted with the token. None if the agent has been revoked."""
        key = current_key(self._agents, self._home, agent_of(owner))
        return hash_key(f"{token} {key}".encode(errors="replace")) if key else None
