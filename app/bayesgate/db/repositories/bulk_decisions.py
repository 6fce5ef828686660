"""Closing and reopening many review items at once. Writers must hold the model's lock.

An item of a bulk decision that has no sample retains its input, so that it can be reopened.
"""

import time
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, bindparam, select, update

from bayesgate.db.repositories import decision_feed, review_queue
from bayesgate.db.repositories.decision_feed import DecisionOutcome
from bayesgate.db.repositories.review_queue import (
    IS_PENDING,
    ReviewItemRow,
    build_positions_condition,
)
from bayesgate.db.tables.review import review_items
from bayesgate.domain.inputs import Input

_HAS_BULK_ID = review_items.c.bulk_id.is_not(None)


def list_pending_items(
    connection: Connection, model_id: int, positions: Collection[int]
) -> list[ReviewItemRow]:
    """Return the model's items at `positions` that are pending, oldest first."""
    condition = IS_PENDING & build_positions_condition(connection, positions)
    return review_queue.select_items(connection, model_id, condition)


def list_decided_items(connection: Connection, model_id: int, bulk_id: str) -> list[ReviewItemRow]:
    """Return the items on which the bulk decision `bulk_id` is still in effect."""
    return review_queue.select_items(connection, model_id, review_items.c.bulk_id == bulk_id)


def list_unsampled_items(
    connection: Connection, model_id: int, actor: str, since: float | None
) -> list[ReviewItemRow]:
    """Return the items that `actor` bulk-decided without a sample from the time `since`."""
    condition = (
        _HAS_BULK_ID
        & review_items.c.sample_id.is_(None)
        & (review_items.c.actor == actor)
        & (review_items.c.closed_at >= (since or 0))
    )
    return review_queue.select_items(connection, model_id, condition)


def get_inputs(connection: Connection, positions: Collection[int]) -> dict[int, Input]:
    """Return the input of each item at `positions` that has one."""
    query = select(review_items.c.position, review_items.c.input).where(
        build_positions_condition(connection, positions), review_items.c.input.is_not(None)
    )
    return {row.position: row.input for row in connection.execute(query)}


def close_items(
    connection: Connection,
    counts_by_position: Mapping[int, list[tuple[int, str, int]]],
    outcome: DecisionOutcome,
) -> None:
    """Close items without a feed entry, storing the increments that each made to the statistics."""
    if not counts_by_position:
        return
    statement = (
        update(review_items)
        .where(review_items.c.position == bindparam("item_position"))
        .values(closed_at=time.time(), label=outcome.label, actor=outcome.actor)
    )
    rows = [
        {"item_position": position, "counted": counts}
        for position, counts in counts_by_position.items()
    ]
    connection.execute(statement, rows)


def append_feed_entries(
    connection: Connection, model_id: int, positions: Collection[int], outcome: DecisionOutcome
) -> None:
    """Append `outcome` to the feed for each post of the items at `positions`."""
    condition = build_positions_condition(connection, positions)
    decision_feed.append_decisions_for_posts(connection, model_id, condition, outcome)


def set_bulk_id(connection: Connection, positions: Collection[int], bulk_id: str) -> None:
    condition = build_positions_condition(connection, positions)
    connection.execute(update(review_items).where(condition).values(bulk_id=bulk_id))


def expire_decisions(connection: Connection, model_id: int, cutoff: float) -> bool:
    """Make bulk decisions before the timestamp `cutoff` final. Return whether there were any."""
    statement = update(review_items).values(bulk_id=None, input=None)
    condition = review_queue.build_unindexed_model_condition(model_id) & _HAS_BULK_ID
    result = connection.execute(statement.where(condition, review_items.c.closed_at < cutoff))
    return result.rowcount > 0
