"""Relabeling a stored sample, and undoing that, with optimistic concurrency control."""

from dataclasses import dataclass

from bayesgate.domain.inputs import Sample
from bayesgate.domain.label_sets import format_label_set
from bayesgate.domain.samples import StoredSample
from bayesgate.domain.text import quote_value
from bayesgate.errors import ConflictError
from bayesgate.services.context import Context
from bayesgate.services.samples import corrections
from bayesgate.services.samples.editor import SampleReader, edit_samples
from bayesgate.services.samples.queries import build_sample_not_found_error


@dataclass(frozen=True, slots=True)
class RelabelResult:
    sample: StoredSample
    previous_label: str | None  # The label of the replaced correction; None if it was an upload.
    previous_actor: str | None


class SampleChangedError(ConflictError):
    """The stored sample's revision is not the expected one. `sample` is its current state."""

    def __init__(self, sample: StoredSample) -> None:
        actor_clause = f" by {quote_value(sample.actor)}" if sample.actor else ""
        super().__init__(
            "sample_changed",
            "The sample has changed since it was shown, and is now labelled "
            f"{quote_value(format_label_set(sample.label))}{actor_clause}. "
            "Your change was not saved.",
        )
        self.sample = sample


def relabel_sample(
    context: Context, model_name: str, sample_id: str, label: str, *, revision: str, actor: str
) -> RelabelResult:
    """Correct the sample's label. Raise SampleChangedError unless it is still at `revision`."""
    return _correct_label(context, model_name, sample_id, label, revision, actor, new_label=False)


def undo_relabel(
    context: Context,
    model_name: str,
    sample_id: str,
    *,
    revision: str,
    previous_label: str | None,
    previous_actor: str | None,
    actor: str,
) -> StoredSample:
    """Restore the previous label and actor. Raise SampleChangedError unless at `revision`."""
    if previous_label is not None:
        return _correct_label(
            context, model_name, sample_id, previous_label, revision, previous_actor, new_label=True
        ).sample
    with edit_samples(context, model_name) as editor:
        _get_sample_at_revision(editor, sample_id, revision)
        corrections.revert_correction(editor, sample_id, actor=actor)
        return _get_sample(editor, sample_id)


def _correct_label(
    context: Context,
    model_name: str,
    sample_id: str,
    label: str,
    revision: str,
    actor: str | None,
    *,
    new_label: bool,
) -> RelabelResult:
    def resolve_sample(reader: SampleReader) -> Sample:
        stored_sample = _get_sample_at_revision(reader, sample_id, revision)
        record = {
            **stored_sample.input,
            "id": stored_sample.id,
            "label": label,
            "author": stored_sample.author,
        }
        return reader.parse_sample(record)

    scores = corrections.score_correction(context, model_name, resolve_sample)
    with edit_samples(context, model_name) as editor:
        previous = _get_sample(editor, sample_id)
        corrected_sample = corrections.store_correction(
            editor, resolve_sample(editor), scores, actor=actor, new_label=new_label
        )
    return RelabelResult(
        corrected_sample, previous.label if previous.corrected else None, previous.actor
    )


def _get_sample(reader: SampleReader, sample_id: str) -> StoredSample:
    row = reader.find_visible_row(sample_id)
    if row is None:
        raise build_sample_not_found_error(sample_id)
    return reader.to_stored_sample(row)


def _get_sample_at_revision(reader: SampleReader, sample_id: str, revision: str) -> StoredSample:
    sample = _get_sample(reader, sample_id)
    if sample.revision != revision:
        raise SampleChangedError(sample)
    return sample
