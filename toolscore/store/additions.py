"""The servers that agents have created or installed. No other addition may have the label of a shared one."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from toolscore.common.errors import Failure
from toolscore.common.json_redaction import JsonRedactor
from toolscore.common.sql.engine import Engine
from toolscore.common.text import did_you_mean, shorten
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.store.cipher import Cipher
from toolscore.store.database import CONTROL
from toolscore.store.tables import additions

MAX_PER_AGENT = 50


class UnknownAddition(Failure):
    """No added server has that name, or several do."""


class NameTaken(Failure):
    """A server cannot be added or shared, because that conflicts with what is stored."""


class AdditionContent(msgspec.Struct, frozen=True):
    """The part of an addition that is stored encrypted."""

    entry: dict[str, Any]  # as in a manifest, but never expanded
    source: str = ""
    secrets: list[str] = []
    offer: ServerDefinitions | None = None


@dataclass(frozen=True)
class Addition:
    """A server that an agent has created or installed. Its full name is `LABEL@AGENT`."""

    id: str
    agent: str
    label: str
    content: AdditionContent | None  # None if it was sealed with another key
    origin: str | None = None
    version: str | None = None
    is_shared: bool = False
    updated: float = 0

    @property
    def name(self) -> str:
        return f"{self.label}@{self.agent}"

    @property
    def kind(self) -> str:
        return "installed" if self.origin else "created"


class AdditionStore:
    """Stores additions, and enforces the rules for their labels and their number."""

    def __init__(self, database: Engine, cipher: Cipher) -> None:
        self._database = database
        self._cipher = cipher

    def check_can_add(self, agent: str, label: str) -> None:
        with self._database.reading() as connection:
            _check_can_add(connection, agent, label)

    def put(self, addition: Addition) -> None:
        """Store an addition, replacing the agent's earlier one with this label.

        The new one is private, because it was the earlier one's content that the admin chose to share.
        """
        values = {name: getattr(addition, name) for name in ("id", "agent", "label", "origin", "version")}
        sealed = self._cipher.seal(addition.name, msgspec.json.encode(addition.content))
        with self._database.writing(CONTROL) as connection:
            _check_can_add(connection, addition.agent, addition.label)
            connection.execute(additions.delete().where(_is_same(addition)))
            connection.execute(additions.insert().values(**values, sealed=sealed, is_shared=False, updated=time.time()))

    def remove(self, addition: Addition) -> None:
        with self._database.writing(CONTROL) as connection:
            connection.execute(additions.delete().where(_is_same(addition)))

    def share(self, name: str, wanted: bool, seen: str | None = None) -> Addition:
        """Share or unshare an addition. `seen` is the digest of what the admin reviewed, and must be current."""
        with self._database.writing(CONTROL) as connection:
            addition = self._get(connection, name)
            if seen and seen != digest_of(addition):
                raise NameTaken(f"{addition.name} is not what it was when you looked. Look at it again.")
            same_label = sa.select(additions.c.agent).where(
                _has_label(addition.label) & (additions.c.id != addition.id)
            )
            if wanted and (other := connection.execute(same_label).scalar()):
                raise NameTaken(f'{other} has a server "{addition.label}" too. Remove one of the two first.')
            connection.execute(
                additions.update().where(_is_same(addition)).values(is_shared=wanted, updated=time.time())
            )
            return self._get(connection, addition.name)

    def get(self, name: str) -> Addition:
        """Find an addition by `LABEL@AGENT`, or by its label alone if no other has that label."""
        with self._database.reading() as connection:
            return self._get(connection, name)

    def update_times(self) -> dict[str, float]:
        with self._database.reading() as connection:
            return {row.id: row.updated for row in connection.execute(sa.select(additions.c.id, additions.c.updated))}

    def list_all(self, ids: Collection[str] | None = None) -> list[Addition]:
        """Every addition, or at least those with these `ids`."""
        wanted = sa.true() if ids is None or len(ids) > 500 else additions.c.id.in_(ids)
        with self._database.reading() as connection:
            return [*map(self._read, connection.execute(additions.select().where(wanted).order_by("agent", "label")))]

    def _get(self, connection: sa.Connection, name: str) -> Addition:
        names = {
            f"{row.label}@{row.agent}": row.id
            for row in connection.execute(sa.select(*additions.c["id", "label", "agent"]))
        }
        found = [each for each in names if name in (each, each.partition("@")[0])]
        if not found:
            hint = did_you_mean(name, names) or " `toolscore additions list` shows them."
            raise UnknownAddition(f'No agent has added a server "{shorten(name, 100)}".{hint}')
        if len(found) > 1:
            raise UnknownAddition(
                f'Several agents have added a server "{shorten(name, 100)}". Say which: {", ".join(found)}.'
            )
        return self._read(connection.execute(additions.select().where(additions.c.id == names[found[0]])).one())

    def _read(self, row: Any) -> Addition:
        plain = self._cipher.unseal(f"{row.label}@{row.agent}", row.sealed)
        content = msgspec.json.decode(plain, type=AdditionContent) if plain else None
        return Addition(
            id=row.id,
            agent=row.agent,
            label=row.label,
            content=content,
            origin=row.origin,
            version=row.version,
            is_shared=row.is_shared,
            updated=row.updated,
        )


def _is_same(addition: Addition) -> sa.ColumnElement[bool]:
    return (additions.c.agent == addition.agent) & (additions.c.label == addition.label)


def _has_label(label: str) -> sa.ColumnElement[bool]:
    return sa.func.lower(additions.c.label) == label.lower()


def _check_can_add(connection: sa.Connection, agent: str, label: str) -> None:
    shared = sa.select(additions.c.id).where(_has_label(label) & additions.c.is_shared & (additions.c.agent != agent))
    if connection.execute(shared).first():
        raise NameTaken(f'The name "{label}" is taken by another server. Choose another.')
    others = sa.select(sa.func.count()).where((additions.c.agent == agent) & (additions.c.label != label))
    if connection.execute(others).scalar_one() >= MAX_PER_AGENT:
        raise NameTaken(f"You have added {MAX_PER_AGENT} servers, which is the most. Remove one first.")


def digest_of(addition: Addition) -> str:
    offer = addition.content.offer if addition.content else None
    return offer.fingerprint if offer else ""


def describe(addition: Addition, *, whole: bool = False) -> dict[str, Any]:
    """The addition as JSON for the admin. `whole` adds its entry, with secrets masked, and its source."""
    content = addition.content or AdditionContent({})
    about = {
        **{name: getattr(addition, name) for name in ("name", "agent", "kind", "origin", "version", "updated")},
        "shared": addition.is_shared,
        "digest": digest_of(addition),
        "tools": [each.get("name") for each in (content.offer.tools if content.offer else ())],
    }
    entry = msgspec.json.decode(JsonRedactor(content.secrets).json(content.entry))
    return {**about, "entry": entry, "source": content.source or None} if whole else about
