"""The review queue: listing, claiming, closing and deleting review items.

A review item is one distinct text with one action; its posts are the duplicates with that text.
An item is pending until it is closed. Its action is `review` if the site awaits a decision, and
otherwise it was sampled for audit. Writers must hold the model's lock.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import batched
from typing import NamedTuple, Self

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, update

from bayesgate.db.bulk import AnyRow, build_in_condition, fetch_rows
from bayesgate.db.repositories import decision_feed
from bayesgate.db.repositories.decision_feed import DecisionOutcome
from bayesgate.db.tables.review import review_items, review_posts
from bayesgate.domain.inputs import Input
from bayesgate.domain.policy import Action
from bayesgate.domain.review import (
    DecisionCause,
    ReviewItem,
    ReviewKind,
    estimate_input_size,
    format_item_ref,
)
from bayesgate.domain.samples import SampleFilter
from bayesgate.domain.statistics import Backlog

IS_PENDING = review_items.c.closed_at.is_(None)
IS_HELD_FOR_REVIEW = review_items.c.action == "review"
WITHDRAWN_KEY = 0  # The deduplication key of the closed items that store withdrawn ids.

_HAS_INPUT = review_items.c.input.is_not(None)
_MAX_PAGE_CHARS = 8_000_000
_LOAD_CHUNK_ITEMS = 25
_CLAIM_COLUMN_NAMES = ("holder", "claimed_by", "claimed_until")
_DECISION_COLUMN_NAMES = ("closed_at", "label", "actor", "sample_id", "counted")


class ReviewItemRow(NamedTuple):
    """A review item without its input."""

    position: int
    deduplication_key: int
    action: Action
    predicted_label: str
    created_at: float
    closed_at: float | None
    label: str | None
    actor: str | None
    sample_id: str | None
    recorded_counts: list[tuple[int, str, int]] | None  # (epoch hour, counter name, increment)
    score: float | None
    selection_probability: float | None  # 1 for a held post.


_ITEM_ROW_COLUMNS = review_items.c[
    "position",
    "subject",
    "action",
    "predicted",
    "created_at",
    *_DECISION_COLUMN_NAMES,
    "score",
    "selection_probability",
]


class ReviewPostRow(NamedTuple):
    """One post of a review item."""

    item_position: int
    position: int
    id: str | None
    author: str | None
    is_edited: bool | None


_POST_ROW_COLUMNS = review_posts.c["card", "position", "id", "author", "is_edited"]


class DecidedItem(NamedTuple):
    """A review item that was closed with a label."""

    position: int
    deduplication_key: int
    closed_at: float
    label: str
    actor: str | None


class Claim(NamedTuple):
    """A pending item's position, and the session that has claimed it."""

    position: int
    holder: str | None  # None if the item is unclaimed or the claim has expired.


class PostFilter(NamedTuple):
    """A queued post matches if it satisfies every condition that is not None."""

    post_id: str | None = None
    author: str | None = None
    since: float | None = None
    text_predicate: Callable[[Input], bool] | None = None

    @classmethod
    def from_sample_filter(cls, sample_filter: SampleFilter) -> Self:
        """Return the conditions of `sample_filter` that apply to queued posts."""
        return cls(
            author=sample_filter.author,
            since=sample_filter.since,
            text_predicate=sample_filter.text_predicate,
        )


# Queries


def build_pending_condition(model_id: int, kind: ReviewKind | None = None) -> ColumnElement[bool]:
    """Return a condition for the model's pending items of `kind`, or of any kind if it is None."""
    condition = (review_items.c.model_id == model_id) & IS_PENDING
    if kind is None:
        return condition
    return condition & (~IS_HELD_FOR_REVIEW if kind == "audit" else IS_HELD_FOR_REVIEW)


def build_positions_condition(
    connection: Connection, positions: Collection[int]
) -> ColumnElement[bool]:
    return build_in_condition(connection, review_items.c.position, positions)


def count_posts(connection: Connection, condition: ColumnElement[bool]) -> int:
    """Return the number of posts in the items that match `condition`."""
    query = select(func.count()).select_from(review_posts.join(review_items)).where(condition)
    return connection.scalar(query) or 0


def is_queue_empty(connection: Connection, model_id: int) -> bool:
    """Return whether the model has no pending items of any kind."""
    query = select(review_items.c.position).where(build_pending_condition(model_id))
    return connection.scalar(query.limit(1)) is None


def get_backlog(connection: Connection, model_id: int, since: float) -> Backlog:
    """Summarize the pending items created at or after the timestamp `since`."""
    query = select(
        func.count().filter(IS_HELD_FOR_REVIEW),
        func.min(review_items.c.created_at).filter(IS_HELD_FOR_REVIEW),
        func.count().filter(~IS_HELD_FOR_REVIEW),
    ).where(build_pending_condition(model_id), review_items.c.created_at >= since)
    review_count, oldest_created_at, audit_count = connection.execute(query).one()
    longest_wait = max(0, time.time() - oldest_created_at) if review_count else 0
    return Backlog(review_count, longest_wait, audit_count)


def load_review_items(
    connection: Connection, positions: Sequence[int], viewer: str | None = None
) -> dict[int, ReviewItem]:
    """Return the items at `positions`, keyed by position and in the same order.

    Loading stops early once the items exceed _MAX_PAGE_CHARS. Claims held by the session `viewer`
    are not reported in `claimed_by`.
    """
    items: dict[int, ReviewItem] = {}
    remaining_chars = _MAX_PAGE_CHARS
    for chunk in batched(positions, _LOAD_CHUNK_ITEMS, strict=False):
        query = select(review_items).where(review_items.c.position.in_(chunk))
        rows = {row.position: row for row in connection.execute(query)}
        posts_by_item = get_posts_by_item(connection, chunk)
        for position in chunk:
            item = _to_review_item(rows[position], posts_by_item[position], viewer)
            items[position] = item
            remaining_chars -= estimate_input_size(item.input) + sum(map(len, item.ids))
            if remaining_chars < 0:
                return items
    return items


def get_posts_by_item(
    connection: Connection, item_positions: Collection[int]
) -> dict[int, list[ReviewPostRow]]:
    """Return the posts of each item in `item_positions`, oldest first."""
    query = select(*_POST_ROW_COLUMNS).where(
        build_in_condition(connection, review_posts.c.card, item_positions)
    )
    posts_by_item = defaultdict(list)
    for post in sorted(map(ReviewPostRow._make, fetch_rows(connection, query))):
        posts_by_item[post.item_position].append(post)
    return posts_by_item


def find_item_by_position(
    connection: Connection, model_id: int, position: int
) -> ReviewItemRow | None:
    """Return the model's pending or closed item at `position`, or None."""
    items = select_items(connection, model_id, review_items.c.position == position)
    return items[0] if items else None


def find_item_by_post_id(
    connection: Connection, model_id: int, post_id: str
) -> ReviewItemRow | None:
    """Return the pending or closed item that contains the post `post_id`, or None."""
    post = find_post(connection, model_id, post_id)
    return find_item_by_position(connection, model_id, post.item_position) if post else None


def find_post(connection: Connection, model_id: int, post_id: str) -> ReviewPostRow | None:
    """Return the pending, closed or withdrawn post `post_id`, or None."""
    query = select(*_POST_ROW_COLUMNS).where(_build_post_id_condition(model_id, post_id))
    row = connection.execute(query).first()
    return ReviewPostRow._make(row) if row else None


def list_pending_items_by_key(
    connection: Connection, model_id: int, deduplication_key: int
) -> list[ReviewItemRow]:
    """Return the pending items with `deduplication_key`. One text can have one item per action."""
    condition = IS_PENDING & (review_items.c.subject == deduplication_key)
    return select_items(connection, model_id, condition)


def list_items_by_sample_ids(
    connection: Connection, model_id: int, sample_ids: Collection[str]
) -> list[ReviewItemRow]:
    """Return the closed items whose decisions were stored as the samples `sample_ids`."""
    condition = build_in_condition(connection, review_items.c.sample_id, sample_ids)
    return select_items(connection, model_id, condition)


def get_items_decided_since(
    connection: Connection, model_id: int, since: float
) -> dict[int, DecidedItem]:
    """Return the latest item labelled after the timestamp `since`, for each deduplication key."""
    query = select(*review_items.c["position", "subject", "closed_at", "label", "actor"]).where(
        review_items.c.model_id == model_id,
        review_items.c.closed_at > since,
        review_items.c.label.is_not(None),
    )
    rows = connection.execute(query.order_by(review_items.c.closed_at))
    return {item.deduplication_key: item for item in map(DecidedItem._make, rows)}


def find_item_input(connection: Connection, item: ReviewItemRow) -> Input | None:
    """Return the input of `item` if it is pending, or retained for undoing a bulk decision."""
    query = select(review_items.c.input).where(review_items.c.position == item.position)
    item_input: Input | None = connection.scalar(query)
    return item_input


def find_posts_with_text(
    connection: Connection, model_id: int, post_filter: PostFilter
) -> list[int]:
    """Return the positions of the matching posts that are pending, or retained for a bulk undo."""
    return _find_posts(connection, model_id, post_filter, _HAS_INPUT)


def _find_posts(
    connection: Connection, model_id: int, post_filter: PostFilter, condition: ColumnElement[bool]
) -> list[int]:
    if post_filter.text_predicate:
        condition &= _HAS_INPUT
    query = select(review_posts.c.position, review_posts.c.card).join(review_items)
    query = query.where(condition, *_build_post_conditions(model_id, post_filter))
    rows = fetch_rows(connection, query)
    item_positions = {item_position for _, item_position in rows}
    if post_filter.text_predicate and item_positions:
        input_query = (
            select(review_items.c.position, review_items.c.input)
            .where(build_positions_condition(connection, item_positions))
            .execution_options(yield_per=100)
        )
        item_positions = {
            item_position
            for item_position, item_input in connection.execute(input_query)
            if post_filter.text_predicate(item_input)
        }
    return [position for position, item_position in rows if item_position in item_positions]


def find_models_with_expired_items(connection: Connection, cutoff: float) -> set[int]:
    """Return the ids of the models with pending items created before the timestamp `cutoff`."""
    query = select(review_items.c.model_id).where(IS_PENDING, review_items.c.created_at < cutoff)
    return set(connection.scalars(query))


def select_items(
    connection: Connection, model_id: int, condition: ColumnElement[bool]
) -> list[ReviewItemRow]:
    query = select(*_ITEM_ROW_COLUMNS).where(build_unindexed_model_condition(model_id), condition)
    rows = connection.execute(query.order_by(review_items.c.position))
    return list(map(ReviewItemRow._make, rows))


def _to_review_item(row: AnyRow, posts: list[ReviewPostRow], viewer: str | None) -> ReviewItem:
    primary_post = next((post for post in posts if post.id), posts[0])
    is_claimed_by_other = row.holder != viewer and (row.claimed_until or 0) > time.time()
    return ReviewItem(
        kind="post" if row.action == "review" else "audit",
        ref=format_item_ref(row.position),
        id=primary_post.id,
        ids=tuple(post.id for post in posts if post.id),
        copies=len(posts),
        author=primary_post.author,
        input=row.input,
        label=None,
        predicted=row.predicted,
        probability=row.probability,
        version=row.version,
        created_at=row.created_at,
        action=row.action,
        reason=row.reason,
        claimed_by=row.claimed_by if is_claimed_by_other else None,
    )


def build_unindexed_model_condition(model_id: int) -> ColumnElement[bool]:
    """Match the model's items. `+ 0` stops the planner from scanning them all by `model_id`."""
    return review_items.c.model_id + 0 == model_id


def _build_post_id_condition(model_id: int, post_id: str) -> ColumnElement[bool]:
    return (review_posts.c.model_id == model_id) & (review_posts.c.id == post_id)


def _build_post_conditions(model_id: int, post_filter: PostFilter) -> list[ColumnElement[bool]]:
    """Return the SQL conditions of `post_filter`, which exclude its `text_predicate`."""
    conditions = [review_posts.c.model_id == model_id]
    if post_filter.post_id is not None:
        conditions.append(review_posts.c.id == post_filter.post_id)
    if post_filter.author is not None:
        conditions.append(review_posts.c.author == post_filter.author)
    if post_filter.since is not None:
        conditions.append(review_posts.c.created_at >= post_filter.since)
    return conditions


# Claims


def list_claims(
    connection: Connection,
    model_id: int,
    kind: ReviewKind,
    since: float,
    after_position: int,
    limit: int,
    positions: Collection[int] | None = None,
) -> list[Claim]:
    """Return the claim state of up to `limit` pending items after `after_position`, oldest first.

    Items created before the timestamp `since` are excluded, as are any not in `positions`.
    """
    query = select(*review_items.c["position", "holder", "claimed_until"]).where(
        build_pending_condition(model_id, kind),
        review_items.c.created_at >= since,
        review_items.c.position > after_position,
    )
    if positions is not None:
        query = query.where(build_positions_condition(connection, positions))
    rows = fetch_rows(connection, query.order_by(review_items.c.position).limit(limit))
    now = time.time()
    return sorted(
        Claim(position, holder if claimed_until and claimed_until > now else None)
        for position, holder, claimed_until in rows
    )


def claim_items(
    connection: Connection,
    positions: Collection[int],
    holder: str,
    actor: str,
    duration_seconds: float,
) -> None:
    """Claim the items at `positions` for the session `holder`, displayed to others as `actor`."""
    connection.execute(
        update(review_items)
        .where(build_positions_condition(connection, positions))
        .values(holder=holder, claimed_by=actor, claimed_until=time.time() + duration_seconds)
    )


def release_claims(connection: Connection, model_id: int, holder: str) -> None:
    """Release the claims of the session `holder` on the model's pending items."""
    connection.execute(
        update(review_items)
        .where(build_pending_condition(model_id), review_items.c.holder == holder)
        .values(dict.fromkeys(_CLAIM_COLUMN_NAMES))
    )


# Decisions


def split_item(
    connection: Connection, model_id: int, item: ReviewItemRow, post_id: str
) -> ReviewItemRow:
    """Move the post `post_id` to a copy of `item`, so it can be decided without its duplicates.

    Returns the copy, or `item` itself if it has only that post.
    """
    if len(get_posts_by_item(connection, [item.position])[item.position]) == 1:
        return item
    query = select(review_items).where(review_items.c.position == item.position)
    values = connection.execute(query).one()._asdict() | {"counted": None}
    del values["position"]
    statement = insert(review_items).values(values).returning(review_items.c.position)
    new_position = connection.execute(statement).scalar_one()
    is_post = _build_post_id_condition(model_id, post_id)
    connection.execute(update(review_posts).where(is_post).values(card=new_position))
    return item._replace(position=new_position, recorded_counts=None)


def close_item(
    connection: Connection,
    model_id: int,
    item: ReviewItemRow,
    outcome: DecisionOutcome,
    *,
    deduplication_key: int | None = None,
    sample_id: str | None = None,
    recorded_counts: list[tuple[int, str, int]] | None = None,
) -> None:
    """Close `item`, delete its input, and append `outcome` to the feed for each of its posts.

    Dismissing an audit item appends nothing. Each keyword argument that is not None is stored in
    the item's field of the same name.
    """
    is_item = review_items.c.position == item.position
    if outcome.label is not None or item.action == "review":
        decision_feed.append_decisions_for_posts(connection, model_id, is_item, outcome)
    updates = {"subject": deduplication_key, "sample_id": sample_id, "counted": recorded_counts}
    connection.execute(
        update(review_items)
        .where(is_item)
        .values(closed_at=time.time(), label=outcome.label, actor=outcome.actor)
        .values(input=None, bulk_id=None)
        .values({name: value for name, value in updates.items() if value is not None})
    )


def restore_input(connection: Connection, item: ReviewItemRow, item_input: Input) -> None:
    """Store the input of a closed item, which is about to be reopened."""
    is_item = review_items.c.position == item.position
    connection.execute(update(review_items).where(is_item).values(input=item_input))


def reopen_items(connection: Connection, model_id: int, items: Sequence[ReviewItemRow]) -> None:
    """Make closed `items`, which must have their input, pending at their original positions."""
    positions = {(item.deduplication_key, item.action): item.position for item in items}
    has_key = build_in_condition(connection, review_items.c.subject, {key for key, _ in positions})
    # Merge in the duplicates that were enqueued while the items were closed.
    for duplicate in select_items(connection, model_id, IS_PENDING & has_key):
        if position := positions.get((duplicate.deduplication_key, duplicate.action)):
            connection.execute(
                update(review_posts)
                .where(review_posts.c.card == duplicate.position)
                .values(card=position)
            )
            delete_items(connection, [duplicate.position])
    is_item = build_positions_condition(connection, [item.position for item in items])
    null_decision = dict.fromkeys(_DECISION_COLUMN_NAMES)
    connection.execute(update(review_items).where(is_item).values(bulk_id=None, **null_decision))


# Deletion without a decision


def delete_items(connection: Connection, positions: Collection[int]) -> None:
    """Delete the items at `positions` and their posts, without a feed entry."""
    connection.execute(delete(review_items).where(build_positions_condition(connection, positions)))


def delete_anonymous_duplicates(
    connection: Connection, model_id: int, deduplication_keys: Collection[int]
) -> int:
    """Delete the pending posts with these keys and with no id or author; return their count."""
    query = select(review_posts.c.position).join(review_items)
    query = query.where(
        build_pending_condition(model_id),
        build_in_condition(connection, review_items.c.subject, deduplication_keys),
        review_posts.c.id.is_(None),
        review_posts.c.author.is_(None),
    )
    positions = [position for (position,) in fetch_rows(connection, query)]
    delete_posts(connection, positions)
    return len(positions)


def delete_matching_posts(connection: Connection, model_id: int, post_filter: PostFilter) -> int:
    """Delete the posts that match `post_filter`; return how many of them had stored text."""
    post_count = len(find_posts_with_text(connection, model_id, post_filter))
    pending_positions = _find_posts(connection, model_id, post_filter, IS_PENDING)
    evict_posts(connection, model_id, pending_positions, "erased")
    # Closed posts still store ids and authors, and those of a bulk decision also their text.
    delete_posts(connection, _find_posts(connection, model_id, post_filter, ~IS_PENDING))
    return post_count


def clear_queue(connection: Connection, model_id: int, kind: ReviewKind) -> int:
    """Evict every pending item of `kind`; return the deleted post count."""
    return evict_items(connection, model_id, build_pending_condition(model_id, kind), "queue_off")


def expire_items(connection: Connection, model_id: int, cutoff: float) -> None:
    """Evict the pending items created before the timestamp `cutoff`."""
    is_expired = build_pending_condition(model_id) & (review_items.c.created_at < cutoff)
    evict_items(connection, model_id, is_expired, "expired")


def prune_closed_items(
    connection: Connection, model_id: int, cutoff: float, max_count: int
) -> None:
    """Delete the items closed by the timestamp `cutoff`, and any beyond the newest `max_count`."""
    is_closed = (review_items.c.model_id == model_id) & ~IS_PENDING
    query = select(review_items.c.closed_at).where(is_closed)
    query = query.order_by(review_items.c.closed_at.desc()).offset(max_count).limit(1)
    cutoff = max(cutoff, connection.scalar(query) or 0)
    connection.execute(delete(review_items).where(is_closed, review_items.c.closed_at <= cutoff))


def evict_items(
    connection: Connection, model_id: int, condition: ColumnElement[bool], cause: DecisionCause
) -> int:
    """Delete the items that match `condition`; return the deleted post count.

    A feed entry with `cause` is appended for each post whose action was `review`.
    """
    post_count = count_posts(connection, condition)
    if post_count:
        decision_feed.append_decisions_for_posts(
            connection, model_id, condition & IS_HELD_FOR_REVIEW, DecisionOutcome(cause)
        )
        connection.execute(delete(review_items).where(condition))
    return post_count


def evict_posts(
    connection: Connection, model_id: int, positions: Collection[int], cause: DecisionCause
) -> None:
    """Delete the posts at `positions`, with a feed entry for each whose action was `review`."""
    condition = build_in_condition(connection, review_posts.c.position, positions)
    decision_feed.append_decisions_for_posts(
        connection, model_id, condition & IS_HELD_FOR_REVIEW, DecisionOutcome(cause)
    )
    delete_posts(connection, positions)


def delete_posts(connection: Connection, positions: Collection[int]) -> None:
    """Delete the posts at `positions` without a feed entry, and any item that becomes empty."""
    if not positions:
        return
    post_condition = build_in_condition(connection, review_posts.c.position, positions)
    rows = fetch_rows(connection, select(review_posts.c.card).where(post_condition))
    item_positions = {item_position for (item_position,) in rows}
    connection.execute(delete(review_posts).where(post_condition))
    item_condition = build_positions_condition(connection, item_positions)
    is_empty = ~exists().where(review_posts.c.card == review_items.c.position)
    connection.execute(delete(review_items).where(item_condition, is_empty))
