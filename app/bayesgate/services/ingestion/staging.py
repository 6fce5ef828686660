"""Serializes uploads to one model, and deletes the staged rows of failed uploads."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection

from bayesgate.db.bulk import DELETE_CHUNK_ROWS, yield_write_lock
from bayesgate.db.engine import Database
from bayesgate.db.repositories import batches, datasets, models, sample_queries, versions
from bayesgate.db.repositories.sample_writer import SampleWriter
from bayesgate.domain.registry import Model
from bayesgate.errors import ConflictError

# An upload writes a heartbeat about twice a second, and is presumed dead after this timeout. If it
# is still running, its next transaction fails, so no acknowledged data is lost.
HEARTBEAT_TIMEOUT_SECONDS = 15.0
_POLL_INTERVAL_SECONDS = 0.2


class StagingTransaction(NamedTuple):
    connection: Connection
    model: Model
    is_new_model: bool  # Whether this upload created the model.


@contextmanager
def open_staging_transaction(
    database: Database, model_name: str, upload_id: str, *, has_staged_rows: bool
) -> Iterator[StagingTransaction]:
    """Open a write transaction in which `upload_id` is the model's only staged upload.

    The first call for an upload waits until any other staged upload finishes or times out. Later
    calls pass `has_staged_rows`, and raise `ConflictError` if those rows have been discarded.
    """
    while True:
        with database.begin_write() as connection:
            existing_model = models.find_model(connection, model_name, lock=True)
            model = existing_model or models.get_or_create_model(connection, model_name)
            staged_upload = batches.find_staged_upload(connection, model.id)
            if has_staged_rows:
                if not (
                    staged_upload and staged_upload.upload == upload_id and staged_upload.active_at
                ):
                    raise ConflictError(
                        "upload_interrupted",
                        "The model was deleted during this upload, or the upload stalled and "
                        "timed out. No samples were stored. Retry the upload.",
                    )
                yield StagingTransaction(connection, model, staged_upload.is_new_model)
                return
            if staged_upload is None:
                # Concurrent uploads can both find no model. The later one then finds a batch.
                is_new_model = existing_model is None and not batches.get_last_batch_number(
                    connection, model.id
                )
                batches.begin_staging(connection, model.id, upload_id, is_new_model=is_new_model)
                yield StagingTransaction(connection, model, is_new_model)
                return
        if (staged_upload.active_at or 0) < time.time() - HEARTBEAT_TIMEOUT_SECONDS:
            discard_upload(database, model_name, staged_upload.upload)
        else:
            time.sleep(_POLL_INTERVAL_SECONDS)


def discard_upload(database: Database, model_name: str, upload_id: str) -> None:
    """Delete the rows of an unpublished upload. Concurrent calls from other processes are safe."""
    while _discard_chunk(database, model_name, upload_id):
        yield_write_lock(database)
    database.truncate_wal()


def discard_abandoned_uploads(database: Database) -> None:
    """Discard the staged uploads of dead processes.

    No other upload is waiting on this cleanup, so it uses four times the heartbeat timeout.
    """
    min_heartbeat_time = time.time() - 4 * HEARTBEAT_TIMEOUT_SECONDS
    with database.begin_read() as connection:
        upload_ids_by_model = batches.find_idle_staged_uploads(connection, min_heartbeat_time)
    for model_name, upload_id in upload_ids_by_model.items():
        discard_upload(database, model_name, upload_id)


def _discard_chunk(database: Database, model_name: str, upload_id: str) -> bool:
    """Delete up to `DELETE_CHUNK_ROWS` staged rows, and return whether another call is needed."""
    with database.begin_write() as connection:
        model = models.find_model(connection, model_name, lock=True)
        staged_upload = batches.find_staged_upload(connection, model.id) if model else None
        if model is None or staged_upload is None or staged_upload.upload != upload_id:
            return False
        if staged_upload.is_new_model and not _has_published_data(
            connection, model, staged_upload.batch
        ):
            datasets.mark_dataset_deleted(connection, model_name)
            models.delete_model(connection, model.id)
            return False
        writer = SampleWriter(connection, model.id)
        rows = sample_queries.list_staged_rows(
            connection, model.id, writer.staged_positions, DELETE_CHUNK_ROWS
        )
        writer.undo_rows(rows)
        writer.save_derived_state()
        if rows:
            batches.set_staging_heartbeat(connection, model.id, None)
        else:
            batches.end_staging(connection, model.id)
            batches.delete_batch(connection, model.id, staged_upload.batch)
        return bool(rows)


def _has_published_data(connection: Connection, model: Model, staged_batch: int) -> bool:
    """Return whether `model` has a live version, or a batch other than `staged_batch`."""
    return (
        batches.has_published_batch(connection, model.id, staged_batch)
        or versions.find_live_version(connection, model) is not None
    )
