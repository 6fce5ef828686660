"""Bulk reads and writes, upserts and keyset pagination, each optimized per database."""

import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import orjson
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Row,
    Select,
    Table,
    Text,
    any_,
    cast,
    func,
    literal,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.types import UserDefinedType

from bayesgate.db.engine import Database, get_driver_connection, is_postgres
from bayesgate.domain.pagination import Page, PageRequest

type AnySelect = Select[*tuple[Any, ...]]
type AnyRow = Row[*tuple[Any, ...]]

DELETE_CHUNK_ROWS = 20_000  # The number of rows that each transaction of a large deletion removes.

_SQLITE_CACHE_KIB = 32 * 1024  # Fits the digest index of more than a million samples.
_SQLITE_MAX_STATEMENT_ROWS = 2_048
_SQLITE_YIELD_SECONDS = 0.015  # A blocked writer polls SQLite's write lock every 5 ms.


class _UntypedParameter(UserDefinedType[str]):
    """A parameter without a SQL type. Postgres parses it once, but would cast text for each row."""

    cache_ok = True


def force_index_scans(connection: Connection) -> None:
    """Restrict the Postgres planner to index scans until the transaction ends.

    Planner statistics lag a large upload by a minute or more. With stale statistics, Postgres
    would scan or sort all of a model's samples for every chunk that is read.
    """
    if is_postgres(connection):
        setting_names = ("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit")
        connection.exec_driver_sql(";".join(f"SET LOCAL {name} = off" for name in setting_names))


def build_in_condition(
    connection: Connection, column: Column[Any], values: Collection[int] | Collection[str]
) -> ColumnElement[bool]:
    """Return the condition `column IN values`, with all values bound as a single parameter."""
    sorted_values = sorted(values)
    if is_postgres(connection):
        # Formatting the array literal here is faster than psycopg's adaptation of a long list.
        elements = ",".join(map(_format_array_element, sorted_values))
        # A plain Text omits the column's collation.
        element_type = Text() if isinstance(column.type, Text) else column.type
        array_literal = literal(f"{{{elements}}}", _UntypedParameter())
        return column == any_(cast(array_literal, postgresql.ARRAY(element_type)))
    value_table = func.json_each(orjson.dumps(sorted_values).decode()).table_valued("value")
    return column.in_(select(value_table.c.value))


def build_bounded_in_condition(
    connection: Connection, column: Column[int], values: Collection[int]
) -> ColumnElement[bool]:
    """Return `build_in_condition`, with an additional range condition on Postgres.

    On the second column of an index, Postgres uses a range as an index condition, but not a list.
    """
    condition = build_in_condition(connection, column, values)
    if is_postgres(connection):
        return condition & column.between(min(values), max(values))
    return condition


def build_upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Return the dialect's INSERT statement for `table`, which supports ON CONFLICT."""
    return postgresql.insert(table) if is_postgres(connection) else sqlite.insert(table)


def fetch_rows(connection: Connection, query: AnySelect) -> Sequence[Sequence[Any]]:
    """Return the rows of `query` in unspecified order. Intended for write transactions.

    The sqlite3 module reacquires the GIL after every row, which on a busy server would hold the
    write lock for seconds. On SQLite the rows are therefore fetched as one JSON value.
    """
    if is_postgres(connection):
        return connection.execute(query).all()
    json_rows = func.json_group_array(func.json_array(*query.subquery().c))
    rows: list[list[Any]] = orjson.loads(connection.execute(select(json_rows)).scalar_one())
    return rows


def read_page[T](
    connection: Connection,
    query: AnySelect,
    cursor_column: ColumnElement[int],
    page_request: PageRequest,
    convert_row: Callable[[AnyRow], T],
    *,
    newest_first: bool = False,
) -> Page[T]:
    """Return one page of `query`, ordered by `cursor_column`, a unique column that it selects."""
    limit = page_request.limit
    if page_request.cursor is not None:
        cursor = literal(page_request.cursor, BigInteger)  # It may exceed the column's range.
        query = query.where(cursor_column < cursor if newest_first else cursor_column > cursor)
    query = query.order_by(cursor_column.desc() if newest_first else cursor_column)
    rows = connection.execute(query.limit(limit + 1)).all()
    page_rows = rows[:limit]
    next_cursor = str(page_rows[-1]._mapping[cursor_column]) if len(rows) > limit else None
    return Page([convert_row(row) for row in page_rows], next_cursor)


def insert_rows(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert `rows`, each a tuple in the order of `table.columns`."""
    if not rows:
        return
    # In both drivers a NULL costs as much as a value, so all-NULL columns are omitted.
    values_by_column = {
        column.name: values
        for column, values in zip(table.columns, zip(*rows, strict=True), strict=True)
        if values[0] is not None or values.count(None) < len(values)
    }
    target = f"{table.name} ({', '.join(values_by_column)})"
    projected_rows = zip(*values_by_column.values(), strict=True)
    driver = get_driver_connection(connection)
    if is_postgres(connection):
        with driver.cursor().copy(f"COPY {target} FROM STDIN") as copy:
            for row in projected_rows:
                copy.write_row(row)
    else:
        _insert_sqlite_rows(driver, target, len(values_by_column), len(rows), projected_rows)


def yield_write_lock(database: Database) -> None:
    """Sleep between the transactions of a long operation, so that a blocked writer can proceed.

    Does nothing on Postgres, which queues lock requests.
    """
    if not database.is_postgres:
        time.sleep(_SQLITE_YIELD_SECONDS)


def _insert_sqlite_rows(
    driver: sqlite3.Connection,
    target: str,
    column_count: int,
    row_count: int,
    rows: Iterator[tuple[Any, ...]],
) -> None:
    """Insert with multi-row statements, because `executemany` reacquires the GIL for each row."""
    driver.execute(f"PRAGMA cache_size = -{_SQLITE_CACHE_KIB}")
    max_variables = driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
    max_statement_rows = min(_SQLITE_MAX_STATEMENT_ROWS, max_variables // column_count)
    row_placeholder = f"({', '.join('?' * column_count)})"
    remaining_count = row_count
    while remaining_count:
        # Powers of two limit the number of distinct statements in the driver's cache.
        chunk_size = 1 << (min(remaining_count, max_statement_rows).bit_length() - 1)
        placeholders = ", ".join([row_placeholder] * chunk_size)
        values = list(chain.from_iterable(islice(rows, chunk_size)))
        # OR FAIL avoids the statement journal, which copies every page that the statement changes.
        driver.execute(f"INSERT OR FAIL INTO {target} VALUES {placeholders}", values)
        remaining_count -= chunk_size


def _format_array_element(value: object) -> str:
    """Format `value` as an element of a Postgres array literal."""
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return str(value)
