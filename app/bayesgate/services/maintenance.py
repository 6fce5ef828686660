"""Periodic maintenance of the review queue, the decision feed and the statistics.

Every HTTP process runs these tasks, so each is idempotent.
"""

import time
from collections.abc import Callable, Iterable

from bayesgate.db.repositories import (
    bulk_decisions,
    decision_feed,
    models,
    review_queue,
    statistics,
    tombstones,
)
from bayesgate.domain.registry import Model
from bayesgate.domain.statistics import (
    HOURS_PER_DAY,
    RETENTION_DAYS,
    SECONDS_PER_HOUR,
    to_epoch_hour,
)
from bayesgate.services.context import Context
from bayesgate.services.monitoring.drift import BASELINE_HOURS
from bayesgate.services.review import queue
from bayesgate.services.transactions import WriteTransaction, begin_write

_SECONDS_PER_DAY = HOURS_PER_DAY * SECONDS_PER_HOUR
_FEED_RETENTION_SECONDS = 90 * _SECONDS_PER_DAY
_BULK_UNDO_SECONDS = _SECONDS_PER_DAY
_MAX_FEED_ENTRIES = 1_000_000
_MAX_CLOSED_ITEMS = 100_000
_MAX_TOMBSTONES = 100_000
# Must exceed any outage during which a process keeps retrying a traffic batch.
_BATCH_TOKEN_RETENTION_SECONDS = 30 * _SECONDS_PER_DAY


def expire_review_items(context: Context) -> None:
    """Remove the pending items that are older than `review_queue_days`."""
    cutoff = queue.compute_retention_cutoff(context)
    with context.database.begin_read() as connection:
        model_ids = review_queue.find_models_with_expired_items(connection, cutoff)

    def expire_items(transaction: WriteTransaction, model: Model) -> None:
        review_queue.expire_items(transaction.connection, model.id, cutoff)
        transaction.has_deleted_text = True

    due_models = [model for model in context.snapshot.models.values() if model.id in model_ids]
    _apply_to_models(context, due_models, expire_items)


def record_backlog_peaks(context: Context) -> None:
    """Update the current hour's maximum queue length and maximum wait for each model."""
    with context.database.begin_read() as connection:
        backlogged_models = [
            model
            for model in context.snapshot.models.values()
            if not review_queue.is_queue_empty(connection, model.id)
        ]

    def record_peaks(transaction: WriteTransaction, model: Model) -> None:
        connection = transaction.connection
        cutoff = queue.compute_retention_cutoff(context)
        backlog = review_queue.get_backlog(connection, model.id, cutoff)
        peaks = {"waiting": backlog.waiting, "longest_wait": int(backlog.longest_wait)}
        statistics.update_maximums(connection, model.id, to_epoch_hour(time.time()), peaks)

    _apply_to_models(context, backlogged_models, record_peaks)


def prune_expired_records(context: Context) -> None:
    """Delete the feed entries, closed review items and statistics that exceed their retention."""
    now = time.time()
    current_hour = to_epoch_hour(now)
    feed_cutoff = now - _FEED_RETENTION_SECONDS
    queue_cutoff = queue.compute_retention_cutoff(context)

    def prune_records(transaction: WriteTransaction, model: Model) -> None:
        connection = transaction.connection
        decision_feed.prune_decisions(connection, model.id, feed_cutoff, _MAX_FEED_ENTRIES)
        review_queue.prune_closed_items(connection, model.id, queue_cutoff, _MAX_CLOSED_ITEMS)
        transaction.has_deleted_text = bulk_decisions.expire_decisions(
            connection, model.id, now - _BULK_UNDO_SECONDS
        )
        tombstones.prune_tombstones(connection, model.id, queue_cutoff, _MAX_TOMBSTONES)
        statistics.prune_statistics(
            connection,
            model.id,
            first_count_hour=current_hour - RETENTION_DAYS * HOURS_PER_DAY,
            first_signature_hour=current_hour - BASELINE_HOURS - HOURS_PER_DAY,
            idle_since=now - _BATCH_TOKEN_RETENTION_SECONDS,
        )

    _apply_to_models(context, context.snapshot.models.values(), prune_records)


def _apply_to_models(
    context: Context,
    snapshot_models: Iterable[Model],
    operation: Callable[[WriteTransaction, Model], None],
) -> None:
    """Lock each model that still exists, and call `operation` in one transaction per model."""
    for model_name in [model.name for model in snapshot_models]:
        with begin_write(context) as transaction:
            if model := models.find_model(transaction.connection, model_name, lock=True):
                operation(transaction, model)
