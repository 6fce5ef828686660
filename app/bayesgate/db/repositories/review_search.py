"""Queries that scan a model's pending items, for filtering and grouping."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from bayesgate.db.bulk import build_in_condition, fetch_rows
from bayesgate.db.repositories.review_queue import build_pending_condition
from bayesgate.db.tables.review import review_items, review_posts
from bayesgate.domain.inputs import Input
from bayesgate.domain.review import ReviewKind


class PendingItem(NamedTuple):
    """The searchable fields of a pending item."""

    position: int
    predicted_label: str
    reason: str | None
    input: Input


def list_pending_items(
    connection: Connection, model_id: int, kind: ReviewKind, since: float
) -> list[PendingItem]:
    """Return the pending items created at or after the timestamp `since`, oldest first."""
    query = select(*review_items.c["position", "predicted", "reason", "input"]).where(
        build_pending_condition(model_id, kind), review_items.c.created_at >= since
    )
    return list(map(PendingItem._make, connection.execute(query.order_by(review_items.c.position))))


def count_posts_by_item(
    connection: Connection, item_positions: Collection[int], author: str | None = None
) -> dict[int, int]:
    """Return each item's number of posts, or of posts by `author`. Zero counts are omitted."""
    query = select(review_posts.c.card, func.count().label("post_count")).where(
        build_in_condition(connection, review_posts.c.card, item_positions)
    )
    if author is not None:
        query = query.where(review_posts.c.author == author)
    return {row[0]: row[1] for row in fetch_rows(connection, query.group_by(review_posts.c.card))}
