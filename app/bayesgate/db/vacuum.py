"""Rewrites the database files, so that no deleted data remains in them."""

import time

from sqlalchemy import Connection, func, select, text

from bayesgate.db.engine import Database, get_driver_connection
from bayesgate.db.tables.common import metadata

_LOCK_TIMEOUT_SECONDS = 5
_RETRY_SECONDS = 0.25

_ALLOCATE_TRANSACTION_ID = text("SELECT pg_current_xact_id()::xid::text")
# VACUUM FULL sets `relfrozenxid` to the oldest transaction whose deleted rows it had to keep.
_IS_VACUUMED_PAST = text(
    "SELECT age(relfrozenxid) < age(CAST(:transaction_id AS xid))"
    " FROM pg_class WHERE oid = CAST(:table_name AS regclass)"
)


def vacuum_database(database: Database) -> bool:
    """Rewrite every table, blocking writers meanwhile.

    Returns False if a long-running reader or insufficient privileges left deleted data on disk.
    """
    with database.connect() as connection:
        if database.is_postgres:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            transaction_id = connection.execute(_ALLOCATE_TRANSACTION_ID).scalar_one()
            return all(
                _vacuum_postgres_table(connection, name, transaction_id) for name in metadata.tables
            )
        get_driver_connection(connection).execute("VACUUM")
    database.truncate_wal()
    return not database.is_wal_truncation_pending


def _vacuum_postgres_table(connection: Connection, table_name: str, transaction_id: str) -> bool:
    """Run VACUUM FULL until the table has no row that was deleted before `transaction_id`.

    Return False on timeout: Postgres keeps deleted rows while any snapshot can still see them.
    It polls with SKIP_LOCKED, because a queued exclusive lock request would block other queries.
    """
    filenode_query = select(func.pg_relation_filenode(table_name))
    parameters = {"table_name": table_name, "transaction_id": transaction_id}
    old_filenode = connection.scalar(filenode_query)
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        connection.exec_driver_sql(f"VACUUM (FULL, SKIP_LOCKED) {table_name}")
        is_replaced = connection.scalar(filenode_query) != old_filenode
        if is_replaced and connection.scalar(_IS_VACUUMED_PAST, parameters):
            return True
        time.sleep(_RETRY_SECONDS)
    return False
