"""Listing, configuring and deleting models."""

from dataclasses import dataclass
from typing import Any, TypedDict

from sqlalchemy import Connection

from bayesgate.db.repositories import (
    api_keys,
    audit_log,
    datasets,
    models,
    review_queue,
    versions,
    webhooks,
)
from bayesgate.domain.history import AuditLogEntry
from bayesgate.domain.inputs import InputSchema, map_spellings, to_match_key
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.policy import apply_policy_patch, find_differing_fields
from bayesgate.domain.registry import ApiKey, Model
from bayesgate.domain.statistics import Alert
from bayesgate.domain.text import format_quoted_list
from bayesgate.domain.webhooks import Webhook, WebhookEndpoint
from bayesgate.errors import ConflictError, InvalidError
from bayesgate.services.context import Context
from bayesgate.services.monitoring.shadow_trials import start_trial
from bayesgate.services.monitoring.training_status import find_training_alert, is_live_version_stale
from bayesgate.services.policies import resolve_policy_labels, store_policy
from bayesgate.services.review.webhooks import configure_webhook
from bayesgate.services.samples.deletion import purge_detached_samples
from bayesgate.services.transactions import begin_model_write


@dataclass(frozen=True, slots=True)
class ModelOverview:
    """A model with the summary of its samples, its webhook and its training alert."""

    model: Model
    shape: InputSchema | None
    sample_count: int
    label_counts: dict[str, int]
    webhook: Webhook | None
    training_stopped: Alert | None
    live_version_stale: bool


class ModelSettingsUpdate(TypedDict, total=False):
    """A partial update: a setting that is absent keeps its value."""

    policy: dict[str, Any] | None  # A JSON merge patch. None removes the policy.
    auto_train: bool
    review_queue: bool
    audit_share: float
    shadow_version: int | None
    webhook: WebhookEndpoint | None


def list_models(context: Context, key: ApiKey, page_request: PageRequest) -> Page[ModelOverview]:
    """Return a page of the models that `key` can access."""
    with context.database.begin_read() as connection:
        page = models.list_models(connection, page_request, key.models)
        return page.map_items(lambda model: _build_overview(connection, model))


def get_model_overview(context: Context, model_name: str) -> ModelOverview:
    with context.database.begin_read() as connection:
        return _build_overview(connection, models.get_model(connection, model_name))


def list_labels(context: Context, model_name: str) -> list[str]:
    """Return the labels of the samples and the live version, sorted by match key.

    That order is stable across retraining.
    """
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        labels = list(datasets.get_dataset_summary(connection, model_name).label_counts)
        if live_version := versions.find_live_version(connection, model):
            labels += live_version.labels
    return sorted(map_spellings(labels).values(), key=to_match_key)


def update_settings(
    context: Context,
    model_name: str,
    update: ModelSettingsUpdate,
    expected_settings: ModelSettingsUpdate | None = None,
    *,
    actor: str | None = None,
) -> ModelOverview:
    """Apply `update` atomically.

    Raise ConflictError if a stored setting differs from its value in `expected_settings`.
    """
    if not 0 <= update.get("audit_share", 0) <= 1:
        raise InvalidError("invalid_request", "The audit share must be from 0 to 100%.")
    with begin_model_write(context, model_name) as (transaction, model):
        connection = transaction.connection
        _check_expected_settings(connection, model, expected_settings or {})
        columns: dict[str, Any] = dict(update)
        if "policy" in columns:
            _patch_policy(connection, model, columns.pop("policy"), actor)
        if "webhook" in columns:
            configure_webhook(connection, model, columns.pop("webhook"))
        shadow_version = update.get("shadow_version")
        if shadow_version and shadow_version != model.shadow_version:
            start_trial(connection, model, shadow_version)
        deleted_count = 0
        if update.get("review_queue") is False:
            deleted_count += review_queue.clear_queue(connection, model.id, "post")
        if columns:
            models.update_model(connection, model.id, **columns)
        updated_model = models.get_model(connection, model_name)
        if model.audit_share and not updated_model.audit_share:
            deleted_count += review_queue.clear_queue(connection, model.id, "audit")
        if deleted_count:
            entry = AuditLogEntry("clear_queue", actor, 0, posts=deleted_count)
            audit_log.add_entry(connection, model.id, entry)
            transaction.has_deleted_text = True
        return _build_overview(connection, updated_model)


def delete_model(context: Context, model_name: str) -> None:
    """Delete the model in one transaction, then its samples in short transactions."""
    with begin_model_write(context, model_name) as (transaction, model):
        api_keys.remove_model_from_keys(transaction.connection, model.name)
        datasets.mark_dataset_deleted(transaction.connection, model.name)
        models.delete_model(transaction.connection, model.id)
        transaction.has_deleted_text = True
    purge_detached_samples(context)


def _patch_policy(
    connection: Connection, model: Model, patch: dict[str, Any] | None, actor: str | None
) -> None:
    """Merge `patch` into the stored policy, or remove the policy if `patch` is None."""
    policy = None
    if patch is not None:
        patched_policy = apply_policy_patch(model.stored_policy, patch)
        policy = resolve_policy_labels(connection, model, patched_policy)
    store_policy(connection, model, policy, actor)


def _build_overview(connection: Connection, model: Model) -> ModelOverview:
    dataset = datasets.get_dataset_summary(connection, model.name)
    input_schema = dataset.input_schema
    if input_schema is None and (live_version := versions.find_live_version(connection, model)):
        input_schema = live_version.input_schema
    return ModelOverview(
        model=model,
        shape=input_schema,
        sample_count=dataset.sample_count,
        label_counts=dict(dataset.label_counts),
        webhook=webhooks.find_webhook(connection, model.id),
        training_stopped=find_training_alert(connection, model),
        live_version_stale=is_live_version_stale(connection, model),
    )


def _check_expected_settings(
    connection: Connection, model: Model, expected_settings: ModelSettingsUpdate
) -> None:
    """Raise ConflictError, naming the settings whose stored value is not the expected one."""
    expected: dict[str, Any] = dict(expected_settings)
    changed_names = []
    if "webhook" in expected:
        expected_webhook = expected.pop("webhook")
        stored_webhook = webhooks.find_webhook(connection, model.id)
        if (expected_webhook and expected_webhook.url) != (stored_webhook and stored_webhook.url):
            changed_names.append("webhook")
    if "policy" in expected:
        expected_policy = expected.pop("policy")
        if expected_policy is not None:
            changed_names += find_differing_fields(model.stored_policy, expected_policy)
        elif model.stored_policy:
            changed_names.append("policy")
    changed_names += [name for name, value in expected.items() if getattr(model, name) != value]
    if changed_names:
        raise ConflictError(
            "settings_changed",
            f"Another request changed {format_quoted_list(changed_names)} concurrently, "
            "so nothing was saved. Reload the settings and apply your change again.",
        )
