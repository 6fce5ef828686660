"""The decision feed: an append-only log of the outcomes of queued posts.

Writers hold the model's lock until they commit. Within a model, positions therefore become visible
in ascending order, and a reader that pages by position misses no entry.
"""

import time
from collections.abc import Collection
from dataclasses import fields
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, select

from bayesgate.db.bulk import fetch_rows, insert_rows
from bayesgate.db.tables.review import decisions, review_items, review_posts
from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.review import Decision, DecisionCause, FinalAction

_DECISION_COLUMNS = [decisions.c[field.name] for field in fields(Decision)]


class DecisionOutcome(NamedTuple):
    """The fields of a feed entry that are shared by all posts of one decision."""

    cause: DecisionCause
    actor: str | None = None
    label: str | None = None
    action: FinalAction | None = None


def append_decisions(
    connection: Connection, model_id: int, post_ids: Collection[str], outcome: DecisionOutcome
) -> None:
    """Append an entry with `outcome` for each of `post_ids`."""
    shared_values = (outcome.label, outcome.action, outcome.actor, outcome.cause, time.time())
    rows = [(None, model_id, post_id, *shared_values) for post_id in post_ids]
    insert_rows(connection, decisions, rows)


def append_decisions_for_posts(
    connection: Connection, model_id: int, condition: ColumnElement[bool], outcome: DecisionOutcome
) -> None:
    """Append an entry for each post that has an id and matches `condition`, oldest first.

    `condition` may reference both `review_posts` and `review_items`.
    """
    query = select(review_posts.c.position, review_posts.c.id).join(review_items)
    rows = fetch_rows(connection, query.where(condition, review_posts.c.id != ""))
    post_ids = [post_id for _, post_id in sorted(map(tuple, rows))]
    append_decisions(connection, model_id, post_ids, outcome)


def list_decisions(
    connection: Connection, model_id: int, page_request: PageRequest
) -> list[Decision]:
    """Return the entries after the cursor of `page_request`, oldest first."""
    query = (
        select(*_DECISION_COLUMNS)
        .where(_build_after_condition(model_id, page_request.cursor or 0))
        .order_by(decisions.c.position)
        .limit(page_request.limit)
    )
    return [Decision(*row) for row in connection.execute(query)]


def count_decisions_after(connection: Connection, model_id: int, position: int) -> int:
    """Return the number of the model's entries after `position`."""
    query = select(func.count()).where(_build_after_condition(model_id, position))
    return connection.scalar(query) or 0


def get_last_position(connection: Connection, model_id: int) -> int:
    """Return the position of the model's newest entry, or 0 if it has none."""
    query = select(func.max(decisions.c.position)).where(_build_after_condition(model_id, 0))
    return connection.scalar(query) or 0


def prune_decisions(connection: Connection, model_id: int, cutoff: float, max_count: int) -> None:
    """Delete the entries before the timestamp `cutoff`, and any beyond the newest `max_count`."""
    model_condition = _build_after_condition(model_id, 0)
    last_excess_position = (
        select(decisions.c.position)
        .where(model_condition)
        .order_by(decisions.c.position.desc())
        .offset(max_count)
        .limit(1)
        .scalar_subquery()
    )
    is_prunable = (decisions.c.at < cutoff) | (decisions.c.position <= last_excess_position)
    connection.execute(delete(decisions).where(model_condition, is_prunable))


def _build_after_condition(model_id: int, position: int) -> ColumnElement[bool]:
    return (decisions.c.model_id == model_id) & (decisions.c.position > position)
