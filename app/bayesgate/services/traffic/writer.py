"""Writes a process's buffered traffic to the database exactly once."""

import time

from bayesgate.db.repositories import models, statistics
from bayesgate.domain.statistics import to_epoch_hour
from bayesgate.errors import UnavailableError
from bayesgate.services.context import Context
from bayesgate.services.traffic.admission import revoke_posts
from bayesgate.services.traffic.campaign_signatures import collect_signatures
from bayesgate.services.traffic.journal_loader import load_journal
from bayesgate.services.traffic.score_counts import count_scores
from bayesgate.services.traffic.shadow_scoring import compare_shadow_predictions
from bayesgate.serving.traffic_buffer import ModelTraffic, TrafficBatch


def flush_traffic(
    context: Context, model_name: str | None = None, *, counts_delay_seconds: float = 2
) -> None:
    """Load the journal and write the counts of `model_name`, or of all models if it is None.

    Counts are written once they are `counts_delay_seconds` old, which saves commits.
    """
    load_journal(context, model_name)
    buffer = context.traffic_buffer
    counts_cutoff = time.monotonic() - counts_delay_seconds
    with buffer.flush_lock:
        for model_id, batch in list(buffer.unwritten_batches.items()):
            if model_name in (None, batch.model_name):
                _write_batch(context, model_id)
        for model_id, traffic in buffer.traffic_by_model.copy().items():
            is_due = traffic.revocations or traffic.started_at <= counts_cutoff
            if is_due and model_name in (None, traffic.model_name):
                with buffer.record_lock:
                    del buffer.traffic_by_model[model_id]
                buffer.unwritten_batches[model_id] = _build_batch(context, model_id, traffic)
                _write_batch(context, model_id)


def _build_batch(context: Context, model_id: int, traffic: ModelTraffic) -> TrafficBatch:
    """Run shadow scoring and campaign detection, and convert `traffic` to storable values."""
    hour = to_epoch_hour(time.time())
    sampled_posts = traffic.sampled_posts
    traffic.add_counts(hour, {"examined": len(sampled_posts)})
    model = context.snapshot.models.get(traffic.model_name)
    if model and model.id == model_id:
        traffic.add_counts(hour, compare_shadow_predictions(context, model, sampled_posts))
        traffic.add_counts(hour, count_scores(context, model, sampled_posts, traffic.counts))
    signatures = collect_signatures(sampled_posts, context.traffic_buffer.seen_signatures, model_id)
    return TrafficBatch(
        model_name=traffic.model_name,
        counts=traffic.counts,
        revocations=traffic.revocations,
        hour=hour,
        signatures=signatures,
    )


def _write_batch(context: Context, model_id: int) -> None:
    """Write the model's unwritten batch.

    The batch is kept for a retry only on UnavailableError. A batch that raises any other error is
    dropped, because it would otherwise block all later batches.
    """
    buffer = context.traffic_buffer
    batch = buffer.unwritten_batches.pop(model_id)
    try:
        with context.database.begin_write() as connection:
            model = models.find_model(connection, batch.model_name, lock=True)
            if model is None or model.id != model_id:
                return
            is_new_batch = statistics.register_batch(
                connection, model_id, buffer.process_token, batch.idempotency_token
            )
            if is_new_batch:
                statistics.increment_counts(connection, model_id, batch.counts)
                statistics.add_signatures(connection, model_id, batch.hour, batch.signatures)
                revoke_posts(connection, model, batch.revocations)
    except UnavailableError:
        buffer.unwritten_batches[model_id] = batch
        raise
