"""The effects of a correction, or of its undo, on the review queue, the feed and the statistics.

    State    Event                        Next state  Feed entry
    pending  labelled                     closed      decided, or audited
    pending  dismissed                    closed      dismissed; none for an audit
    pending  expired, erased, queue off   absent      that cause; none for an audit
    closed   given another label          closed      reversed
    closed   undone                       pending     undone; restored for an audit
    closed   undone while queue is off    absent      queue_off; restored for an audit

A label applies to one text: an edited id is not decided by a correction of its earlier text.
These functions run in the correction's transaction, so the feed matches exactly what was stored.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Connection

from bayesgate.db.repositories import bulk_decisions, review_queue, review_search, statistics
from bayesgate.db.repositories.decision_feed import DecisionOutcome
from bayesgate.db.repositories.review_queue import ReviewItemRow
from bayesgate.domain.fingerprints import compute_deduplication_key
from bayesgate.domain.inputs import Input, Sample
from bayesgate.domain.policy import Action
from bayesgate.domain.registry import Model
from bayesgate.domain.review import DecisionCause, is_label_flagged, is_prediction_overturned
from bayesgate.domain.statistics import HourlyCounts, to_epoch_hour
from bayesgate.services.traffic.admission import build_label_outcome, is_queue_enabled
from bayesgate.services.traffic.shadow_scoring import PreCorrectionScores


class QueuedPost(NamedTuple):
    """What the queue knows about the post that a correction labels."""

    author: str | None
    has_same_text: bool
    selection_probability: float | None


def find_queued_post(connection: Connection, model: Model, sample: Sample) -> QueuedPost | None:
    """Return the post with the id of `sample` or, if it has no id, a pending post with its text."""
    deduplication_key = compute_deduplication_key(sample.input)
    if sample.id:
        post = review_queue.find_post(connection, model.id, sample.id)
    else:
        items = review_queue.list_pending_items_by_key(connection, model.id, deduplication_key)
        posts_by_item = review_queue.get_posts_by_item(connection, [row.position for row in items])
        post = next(chain.from_iterable(posts_by_item.values()), None)
    item = post and review_queue.find_item_by_position(connection, model.id, post.item_position)
    if not post or not item:
        return None
    has_same_text = item.deduplication_key == deduplication_key
    return QueuedPost(
        post.author, has_same_text, item.selection_probability if has_same_text else None
    )


def record_decision(
    connection: Connection,
    model: Model,
    sample: Sample,
    scores: PreCorrectionScores | None,
    *,
    actor: str | None,
    is_new_sample: bool,
) -> None:
    """Close the review items of a corrected post, and update the statistics.

    `scores` is counted only for the first decision on a post, and only if it is for the same
    input: the post may have been edited after it was scored.
    """
    label = sample.label
    sample_id = sample.id or ""
    deduplication_key = compute_deduplication_key(sample.input)
    hour = to_epoch_hour(time.time())
    items = _select_affected_items(
        connection, model, sample_id, deduplication_key, label, is_new_sample
    )
    increments: HourlyCounts = Counter()
    outcome = build_label_outcome(connection, model, label, actor)
    counts_by_position = _compute_item_counts(connection, model, items, label)
    for item in items:
        item_counts = counts_by_position[item.position]
        review_queue.close_item(
            connection,
            model.id,
            item,
            outcome._replace(cause=_get_decision_cause(item)),
            deduplication_key=deduplication_key,
            sample_id=sample_id,
            recorded_counts=_serialize_counts(item_counts),
        )
        increments.update(item_counts)
        increments.subtract(_get_recorded_counts(item))
    is_first_decision = any(item.closed_at is None for item in items) if items else is_new_sample
    if is_first_decision and scores and scores.item == sample.input:
        counter_names = scores.list_agreement_counters(label)
        if not items:  # Feedback on a post that was never queued.
            live = scores.live
            counter_names += _list_decision_counters(model, live["action"], live["label"], label)
            counter_names.append(f"feedback_{_get_true_class(model, label)}")
        increments.update((hour, name) for name in counter_names)
    statistics.increment_counts(connection, model.id, increments)


def close_items_without_samples(
    connection: Connection,
    model: Model,
    items: Sequence[ReviewItemRow],
    label: str | None,
    actor: str | None,
) -> None:
    """Label pending `items`, or dismiss them if `label` is None. They retain their input."""
    held_positions = [item.position for item in items if item.action == "review"]
    audit_positions = [item.position for item in items if item.action != "review"]
    counts_by_position: dict[int, HourlyCounts] = {item.position: Counter() for item in items}
    if label is None:
        outcome = DecisionOutcome("dismissed", actor)
    else:
        outcome = build_label_outcome(connection, model, label, actor)
        counts_by_position = _compute_item_counts(connection, model, items, label)
        _count_unsampled_approvals(counts_by_position.values())
        audit_outcome = outcome._replace(cause="audited")
        bulk_decisions.append_feed_entries(connection, model.id, audit_positions, audit_outcome)
    bulk_decisions.append_feed_entries(connection, model.id, held_positions, outcome)
    recorded_counts = {}
    increments: HourlyCounts = Counter()
    for position, counts in counts_by_position.items():
        recorded_counts[position] = _serialize_counts(counts)
        increments.update(counts)
    bulk_decisions.close_items(connection, recorded_counts, outcome)
    statistics.increment_counts(connection, model.id, increments)


def reopen_items(
    connection: Connection,
    model: Model,
    inputs_by_sample_id: Mapping[str, Input],
    actor: str | None = None,
) -> None:
    """Make the review items of undone corrections pending again."""
    items = review_queue.list_items_by_sample_ids(connection, model.id, inputs_by_sample_id)
    for item in reversed(items):  # Newest first, so that duplicates merge into the oldest item.
        sample_input = inputs_by_sample_id[item.sample_id or ""]
        if item.deduplication_key == compute_deduplication_key(sample_input):
            review_queue.restore_input(connection, item, sample_input)
            reopen_items_with_inputs(connection, model, [item], actor)


def reopen_items_with_inputs(
    connection: Connection, model: Model, items: Sequence[ReviewItemRow], actor: str | None
) -> None:
    """Revoke the decisions on `items`, which must have their input, and subtract their counts.

    An audit may leave the queue without a feed entry, so its entry restores the model's action.
    """
    decrements: HourlyCounts = Counter()
    items_by_action = defaultdict(list)
    for item in items:
        decrements.subtract(_get_recorded_counts(item))
        items_by_action[item.action].append(item)
    statistics.increment_counts(connection, model.id, decrements)
    for action, action_items in items_by_action.items():
        is_queued = is_queue_enabled(model, action)
        if action == "review":
            outcome = DecisionOutcome("undone" if is_queued else "queue_off", actor)
        else:
            outcome = DecisionOutcome("restored", actor, action=action)
        positions = [item.position for item in action_items]
        bulk_decisions.append_feed_entries(connection, model.id, positions, outcome)
        if is_queued:
            review_queue.reopen_items(connection, model.id, action_items)
        else:
            review_queue.delete_items(connection, positions)


def _select_affected_items(
    connection: Connection,
    model: Model,
    sample_id: str,
    deduplication_key: int,
    label: str,
    is_new_sample: bool,
) -> list[ReviewItemRow]:
    """Return the pending items with this key, and this id's items that have another label.

    If the post with this id was queued with different text, split it into an item of its own,
    unless the correction may be for an earlier text of the id, or for an unrelated sample.
    """
    items = review_queue.list_pending_items_by_key(connection, model.id, deduplication_key)
    items += [
        item
        for item in review_queue.list_items_by_sample_ids(connection, model.id, [sample_id])
        if item.deduplication_key == deduplication_key and item.label != label
    ]
    post = review_queue.find_post(connection, model.id, sample_id)
    post_item = post and review_queue.find_item_by_position(
        connection, model.id, post.item_position
    )
    if not post or not post_item or post_item in items or post_item.label == label:
        return items
    if post_item.deduplication_key == deduplication_key:
        return [*items, post_item]
    if post.is_edited is not None or not is_new_sample:
        return items
    return [*items, review_queue.split_item(connection, model.id, post_item, sample_id)]


def _get_decision_cause(item: ReviewItemRow) -> DecisionCause:
    if item.label is not None:
        return "reversed"
    return "decided" if item.action == "review" else "audited"


def _compute_item_counts(
    connection: Connection, model: Model, items: Sequence[ReviewItemRow], label: str
) -> dict[int, HourlyCounts]:
    """Count one decision now for each item, and its posts' true class in its creation hour."""
    hour = to_epoch_hour(time.time())
    true_class = _get_true_class(model, label)
    post_counts = review_search.count_posts_by_item(connection, [item.position for item in items])
    counts_by_position = {}
    for item in items:
        counter_names = _list_decision_counters(model, item.action, item.predicted_label, label)
        counts = Counter((hour, name) for name in counter_names)
        class_key = (to_epoch_hour(item.created_at), f"{item.action}_{true_class}")
        counts[class_key] = post_counts[item.position]
        counts_by_position[item.position] = counts
    return counts_by_position


def _count_unsampled_approvals(item_counts: Iterable[HourlyCounts]) -> None:
    """Count approved held and blocked posts as `unsampled_good` too, in place."""
    for counts in item_counts:
        for (hour, name), count in list(counts.items()):
            if name in ("review_good", "block_good"):
                counts[hour, "unsampled_good"] = count


def _serialize_counts(counts: HourlyCounts) -> list[tuple[int, str, int]]:
    return [(*key, count) for key, count in counts.items()]


def _get_true_class(model: Model, label: str) -> str:
    return "unwanted" if is_label_flagged(model.policy, label) else "good"


def _list_decision_counters(
    model: Model, action: Action | None, predicted_label: str, label: str
) -> list[str]:
    """Return the counters to increment when a moderator assigns `label` to a prediction."""
    counter_names = ["decided"]
    if is_prediction_overturned(model.policy, action, predicted_label, label):
        counter_names.append("overturned")
        if action == "allow":
            counter_names.append("missed")
    return counter_names


def _get_recorded_counts(item: ReviewItemRow) -> HourlyCounts:
    """Return the counts that the item's previous decision added to the statistics."""
    return Counter({(hour, name): count for hour, name, count in item.recorded_counts or ()})
