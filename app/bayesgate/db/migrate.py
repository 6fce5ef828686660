"""Schema migration, safe to run from several processes concurrently."""

import sqlite3
import time

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc, inspect

from bayesgate.db.engine import Database
from bayesgate.errors import ConflictError, UnavailableError
from bayesgate.resources import get_resource_directory

_ADVISORY_LOCK_ID = int.from_bytes(b"bayesgat")
_ENABLE_WAL_ATTEMPTS = 20
_ENABLE_WAL_RETRY_SECONDS = 0.05
_MIN_SQLITE_VERSION = (3, 35)  # Required for RETURNING.
_DEDICATED_DATABASE_HINT = "Use a dedicated database or Postgres schema for bayesgate."
_HINTS_BY_SQLSTATE = {
    "42501": "Make this user the database's owner, or GRANT CREATE ON SCHEMA public to it.",
    "3F000": "Create the schema named in search_path, and grant this user CREATE on it.",
    "42P07": f"That table is another program's. {_DEDICATED_DATABASE_HINT}",
    "25006": "Connect to the primary server, not a standby.",
}


def migrate_database(database: Database) -> None:
    """Upgrade the schema to the latest revision.

    A database error is raised as a one-line message that suggests a fix and has no credentials.
    """
    try:
        _upgrade_schema(database)
    except (UnavailableError, exc.DBAPIError) as error:
        database_error = error.__cause__ if isinstance(error, UnavailableError) else error
        driver_error = getattr(database_error, "orig", database_error)
        first_line = str(driver_error).partition("\n")[0].rstrip(".")
        hint = _HINTS_BY_SQLSTATE.get(getattr(driver_error, "sqlstate", None) or "", "")
        code = error.code if isinstance(error, UnavailableError) else "database_unusable"
        detail = _format_unusable_message(database, f"{first_line}. {hint}".strip())
        raise UnavailableError(code, detail) from None


def _upgrade_schema(database: Database) -> None:
    config = Config()
    script_location = str(get_resource_directory("migrations")).replace("%", "%%")
    config.set_main_option("script_location", script_location)
    with database.begin_read() as connection:
        if reason := _find_incompatibility(connection, database):
            raise ConflictError("database_unusable", _format_unusable_message(database, reason))
        is_current = _is_schema_current(connection, config)
    if not database.is_postgres:
        _enable_wal(database)
    if is_current:
        return
    with database.connect() as connection:
        _acquire_migration_lock(connection, database)
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        if not database.is_postgres:
            _check_foreign_keys(connection)
        connection.commit()
    database.close()  # Discards the pooled connection on which foreign keys were disabled.


def _format_unusable_message(database: Database, reason: str) -> str:
    return f"Cannot use the database {database.address.display_name}: {reason}"


def _find_incompatibility(connection: Connection, database: Database) -> str | None:
    """Return the reason that the database's encoding, version or tables are unusable, or None."""
    if database.is_postgres:
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding != "UTF8":
            return (
                f"its encoding is {encoding}, expected UTF8. Create a database with "
                "`createdb --encoding=UTF8 --locale=C --template=template0`."
            )
    elif sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
        required_version = ".".join(map(str, _MIN_SQLITE_VERSION))
        return (
            f"this Python has SQLite {sqlite3.sqlite_version}, and bayesgate needs "
            f"{required_version} or later. Use a newer Python build, the Docker image or Postgres."
        )
    table_names = inspect(connection).get_table_names()
    if "alembic_version" in table_names and "version_files" not in table_names:
        return f"its table alembic_version is another program's. {_DEDICATED_DATABASE_HINT}"
    return None


def _is_schema_current(connection: Connection, config: Config) -> bool:
    """Return whether the schema is at the head revision. Raises ConflictError if it is newer."""
    scripts = ScriptDirectory.from_config(config)
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision and revision not in {script.revision for script in scripts.walk_revisions()}:
        raise ConflictError(
            "database_too_new",
            f"The database has schema {revision}, from a newer release of bayesgate, and was not "
            "modified. Upgrade bayesgate, or restore a backup made by this release.",
        )
    return revision == scripts.get_current_head()


def _enable_wal(database: Database) -> None:
    """Set SQLite's journal mode to WAL.

    The pragma fails without waiting if another process is also running it, so it is retried.
    """
    for remaining_attempts in reversed(range(_ENABLE_WAL_ATTEMPTS)):
        try:
            with database.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
            return
        except UnavailableError:
            if not remaining_attempts:
                raise
            time.sleep(_ENABLE_WAL_RETRY_SECONDS)


def _acquire_migration_lock(connection: Connection, database: Database) -> None:
    if database.is_postgres:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK_ID})")
    else:
        # With foreign keys enabled, rebuilding a table would delete the rows that reference it.
        connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def _check_foreign_keys(connection: Connection) -> None:
    if violation := connection.exec_driver_sql("PRAGMA foreign_key_check").first():
        raise ConflictError(
            "migration_failed",
            f"The migration would violate a foreign key of the table {violation.table}, "
            "and was rolled back.",
        )
