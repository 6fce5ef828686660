"""Deletion of samples with their superseded rows and pending posts, and undo of uploads."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from bayesgate.db.bulk import DELETE_CHUNK_ROWS, yield_write_lock
from bayesgate.db.repositories import (
    audit_log,
    batches,
    bulk_decisions,
    datasets,
    models,
    review_queue,
    sample_queries,
    tombstones,
)
from bayesgate.db.sample_rows import SampleRow, get_batch_positions
from bayesgate.domain.fingerprints import compute_deduplication_key
from bayesgate.domain.history import AuditLogEntry
from bayesgate.domain.post_ids import derive_sample_id
from bayesgate.domain.samples import DeletionResult, SampleFilter
from bayesgate.domain.text import quote_value
from bayesgate.errors import ConflictError, InvalidError, NotFoundError
from bayesgate.services.context import Context
from bayesgate.services.review import outcomes
from bayesgate.services.samples import queries
from bayesgate.services.samples.editor import SampleEditor, edit_samples
from bayesgate.services.samples.stale_versions import list_stale_versions
from bayesgate.services.transactions import begin_model_write, begin_write


class _RowChunk(NamedTuple):
    rows: list[SampleRow]
    has_more: bool


def delete_sample(
    context: Context, model_name: str, sample_id: str, *, actor: str | None = None
) -> DeletionResult:
    """Delete the sample, the superseded rows and the pending post that have `sample_id`.

    Pending copies of its text are deleted only if no id or author attributes them to another post.
    """
    with edit_samples(context, model_name) as editor:
        connection = editor.connection
        model_id = editor.model.id
        tombstones.add_post_erasure(connection, model_id, sample_id)
        post_filter = review_queue.PostFilter(post_id=sample_id)
        pending_count = review_queue.delete_matching_posts(connection, model_id, post_filter)
        sample_count = 0
        for row_id in (sample_id, derive_sample_id(sample_id)):
            if rows := editor.list_published_rows(row_id):
                erased_rows = editor.writer.erase_rows(rows)
                keys = {compute_deduplication_key(row.to_input()) for row in erased_rows}
                pending_count += review_queue.delete_anonymous_duplicates(
                    connection, model_id, keys
                )
                sample_count += 1
        if deleted_count := sample_count + pending_count:
            editor.writer.has_deleted_text = True
            entry = AuditLogEntry(
                "delete", actor, sample_count, filters=("id",), posts=pending_count
            )
            audit_log.add_entry(connection, model_id, entry)
    if not deleted_count:  # The tombstone is committed: the post may be in a replica's journal.
        raise queries.build_sample_not_found_error(sample_id)
    return DeletionResult(deleted_count, 0, pending_count, list_stale_versions(context, model_name))


def delete_matching_samples(
    context: Context,
    model_name: str,
    sample_filter: SampleFilter,
    *,
    actor: str | None = None,
    expected_count: int | None = None,
) -> DeletionResult:
    """Delete the matching samples in short transactions.

    A filter on an upload or an actor is an undo: it also restores the superseded samples. Raise
    ConflictError if the number of matches is not `expected_count`, which the user confirmed.
    """
    _validate_filter(sample_filter)
    if expected_count is not None:
        actual_count = queries.count_matches(context, model_name, sample_filter).total
        if actual_count != expected_count:
            raise ConflictError(
                "samples_changed",
                f"There were {expected_count:,} matches, and now there are {actual_count:,}. "
                "Nothing was deleted.",
            )
    pending_count = 0
    if sample_filter.is_applicable_to_queue:
        pending_count = _delete_pending_posts(context, model_name, sample_filter)
    counter = queries.SampleCounter()
    restored_count = 0
    for chunk in _iter_matching_chunks(context, model_name, sample_filter):
        with edit_samples(context, model_name, has_more=chunk.has_more) as editor:
            # Skip rows that changed after they were read: they may no longer match.
            current_rows = editor.writer.find_by_positions([row.position for row in chunk.rows])
            rows = sorted(set(chunk.rows) & set(current_rows))
            counter.add_rows(rows, editor.writer.staged_positions)
            if sample_filter.is_undo:
                restored_count += _undo_rows(editor, rows, actor)
            else:
                editor.writer.erase_rows(rows)
            sample_count = counter.visible_count + counter.superseded_count
            if not chunk.has_more:
                _finalize_deletion(editor, sample_filter, actor, sample_count, pending_count)
    stale_versions = list_stale_versions(context, model_name)
    return DeletionResult(
        sample_count + pending_count, restored_count, pending_count, stale_versions
    )


def undo_upload(
    context: Context, model_name: str, upload_id: str, *, actor: str | None = None
) -> DeletionResult:
    """Delete an upload's samples, and restore the samples that they superseded."""
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        batch_number = batches.find_upload_batch_number(connection, model.id, upload_id)
    if batch_number is None:
        raise NotFoundError(
            "upload_not_found", f"The model has no upload {quote_value(upload_id)}."
        )
    return delete_matching_samples(context, model_name, SampleFilter(upload=upload_id), actor=actor)


def purge_detached_samples(context: Context) -> None:
    """Delete the samples of deleted models in short transactions."""
    with context.database.begin_read() as connection:
        model_ids = datasets.list_deleted_model_ids(connection)
    for model_id in model_ids:
        has_more = True
        while has_more:
            with begin_write(context) as transaction:
                connection = transaction.connection
                has_more = datasets.purge_sample_chunk(connection, model_id, DELETE_CHUNK_ROWS)
                transaction.has_deleted_text = not has_more
            yield_write_lock(context.database)


def _validate_filter(sample_filter: SampleFilter) -> None:
    """Raise InvalidError for a missing or blank condition, which would match every sample."""
    values = sample_filter.conditions.values()
    if not values or any(isinstance(value, str) and not value.strip() for value in values):
        raise InvalidError(
            "filter_required",
            "Set at least one of label, q, author, upload, actor and since, and leave none "
            "empty. To delete everything, delete the model.",
        )


def _iter_matching_chunks(
    context: Context, model_name: str, sample_filter: SampleFilter
) -> Iterator[_RowChunk]:
    """Yield the matching rows in chunks, ignoring rows that are added after the first read."""
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        last_batch_number = batches.get_last_batch_number(connection, model.id)
    remaining_positions = range(get_batch_positions(last_batch_number).stop)
    while remaining_positions:
        with context.database.begin_read() as connection:
            matching_rows = sample_queries.iter_rows(
                connection,
                model.id,
                sample_filter,
                remaining_positions,
                include_replaced=sample_filter.is_applicable_to_replaced,
            )
            rows = list(islice(matching_rows, DELETE_CHUNK_ROWS))
        if len(rows) == DELETE_CHUNK_ROWS:
            remaining_positions = range(rows[-1].position + 1, remaining_positions.stop)
        else:
            remaining_positions = range(0)
        yield _RowChunk(rows, has_more=bool(remaining_positions))
        if remaining_positions:
            yield_write_lock(context.database)


def _undo_rows(editor: SampleEditor, rows: Sequence[SampleRow], actor: str | None) -> int:
    """Delete `rows`, reopen the items that they decided, and return the restored row count."""
    correction_rows = [
        row
        for row in rows
        if row.correction is not None and row.is_visible(editor.writer.staged_positions)
    ]
    if correction_rows:
        samples = sample_queries.to_stored_samples(editor.connection, editor.model, correction_rows)
        inputs_by_sample_id = {sample.id: sample.input for sample in samples}
        outcomes.reopen_items(editor.connection, editor.model, inputs_by_sample_id, actor)
    return editor.writer.undo_rows(rows)


def _delete_pending_posts(context: Context, model_name: str, sample_filter: SampleFilter) -> int:
    """Delete the matching pending posts; return their count. The last chunk truncates the log."""
    post_filter = review_queue.PostFilter.from_sample_filter(sample_filter)
    with begin_model_write(context, model_name) as (transaction, model):
        tombstones.add_filter_erasure(transaction.connection, model.id, sample_filter)
        return review_queue.delete_matching_posts(transaction.connection, model.id, post_filter)


def _finalize_deletion(
    editor: SampleEditor,
    sample_filter: SampleFilter,
    actor: str | None,
    sample_count: int,
    pending_count: int,
) -> None:
    """In the last chunk, update bulk decisions and upload receipts, and add the audit log entry."""
    connection = editor.connection
    model_id = editor.model.id
    editor.writer.has_deleted_text = True  # Earlier chunks deferred the log truncation.
    if sample_filter.actor and sample_filter.is_applicable_to_bulk_decisions:
        items = bulk_decisions.list_unsampled_items(
            connection, model_id, sample_filter.actor, sample_filter.since
        )
        outcomes.reopen_items_with_inputs(connection, editor.model, items, actor)
    if sample_filter.q:
        batches.delete_matching_problems(connection, model_id, sample_filter.q.casefold())
    if sample_filter.upload and len(sample_filter.conditions) == 1:
        if upload := batches.find_upload(connection, model_id, sample_filter.upload):
            # Marking versions stale reads the upload's batch, so it must precede the deletion.
            editor.writer.save_derived_state()
            batches.delete_upload(connection, model_id, sample_filter.upload)
            entry = AuditLogEntry("undo_upload", actor, sample_count, upload.file_name)
            audit_log.add_entry(connection, model_id, entry)
    elif sample_count or pending_count:
        filter_names = tuple(sample_filter.conditions)
        entry = AuditLogEntry(
            "delete", actor, sample_count, filters=filter_names, posts=pending_count
        )
        audit_log.add_entry(connection, model_id, entry)
