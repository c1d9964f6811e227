"""The PostgreSQL engine."""

import hashlib
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa
from psycopg.abc import Buffer, PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import StrDumperUnknown, TextLoader

from toolscore.common.errors import Outage, UsageError
from toolscore.common.sql.sqlite import BUSY_SECONDS

T = TypeVar("T")

CONNECT_SECONDS = 3  # also for a connection from the pool to show that it lives
STATEMENT_SECONDS = 30
RECONNECT_WAIT_SECONDS = 0.2  # how long to wait for another thread's attempt during an outage
_DEFAULTS = {"connect_timeout": CONNECT_SECONDS, "application_name": "toolscore"}


class _NulEscapingDumper(StrDumperUnknown):
    """Escapes NUL, which PostgreSQL's text cannot hold, with a Unicode noncharacter."""

    def dump(self, obj: str) -> Buffer | None:
        return obj.replace("\uffff", "\uffff\uffff").replace("\0", "\uffff0").encode()


class _NulEscapingLoader(TextLoader):
    """Undoes the escaping of `_NulEscapingDumper`."""

    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return re.sub("\uffff(.)", lambda match: match[1].replace("0", "\0"), text) if "\uffff" in text else text


class _TimeoutConnection(psycopg.Connection[Any]):
    """A connection with a client-side timeout. The server's own timeouts do not help when the server hangs."""

    wait_timeout: float = CONNECT_SECONDS

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        try:
            return super().wait(gen, interval, timeout or self.wait_timeout)
        except psycopg.OperationalError as error:
            if error.sqlstate is None:  # it is not the server's answer
                self.close()
            raise


class Postgres:
    """An `Engine` for PostgreSQL. Every wait has a timeout, and during an outage one thread at a time reconnects."""

    is_shared = True

    def __init__(self, url: str) -> None:
        self._settings = _settings_in(url)
        host, port, database = (self._settings.get(each) for each in ("host", "port", "dbname"))
        self.name = f"{database or 'PostgreSQL'} at {host or 'localhost'}:{port or 5432}"
        self._engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=True,
            pool_use_lifo=True,
            max_overflow=-1,  # The number of threads already bounds the connections.
            use_native_hstore=False,
        )
        self._error: str | None = None
        self._reconnect_lock = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self._check_out() as connection, _with_timeout(connection, STATEMENT_SECONDS):
                yield connection
        except (sa.exc.DBAPIError, psycopg.Error) as error:
            raise Outage(self._explain(error)) from error

    @contextmanager
    def writing(self, topic: str, timeout: float = BUSY_SECONDS) -> Iterator[sa.Connection]:
        lock = int.from_bytes(hashlib.sha256(f"toolscore {topic}".encode()).digest()[:8], signed=True)
        with self.reading() as connection, _with_timeout(connection, timeout + STATEMENT_SECONDS):
            connection.exec_driver_sql(
                f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {int(timeout * 1000)}; "
                # Otherwise a frozen replica would hold the lock forever.
                f"SET LOCAL idle_in_transaction_session_timeout = '{STATEMENT_SECONDS}s'; "
                f"SELECT pg_advisory_xact_lock({lock})"
            )
            yield connection
            connection.commit()

    def own_address(self) -> str:
        """This machine's address on the network that leads to the database."""
        with self.reading() as connection:
            sock = socket.socket(fileno=_driver(connection).fileno())
            try:
                address = sock.getsockname()  # A Unix socket gives a string.
                return "127.0.0.1" if isinstance(address, str) else str(address[0])
            finally:
                sock.detach()

    def close(self) -> None:
        self._engine.dispose()

    def _check_out(self) -> sa.Connection:
        last_error = self._error
        if last_error and not self._reconnect_lock.acquire(timeout=RECONNECT_WAIT_SECONDS):
            raise Outage(last_error)
        try:
            connection = self._engine.connect()
            self._error = None
            return connection
        except (sa.exc.DBAPIError, psycopg.Error) as error:
            self._error = self._explain(error)
            raise
        finally:
            if last_error:
                self._reconnect_lock.release()

    def _connect(self) -> _TimeoutConnection:
        # Nothing is prepared, so that a pooler may stand between.
        connection = _TimeoutConnection.connect(autocommit=True, prepare_threshold=None, **self._settings)
        if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            connection.close()
            raise Outage(f"The database {self.name} has the encoding {encoding}. Create one with ENCODING 'UTF8'.")
        connection.adapters.register_dumper(str, _NulEscapingDumper)
        for kind in ("text", "varchar"):
            connection.adapters.register_loader(kind, _NulEscapingLoader)
        return connection

    def _explain(self, error: Exception) -> str:
        if isinstance(getattr(error, "orig", error), psycopg.errors.LockNotAvailable):
            return f"The database {self.name} cannot be used: a table is locked. End the session that holds it."
        reason = str(getattr(error, "orig", error)).strip().partition("\n")[0].rpartition("failed: ")[2]
        return (
            f"The database {self.name} cannot be used: {reason.removeprefix('FATAL:').strip().rstrip('.')}. "
            "Check that PostgreSQL is running, and what TOOLSCORE_DATABASE_URL says."
        )


def _driver(connection: sa.Connection) -> _TimeoutConnection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, _TimeoutConnection)
    return driver


@contextmanager
def _with_timeout(connection: sa.Connection, seconds: float) -> Iterator[None]:
    driver = _driver(connection)
    before = driver.wait_timeout
    driver.wait_timeout = seconds
    try:
        yield
    finally:
        driver.wait_timeout = before


def _settings_in(url: str) -> dict[str, Any]:
    """Parse a database URL, which may name a driver as SQLAlchemy's URLs do."""
    plain, is_postgres = re.subn(r"^postgres(ql)?(\+\w+)?://", "postgresql://", url.strip())
    try:
        given = conninfo_to_dict(plain) if is_postgres else None
    except psycopg.Error as error:  # its message may quote the password
        if unknown := re.search(r'invalid URI query parameter: "(\w+)"', str(error)):
            raise UsageError(f'TOOLSCORE_DATABASE_URL has the parameter "{unknown[1]}", which libpq lacks.') from None
        given = None
    if given is None or "@" in str(given.get("host")) or not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
        raise UsageError(
            "TOOLSCORE_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST:5432/DATABASE. "
            "In the password, write @ as %40, / as %2F and % as %25; or put it in PGPASSWORD."
        )
    return {**_DEFAULTS, **given, "client_encoding": "utf8"}
