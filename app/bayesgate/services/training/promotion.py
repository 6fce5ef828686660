"""Promotion, rollback and pruning of model versions."""

import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from bayesgate.db.repositories import batches, models, promotion_history, statistics, versions
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.registry import Model, PromotionEvent, PromotionMethod, Version
from bayesgate.domain.text import quote_value
from bayesgate.errors import ConflictError, RunStepRemedy
from bayesgate.services.context import Context
from bayesgate.services.traffic.shadow_scoring import SHADOW_COUNTER_PREFIX
from bayesgate.services.transactions import begin_model_write

_SECONDS_PER_DAY = 24 * 3600
_ROLLBACK_WINDOW_SECONDS = 14 * _SECONDS_PER_DAY


class _RollbackPlan(NamedTuple):
    discarded_versions: list[int]
    target_version: int


def promote_version(
    context: Context, model_name: str, version_number: int, *, actor: str, reason: str | None
) -> None:
    """Make a version live. Promoting the live version resumes automatic promotion."""
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
    context.model_cache.load_scorer(model, version_number)  # Raises if the file is unreadable.
    with begin_model_write(context, model_name) as (transaction, model):
        connection = transaction.connection
        version = get_promotable_version(connection, model, version_number)
        if version_number == model.live_version:
            change_number = models.update_model(connection, model.id, rolled_back=False)
            versions.push_to_promotion_stack(
                connection, model.id, version_number, change_number, "checked"
            )
            return
        default_reason = "Promoted manually."
        if version.held_because:
            default_reason = f"Promoted manually, overriding this rejection: {version.held_because}"
        set_live_version(
            connection,
            model,
            version_number,
            actor=actor,
            reason=reason or default_reason,
            method="forced",
        )


def roll_back_version(context: Context, model_name: str, *, actor: str, reason: str | None) -> int:
    """Restore an earlier live version, pause automatic promotion, and return its number."""
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        plan = _plan_rollback(connection, model)
    context.model_cache.load_scorer(model, plan.target_version)  # Raises if it is unreadable.
    with begin_model_write(context, model_name) as (transaction, model):
        connection = transaction.connection
        plan = _plan_rollback(connection, model)
        get_promotable_version(connection, model, plan.target_version)
        versions.remove_from_promotion_stack(connection, model.id, plan.discarded_versions)
        reason = reason or "Rolled back manually."
        _switch_live_version(
            connection, model, plan.target_version, "rollback", actor, reason, "checked"
        )
    return plan.target_version


def find_rollback_target(context: Context, model_name: str) -> int | None:
    """Return the version that a rollback would restore, or None if there is none."""
    with context.database.begin_read() as connection, suppress(ConflictError):
        return _plan_rollback(connection, models.get_model(connection, model_name)).target_version
    return None


def find_baseline_version(connection: Connection, model: Model) -> int | None:
    """Return the baseline of the promotion checks: the last manually promoted version.

    A version with an undone upload is skipped, since it would defend that upload's labels. If that
    leaves no manually promoted version, the baseline is the oldest remaining automatic one.
    """
    stack = versions.get_promotion_stack(connection, model.id)
    manual_numbers = [entry.number for entry in stack if entry.manually_promoted_at]
    automatic_numbers = [entry.number for entry in stack if not entry.manually_promoted_at]
    for number in [*manual_numbers, *reversed(automatic_numbers)]:
        if not has_undone_upload(
            connection, model, versions.get_version(connection, model, number)
        ):
            return number
    return None


def has_undone_upload(connection: Connection, model: Model, version: Version) -> bool:
    """Return whether an upload that `version` was trained on has since been undone."""
    remaining_uploads = batches.get_upload_range(connection, model.id, version.uploads.latest_at)
    return remaining_uploads.upload_count < version.uploads.upload_count


def prune_automatic_versions(connection: Connection, model: Model, retained_count: int) -> None:
    """Delete the automatic versions beyond the newest `retained_count`, except protected ones.

    The shadow, baseline, live and previous versions are protected, as is the traffic profile's.
    Within the rollback window, so are the predecessor of each manual promotion and the last live
    version of each day.
    """
    stack = versions.get_promotion_stack(connection, model.id)
    cutoff = time.time() - _ROLLBACK_WINDOW_SECONDS
    protected_versions = {model.shadow_version, find_baseline_version(connection, model)}
    if model.traffic_profile:
        protected_versions.add(model.traffic_profile.version)
    protected_versions.update(entry.number for entry in stack[:2])
    protected_versions.update(
        predecessor.number
        for entry, predecessor in pairwise(stack)
        if (entry.manually_promoted_at or 0) > cutoff
    )
    last_version_by_day = {
        entry.created_at // _SECONDS_PER_DAY: entry.number
        for entry in reversed(stack)
        if entry.created_at > cutoff
    }
    protected_versions.update(last_version_by_day.values())
    old_versions = versions.list_old_automatic_versions(connection, model.id, retained_count)
    for version_number in set(old_versions) - protected_versions:
        versions.delete_version(connection, model.id, version_number)


def list_promotion_events(
    context: Context, model_name: str, page_request: PageRequest
) -> Page[PromotionEvent]:
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        return promotion_history.list_events(connection, model.id, page_request)


def set_live_version(
    connection: Connection,
    model: Model,
    version_number: int,
    *,
    actor: str,
    reason: str,
    method: PromotionMethod,
) -> None:
    """Promote a version in the caller's transaction, which must hold the model's lock."""
    _switch_live_version(connection, model, version_number, "promote", actor, reason, method)


def find_policy_conflict(model: Model, labels: Iterable[str]) -> str | None:
    """Return an error message if `labels` lacks a label that the model's policy flags."""
    if model.policy and (missing_labels := model.policy.find_missing_labels(labels)):
        return (
            f"The version lacks the label {quote_value(missing_labels[0])}, which the policy "
            "flags. Train with samples of that label, or change the policy."
        )
    return None


def get_promotable_version(connection: Connection, model: Model, version_number: int) -> Version:
    """Return the version, or raise ConflictError if it lacks a label that the policy flags."""
    version = versions.get_version(connection, model, version_number)
    if policy_conflict := find_policy_conflict(model, version.labels):
        raise ConflictError("flagged_label_missing", policy_conflict)
    return version


def _plan_rollback(connection: Connection, model: Model) -> _RollbackPlan:
    """Return the versions that a rollback pops from the promotion stack, and its target.

    Automatic versions that follow a recent forced promotion passed their checks against the forced
    version and share its defects, so they are popped together with it.
    """
    stack = versions.get_promotion_stack(connection, model.id)
    if len(stack) < 2:
        raise ConflictError(
            "nothing_to_roll_back",
            f"No earlier live version of {quote_value(model.name)} is stored.",
            RunStepRemedy("promote", model.name),
        )
    baseline_index = next(
        (index for index, entry in enumerate(stack) if entry.manually_promoted_at), 0
    )
    baseline = stack[baseline_index]
    is_recent = (baseline.manually_promoted_at or 0) > time.time() - _ROLLBACK_WINDOW_SECONDS
    target_index = 1
    if baseline.forced and is_recent and baseline_index + 1 < len(stack):
        target_index = baseline_index + 1
    discarded_versions = [entry.number for entry in stack[:target_index]]
    return _RollbackPlan(discarded_versions, stack[target_index].number)


def _switch_live_version(
    connection: Connection,
    model: Model,
    version_number: int,
    action: Literal["promote", "rollback"],
    actor: str,
    reason: str,
    method: PromotionMethod,
) -> None:
    """Set the live version, record the event and push the version onto the promotion stack."""
    event = PromotionEvent(action, version_number, model.live_version, actor, reason, time.time())
    promotion_history.add_event(connection, model.id, event)
    if method != "automatic":  # A shadow trial now compares with a different model.
        statistics.delete_counts_by_prefix(connection, model.id, SHADOW_COUNTER_PREFIX)
    change_number = models.update_model(
        connection, model.id, live_version=version_number, rolled_back=action == "rollback"
    )
    versions.push_to_promotion_stack(connection, model.id, version_number, change_number, method)
