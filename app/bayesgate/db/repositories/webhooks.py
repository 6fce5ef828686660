"""Each model's webhook and its decision feed position. A lease allows one sender at a time.

A disabled webhook has an infinite `due_at`.
"""

import math
import time
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, insert, select, update

from bayesgate.db.repositories import decision_feed
from bayesgate.db.tables.review import decisions, webhooks
from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.webhooks import Webhook, WebhookEntry


class WebhookLease(NamedTuple):
    """The delivery state of a webhook that `sender` has leased."""

    model_id: int
    sender: str
    url: str
    secret: str
    delivered_position: int
    failure_count: int


_LEASE_COLUMNS = webhooks.c["model_id", "sender", "url", "secret", "delivered", "failures"]


def find_webhook(connection: Connection, model_id: int) -> Webhook | None:
    """Return the model's webhook with its delivery status, or None."""
    row = connection.execute(select(webhooks).where(webhooks.c.model_id == model_id)).first()
    if row is None:
        return None
    pending_count = decision_feed.count_decisions_after(connection, model_id, row.delivered)
    entries = decision_feed.list_decisions(connection, model_id, PageRequest(1, row.delivered))
    return Webhook(
        url=row.url,
        secret=row.secret,
        pending=pending_count,
        failures=row.failures,
        error=row.error,
        disabled=math.isinf(row.due_at),
        next_entry=WebhookEntry(entries[0].position, entries[0].id) if entries else None,
    )


def save_webhook(connection: Connection, model_id: int, url: str, secret: str) -> None:
    """Create or update the model's webhook, and make it due immediately.

    A new webhook starts at the end of the feed. An updated one keeps its feed position.
    """
    values = {"url": url, "secret": secret, "sender": None, "due_at": 0, "failures": 0}
    if not _update_webhook(connection, webhooks.c.model_id == model_id, **values, error=None):
        last_position = decision_feed.get_last_position(connection, model_id)
        connection.execute(
            insert(webhooks).values(model_id=model_id, delivered=last_position, **values)
        )


def advance_position(connection: Connection, model_id: int, position: int) -> None:
    """Mark the entries up to `position` as delivered, and revoke the lease of any sender.

    A webhook that is not disabled becomes due immediately.
    """
    is_behind = (webhooks.c.model_id == model_id) & (webhooks.c.delivered < position)
    is_enabled = webhooks.c.due_at < math.inf
    _update_webhook(connection, is_behind & is_enabled, due_at=0, failures=0, error=None)
    _update_webhook(connection, is_behind, delivered=position, sender=None)


def delete_webhook(connection: Connection, model_id: int) -> None:
    """Delete the model's webhook, if it has one."""
    connection.execute(delete(webhooks).where(webhooks.c.model_id == model_id))


def list_due_model_ids(connection: Connection) -> list[int]:
    """Return the ids of the models with undelivered decisions and no active lease or backoff."""
    has_undelivered = exists().where(
        decisions.c.model_id == webhooks.c.model_id, decisions.c.position > webhooks.c.delivered
    )
    query = select(webhooks.c.model_id).where(_build_due_condition(), has_undelivered)
    return list(connection.scalars(query))


def acquire_lease(
    connection: Connection, model_id: int, sender: str, lease_seconds: float
) -> WebhookLease | None:
    """Lease the model's webhook to `sender`. Returns None if it is not due."""
    row = connection.execute(
        update(webhooks)
        .where(webhooks.c.model_id == model_id, _build_due_condition())
        .values(sender=sender, due_at=time.time() + lease_seconds)
        .returning(*_LEASE_COLUMNS)
    ).first()
    return WebhookLease(*row) if row else None


def renew_lease(
    connection: Connection, lease: WebhookLease, lease_seconds: float, **column_values: Any
) -> bool:
    """Make `lease` expire `lease_seconds` from now, and store `column_values`.

    Returns False, without changing anything, if the sender no longer holds the lease.
    """
    condition = (webhooks.c.model_id == lease.model_id) & (webhooks.c.sender == lease.sender)
    due_at = time.time() + lease_seconds
    return _update_webhook(connection, condition, due_at=due_at, **column_values)


def _build_due_condition() -> ColumnElement[bool]:
    return webhooks.c.due_at <= time.time()


def _update_webhook(connection: Connection, condition: ColumnElement[bool], **values: Any) -> bool:
    """Set `values` on the row that matches `condition`; return whether there was one."""
    return bool(connection.execute(update(webhooks).where(condition).values(values)).rowcount)
