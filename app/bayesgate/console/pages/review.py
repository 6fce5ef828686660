"""The review queue page and its actions. Several moderators can use it concurrently."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from fastapi import Depends, Response
from fastapi.responses import RedirectResponse

from bayesgate.api.schemas.samples import CleanText
from bayesgate.concurrency import run_in_thread
from bayesgate.console.decision_form import (
    build_bulk_decision_response,
    build_correction_response,
    parse_label,
)
from bayesgate.console.dependencies import ConsoleSession, Cursor, Form, ModerateAccess
from bayesgate.console.highlighting import Evidence
from bayesgate.console.rendering import build_url
from bayesgate.console.routing import build_action_response, create_console_router
from bayesgate.console.wording import get_decision_verb
from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.review import ReviewFilter, ReviewItem, ReviewKind, parse_item_ref
from bayesgate.errors import ConflictError, InvalidError
from bayesgate.services import models
from bayesgate.services.inference import predict
from bayesgate.services.inference.predict import InferenceTarget
from bayesgate.services.review import queue
from bayesgate.services.review.previews import load_previews
from bayesgate.services.samples import bulk_decisions, corrections, decisions

router = create_console_router()

_PAGE_SIZE = 25
_MAX_PAGE_CHARACTERS = 100_000


async def _parse_filter(
    q: CleanText = "",
    label: CleanText = "",
    reason: CleanText = "",
    author: CleanText = "",
    domain: CleanText = "",
    group: CleanText = "",
) -> ReviewFilter:
    return ReviewFilter(
        q=q.strip() or None,
        label=label or None,
        reason=reason or None,
        author=author.strip() or None,
        domain=domain.strip() or None,
        group=group or None,
    )


@router.get("/models/{name}/review")
async def show_review_page(
    session: ModerateAccess,
    name: str,
    review_filter: Annotated[ReviewFilter, Depends(_parse_filter)],
    kind: ReviewKind = "post",
    cursor: Cursor = None,
) -> Response:
    target = None
    with suppress(ConflictError):  # The model has no live version.
        target = await predict.resolve_target(session.context, session.key, name)
    page_request = PageRequest(_PAGE_SIZE, cursor)
    return await run_in_thread(
        _render_queue, session, name, kind, review_filter, page_request, target
    )


@router.post("/models/{name}/review/decide")
def decide_review_items(session: ModerateAccess, name: str, form: Form) -> Response:
    """Label the item in the field `ref`, or in one bulk decision the items in `refs`."""
    if "refs" in form:
        return _decide_in_bulk(session, name, form, parse_label(form))
    ref = form.get("ref", "")
    sample = decisions.decide_review_item(
        session.context, name, ref, parse_label(form), actor=session.key.name
    )
    model = models.get_model_overview(session.context, name).model
    return build_correction_response(model, sample, is_post=parse_item_ref(ref) is not None)


@router.post("/models/{name}/review/dismiss")
def dismiss_review_items(session: ModerateAccess, name: str, form: Form) -> Response:
    """Dismiss even a single item as a bulk decision, because that can be undone."""
    return _decide_in_bulk(session, name, form, None)


@router.post("/models/{name}/review/undo")
def undo_bulk_decision(session: ModerateAccess, name: str, form: Form) -> Response:
    actor = session.key.name
    bulk_decisions.undo_bulk_decision(
        session.context, name, form.get("id", ""), actor=actor, required_actor=actor
    )
    return build_action_response()


@router.post("/models/{name}/corrections/undo")
def undo_correction(session: ModerateAccess, name: str, form: Form) -> Response:
    sample_id = form.get("id", "")
    corrections.undo_correction(session.context, name, sample_id, required_actor=session.key.name)
    return build_action_response()


def _decide_in_bulk(session: ConsoleSession, name: str, form: Form, label: str | None) -> Response:
    refs = form.get("refs", form.get("ref", "")).split()
    model = models.get_model_overview(session.context, name).model
    if form.get("reject_only") and label and get_decision_verb(label, model.policy) == "Approve":
        raise InvalidError(
            "invalid_form", "A group has posts that are not shown. Open it with “See all” first."
        )
    decision = bulk_decisions.decide_review_items(
        session.context, name, refs, label, actor=session.key.name
    )
    if not decision.items:
        raise ConflictError(
            "already_decided", "Nothing here is pending now: it was decided, edited or erased."
        )
    return build_bulk_decision_response(model, decision)


def _render_queue(
    session: ConsoleSession,
    name: str,
    kind: ReviewKind,
    review_filter: ReviewFilter,
    page_request: PageRequest,
    target: InferenceTarget | None,
) -> Response:
    context = session.context
    query = {field: value for field, value in asdict(review_filter).items() if value}
    page = queue.claim_review_items(
        context,
        name,
        page_request,
        kind,
        review_filter,
        holder=session.id,
        actor=session.key.name,
        grouped=kind == "post" and review_filter.group is None,
    )
    if not page.items and page_request.cursor:  # Items before the cursor may still be pending.
        return RedirectResponse(build_url("models", name, "review", kind=kind, **query), 303)
    return session.render_template(
        "review/queue.html",
        model=models.get_model_overview(context, name).model,
        labels=models.list_labels(context, name),
        kind=kind,
        query=query,
        page=page,
        matches=queue.find_review_matches(context, name, review_filter, kind) if query else None,
        explained_items=[
            (
                item,
                _compute_evidence(session, target, item),
                load_previews(context, item.group_refs[1:]),
            )
            for item in _limit_total_length(page.items)
        ],
    )


def _limit_total_length(items: list[ReviewItem]) -> Iterator[ReviewItem]:
    """Yield `items` until their total text length exceeds `_MAX_PAGE_CHARACTERS`.

    The cost of an explanation is linear in text length, so this bounds the page's latency.
    """
    character_count = 0
    for item in items:
        yield item
        character_count += len(item.input.get("text", ""))
        if character_count > _MAX_PAGE_CHARACTERS:
            return


def _compute_evidence(
    session: ConsoleSession, target: InferenceTarget | None, item: ReviewItem
) -> Evidence:
    """Return the evidence for `item`, signed so that positive weights favour a flagged label.

    An audit item gets no evidence, which would bias the label that measures the model.
    """
    if target is None or item.kind == "audit" or "text" not in item.input:
        return []
    try:
        prediction = predict.predict_with_explanation(session.context, target, item.input)
    except InvalidError:  # The item was queued by a version with a different input schema.
        return []
    explanation = prediction["explanation"]
    is_label_flagged = explanation["label"] in target.scorer.flagged_labels
    is_alternative_flagged = explanation["against"] in target.scorer.flagged_labels
    sign = -1 if is_alternative_flagged and not is_label_flagged else 1
    evidence = [entry | {"weight": sign * entry["weight"]} for entry in explanation["evidence"]]
    if rule := explanation.get("rule"):
        max_weight = max([1.0, *(abs(entry["weight"]) for entry in evidence)])
        evidence.append(rule | {"weight": max_weight})
    return evidence
