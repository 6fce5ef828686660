"""Corrections: moderators' samples, which supersede uploads and override their post's prediction.

A correction has three steps:

1. Score: `score_correction` predicts with the live and shadow versions, holding no lock.
2. Store: `store_correction` writes the sample, closes review items and appends to the feed, in one
   `edit_samples` transaction.
3. Publish: after the commit, the transaction wrapper loads the override into this process.
"""

import secrets
from collections.abc import Callable
from typing import Any

from bayesgate.db.repositories import versions
from bayesgate.db.sample_rows import SampleRow
from bayesgate.domain.fingerprints import (
    compute_content_digest,
    compute_deduplication_key,
    compute_post_key,
)
from bayesgate.domain.inputs import Sample, map_spellings, to_match_key
from bayesgate.domain.label_sets import (
    EMPTY_SET_LABEL,
    count_labels,
    format_label_set,
    list_members,
    respell_labels,
)
from bayesgate.domain.post_ids import derive_sample_id
from bayesgate.domain.samples import GENERATED_ID_PREFIX, StoredSample, generate_sample_id
from bayesgate.domain.text import format_quoted_list, quote_value
from bayesgate.errors import ConflictError, InvalidError, NotFoundError, SetOptionRemedy
from bayesgate.services.context import Context
from bayesgate.services.review import outcomes
from bayesgate.services.samples.editor import (
    SampleEditor,
    SampleReader,
    edit_samples,
    mark_as_correction,
)
from bayesgate.services.samples.queries import build_sample_not_found_error
from bayesgate.services.traffic.shadow_scoring import PreCorrectionScores, score_before_correction
from bayesgate.services.transactions import begin_model_read


def submit_correction(
    context: Context,
    model_name: str,
    record: dict[str, Any],
    *,
    actor: str | None = None,
    new_label: bool = False,
    override: bool = True,
) -> StoredSample:
    """Store `record`, a sample in the API's format, as a correction.

    If `override` is false, it is only training data, and supersedes only the sample with its id.
    """
    scores = score_correction(context, model_name, lambda reader: reader.parse_sample(record))
    with edit_samples(context, model_name) as editor:
        sample = editor.parse_sample(record)
        return store_correction(
            editor, sample, scores, actor=actor, new_label=new_label, override=override
        )


def put_sample(
    context: Context,
    model_name: str,
    sample_id: str,
    record: dict[str, Any],
    *,
    actor: str | None = None,
    new_label: bool = False,
) -> tuple[StoredSample, bool]:
    """Create or replace a sample; return it and whether it was created.

    A `record` without an input keeps the stored one. A change of only the label is a moderator's
    decision, so it is stored as a correction.
    """

    def resolve_sample(reader: SampleReader) -> Sample:
        if not record.keys() <= {"label", "weight"}:
            return reader.parse_sample(record | {"id": sample_id})
        row = reader.find_visible_row(sample_id)
        if row is None:
            raise build_sample_not_found_error(sample_id)
        stored_input = reader.to_stored_sample(row).input
        return reader.parse_sample({**stored_input, **record, "id": sample_id})

    scores = score_correction(context, model_name, resolve_sample)
    with edit_samples(context, model_name) as editor:
        writer = editor.writer
        editor.discard_staged_rows(writer.find_by_ids([sample_id]))
        latest_row = editor.find_latest_row(sample_id)
        current_row = editor.find_visible_row(sample_id)
        sample = resolve_sample(editor)
        if current_row is None:
            new_row = editor.build_row(editor.allocate_position(), sample_id, sample)
            writer.supersede_rows([latest_row] if latest_row else [], new_row)
            return editor.to_stored_sample(new_row), True
        is_relabeled = writer.labels.find_id(sample.label) != current_row.label_id
        if is_relabeled and _has_same_content(current_row, sample):
            return store_correction(editor, sample, scores, actor=actor, new_label=new_label), False
        new_row = editor.build_row(current_row.position, sample_id, sample)
        if current_row.correction is not None:
            new_row = mark_as_correction(
                new_row, sample, override=bool(current_row.is_override), actor=current_row.actor
            )
        if new_row != current_row:
            writer.remove_rows([current_row])
            writer.add_rows([new_row])
        return editor.to_stored_sample(new_row), False


def undo_correction(
    context: Context,
    model_name: str,
    sample_id: str,
    *,
    actor: str | None = None,
    required_actor: str | None = None,
) -> None:
    """Delete a correction and restore the samples that it superseded.

    Raise ConflictError if `required_actor` is set and another actor made the correction.
    """
    with edit_samples(context, model_name) as editor:
        if editor.find_visible_row(derived_id := derive_sample_id(sample_id)):
            sample_id = derived_id
        row = _get_correction_row(editor, sample_id)
        if required_actor is not None and row.actor != required_actor:
            actor_name = quote_value(row.actor) if row.actor else "Someone else"
            label = format_label_set(editor.to_stored_sample(row).label)
            raise ConflictError(
                "not_your_decision",
                f"{actor_name} has labelled this post {quote_value(label)}. You can undo only your "
                "own decisions.",
            )
        revert_correction(editor, sample_id, actor=actor or required_actor)


def score_correction(
    context: Context, model_name: str, resolve_sample: Callable[[SampleReader], Sample]
) -> PreCorrectionScores | None:
    """Resolve the sample in a read transaction, and score it after that transaction has ended.

    Scoring may have to load a version, so it must not run while the write lock is held. The caller
    resolves the sample again under the lock, because it may have changed in between.
    """
    with begin_model_read(context, model_name) as (connection, model):
        if model.live_version is None:
            return None
        sample = resolve_sample(SampleReader(context, connection, model))
    return score_before_correction(context, model, sample.input)


def store_correction(
    editor: SampleEditor,
    sample: Sample,
    scores: PreCorrectionScores | None,
    *,
    actor: str | None,
    new_label: bool,
    override: bool = True,
) -> StoredSample:
    """Write `sample` as a correction and record its decision. Repeating the call is idempotent."""
    writer = editor.writer
    sample = sample._replace(label=resolve_label(editor, sample.label, new_label))
    sample = _attach_queued_post(editor, sample)
    sample_id = sample.id or _select_sample_id(editor, sample, override)
    current_row = editor.find_visible_row(sample_id)
    sample = sample._replace(id=sample_id)
    if current_row:
        sample = sample._replace(
            author=sample.author or current_row.author,
            weight=sample.weight or current_row.weight,
            selection_probability=sample.selection_probability or current_row.selection_probability,
        )
    elif sample.selection_probability is None and scores and scores.live["action"] == "review":
        sample = sample._replace(selection_probability=1.0)  # The site has a queue of its own.
    outcomes.record_decision(
        editor.connection,
        editor.model,
        sample,
        scores,
        actor=actor,
        is_new_sample=current_row is None,
    )

    if current_row and current_row.correction is not None:
        if _is_redundant(editor, current_row, sample, override):
            return editor.to_stored_sample(current_row)
        # Corrections do not stack: undoing the new one restores the rows that preceded both.
        writer.undo_rows([current_row])
    conflicting_rows = {
        *writer.find_by_ids([sample_id]),
        *_find_anonymous_duplicates(editor, sample, override),
    }
    editor.discard_staged_rows(sorted(conflicting_rows))
    superseded_rows = set(_find_anonymous_duplicates(editor, sample, override))
    if latest_row := editor.find_latest_row(sample_id):
        superseded_rows.add(latest_row)
    new_row = editor.build_row(editor.allocate_position(), sample_id, sample)
    new_row = mark_as_correction(new_row, sample, override=override, actor=actor)
    writer.supersede_rows(list(superseded_rows), new_row)
    return editor.to_stored_sample(new_row)


def revert_correction(editor: SampleEditor, sample_id: str, *, actor: str | None = None) -> None:
    """Undo a correction in the editor's transaction, and reopen the review items that it closed."""
    row = _get_correction_row(editor, sample_id)
    inputs_by_sample_id = {sample_id: editor.to_stored_sample(row).input}
    outcomes.reopen_items(editor.connection, editor.model, inputs_by_sample_id, actor)
    editor.writer.undo_rows([row])


def _get_correction_row(editor: SampleEditor, sample_id: str) -> SampleRow:
    row = editor.find_visible_row(sample_id)
    if row is None or row.correction is None:
        raise NotFoundError(
            "correction_not_found", f"The model has no correction {quote_value(sample_id)}."
        )
    return row


def resolve_label(editor: SampleEditor, label: str, allow_new_label: bool) -> str:
    """Return the model's spelling of `label`. Reject an unknown one unless `allow_new_label`."""
    live_version = versions.find_live_version(editor.connection, editor.model)
    version_labels = live_version.summary["labels"] if live_version else ()
    implicit_labels = [EMPTY_SET_LABEL] if editor.model.multi_label else []
    sample_labels = count_labels(editor.writer.labels.get_counts())
    spellings = map_spellings([*version_labels, *sample_labels, *implicit_labels])
    unknown_labels = [name for name in list_members(label) if to_match_key(name) not in spellings]
    if allow_new_label or not unknown_labels:
        return respell_labels(label, spellings)
    known_labels = format_quoted_list(sorted(spellings.values())) or "none yet"
    raise InvalidError(
        "unknown_label",
        f"The model has no label {quote_value(unknown_labels[0])}. Its labels are: {known_labels}.",
        SetOptionRemedy("new_label", ("true",)),
    )


def _attach_queued_post(editor: SampleEditor, sample: Sample) -> Sample:
    """Return `sample` with the author and the selection probability of its queued post, if any.

    If an uploaded sample has the post's id but another text, the id is replaced to keep both.
    """
    post = outcomes.find_queued_post(editor.connection, editor.model, sample)
    if post is None:
        return sample
    sample = sample._replace(
        author=sample.author or post.author, selection_probability=post.selection_probability
    )
    if sample.id and post.has_same_text:
        deduplication_key = compute_deduplication_key(sample.input)
        if any(
            row.correction is None
            and compute_deduplication_key(row.to_input()) != deduplication_key
            for row in editor.list_published_rows(sample.id)
        ):
            return sample._replace(id=derive_sample_id(sample.id))
    return sample


def _find_duplicates(editor: SampleEditor, sample: Sample, override: bool) -> list[SampleRow]:
    """Return the visible and staged rows with the same input, newest correction first."""
    if not override:
        return []
    writer = editor.writer
    rows = writer.find_corrections([compute_deduplication_key(sample.input)])[::-1]
    if compute_post_key(sample.input) is None:  # Distinct records can have equal features.
        rows = [row for row in rows if _is_anonymous(row)]
    else:
        rows += writer.find_by_digest(compute_content_digest(sample.input))
    staged_positions = writer.staged_positions
    return [
        row for row in rows if row.position in staged_positions or row.is_visible(staged_positions)
    ]


def _find_anonymous_duplicates(
    editor: SampleEditor, sample: Sample, override: bool
) -> list[SampleRow]:
    """Return the duplicates with a generated id. A client-assigned id denotes a distinct post."""
    return [row for row in _find_duplicates(editor, sample, override) if _is_anonymous(row)]


def _select_sample_id(editor: SampleEditor, sample: Sample, override: bool) -> str:
    """Return the id of the first published duplicate of `sample`, or else a generated id."""
    for row in _find_duplicates(editor, sample, override):
        if row.position not in editor.writer.staged_positions:
            return row.id
    return generate_sample_id(secrets.token_hex(6), 1)


def _is_redundant(
    editor: SampleEditor, current_row: SampleRow, sample: Sample, override: bool
) -> bool:
    """Return whether replacing the correction `current_row` with `sample` would change nothing."""
    label_id = editor.writer.labels.find_id(sample.label)
    if current_row.label_id != label_id or current_row.author != sample.author:
        return False
    if current_row.weight != sample.weight or not _has_same_content(current_row, sample):
        return False
    if not override or (post_key := compute_post_key(sample.input)) is None:
        return True
    # A later correction with another id may have overridden the same post with another label.
    override_rows = editor.writer.find_override_corrections([post_key])
    return bool(override_rows) and override_rows[-1].label_id == label_id


def _has_same_content(row: SampleRow, sample: Sample) -> bool:
    return compute_content_digest(row.to_input()) == compute_content_digest(sample.input)


def _is_anonymous(row: SampleRow) -> bool:
    return row.id.startswith(GENERATED_ID_PREFIX)
