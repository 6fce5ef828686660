"""A model's statistics and alerts, aggregated over all processes."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from datetime import date, timedelta

from sqlalchemy import Connection

from bayesgate.db.repositories import models, review_queue, statistics, webhooks
from bayesgate.domain.registry import Model
from bayesgate.domain.statistics import (
    HOURS_PER_DAY,
    Alert,
    DailyStats,
    Stats,
    count_posts,
    to_epoch_hour,
)
from bayesgate.services.context import Context
from bayesgate.services.monitoring import audit, catch_trend, drift, training_status
from bayesgate.services.review.queue import compute_retention_cutoff
from bayesgate.services.transactions import begin_model_read

_EPOCH_DATE = date(1970, 1, 1)
_AUDIT_WINDOW_DAYS = (2, 30)  # The short window detects a recent excess, the long one a small one.
_MIN_WEBHOOK_FAILURES = 3
# The fields between `posts` and `caught` are named after stored counters.
_DAILY_COUNTER_NAMES = [field.name for field in fields(DailyStats)[2:-1]]


def get_statistics(context: Context, model_name: str, days: int = 30) -> Stats:
    """Return the counts and audit rates of the last `days` days, and the current alerts."""
    with begin_model_read(context, model_name, flush_counts=True) as (connection, model):
        return _compute_statistics(context, connection, model, days)


def get_statistics_by_model(context: Context, days: int = 30) -> dict[str, Stats]:
    with context.database.begin_read() as connection:
        return {
            model.name: _compute_statistics(context, connection, model, days)
            for model in models.list_models_changed_since(connection, -1)
        }


def _compute_statistics(
    context: Context, connection: Connection, model: Model, day_count: int
) -> Stats:
    current_hour = to_epoch_hour(time.time())
    today = current_hour // HOURS_PER_DAY
    epoch_days = range(today + 1 - day_count, today + 1)
    hours = range(epoch_days.start * HOURS_PER_DAY, epoch_days.stop * HOURS_PER_DAY)
    totals_by_day = statistics.aggregate_counts_by_day(connection, model.id, hours)
    backlog = review_queue.get_backlog(connection, model.id, compute_retention_cutoff(context))
    totals_by_day[today] |= Counter(waiting=backlog.waiting, longest_wait=int(backlog.longest_wait))
    return Stats(
        days=[_build_daily_stats(day, totals_by_day[day]) for day in epoch_days],
        queue=backlog,
        audit=audit.estimate_error_rates(sum(totals_by_day.values(), Counter())),
        trend=catch_trend.compute_trend(connection, model.id, current_hour),
        warnings=list(_iter_alerts(connection, model, current_hour)),
    )


def _build_daily_stats(epoch_day: int, totals: Counter[str]) -> DailyStats:
    counts = {name: totals[name] for name in _DAILY_COUNTER_NAMES}
    counts["caught"] = catch_trend.count_detected_posts(totals)
    return DailyStats(_EPOCH_DATE + timedelta(epoch_day), count_posts(totals), **counts)


def _iter_alerts(connection: Connection, model: Model, current_hour: int) -> Iterator[Alert]:
    yield from drift.detect_drift(connection, model.id, current_hour)
    if alert := _find_false_positive_alert(connection, model, current_hour):
        yield alert
    if alert := catch_trend.find_decline_alert(connection, model.id, current_hour):
        yield alert
    if alert := training_status.find_training_alert(connection, model):
        yield alert
    if alert := training_status.find_stale_version_alert(connection, model):
        yield alert
    webhook = webhooks.find_webhook(connection, model.id)
    if webhook and (webhook.disabled or webhook.failures >= _MIN_WEBHOOK_FAILURES):
        yield Alert(
            "webhook_failing",
            f"Webhook delivery of decisions is failing; {webhook.pending:,} undelivered. "
            f"{webhook.error}",
        )


def _find_false_positive_alert(
    connection: Connection, model: Model, current_hour: int
) -> Alert | None:
    """Return an alert if the audited false positive rate's lower bound exceeds the policy's."""
    if model.policy is None:
        return None
    max_rate = model.policy.max_wrong_blocks
    for window_days in _AUDIT_WINDOW_DAYS:
        hours = range(current_hour + 1 - window_days * HOURS_PER_DAY, current_hour + 1)
        totals = statistics.sum_counts(connection, model.id, hours)
        estimate = audit.estimate_error_rates(totals).good_blocked
        if estimate.low > max_rate and estimate.errors > 1:  # One error may be a mislabelled post.
            return Alert(
                "wrong_blocks",
                f"By the audit of the last {window_days} days, at least {estimate.low:.2%} of good "
                f"posts were blocked. The policy allows {max_rate:.2%}.",
            )
    return None
