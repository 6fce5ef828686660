"""Database transactions that keep this process's in-memory state consistent with the database.

Use cases open their transactions here, so that none of them has to remember these steps:

1. Before: flush the model's buffered traffic, so that posts that were just classified are visible.
2. After the commit: refresh the snapshot, so that this process serves the change immediately.
3. After a commit that deleted text: truncate SQLite's write-ahead log, which still contains it.

Writes that need none of these steps (leases, sessions, the traffic flush itself) call
`Database.begin_write` directly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from bayesgate.db.repositories import models
from bayesgate.domain.registry import Model
from bayesgate.services.context import Context
from bayesgate.services.traffic.writer import flush_traffic


@dataclass(slots=True)
class WriteTransaction:
    """An open write transaction. Set `has_deleted_text` to truncate the log after the commit."""

    connection: Connection
    has_deleted_text: bool = False

    def lock_model(self, model_name: str) -> Model:
        """Lock and return the model's row, or raise NotFoundError."""
        return models.get_model(self.connection, model_name, lock=True)


class ModelWrite(NamedTuple):
    """A write transaction and the model whose row it has locked."""

    transaction: WriteTransaction
    model: Model


class ModelRead(NamedTuple):
    """A read transaction's connection and the model as of that transaction."""

    connection: Connection
    model: Model


@contextmanager
def begin_write(context: Context) -> Iterator[WriteTransaction]:
    """Open a write transaction; commit and publish its changes if the block does not raise."""
    with context.database.begin_write() as connection:
        transaction = WriteTransaction(connection)
        yield transaction
    publish_changes(context, has_deleted_text=transaction.has_deleted_text)


@contextmanager
def begin_model_write(context: Context, model_name: str) -> Iterator[ModelWrite]:
    """Flush the model's buffered posts, then lock the model in a `begin_write` transaction."""
    flush_traffic(context, model_name)
    with begin_write(context) as transaction:
        yield ModelWrite(transaction, transaction.lock_model(model_name))


@contextmanager
def begin_model_read(
    context: Context, model_name: str, *, flush_counts: bool = False
) -> Iterator[ModelRead]:
    """Flush the model's buffered posts, then open a read transaction.

    With `flush_counts`, also flush statistics counts that would otherwise wait for a later batch.
    """
    if flush_counts:
        flush_traffic(context, model_name, counts_delay_seconds=0)
    else:
        flush_traffic(context, model_name)
    with context.database.begin_read() as connection:
        yield ModelRead(connection, models.get_model(connection, model_name))


def publish_changes(context: Context, *, has_deleted_text: bool = False) -> None:
    """Run the post-commit steps. Call it directly after a commit made by another process."""
    context.snapshot.refresh()
    if has_deleted_text:
        context.database.truncate_wal()
