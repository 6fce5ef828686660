"""Ordered, at-least-once delivery of the decision feed to a model's webhook.

The delivered position is committed after each send, so a crash can repeat a decision but never
loses one.
"""

import base64
import random
import secrets
from collections.abc import Callable

from sqlalchemy import Connection

from bayesgate.db.repositories import audit_log, decision_feed, webhooks
from bayesgate.db.repositories.webhooks import WebhookLease
from bayesgate.domain.history import AuditLogEntry
from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.registry import Model
from bayesgate.domain.review import Decision
from bayesgate.domain.webhooks import DeliveryFailure, Webhook, WebhookEndpoint
from bayesgate.errors import ConflictError
from bayesgate.services.context import Context
from bayesgate.services.transactions import begin_model_write

RESPONSE_TIMEOUT_SECONDS = 20  # Standard Webhooks recommends 15 to 30.
_LEASE_SECONDS = RESPONSE_TIMEOUT_SECONDS + 10
_MAX_BACKOFF_SECONDS = 60
_MAX_BACKOFF_EXPONENT = 10
_MAX_JITTER = 0.2  # As a fraction of the delay.

# Sends one decision to an endpoint. Returns None on success.
type WebhookSender = Callable[[WebhookEndpoint, Decision], DeliveryFailure | None]


def configure_webhook(
    connection: Connection, model: Model, endpoint: WebhookEndpoint | None
) -> None:
    """Save `endpoint`, or delete the webhook if it is None. An omitted secret keeps its value.

    Saving enables a disabled webhook, and ends any retry delay.
    """
    if endpoint is None:
        webhooks.delete_webhook(connection, model.id)
        return
    existing_webhook = webhooks.find_webhook(connection, model.id)
    secret = (
        endpoint.secret
        or (existing_webhook and existing_webhook.secret)
        or _generate_signing_secret()
    )
    webhooks.save_webhook(connection, model.id, endpoint.url, secret)


def resume_delivery(context: Context, model_name: str) -> None:
    """Enable the model's webhook, if it has one, and end its retry delay."""
    with begin_model_write(context, model_name) as (transaction, model):
        if webhook := webhooks.find_webhook(transaction.connection, model.id):
            configure_webhook(transaction.connection, model, WebhookEndpoint(url=webhook.url))


def skip_entry(context: Context, model_name: str, position: int, *, actor: str) -> Webhook:
    """Skip the entry at `position`. Raise ConflictError unless it is the next one to deliver."""
    with begin_model_write(context, model_name) as (transaction, model):
        connection = transaction.connection
        webhook = webhooks.find_webhook(connection, model.id)
        if not (webhook and webhook.next_entry and webhook.next_entry.position == position):
            raise ConflictError(
                "entry_not_next",
                f"Entry {position} is not the webhook's next entry, so nothing was skipped. "
                "It may already have been delivered.",
            )
        webhooks.advance_position(connection, model.id, position)
        audit_log.add_entry(connection, model.id, AuditLogEntry("skip_delivery", actor, 0, posts=1))
        return webhooks.find_webhook(connection, model.id) or webhook


def list_models_with_due_deliveries(context: Context) -> list[Model]:
    with context.database.begin_read() as connection:
        model_ids = webhooks.list_due_model_ids(connection)
    return [model for model in context.snapshot.models.values() if model.id in model_ids]


def deliver_decisions(
    context: Context, model: Model, send_decision: WebhookSender, should_stop: Callable[[], bool]
) -> None:
    """Send undelivered decisions until one fails. Do nothing if another process has the lease."""
    with context.database.begin_write() as connection:
        lease = webhooks.acquire_lease(connection, model.id, secrets.token_hex(8), _LEASE_SECONDS)
    if lease is None:
        return
    endpoint = WebhookEndpoint.model_construct(url=lease.url, secret=lease.secret)
    while not should_stop() and (decision := _find_next_decision(context, lease)):
        if failure := send_decision(endpoint, decision):
            delay_seconds = _compute_retry_delay(lease.failure_count, failure)
            lease = lease._replace(failure_count=lease.failure_count + 1)
            _save_progress(context, lease, delay_seconds, failure.message)
            return
        lease = lease._replace(delivered_position=decision.position, failure_count=0)
        if not _save_progress(context, lease, _LEASE_SECONDS):
            return
    with context.database.begin_write() as connection:
        webhooks.renew_lease(connection, lease, 0)  # A duration of 0 releases the lease.


def _compute_retry_delay(previous_failure_count: int, failure: DeliveryFailure) -> float:
    """Return seconds of exponential backoff with jitter, not below the minimum of `failure`."""
    exponent = min(previous_failure_count, _MAX_BACKOFF_EXPONENT)
    backoff_seconds: float = min(2**exponent, _MAX_BACKOFF_SECONDS)
    return max(backoff_seconds, failure.min_delay_seconds) * random.uniform(1, 1 + _MAX_JITTER)


def _find_next_decision(context: Context, lease: WebhookLease) -> Decision | None:
    page_request = PageRequest(1, lease.delivered_position)
    with context.database.begin_read() as connection:
        decisions = decision_feed.list_decisions(connection, lease.model_id, page_request)
    return decisions[0] if decisions else None


def _save_progress(
    context: Context, lease: WebhookLease, lease_seconds: float, error: str | None = None
) -> bool:
    """Store the delivery state and extend the lease. Return False if the lease was lost."""
    columns = {
        "delivered": lease.delivered_position,
        "failures": lease.failure_count,
        "error": error,
    }
    with context.database.begin_write() as connection:
        return webhooks.renew_lease(connection, lease, lease_seconds, **columns)


def _generate_signing_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"
