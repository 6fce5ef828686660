"""The review queue: pending posts, followed by samples with a suspected label error."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection

from bayesgate.db.repositories import review_queue, review_search
from bayesgate.db.repositories.decision_feed import DecisionOutcome
from bayesgate.db.repositories.review_queue import Claim, ReviewItemRow
from bayesgate.db.repositories.review_search import PendingItem
from bayesgate.domain.label_sets import format_label_set
from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.registry import Model
from bayesgate.domain.review import (
    REVIEW_ITEM_REF_PREFIX,
    ReviewFilter,
    ReviewItem,
    ReviewKind,
    ReviewMatches,
    ReviewPage,
    format_item_ref,
    parse_item_ref,
)
from bayesgate.domain.rules import Rule
from bayesgate.domain.text import quote_value
from bayesgate.errors import ConflictError, NotFoundError
from bayesgate.services.context import Context
from bayesgate.services.review import search
from bayesgate.services.review.label_errors import list_suspected_label_errors
from bayesgate.services.transactions import begin_model_read, begin_model_write

_CLAIM_SECONDS = 300
_MAX_SCANNED_CLAIMS = 1_000
_NO_FILTER = ReviewFilter()


class _Query(NamedTuple):
    """The pending items to list."""

    model: Model
    kind: ReviewKind | None
    # The positions of each group, by its first. None if all items are listed without grouping.
    groups: dict[int, list[int]] | None = None
    is_grouped: bool = False
    matched: int | None = None  # The number of items that match the filter, if there is one.


class _Assignment(NamedTuple):
    """The queue positions that one moderator claims, and those left claimed by others."""

    own_positions: list[int]
    other_positions: list[int]


def list_review_items(
    context: Context,
    model_name: str,
    page_request: PageRequest,
    kind: ReviewKind | None = None,
    review_filter: ReviewFilter = _NO_FILTER,
    *,
    grouped: bool = False,
) -> ReviewPage:
    """Return pending items oldest first. Audits are included only if `kind` is "audit".

    With `grouped`, a group of near-duplicates is represented by its oldest item.
    """
    with begin_model_read(context, model_name) as (connection, model):
        query = _prepare_query(context, connection, model, kind, review_filter, grouped)
        claims = _list_claims(context, connection, query, page_request, page_request.limit + 1)
        positions = [claim.position for claim in claims[: page_request.limit]]
        items_by_position = _load_items(connection, query, positions)
        pending_count = _count_pending_items(context, connection, model, kind)
    next_cursor = str(max(items_by_position)) if len(items_by_position) < len(claims) else None
    page = ReviewPage(list(items_by_position.values()), next_cursor, pending_count, query.matched)
    return _append_label_errors(context, query, page_request, page)


def claim_review_items(
    context: Context,
    model_name: str,
    page_request: PageRequest,
    kind: ReviewKind | None = None,
    review_filter: ReviewFilter = _NO_FILTER,
    *,
    holder: str,
    actor: str,
    grouped: bool = False,
) -> ReviewPage:
    """Claim items for `holder`, and return a page that starts with them.

    A claim only affects ordering. Anyone may decide any item, so an idle holder blocks nothing.
    """
    with begin_model_read(context, model_name) as (connection, model):  # The scan takes no lock.
        query = _prepare_query(context, connection, model, kind, review_filter, grouped)
    with begin_model_write(context, model_name) as (transaction, model):
        connection = transaction.connection
        scan_limit = page_request.limit + _MAX_SCANNED_CLAIMS
        claims = _list_claims(context, connection, query, page_request, scan_limit)
        own_positions, other_positions = _assign_items(claims, holder, page_request.limit)
        review_queue.release_claims(connection, model.id, holder)
        review_queue.claim_items(connection, own_positions, holder, actor, _CLAIM_SECONDS)
        positions = [*own_positions, *other_positions][: page_request.limit]
        items_by_position = _load_items(connection, query, positions, holder)
        pending_count = _count_pending_items(context, connection, model, kind)
    next_cursor = None
    if len(items_by_position) < len(claims):
        next_cursor = str(max(items_by_position.keys() & own_positions or items_by_position))
    page = ReviewPage(list(items_by_position.values()), next_cursor, pending_count, query.matched)
    return _append_label_errors(context, query, page_request, page)


def find_review_matches(
    context: Context, model_name: str, review_filter: ReviewFilter, kind: ReviewKind = "post"
) -> ReviewMatches:
    """Return all pending items that match `review_filter`, for a bulk decision."""
    with begin_model_read(context, model_name) as (connection, model):
        items = _list_pending_items(context, connection, model, kind)
        items = search.filter_items(context, connection, model, items, review_filter)
        return _build_matches(connection, items)


def find_rule_matches(
    context: Context, model_name: str, rules: Sequence[Rule] | None = None
) -> ReviewMatches:
    """Return the held posts that `rules` match. The default is the model's `block` rules."""
    with begin_model_read(context, model_name) as (connection, model):
        if rules is None:
            rules = [rule for rule in model.rules if rule.action == "block"]
        items = _list_pending_items(context, connection, model, "post")
        return _build_matches(connection, search.match_rules(context, model, items, rules))


def count_pending_posts(context: Context, model_name: str, kind: ReviewKind) -> int:
    """Return the number of posts, with duplicates, that switching off `kind` would delete."""
    with begin_model_read(context, model_name) as (connection, model):
        is_pending = review_queue.build_pending_condition(model.id, kind)
        return review_queue.count_posts(connection, is_pending)


def dismiss_review_item(context: Context, model_name: str, ref: str, *, actor: str | None) -> None:
    """Close a pending item and its duplicates without storing a sample."""
    with begin_model_write(context, model_name) as (transaction, model):
        item = get_pending_item(transaction.connection, model, ref)
        outcome = DecisionOutcome("dismissed", actor)
        review_queue.close_item(transaction.connection, model.id, item, outcome)
        transaction.has_deleted_text = True


def get_pending_item(connection: Connection, model: Model, ref: str) -> ReviewItemRow:
    """Return the item for `ref`, an item reference or a post id. Raise unless it is pending."""
    if (position := parse_item_ref(ref)) is not None:
        item = review_queue.find_item_by_position(connection, model.id, position)
    else:
        item = review_queue.find_item_by_post_id(connection, model.id, ref)
    if item is None or item.deduplication_key == review_queue.WITHDRAWN_KEY:
        raise build_not_pending_error(model, ref)
    if item.closed_at is not None:
        raise build_already_decided_error(item.actor, item.label)
    return item


def build_not_pending_error(model: Model, ref: str) -> NotFoundError:
    if not model.review_queue:
        return NotFoundError(
            "post_not_waiting",
            f"No post with the id {quote_value(ref)} is pending, because the model's "
            "`review_queue` is off. Send `text` with the feedback, or PATCH the model with "
            '{"review_queue": true}.',
        )
    is_item_ref = ref.startswith(REVIEW_ITEM_REF_PREFIX)
    post_description = "This post" if is_item_ref else f"The post {quote_value(ref)}"
    return NotFoundError(
        "post_not_waiting",
        f"{post_description} is not in the review queue. It may have been edited or erased, or "
        "have expired.",
    )


def build_already_decided_error(actor: str | None, label: str | None) -> ConflictError:
    actor_name = quote_value(actor) if actor else "Someone"
    if label is None:
        detail = f"{actor_name} has already dismissed this post."
    else:
        detail = (
            f"{actor_name} has already labelled this post {quote_value(format_label_set(label))}."
        )
    return ConflictError("already_decided", detail)


def compute_retention_cutoff(context: Context) -> float:
    """Return the Unix time before which review items have expired."""
    return time.time() - context.settings.review_queue_days * 24 * 3600


def _list_pending_items(
    context: Context, connection: Connection, model: Model, kind: ReviewKind
) -> list[PendingItem]:
    if kind == "sample":
        return []
    cutoff = compute_retention_cutoff(context)
    return review_search.list_pending_items(connection, model.id, kind, cutoff)


def _build_matches(connection: Connection, items: list[PendingItem]) -> ReviewMatches:
    positions = [item.position for item in items]
    post_counts = review_search.count_posts_by_item(connection, positions)
    return ReviewMatches(tuple(map(format_item_ref, positions)), sum(post_counts.values()))


def _prepare_query(
    context: Context,
    connection: Connection,
    model: Model,
    kind: ReviewKind | None,
    review_filter: ReviewFilter,
    grouped: bool,
) -> _Query:
    """Apply `review_filter` and grouping, each of which reads every pending item."""
    has_filter = review_filter != _NO_FILTER
    if not has_filter and not grouped:
        return _Query(model, kind)
    items = _list_pending_items(context, connection, model, kind or "post")
    items = search.filter_items(context, connection, model, items, review_filter)
    if grouped:
        index_groups = search.group_indices(item.input for item in items)
        position_groups = [[items[index].position for index in group] for group in index_groups]
    else:
        position_groups = [[item.position] for item in items]
    groups = {positions[0]: positions for positions in position_groups}
    return _Query(model, kind, groups, grouped, len(items) if has_filter else None)


def _list_claims(
    context: Context, connection: Connection, query: _Query, page_request: PageRequest, limit: int
) -> list[Claim]:
    """Return the position and holder of up to `limit` pending items after the page's cursor."""
    if query.kind == "sample":
        return []
    return review_queue.list_claims(
        connection,
        query.model.id,
        query.kind or "post",
        compute_retention_cutoff(context),
        page_request.cursor or 0,
        limit,
        query.groups,
    )


def _load_items(
    connection: Connection, query: _Query, positions: list[int], viewer: str | None = None
) -> dict[int, ReviewItem]:
    """Return the items at `positions`, with the members of their groups if `query` is grouped."""
    items = review_queue.load_review_items(connection, positions, viewer)
    if not query.groups or not query.is_grouped:
        return items
    member_positions = [member for position in items for member in query.groups[position]]
    post_counts = review_search.count_posts_by_item(connection, member_positions)
    return {
        position: replace(
            item,
            group_refs=tuple(map(format_item_ref, query.groups[position])),
            group_posts=sum(post_counts.get(member, 0) for member in query.groups[position]),
        )
        for position, item in items.items()
    }


def _assign_items(claims: Sequence[Claim], holder: str, limit: int) -> _Assignment:
    """Select up to `limit` positions for `holder`: the available ones, or else the newer half.

    The other positions are ordered newest first, because their holders reach those last.
    """
    available_positions = [claim.position for claim in claims if claim.holder in (None, holder)]
    claimed_positions = [
        claim.position for claim in reversed(claims) if claim.holder not in (None, holder)
    ]
    if available_positions:
        return _Assignment(available_positions[:limit], claimed_positions)
    reassigned_count = min(len(claimed_positions) // 2, limit)
    return _Assignment(
        claimed_positions[:reassigned_count][::-1], claimed_positions[reassigned_count:]
    )


def _count_pending_items(
    context: Context, connection: Connection, model: Model, kind: ReviewKind | None
) -> int:
    backlog = review_queue.get_backlog(connection, model.id, compute_retention_cutoff(context))
    return backlog.audits if kind == "audit" else backlog.waiting


def _append_label_errors(
    context: Context, query: _Query, page_request: PageRequest, page: ReviewPage
) -> ReviewPage:
    """Fill the last page of an unfiltered listing up to its limit with suspected label errors."""
    if page.next or query.matched is not None or query.kind not in (None, "sample"):
        return page
    errors_by_cursor = list_suspected_label_errors(context, query.model, page_request.cursor or 0)
    capacity = page_request.limit - len(page.items)
    label_errors = list(errors_by_cursor.values())[:capacity]
    remaining_cursors = list(errors_by_cursor)[capacity:]
    next_cursor = str(remaining_cursors[0]) if remaining_cursors else None
    return replace(page, items=[*page.items, *label_errors], next=next_cursor)
