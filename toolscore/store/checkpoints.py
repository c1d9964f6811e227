"""One workspace's checkpoints, and the objects that they are made of. Everything here blocks."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

import msgspec
import sqlalchemy as sa

from toolscore.common.errors import Failure
from toolscore.common.sql.engine import Engine
from toolscore.common.sql.sqlite import Sqlite
from toolscore.store.tables import checkpoint_objects, checkpoint_state, checkpoints

FILE_NAME = "checkpoints.db"
FILE_VERSION = 1
_PRAGMAS = (
    "page_size=8192",
    "auto_vacuum=FULL",  # the file shrinks when checkpoints are deleted
    "synchronous=NORMAL",  # safe against a kill; a power cut may lose the newest checkpoints
    "journal_size_limit=1048576",
    "cache_size=-512",
)
_KEYS_AT_ONCE = 500
_TABLES = (checkpoints, checkpoint_objects, checkpoint_state)


class Cause(msgspec.Struct, frozen=True, rename="camel"):
    """What changed the files. "outside" is a person or a background program, between calls.

    If a call's work was still running then, an outside cause has that call's `summary`, `tool` and `outer_call`.
    """

    kind: Literal["first", "call", "transfer", "restore", "outside", "kept"]
    summary: str = ""
    tool: str | None = None
    call: str | None = None
    run: str | None = None
    outer_call: str | None = None  # the agent's own call, which is `call` itself or the one that made it
    is_beside_job: bool = False  # work that an earlier call left running may have made some of the changes


class ChangedPath(msgspec.Struct, frozen=True):
    """A changed file, or a folder that stands for all the changed `files` in it."""

    path: str  # a folder's ends in a slash
    change: Literal["added", "modified", "deleted"]
    files: int = 1


class ChangeSummary(msgspec.Struct, rename="camel"):
    """How many files differ between two checkpoints, and the first few paths."""

    added: int = 0
    modified: int = 0
    deleted: int = 0
    paths: list[ChangedPath] = []
    more_paths: int = 0


class Checkpoint(msgspec.Struct, rename="camel"):
    """A workspace's files at one moment. Only fields with a default may be added, because this is stored as JSON."""

    root: str
    scanned_ns: int  # by the sandbox's clock
    created: float
    cause: Cause
    previous: str | None = None  # the automatic checkpoint before it
    changes: ChangeSummary = msgspec.field(default_factory=ChangeSummary)
    overlaps_calls: bool = False  # a call did not wait for it, so it may have some of that call's changes
    id: str = ""
    position: int = 0

    @property
    def is_kept(self) -> bool:
        return self.cause.kind == "kept"


class StartedRestore(msgspec.Struct, frozen=True):
    """A restore that has begun to change the files."""

    checkpoint: str
    path: str
    force: bool
    after_position: int  # that of the checkpoint just before it


class UnfinishedWork(msgspec.Struct, frozen=True):
    """What may be changing the files. If the gateway is killed, this explains the changes that the next one finds."""

    call: Cause | None = None
    restore: StartedRestore | None = None


class StoreChanged(Failure):
    """Another gateway has changed these checkpoints since they were read."""

    def __init__(self) -> None:
        super().__init__("Another gateway is changing this workspace's checkpoints. Try again.")


class CheckpointStore:
    """Reads and writes the checkpoints of one workspace.

    A checkpoint is added only after all of its objects, so a kill leaves at most some unused objects. The
    `generation` counts the deletions of objects, which tells a writer whether those that it relies on are still there.
    """

    def __init__(self, database: Engine, owner: str, folder: Path | None = None) -> None:
        """`folder` is given if the database is a file there, which only this store uses."""
        self._database = database
        self._owner = owner
        self._folder = folder
        self._topic = f"checkpoints {owner}"

    @classmethod
    def in_folder(cls, folder: Path, *, create: bool = True) -> Self:
        """A store with a file of its own, which is deleted with the folder."""
        database = Sqlite(folder / FILE_NAME, _PRAGMAS, create=create)
        try:
            _create_tables(database)
        except BaseException:
            database.close()
            raise
        return cls(database, "", folder)

    def close(self) -> None:
        if self._folder:
            self._database.close()

    def newest_first(self, limit: int | None = None, before: int | None = None) -> list[Checkpoint]:
        query = self._select_checkpoints().limit(limit)
        if before is not None:
            query = query.where(checkpoints.c.position < before)
        with self._database.reading() as connection:
            return [_decode(each) for each in connection.scalars(query)]

    def kept(self) -> list[Checkpoint]:
        with self._database.reading() as connection:
            return [
                _decode(each) for each in connection.scalars(self._select_checkpoints().where(checkpoints.c.is_kept))
            ]

    def get(self, checkpoint_id: str) -> Checkpoint | None:
        """The id may lack its random part, as in "c12"."""
        is_wanted = (checkpoints.c.id == checkpoint_id) | checkpoints.c.id.startswith(
            f"{checkpoint_id}-", autoescape=True
        )
        with self._database.reading() as connection:
            content = connection.scalar(self._select_checkpoints().where(is_wanted))
        return _decode(content) if content else None

    def latest(self) -> tuple[Checkpoint | None, int]:
        """The newest automatic checkpoint, and the generation."""
        with self._database.reading() as connection:
            generation = self._totals(connection)[1]
            return self._latest(connection), generation

    def add(self, checkpoint: Checkpoint, generation: int) -> None:
        """Give it an id and store it. Raises `StoreChanged` if it is out of date."""
        with self._database.writing(self._topic) as connection:
            self._check_current(connection, checkpoint.previous, generation)
            newest = connection.scalar(sa.select(sa.func.max(checkpoints.c.position)).where(self._owned(checkpoints)))
            checkpoint.position = (newest or 0) + 1
            # The random part keeps an id from naming a checkpoint in another workspace of the same name.
            checkpoint.id = f"c{checkpoint.position}-{os.urandom(2).hex()}"
            row = {"position": checkpoint.position, "id": checkpoint.id, "is_kept": checkpoint.is_kept}
            connection.execute(checkpoints.insert(), {"owner": self._owner, **row, "content": _encode(checkpoint)})

    def replace_latest(self, checkpoint: Checkpoint, generation: int) -> None:
        """Store new fields for the newest automatic checkpoint. In other ways this is like `add`."""
        with self._database.writing(self._topic) as connection:
            self._check_current(connection, checkpoint.id, generation)
            row = checkpoints.update().where(self._owned(checkpoints), checkpoints.c.id == checkpoint.id)
            connection.execute(row.values(content=_encode(checkpoint)))

    def replace_history(self, history: Sequence[Checkpoint]) -> None:
        """Have these checkpoints, with their own ids and positions, in place of all others. The objects stay."""
        rows = [
            {"position": each.position, "id": each.id, "is_kept": each.is_kept, "content": _encode(each)}
            for each in history
        ]
        with self._database.writing(self._topic) as connection:
            connection.execute(checkpoints.delete().where(self._owned(checkpoints)))
            connection.execute(checkpoints.insert().values(owner=self._owner), rows)

    def read_objects(self, digests: Collection[str]) -> dict[str, bytes]:
        objects = checkpoint_objects.c
        query = sa.select(objects.digest, objects.data).where(self._owned(checkpoint_objects))
        found: dict[str, bytes] = {}
        with self._database.reading() as connection:
            for part in _in_parts(digests):
                found |= {row.digest: row.data for row in connection.execute(query.where(objects.digest.in_(part)))}
        if not found.keys() >= set(digests):
            raise Failure("Part of that checkpoint is missing from the store. Choose a newer one.")
        return found

    def has_objects(self, digests: set[str]) -> bool:
        stored = sa.select(checkpoint_objects.c.digest).where(self._owned(checkpoint_objects))
        with self._database.reading() as connection:
            return digests <= set(connection.scalars(stored))

    def add_objects(self, objects: Mapping[str, bytes]) -> None:
        stored = sa.select(checkpoint_objects.c.digest).where(self._owned(checkpoint_objects))
        with self._database.writing(self._topic) as connection:
            new = dict(objects)
            for part in _in_parts(objects):
                for digest in connection.scalars(stored.where(checkpoint_objects.c.digest.in_(part))):
                    del new[digest]
            if new:
                rows = [{"owner": self._owner, "digest": digest, "data": data} for digest, data in new.items()]
                connection.execute(checkpoint_objects.insert(), rows)
                size, generation = self._totals(connection)
                self._set_totals(connection, size + sum(map(len, new.values())), generation)

    def delete(self, ids: Collection[str], newest: str | None, needed_objects: Collection[str]) -> None:
        """Delete these checkpoints, and every object but those that are needed.

        Raises `StoreChanged` unless `newest` is still the id of the newest checkpoint.
        """
        owned_objects = self._owned(checkpoint_objects)
        with self._database.writing(self._topic) as connection:
            if connection.scalar(self._select_checkpoints().with_only_columns(checkpoints.c.id).limit(1)) != newest:
                raise StoreChanged
            for part in _in_parts(ids):
                connection.execute(checkpoints.delete().where(self._owned(checkpoints), checkpoints.c.id.in_(part)))
            stored = connection.scalars(sa.select(checkpoint_objects.c.digest).where(owned_objects)).all()
            for part in _in_parts(each for each in stored if each not in needed_objects):
                unused = checkpoint_objects.c.digest.in_(part)
                connection.execute(checkpoint_objects.delete().where(owned_objects, unused))
            size = connection.scalar(
                sa.select(sa.func.sum(sa.func.length(checkpoint_objects.c.data))).where(owned_objects)
            )
            self._set_totals(connection, int(size or 0), self._totals(connection)[1] + 1)
        if self._folder:
            with self._database.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")  # which gives the space back

    def size(self) -> int:
        with self._database.reading() as connection:
            return self._totals(connection)[0]

    def room(self) -> int:
        """The size that it may grow to, which leaves half of the disk's free space to others."""
        return self.size() + shutil.disk_usage(self._folder).free // 2 if self._folder else sys.maxsize

    def oldest_replaced_at(self) -> float | None:
        """When the oldest automatic checkpoint stopped being the newest."""
        oldest_first = self._select_checkpoints().where(~checkpoints.c.is_kept).order_by(None).order_by("position")
        with self._database.reading() as connection:
            content = connection.scalar(oldest_first.offset(1).limit(1))
        return _decode(content).created if content else None

    def unfinished_work(self) -> UnfinishedWork:
        with self._database.reading() as connection:
            content = connection.scalar(sa.select(checkpoint_state.c.unfinished).where(self._owned(checkpoint_state)))
        return msgspec.json.decode(content or b"{}", type=UnfinishedWork)

    def set_unfinished_work(self, work: UnfinishedWork) -> None:
        """This does nothing until there is a checkpoint."""
        with self._database.writing(self._topic) as connection:
            row = checkpoint_state.update().where(self._owned(checkpoint_state))
            connection.execute(row.values(unfinished=msgspec.json.encode(work)))

    def clear(self) -> None:
        with self._database.writing(self._topic) as connection:
            for table in _TABLES:
                connection.execute(table.delete().where(self._owned(table)))

    def _owned(self, table: sa.Table) -> sa.ColumnElement[bool]:
        return table.c.owner == self._owner

    def _select_checkpoints(self) -> sa.Select[bytes]:
        return sa.select(checkpoints.c.content).where(self._owned(checkpoints)).order_by(checkpoints.c.position.desc())

    def _latest(self, connection: sa.Connection) -> Checkpoint | None:
        content = connection.scalar(self._select_checkpoints().where(~checkpoints.c.is_kept).limit(1))
        return _decode(content) if content else None

    def _check_current(self, connection: sa.Connection, latest_id: str | None, generation: int) -> None:
        _, current_generation = self._totals(connection)
        latest = self._latest(connection)
        if current_generation != generation or (latest.id if latest else None) != latest_id:
            raise StoreChanged

    def _totals(self, connection: sa.Connection) -> tuple[int, int]:
        row = connection.execute(checkpoint_state.select().where(self._owned(checkpoint_state))).first()
        return (row.size, row.generation) if row else (0, 0)

    def _set_totals(self, connection: sa.Connection, size: int, generation: int) -> None:
        values = {"size": size, "generation": generation}
        if not connection.execute(checkpoint_state.update().where(self._owned(checkpoint_state)), values).rowcount:
            connection.execute(checkpoint_state.insert(), {"owner": self._owner, **values})


@contextlib.contextmanager
def temporary_store() -> Iterator[CheckpointStore]:
    with (
        tempfile.TemporaryDirectory(prefix="toolscore-") as folder,
        contextlib.closing(CheckpointStore.in_folder(Path(folder))) as store,
    ):
        yield store


def _create_tables(database: Engine) -> None:
    with database.writing("tables") as connection:
        version = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
        if version > FILE_VERSION:
            raise Failure(f"A newer ToolScore wrote the checkpoints in {database.name}. Upgrade ToolScore.")
        if version == 0:
            for table in _TABLES:
                table.create(connection)
            connection.exec_driver_sql(f"PRAGMA user_version = {FILE_VERSION}")


def _in_parts(keys: Iterable[str]) -> Iterator[list[str]]:
    listed = list(keys)
    return (listed[start : start + _KEYS_AT_ONCE] for start in range(0, len(listed), _KEYS_AT_ONCE))


def _encode(checkpoint: Checkpoint) -> bytes:
    return msgspec.json.encode(checkpoint)


def _decode(content: bytes) -> Checkpoint:
    return msgspec.json.decode(content, type=Checkpoint)
