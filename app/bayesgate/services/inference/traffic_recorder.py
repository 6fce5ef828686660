"""Records classified traffic: posts in the journal, and statistics in memory.

`services.traffic` writes both to the database.

This runs in every request, so it has no Python-level loop over allowed posts that are not sampled.
"""

import math
import random
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from bayesgate.domain.fingerprints import compute_deduplication_key
from bayesgate.domain.inputs import Input
from bayesgate.domain.policy import Action
from bayesgate.domain.post_ids import get_post_id
from bayesgate.domain.registry import Model
from bayesgate.domain.review import DecisionCause, JournalRecord, Revocation
from bayesgate.domain.statistics import to_epoch_hour
from bayesgate.services.context import Context
from bayesgate.services.inference.results import BatchResult
from bayesgate.serving.traffic_buffer import ModelTraffic


def record_traffic(
    context: Context, model: Model, items: Sequence[Input], result: BatchResult, *, may_store: bool
) -> None:
    """Count the batch's actions, and record its held, audited, blocked and sampled posts.

    Unless `may_store` is true, no post is queued. Held posts that cannot be recorded are added to
    `result.unqueued_rows`.
    """
    if not result:
        return
    actions = result.actions
    action_counts = {action: actions.count(action) for action in set(actions)}
    context.counters.record_actions(model.name, action_counts)
    increments: dict[str, int] = {
        action or "none": count for action, count in action_counts.items()
    }
    held_rows: list[int] = []
    queue_off_rows: list[int] = []
    if "review" in action_counts:
        increments["unfamiliar"] = result.unfamiliar_count
        if model.review_queue and may_store:
            held_rows += _iter_action_indices(actions, "review", action_counts["review"])
        elif model.audit_share and not model.review_queue:
            queue_off_rows += _iter_action_indices(actions, "review", action_counts["review"])
    blocked_rows: list[int] = []
    if "block" in action_counts and (model.review_queue or model.audit_share):
        blocked_rows += _iter_action_indices(actions, "block", action_counts["block"])
    audit_probabilities = _draw_audits(model, actions, blocked_rows) if may_store else {}
    if blocked_rows:
        increments["block_drawn"] = len(audit_probabilities.keys() & blocked_rows)

    now = time.time()
    revocations: list[Revocation] = []
    if held_rows or queue_off_rows or blocked_rows or audit_probabilities:
        probabilities_by_row = dict.fromkeys(held_rows, 1.0) | audit_probabilities
        record = _build_record(items, result, probabilities_by_row, now)
        record.revocations.extend(_iter_revocations(items, queue_off_rows, now, "queue_off"))
        record.revocations.extend(_iter_revocations(items, blocked_rows, now, "superseded"))
        if (record.items or record.revocations) and not context.journal.append(model.id, record):
            result.unqueued_rows = frozenset(held_rows)
            context.counters.record_unqueued_posts(model.name, len(held_rows))
            revocations = _build_revocations(record)

    buffer = context.traffic_buffer
    with buffer.record_lock:
        traffic = buffer.traffic_by_model.get(model.id)
        if traffic is None:
            traffic = ModelTraffic(model.name)
            buffer.traffic_by_model[model.id] = traffic
        traffic.add_counts(to_epoch_hour(now), increments)
        if revocations:
            traffic.add_revocations(revocations)
        if quota := buffer.reserve_sampling_quota(model.id, len(items)):
            sampled_indices = random.sample(range(len(items)), quota)
            sampled_items = [items[index] for index in sampled_indices]
            predictions = [result[index] for index in sampled_indices]
            traffic.add_sampled_posts(sampled_items, predictions, may_store)


def _draw_audits(
    model: Model, actions: list[Action | None], blocked_rows: list[int]
) -> dict[int, float]:
    """Return the selection probability of each allowed or blocked row that is drawn for audit."""
    if not model.audit_share:
        return {}
    probabilities = {
        row: model.audit_share
        for row in _sample_indices(len(actions), model.audit_share)
        if actions[row] == "allow"
    }
    if blocked_rows:
        for index in _sample_indices(len(blocked_rows), model.block_audit_share):
            probabilities[blocked_rows[index]] = model.block_audit_share
    return probabilities


def _build_record(
    items: Sequence[Input],
    result: BatchResult,
    probabilities_by_row: Mapping[int, float],
    created_at: float,
) -> JournalRecord:
    """Return a record of the rows to queue, which are the keys of `probabilities_by_row`."""
    rows = list(probabilities_by_row)
    return JournalRecord(
        created_at,
        items=[items[row] for row in rows],
        summaries=result.summarize_rows(rows) if rows else [],
        selection_probabilities=list(probabilities_by_row.values()),
        revocations=[],
    )


def _iter_revocations(
    items: Sequence[Input], rows: Iterable[int], created_at: float, cause: DecisionCause
) -> Iterator[Revocation]:
    """Yield a revocation for each of `rows` that has a post id."""
    for row in rows:
        if post_id := get_post_id(items[row]):
            yield Revocation(post_id, created_at, cause, compute_deduplication_key(items[row]))


def _build_revocations(record: JournalRecord) -> list[Revocation]:
    """Return revocations for the held and blocked ids of a record that could not be stored.

    They are written directly to the database, in case an earlier text of these ids is queued.
    """
    revocations = list(record.revocations)
    for item, summary in zip(record.items, record.summaries, strict=True):
        if summary.action == "review" and (post_id := get_post_id(item)):
            revocations.append(Revocation(post_id, record.created_at, "pushed_out"))
    return revocations


def _iter_action_indices(
    actions: list[Action | None], action: Action, occurrence_count: int
) -> Iterator[int]:
    """Yield the indices of the first `occurrence_count` occurrences of `action`."""
    index = -1
    for _ in range(occurrence_count):
        index = actions.index(action, index + 1)
        yield index


def _sample_indices(item_count: int, probability: float) -> Iterator[int]:
    """Yield each index below `item_count` with `probability`, by drawing geometric gaps."""
    rate = -math.log1p(-probability) if probability < 1 else math.inf
    next_index = 0
    while (gap := random.expovariate(rate)) < item_count - next_index:
        next_index += int(gap) + 1
        yield next_index - 1
