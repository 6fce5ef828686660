"""Time the database's native bulk load of an upload's rows, as a lower bound on upload time."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import psycopg

# The columns that a text upload populates. The rows are read into memory before timing starts.
_COLUMNS = "model_id, position, key, label_id, digest, text"
_SELECT_ROWS = f"""
    SELECT {_COLUMNS} FROM samples WHERE model_id = (SELECT id FROM models WHERE name = {{}})
    ORDER BY position
"""
_SELECT_SCHEMA = "SELECT sql FROM sqlite_master WHERE tbl_name = 'samples' AND sql NOT NULL"


def time_sqlite_load(database_path: Path, model: str) -> float:
    """Return the seconds for one `executemany` transaction into a new file with the same schema."""
    with closing(sqlite3.connect(database_path)) as source:
        rows = source.execute(_SELECT_ROWS.format("?"), [model]).fetchall()
        schema = [statement for (statement,) in source.execute(_SELECT_SCHEMA)]
        [(page_size,)] = source.execute("PRAGMA page_size")
    target_path = database_path.with_name("bulk-load.db")
    # The values that the service uses during an upload.
    pragmas = (
        f"page_size = {page_size}",
        "journal_mode = WAL",
        "synchronous = FULL",
        "cache_size = -32768",
    )
    try:
        with closing(sqlite3.connect(target_path)) as target:
            for pragma in pragmas:
                target.execute(f"PRAGMA {pragma}").close()
            target.executescript(";".join(schema))
            start_time = time.perf_counter()
            target.executemany(f"INSERT INTO samples ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)", rows)
            target.commit()
            return time.perf_counter() - start_time
    finally:
        target_path.unlink()


def time_postgres_load(database_url: str, model: str) -> float:
    """Return the seconds for one COPY of encoded rows into a new table with the same indexes."""
    with (
        psycopg.connect(database_url, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        with cursor.copy(f"COPY ({_SELECT_ROWS.format('%s')}) TO STDOUT", [model]) as source:
            encoded_rows = b"".join(source)
        cursor.execute("CREATE TABLE bulk_load (LIKE samples INCLUDING ALL)")
        try:
            start_time = time.perf_counter()
            with cursor.copy(f"COPY bulk_load ({_COLUMNS}) FROM STDIN") as target:
                target.write(encoded_rows)
            return time.perf_counter() - start_time
        finally:
            cursor.execute("DROP TABLE bulk_load")
