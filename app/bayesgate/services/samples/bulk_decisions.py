"""One decision on many review items, which can be undone as a whole.

Only a few items of each near-duplicate group become samples, so that one spam wave does not
outweigh the rest of the training data. Every post gets its feed entry.
"""

import secrets
from collections.abc import Sequence
from itertools import chain, zip_longest

from bayesgate.db.repositories import audit_log, bulk_decisions, review_search
from bayesgate.db.repositories.review_queue import ReviewItemRow
from bayesgate.domain.history import AuditLogEntry
from bayesgate.domain.review import BulkDecision, format_item_ref, parse_item_ref
from bayesgate.domain.text import quote_value
from bayesgate.errors import ConflictError, InvalidError, NotFoundError
from bayesgate.services.context import Context
from bayesgate.services.review import outcomes, search
from bayesgate.services.samples import corrections, decisions
from bayesgate.services.samples.editor import SampleEditor, edit_samples

_MAX_SAMPLES_PER_GROUP = 3
_MAX_SAMPLES = 200  # Each takes milliseconds to store, during which the model is locked.


def decide_review_items(
    context: Context,
    model_name: str,
    refs: Sequence[str],
    label: str | None,
    *,
    actor: str | None,
    new_label: bool = False,
) -> BulkDecision:
    """Label the items with `refs`, or dismiss them if `label` is None, in one transaction.

    An item that is no longer pending is skipped. A post id is rejected: it does not name a text.
    """
    positions_by_ref = {ref: _parse_ref(ref) for ref in refs}
    decision_id = secrets.token_hex(8)
    with edit_samples(context, model_name) as editor:
        connection = editor.connection
        model = editor.model
        items = bulk_decisions.list_pending_items(connection, model.id, positions_by_ref.values())
        positions = {item.position for item in items}
        post_count = sum(review_search.count_posts_by_item(connection, positions).values())
        sample_count = 0
        if label is not None:
            label = corrections.resolve_label(editor, label, new_label)
            sample_count = _store_samples(editor, items, label, actor)
        remaining_items = bulk_decisions.list_pending_items(connection, model.id, positions)
        outcomes.close_items_without_samples(connection, model, remaining_items, label, actor)
        bulk_decisions.set_bulk_id(connection, positions, decision_id)
        if items:
            entry = AuditLogEntry("bulk_decision", actor, sample_count, posts=post_count)
            audit_log.add_entry(connection, model.id, entry)
    skipped_refs = tuple(ref for ref in positions_by_ref if positions_by_ref[ref] not in positions)
    return BulkDecision(decision_id, label, len(items), post_count, sample_count, skipped_refs)


def undo_bulk_decision(
    context: Context,
    model_name: str,
    decision_id: str,
    *,
    actor: str | None,
    required_actor: str | None = None,
) -> BulkDecision:
    """Reopen the items on which the decision is still in effect, and delete its samples.

    Raise ConflictError if `required_actor` is set and another actor made the decision.
    """
    with edit_samples(context, model_name) as editor:
        connection = editor.connection
        model = editor.model
        items = bulk_decisions.list_decided_items(connection, model.id, decision_id)
        if not items:
            raise NotFoundError(
                "decision_not_found",
                f"The model has no bulk decision {quote_value(decision_id)}. It may have been "
                "undone already, or be older than a day.",
            )
        if required_actor not in (None, items[0].actor):
            raise ConflictError("not_your_decision", "You can undo only your own decisions.")
        sample_ids = {
            item.sample_id for item in items if item.sample_id and _has_own_sample(editor, item)
        }
        items = [item for item in items if item.sample_id is None or item.sample_id in sample_ids]
        positions = [item.position for item in items]
        post_count = sum(review_search.count_posts_by_item(connection, positions).values())
        unsampled_items = [item for item in items if item.sample_id is None]
        outcomes.reopen_items_with_inputs(connection, model, unsampled_items, actor)
        for sample_id in sorted(sample_ids):
            corrections.revert_correction(editor, sample_id, actor=actor)
        entry = AuditLogEntry("undo_bulk_decision", actor, len(sample_ids), posts=post_count)
        audit_log.add_entry(connection, model.id, entry)
    label = items[0].label if items else None
    return BulkDecision(decision_id, label, len(items), post_count, len(sample_ids))


def _parse_ref(ref: str) -> int:
    position = parse_item_ref(ref)
    if position is None:
        raise InvalidError(
            "invalid_request", f"{quote_value(ref)} is not the `ref` of a pending item."
        )
    return position


def _store_samples(
    editor: SampleEditor, items: list[ReviewItemRow], label: str, actor: str | None
) -> int:
    """Decide representatives of each group as corrections, and return how many were stored."""
    inputs = bulk_decisions.get_inputs(editor.connection, [item.position for item in items])
    groups = search.group_indices(inputs[item.position] for item in items)
    representatives = [_select_evenly(group, _MAX_SAMPLES_PER_GROUP) for group in groups]
    # Every group gets a first sample before any group gets a second.
    indices = [
        index for index in chain.from_iterable(zip_longest(*representatives)) if index is not None
    ]
    sample_count = 0
    for index in indices[:_MAX_SAMPLES]:
        try:
            record = decisions.get_pending_record(editor, format_item_ref(items[index].position))
            sample = editor.parse_sample(record | {"label": label})
        except ConflictError, InvalidError:
            continue  # An earlier sample had the same text, or the input is blank or outdated.
        corrections.store_correction(editor, sample, None, actor=actor, new_label=True)
        sample_count += 1
    return sample_count


def _select_evenly(values: list[int], count: int) -> list[int]:
    """Return up to `count` evenly spaced elements of `values`."""
    return values[:: max(1, len(values) // count)][:count]


def _has_own_sample(editor: SampleEditor, item: ReviewItemRow) -> bool:
    """Return whether the correction that closed `item` has been neither deleted nor replaced."""
    row = editor.find_visible_row(item.sample_id or "")
    return row is not None and row.deduplication_key == item.deduplication_key
