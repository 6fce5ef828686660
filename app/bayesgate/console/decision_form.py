"""Parsing of a decision form, and the response that `decisions.js` displays."""

from typing import Literal

from fastapi.responses import JSONResponse
from starlette.datastructures import QueryParams

from bayesgate.console.rendering import build_url
from bayesgate.console.wording import format_count, get_decision_verb
from bayesgate.domain.label_sets import format_label_set, join_labels
from bayesgate.domain.registry import Model
from bayesgate.domain.review import BulkDecision
from bayesgate.domain.samples import StoredSample
from bayesgate.errors import InvalidError

_PARTICIPLES = {"Approve": "Approved", "Reject": "Rejected", "Label": "Labelled"}


def parse_label(form: QueryParams) -> str:
    """Return the single `label` of `form`, or else the encoded set of its `labels`."""
    if label := form.get("label"):
        return label
    labels = [label for label in form.getlist("labels") if label]
    if not labels:  # The empty set would approve the post.
        raise InvalidError("invalid_form", "Choose at least one label.")
    return join_labels(labels)


def build_correction_response(model: Model, sample: StoredSample, *, is_post: bool) -> JSONResponse:
    """Describe `sample`. Only a decision on a queued post (`is_post`) approves or rejects it."""
    verb = get_decision_verb(sample.label, model.policy if is_post else None)
    summary = f"{_PARTICIPLES[verb]} as {format_label_set(sample.label)}."
    return _build_response(model, "corrections", sample.id, sample.label, summary)


def build_bulk_decision_response(model: Model, decision: BulkDecision) -> JSONResponse:
    posts = format_count(decision.posts, "post")
    if decision.label is None:
        summary = f"Removed {posts} from the queue."
    else:
        verb = get_decision_verb(decision.label, model.policy)
        summary = f"{_PARTICIPLES[verb]} {posts} as {format_label_set(decision.label)}."
    if decision.skipped:
        summary += f" Skipped {len(decision.skipped):,} that had been decided or edited meanwhile."
    return _build_response(model, "review", decision.id, decision.label, summary)


def _build_response(
    model: Model,
    undo_resource: Literal["corrections", "review"],
    decision_id: str,
    label: str | None,
    summary: str,
) -> JSONResponse:
    undo_url = build_url("models", model.name, undo_resource, "undo")
    return JSONResponse(
        {"id": decision_id, "label": label, "summary": summary, "undo_url": undo_url}
    )
