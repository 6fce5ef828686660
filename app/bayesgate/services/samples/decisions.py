"""Corrections that identify their input by a review item's reference or by a post id."""

from typing import Any

from bayesgate.db.repositories import review_queue
from bayesgate.domain.fingerprints import compute_deduplication_key
from bayesgate.domain.inputs import Sample
from bayesgate.domain.review import LABEL_ERROR_REF_PREFIX
from bayesgate.domain.samples import StoredSample
from bayesgate.domain.text import quote_value
from bayesgate.errors import ConflictError
from bayesgate.services.context import Context
from bayesgate.services.review.label_errors import is_suspected_label_error
from bayesgate.services.review.queue import (
    build_already_decided_error,
    build_not_pending_error,
    get_pending_item,
)
from bayesgate.services.samples.corrections import score_correction, store_correction
from bayesgate.services.samples.editor import SampleReader, edit_samples


def decide_review_item(
    context: Context,
    model_name: str,
    ref: str,
    label: str | bool | int | float,
    *,
    actor: str | None,
    new_label: bool = False,
    weight: float | None = None,
) -> StoredSample:
    """Label a review item and its duplicates, and return the stored correction.

    If `ref` is an item reference, a second decision raises ConflictError. If it is a post id, the
    last decision wins, as for any feedback, but an id whose text was edited raises ConflictError.
    """

    def resolve_sample(reader: SampleReader) -> Sample:
        _check_not_edited(reader, ref)
        record = (
            _find_decided_record(reader, ref)
            or _find_label_error_record(reader, ref)
            or get_pending_record(reader, ref)
        )
        return reader.parse_sample(record | {"label": label, "weight": weight})

    scores = score_correction(context, model_name, resolve_sample)
    with edit_samples(context, model_name) as editor:
        sample = resolve_sample(editor)
        return store_correction(editor, sample, scores, actor=actor, new_label=new_label)


def _check_not_edited(reader: SampleReader, post_id: str) -> None:
    """Raise ConflictError if `post_id` does not identify the text that the moderator saw."""
    post = review_queue.find_post(reader.connection, reader.model.id, post_id)
    if post and post.is_edited:
        raise ConflictError(
            "post_edited",
            f"The text of the post {quote_value(post_id)} changed while it was pending, so its id "
            "does not identify the text that you reviewed. Send that `text`, or its item's `ref`.",
        )


def _find_decided_record(reader: SampleReader, post_id: str) -> dict[str, Any] | None:
    """Return the input of a decided post from its bulk decision, or else from its correction."""
    item = review_queue.find_item_by_post_id(reader.connection, reader.model.id, post_id)
    if item is None or item.closed_at is None:
        return None
    if retained_input := review_queue.find_item_input(reader.connection, item):
        return {**retained_input, "id": post_id}
    row = reader.find_visible_row(item.sample_id) if item.sample_id else None
    if row is None or compute_deduplication_key(row.to_input()) != item.deduplication_key:
        raise build_not_pending_error(reader.model, post_id)
    return {**reader.to_stored_sample(row).input, "id": row.id}


def _find_label_error_record(reader: SampleReader, ref: str) -> dict[str, Any] | None:
    """Return the input of the suspected label error that `ref` identifies, if any."""
    sample_id = ref.removeprefix(LABEL_ERROR_REF_PREFIX)
    row = reader.find_visible_row(sample_id)
    if row is None or review_queue.find_item_by_post_id(reader.connection, reader.model.id, ref):
        return None
    sample = reader.to_stored_sample(row)
    if sample_id == ref:  # A post id can collide with the id of an unrelated uploaded sample.
        if not is_suspected_label_error(reader.context, reader.model, sample):
            return None
    elif sample.corrected:
        raise build_already_decided_error(sample.actor, sample.label)
    return {**sample.input, "id": sample_id}


def get_pending_record(reader: SampleReader, ref: str) -> dict[str, Any]:
    """Return a pending item's input with the id and author of one of its posts.

    That post is the one whose id is `ref`, or else the first that has an id.
    """
    item = get_pending_item(reader.connection, reader.model, ref)
    posts = review_queue.get_posts_by_item(reader.connection, [item.position])[item.position]
    selected_post = min(posts, key=lambda post: (post.id != ref, post.id is None))
    item_input = review_queue.find_item_input(reader.connection, item) or {}
    return {**item_input, "id": selected_post.id, "author": selected_post.author}
