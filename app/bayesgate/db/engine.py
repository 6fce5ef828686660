"""Database URLs, connections and transactions, with one interface for SQLite and Postgres."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

import orjson
from sqlalchemy import URL, Connection, Engine, Select, create_engine, event, exc, make_url
lazy from psycopg import ProgrammingError, conninfo, pq  # Never loaded with SQLite.

from bayesgate.errors import InvalidError, UnavailableError
from bayesgate.settings import MB, Settings

# The password extends to the last "@" before the query, so it need not be percent-encoded.
_POSTGRES_URL_PATTERN = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?P<location>.*?)(?:\?(?P<query>\w+=.*))?", re.DOTALL
)
# Hosting providers add these parameters to their URLs for clients other than libpq.
_IGNORED_URL_PARAMETERS = ("pgbouncer", "supa")
_URL_FORMAT_MESSAGE = (
    "must look like postgresql://user:password@host/database or sqlite:///path/to/file.db"
)

_SQLITE_PRAGMAS = (
    "page_size = 16384",  # Applies to a new file. Large writes then need fewer system calls.
    "foreign_keys = ON",
    "synchronous = FULL",  # An acknowledged write survives a power failure.
    "secure_delete = ON",  # Deleted text is overwritten instead of remaining in a free page.
    f"journal_size_limit = {64 * MB}",
)
_SQLITE_UNAVAILABLE_CODES = (
    "BUSY", "LOCKED", "IOERR", "CANTOPEN", "READONLY", "CORRUPT", "NOTADB", "NOMEM",
)  # fmt: skip
_SQLITE_LOCK_POLL_MS = 5
_SQLITE_CHECKPOINT_TIMEOUT_MS = 250
# SQLSTATEs read_only_sql_transaction (a standby) and idle_in_transaction_session_timeout.
_POSTGRES_UNAVAILABLE_CODES = ("25006", "25P03")
_POOL_SIZE = 5


class DatabaseAddress(NamedTuple):
    """A parsed database URL."""

    url: URL
    file: Path | None  # The SQLite file, or None for Postgres.
    parameters: dict[str, Any]  # libpq connection parameters.
    display_name: str  # Contains no credentials.


def parse_database_address(settings: Settings) -> DatabaseAddress:
    """Parse BAYESGATE_DATABASE_URL, which defaults to a SQLite file in the data directory.

    Postgres URLs follow libpq's syntax, and may also have a driver name or an unescaped password.
    """
    if settings.database_url is None:
        return _parse_sqlite_url(
            URL.create("sqlite", database=str(settings.sqlite_file.absolute()))
        )
    raw_url = settings.database_url.get_secret_value().strip()
    if match := _POSTGRES_URL_PATTERN.fullmatch(raw_url):
        return _parse_postgres_url(match["location"], match["query"] or "")
    try:
        return _parse_sqlite_url(make_url(raw_url))
    except exc.ArgumentError, ValueError:
        raise _build_url_error(_URL_FORMAT_MESSAGE) from None


def _parse_sqlite_url(url: URL) -> DatabaseAddress:
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise _build_url_error(_URL_FORMAT_MESSAGE)
    path = str(url.database)
    return DatabaseAddress(url, Path(path), {}, path)


def _parse_postgres_url(location: str, query: str) -> DatabaseAddress:
    """Parse a URL from its `location` (`user:password@host:port/database`) and `query`."""
    credentials, separator, server = location.rpartition("@")
    credentials = ":".join(quote(unquote(part), safe="") for part in credentials.split(":", 1))
    options = {
        name: value for name, value in parse_qsl(query) if name not in _IGNORED_URL_PARAMETERS
    }
    known_names = {option.keyword.decode() for option in pq.Conninfo.get_defaults()} | {"ssl"}
    unknown_names = options.keys() - known_names
    # A query with "@" may be part of the password, which must not appear in a message.
    if unknown_names and "@" not in query:
        raise _build_url_error(
            f"has the parameter {min(unknown_names)}, which Postgres does not support. Remove it"
        )
    try:
        url = f"postgresql://{credentials}{separator}{server}?{urlencode(options, quote_via=quote)}"
        parameters: dict[str, Any] = conninfo.conninfo_to_dict(url)
    except ProgrammingError, ValueError:
        raise _build_url_error(_URL_FORMAT_MESSAGE) from None  # The original quotes the URL.
    # If "@host" is missing, libpq parses the password as the port.
    if not re.fullmatch("[0-9,]*", parameters.get("port", "")):
        raise _build_url_error(_URL_FORMAT_MESSAGE)
    host = parameters.get("host", "")
    if "," in host:
        parameters.setdefault("target_session_attrs", "read-write")
    display_name = f"{parameters.get('dbname', '')} at {host or 'the default host'}".strip()
    return DatabaseAddress(URL.create("postgresql+psycopg"), None, parameters, display_name)


def _build_url_error(message: str) -> InvalidError:
    return InvalidError("invalid_setting", f"BAYESGATE_DATABASE_URL {message}.")


class Database:
    """A connection pool that opens transactions and converts outages to UnavailableError."""

    def __init__(self, settings: Settings) -> None:
        self.address = parse_database_address(settings)
        self.file = self.address.file
        self.is_postgres = self.file is None
        self.is_wal_truncation_pending = False  # True if a reader blocked the last truncation.
        self._max_connections = settings.database_connections
        self._lock_timeout_ms = int(settings.database_wait_seconds * 1000)
        self._engine = (
            self._create_postgres_engine() if self.is_postgres else self._create_sqlite_engine()
        )

    @contextmanager
    def begin_read(self) -> Iterator[Connection]:
        """Open a read transaction on one consistent snapshot. It does not block writers."""
        with self.connect() as connection:
            if self.is_postgres:
                connection.execution_options(isolation_level="REPEATABLE READ")
            else:
                connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Open a write transaction that commits when the block exits without an exception.

        On SQLite it blocks all other writers, so keep it short. On Postgres, acquire locks in this
        order to avoid deadlocks: the model's row, other rows, the change counter.
        """
        with self.connect() as connection:
            if self.is_postgres:
                # Bound both the wait for a lock and the time that a stalled process can hold one.
                connection.exec_driver_sql(
                    f"SET LOCAL lock_timeout = {self._lock_timeout_ms};"
                    f"SET LOCAL idle_in_transaction_session_timeout = {self._lock_timeout_ms}"
                )
            else:
                self._acquire_sqlite_write_lock(connection)
            yield connection
            connection.commit()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Check out a connection without starting a transaction. Outages raise UnavailableError."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except (exc.DBAPIError, exc.TimeoutError, self._engine.dialect.loaded_dbapi.Error) as error:
            if unavailable_error := self._translate_error(error):
                raise unavailable_error from error
            raise

    def truncate_wal(self) -> None:
        """Checkpoint and truncate SQLite's write-ahead log, which may contain deleted text.

        Sets `is_wal_truncation_pending` if a reader prevents this. Does nothing on Postgres.
        """
        if self.is_postgres:
            return
        with (
            self.connect() as connection,
            self._override_busy_timeout(connection, _SQLITE_CHECKPOINT_TIMEOUT_MS) as driver,
        ):
            [(is_busy, _, _)] = driver.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self.is_wal_truncation_pending = bool(is_busy)

    def write_backup(self, path: Path) -> None:
        """Write a consistent snapshot of a SQLite database to `path` without blocking writers."""
        with self.connect() as connection, closing(sqlite3.connect(path)) as destination:
            get_driver_connection(connection).backup(destination)

    def close(self) -> None:
        """Close the pooled connections. Later use opens new ones."""
        self._engine.dispose()

    def _acquire_sqlite_write_lock(self, connection: Connection) -> None:
        """Run BEGIN IMMEDIATE, retrying until the lock timeout.

        A deferred transaction that reads before it writes would fail instead of waiting. SQLite's
        own busy handler backs off to 100 ms, and would miss the gaps between an upload's chunks.
        """
        deadline = time.monotonic() + self._lock_timeout_ms / 1000
        connection.begin()
        with self._override_busy_timeout(connection, _SQLITE_LOCK_POLL_MS) as driver:
            while True:
                try:
                    driver.execute("BEGIN IMMEDIATE")
                    return
                except sqlite3.OperationalError as error:
                    if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                        raise

    @contextmanager
    def _override_busy_timeout(
        self, connection: Connection, timeout_ms: int
    ) -> Iterator[sqlite3.Connection]:
        """Yield the sqlite3 connection with its busy timeout temporarily set to `timeout_ms`."""
        driver = get_driver_connection(connection)
        driver.execute(f"PRAGMA busy_timeout = {timeout_ms}").close()
        try:
            yield driver
        finally:
            driver.execute(f"PRAGMA busy_timeout = {self._lock_timeout_ms}").close()

    def _create_sqlite_engine(self) -> Engine:
        engine = self._create_engine(
            {"isolation_level": None, "timeout": self._lock_timeout_ms / 1000}
        )

        @event.listens_for(engine, "connect")
        def apply_pragmas(connection: sqlite3.Connection, _record: object) -> None:
            for pragma in _SQLITE_PRAGMAS:
                connection.execute(f"PRAGMA {pragma}").close()

        return engine

    def _create_postgres_engine(self) -> Engine:
        defaults = {
            "connect_timeout": 3,
            "tcp_user_timeout": 10_000,
            "keepalives_idle": 5,
            "keepalives_interval": 2,
            "client_encoding": "utf8",
            "application_name": "bayesgate",
            # PgBouncer's transaction pooling is incompatible with prepared statements.
            "prepare_threshold": None,
        }
        return self._create_engine(defaults | self.address.parameters, pool_pre_ping=True)

    def _create_engine(self, connect_args: dict[str, Any], **options: Any) -> Engine:
        pool_size = min(_POOL_SIZE, self._max_connections)
        return create_engine(
            self.address.url,
            connect_args=connect_args,
            hide_parameters=True,  # Bound values contain post text, which must not reach logs.
            json_serializer=lambda value: orjson.dumps(value).decode(),
            json_deserializer=orjson.loads,
            pool_size=pool_size,
            max_overflow=self._max_connections - pool_size,
            pool_timeout=10,
            **options,
        )

    def _translate_error(self, error: Exception) -> UnavailableError | None:
        """Return an UnavailableError if `error` indicates an outage or a full disk, else None."""
        cause = getattr(error, "orig", error)
        code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None) or ""
        if code in ("SQLITE_FULL", "53100"):
            return UnavailableError(
                "disk_full", "The database's disk is full. Free some space, then retry."
            )
        # An exceeded disk quota is reported as an I/O error.
        if code in ("SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE"):
            return UnavailableError(
                "disk_full", f"The database's disk is full or failing ({code}). Free some space."
            )
        if self.is_postgres:
            is_operational = isinstance(cause, self._engine.dialect.loaded_dbapi.OperationalError)
            is_unavailable = is_operational or code in _POSTGRES_UNAVAILABLE_CODES
        else:
            is_unavailable = code.removeprefix("SQLITE_").startswith(_SQLITE_UNAVAILABLE_CODES)
        if is_unavailable or isinstance(error, exc.TimeoutError):
            return UnavailableError(
                "database_unavailable",
                f"The database is unavailable ({code or 'no connection'}). Retry later.",
            )
        return None


def is_postgres(connection: Connection) -> bool:
    """Return whether `connection` is to Postgres rather than SQLite."""
    return connection.dialect.name == "postgresql"


def get_driver_connection(connection: Connection) -> Any:
    """Return the underlying sqlite3 or psycopg connection, for features SQLAlchemy lacks."""
    return connection.connection.driver_connection


def read_blob(connection: Connection, query: Select[bytes]) -> bytes | None:
    """Return the binary value that `query` selects, or None if there is no row.

    On Postgres this uses the binary protocol; SQLAlchemy's hexadecimal text is twice the size.
    """
    if not is_postgres(connection):
        return connection.scalar(query)
    compiled_query = query.compile(connection)
    driver = get_driver_connection(connection)
    row = driver.execute(str(compiled_query), compiled_query.params, binary=True).fetchone()
    return row[0] if row else None
