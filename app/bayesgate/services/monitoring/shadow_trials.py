"""Shadow trials: comparison of a second version with the live version on live traffic."""

import time
from collections import Counter
from dataclasses import fields
from typing import get_args

from sqlalchemy import Connection

from bayesgate.db.repositories import statistics
from bayesgate.domain.policy import Action
from bayesgate.domain.registry import Model
from bayesgate.domain.statistics import (
    ShadowAgreement,
    ShadowComparison,
    ShadowReport,
    to_epoch_hour,
)
from bayesgate.errors import ConflictError
from bayesgate.services.context import Context
from bayesgate.services.traffic.shadow_scoring import (
    SHADOW_COUNTER_PREFIX,
    group_by_live_version,
)
from bayesgate.services.training.promotion import get_promotable_version
from bayesgate.services.transactions import begin_model_read

_MAX_LISTED_VERSIONS = 100


def start_trial(connection: Connection, model: Model, version_number: int) -> None:
    """Validate the new shadow version, and delete the counts of earlier trials."""
    get_promotable_version(connection, model, version_number)
    if version_number == model.live_version:
        raise ConflictError(
            "version_is_live",
            f"Version {version_number} is live. Choose another one to compare with it.",
        )
    statistics.delete_counts_by_prefix(connection, model.id, SHADOW_COUNTER_PREFIX)


def get_trial(context: Context, model_name: str) -> ShadowReport:
    """Return how the shadow version compares with the live version and with moderators."""
    with begin_model_read(context, model_name, flush_counts=True) as (connection, model):
        all_hours = range(to_epoch_hour(time.time()) + 2)
        totals = statistics.sum_counts(connection, model.id, all_hours)

    counts_by_version = group_by_live_version(model, totals)
    recent_versions = sorted(counts_by_version, reverse=True)[:_MAX_LISTED_VERSIONS]
    overall = _build_comparison(model.live_version, sum(counts_by_version.values(), Counter()))
    return ShadowReport(
        **{field.name: getattr(overall, field.name) for field in fields(overall)},
        version=model.shadow_version,
        by_live_version=[
            _build_comparison(number, counts_by_version[number]) for number in recent_versions
        ],
    )


def _build_comparison(live_version: int | None, counts: Counter[str]) -> ShadowComparison:
    actions = get_args(Action)
    action_matrix = {
        live_action: {
            shadow_action: counts[f"{live_action}>{shadow_action}"] for shadow_action in actions
        }
        for live_action in actions
    }
    live_count = counts["live"]
    shadow_count = counts["shadow"]
    agreement = ShadowAgreement(
        counts["decided"],
        live_count,
        shadow_count,
        None if live_count == shadow_count else "live" if live_count > shadow_count else "shadow",
    )
    return ShadowComparison(
        live_version, counts["compared"], counts["changed"], action_matrix, agreement
    )
