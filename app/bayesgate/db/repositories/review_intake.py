"""Bulk insertion into the review queue. Writers must hold the model's lock."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, func, insert, select, update

from bayesgate.db.bulk import build_in_condition, fetch_rows, insert_rows
from bayesgate.db.repositories import review_search
from bayesgate.db.repositories.review_queue import (
    IS_HELD_FOR_REVIEW,
    IS_PENDING,
    WITHDRAWN_KEY,
    build_pending_condition,
    build_unindexed_model_condition,
)
from bayesgate.db.tables.review import review_items, review_posts
from bayesgate.domain.review import ClassifiedPost

MAX_POSTS_PER_ITEM = 10_000
_LARGE_INPUT_BYTES = 8_192
_NULL_CLAIM_AND_DECISION = (None,) * 8

type _ItemKey = tuple[int, str]  # (deduplication key, action)


class StoredPost(NamedTuple):
    """The row that is stored for a post id, joined with its item."""

    position: int
    created_at: float
    is_edited: bool | None
    deduplication_key: int
    action: str
    closed_at: float | None
    label: str | None

    @property
    def is_pending(self) -> bool:
        return self.closed_at is None

    @property
    def is_awaiting_decision(self) -> bool:
        """Whether the site hides the post until it is decided, which it does not for an audit."""
        return self.is_pending and self.action == "review"

    @property
    def is_withdrawn(self) -> bool:
        return self.deduplication_key == WITHDRAWN_KEY


@dataclass(slots=True)
class Capacity:
    """The limits on the pending items of one kind, and how much of them is in use."""

    max_items: int
    max_bytes: int
    item_count: int = 0
    byte_count: int = 0

    def try_reserve(self, size: int) -> bool:
        """Reserve an item of `size` bytes. Large items leave half of `max_bytes` to small ones."""
        max_bytes = self.max_bytes // 2 if size > _LARGE_INPUT_BYTES else self.max_bytes
        if self.item_count >= self.max_items or self.byte_count + size > max_bytes:
            return False
        self.item_count += 1
        self.byte_count += size
        return True


def get_stored_posts(
    connection: Connection, model_id: int, post_ids: Collection[str]
) -> dict[str, StoredPost]:
    """Return the row of each of `post_ids` that has one."""
    if not post_ids:
        return {}
    query = (
        select(
            *review_posts.c["id", "position", "created_at", "is_edited"],
            *review_items.c["subject", "action", "closed_at", "label"],
        )
        .join(review_items)
        .where(review_posts.c.model_id == model_id)
        .where(build_in_condition(connection, review_posts.c.id, post_ids))
    )
    return {post_id: StoredPost(*values) for post_id, *values in fetch_rows(connection, query)}


def enqueue_posts(
    connection: Connection,
    model_id: int,
    posts: Sequence[ClassifiedPost],
    max_items: int,
    max_bytes: int,
) -> list[ClassifiedPost]:
    """Add each post to the pending item with its text and action, creating items as needed.

    Return the posts that did not fit. Older items are never evicted, so a flood cannot remove them.
    """
    if not posts:
        return []
    item_positions = _get_pending_item_positions(connection, model_id, posts)
    post_counts = _count_posts(connection, item_positions)
    capacities = _get_capacities(connection, model_id, max_items, max_bytes)
    item_rows = []
    first_posts = []
    accepted_posts = []
    rejected_posts = []
    for post in posts:
        key = (post.deduplication_key, post.action)
        post_count = post_counts.get(key, 0)
        if post_count:
            is_accepted = post_count < MAX_POSTS_PER_ITEM
        else:
            input_json = orjson.dumps(post.input)
            if is_accepted := capacities[post.action == "review"].try_reserve(len(input_json)):
                item_rows.append(_build_item_row(model_id, post, input_json))
                first_posts.append(post)
        if is_accepted:
            post_counts[key] = post_count + 1
            accepted_posts.append(post)
        else:
            rejected_posts.append(post)
    insert_rows(connection, review_items, item_rows)
    item_positions |= _get_pending_item_positions(connection, model_id, first_posts)
    attach_posts(
        connection,
        model_id,
        [(item_positions[post.deduplication_key, post.action], post) for post in accepted_posts],
    )
    return rejected_posts


def attach_posts(
    connection: Connection, model_id: int, posts: Iterable[tuple[int, ClassifiedPost]]
) -> None:
    """Add posts to existing items. `posts` contains (item position, post) pairs."""
    rows = [
        (None, model_id, position, post.id, post.author, post.created_at, post.is_edited)
        for position, post in posts
    ]
    insert_rows(connection, review_posts, rows)


def mark_edited(connection: Connection, positions: Collection[int]) -> None:
    """Record that the ids of the posts at `positions` have had more than one text."""
    if positions:
        condition = build_in_condition(connection, review_posts.c.position, positions)
        connection.execute(update(review_posts).where(condition).values(is_edited=True))


def withdraw_ids(connection: Connection, model_id: int, times_by_id: dict[str, float]) -> None:
    """Store ids that have no row in a closed item without text.

    Their current text is not in the queue, so no decision on an earlier text may apply to them.
    """
    if not times_by_id:
        return
    now = time.time()
    statement = insert(review_items).values(
        model_id=model_id,
        subject=WITHDRAWN_KEY,
        action="review",
        predicted="",
        probability=0,
        version=0,
        created_at=now,
        closed_at=now,
    )
    position = connection.execute(statement.returning(review_items.c.position)).scalar_one()
    rows = [
        (None, model_id, position, post_id, None, created_at, True)
        for post_id, created_at in times_by_id.items()
    ]
    insert_rows(connection, review_posts, rows)


def _build_item_row(model_id: int, post: ClassifiedPost, input_json: bytes) -> tuple[Any, ...]:
    """Return a new `review_items` row for `post`, in column order."""
    return (
        None,  # The position is auto-incremented.
        model_id,
        post.deduplication_key,
        post.action,
        post.reason,
        post.predicted_label,
        post.probability,
        post.version,
        post.created_at,
        *_NULL_CLAIM_AND_DECISION,
        input_json.decode(),
        post.score,
        post.selection_probability,
        len(input_json),
        None,  # bulk_id
    )


def _get_pending_item_positions(
    connection: Connection, model_id: int, posts: Sequence[ClassifiedPost]
) -> dict[_ItemKey, int]:
    """Return the positions of the pending items with the texts of `posts`."""
    if not posts:
        return {}
    deduplication_keys = {post.deduplication_key for post in posts}
    query = select(*review_items.c["subject", "action", "position"]).where(
        build_unindexed_model_condition(model_id),
        IS_PENDING,
        build_in_condition(connection, review_items.c.subject, deduplication_keys),
    )
    return {(key, action): position for key, action, position in fetch_rows(connection, query)}


def _count_posts(
    connection: Connection, item_positions: dict[_ItemKey, int]
) -> dict[_ItemKey, int]:
    if not item_positions:
        return {}
    counts = review_search.count_posts_by_item(connection, item_positions.values())
    return {key: counts[position] for key, position in item_positions.items()}


def _get_capacities(
    connection: Connection, model_id: int, max_items: int, max_bytes: int
) -> tuple[Capacity, Capacity]:
    """Return the capacities for audits and for held posts, in that order."""
    totals = [
        total.filter(condition).label(None)
        for condition in (~IS_HELD_FOR_REVIEW, IS_HELD_FOR_REVIEW)
        for total in (func.count(), func.sum(review_items.c.size))
    ]
    query = select(*totals).where(build_pending_condition(model_id))
    audit_count, audit_bytes, held_count, held_bytes = fetch_rows(connection, query)[0]
    return (
        Capacity(max_items, max_bytes, audit_count, audit_bytes or 0),
        Capacity(max_items, max_bytes, held_count, held_bytes or 0),
    )
