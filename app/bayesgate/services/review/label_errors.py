"""Suspected label errors: stored samples whose label the live version's report disputes."""

from bayesgate.db.repositories import sample_queries
from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.label_sets import list_members
from bayesgate.domain.registry import Model
from bayesgate.domain.reports import SuspectedLabelError
from bayesgate.domain.review import LABEL_ERROR_REF_PREFIX, ReviewItem
from bayesgate.domain.samples import StoredSample
from bayesgate.services.context import Context

_FIRST_CURSOR = 10**17  # Exceeds every queue position, so label errors sort after queued posts.


def list_suspected_label_errors(
    context: Context, model: Model, min_cursor: int
) -> dict[int, ReviewItem]:
    """Return the unresolved label errors from `min_cursor` on, keyed by cursor."""
    if model.live_version is None:
        return {}
    suspects = _load_suspects(context, model)
    sample_ids = [suspect["id"] for suspect in suspects]
    with context.database.begin_read() as connection:
        samples = sample_queries.find_samples_by_ids(connection, model, sample_ids)
    samples_by_id = {sample.id: sample for sample in samples}
    return {
        cursor: ReviewItem(
            kind="sample",
            ref=LABEL_ERROR_REF_PREFIX + sample.id,
            id=sample.id,
            ids=(sample.id,),
            copies=1,
            author=sample.author,
            input=sample.input,
            label=sample.label,
            predicted=suspect["predicted"],
            probability=suspect["probability"],
            version=model.live_version,
            created_at=sample.created_at,
        )
        for cursor, suspect in enumerate(suspects, _FIRST_CURSOR)
        if cursor >= min_cursor
        and (sample := samples_by_id.get(suspect["id"]))
        and _is_unresolved(suspect, sample)
    }


def is_suspected_label_error(context: Context, model: Model, sample: StoredSample) -> bool:
    """Return whether `list_suspected_label_errors` would include `sample`."""
    return any(
        suspect["id"] == sample.id and _is_unresolved(suspect, sample)
        for suspect in _load_suspects(context, model)
    )


def _load_suspects(context: Context, model: Model) -> list[SuspectedLabelError]:
    if model.live_version is None:
        return []
    return context.model_cache.load_scorer(model, model.live_version).classifier.report["doubtful"]


def _is_unresolved(suspect: SuspectedLabelError, sample: StoredSample) -> bool:
    """Return whether `sample` is no correction and still has the label that it had in training."""
    label_keys = map(to_match_key, list_members(sample.label))
    return not sample.corrected and to_match_key(suspect["label"]) in label_keys
