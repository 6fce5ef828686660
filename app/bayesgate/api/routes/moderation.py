"""Routes for corrections, the review queue, the decision feed and rules."""

from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query

from bayesgate.api.dependencies import AdminKey, ContextDep, FeedbackKey, ModerateKey
from bayesgate.api.request_body import depend_on_json_body
from bayesgate.api.schemas.common import ModelName, PageRequestDep, ResourceId
from bayesgate.api.schemas.review import (
    BulkDecisionBody,
    FeedReply,
    ReviewPageReply,
    ReviewReply,
    RulesBody,
)
from bayesgate.api.schemas.samples import CleanText, DecisionBody, SampleId, SampleReply
from bayesgate.domain.inputs import to_string
from bayesgate.domain.label_sets import format_label_set
from bayesgate.domain.review import BulkDecision, ReviewFilter, ReviewKind, ReviewMatches
from bayesgate.domain.rules import Rule
from bayesgate.domain.text import clean_text
from bayesgate.services.review import feed, queue, rules
from bayesgate.services.samples import bulk_decisions, corrections, decisions

router = APIRouter(tags=["moderation"])


async def _parse_review_filter(
    search_text: Annotated[
        CleanText | None, Query(alias="q", description="Case-insensitive search text.")
    ] = None,
    label: Annotated[CleanText | None, Query(description="The predicted label.")] = None,
    reason: Annotated[
        CleanText | None, Query(description="The reason for the action; `score` if it has none.")
    ] = None,
    author: Annotated[CleanText | None, Query(description="Your id for a post's author.")] = None,
    domain: Annotated[CleanText | None, Query(description="Matched as a rule matches.")] = None,
    word: Annotated[CleanText | None, Query(description="Matched as a rule matches.")] = None,
    group: Annotated[
        CleanText | None, Query(description="An item's `ref`: selects it and its near-duplicates.")
    ] = None,
) -> ReviewFilter:
    return ReviewFilter(search_text, label, reason, author, domain, word, group)


ReviewFilterDep = Annotated[ReviewFilter, Depends(_parse_review_filter)]


@router.post("/models/{name}/feedback")
def send_feedback(
    key: FeedbackKey,
    context: ContextDep,
    model_name: ModelName,
    body: Annotated[DecisionBody, depend_on_json_body(DecisionBody)],
) -> SampleReply:
    """Correct a prediction.

    The label applies to this post immediately, and affects similar posts after the next training.
    With only `id` and `label`, it decides the pending post with that id and its duplicates.
    """
    record = {"id": body.ref} if body.ref else body.to_record()
    actor = body.actor_name
    new_label = body.new_label
    is_id_only = "id" in record and record.keys().isdisjoint(("text", "tokens", "features"))
    if is_id_only:
        item_reference = clean_text(to_string(record["id"]))
        sample = decisions.decide_review_item(
            context,
            model_name,
            item_reference,
            body.to_record()["label"],
            actor=actor,
            new_label=new_label,
            weight=body.weight,
        )
    else:
        sample = corrections.submit_correction(
            context, model_name, record, actor=actor, new_label=new_label
        )
    if not key.has_role("moderate"):  # A feedback key may not read stored data; echo its input.
        author = None if body.author is None else to_string(body.author)
        sample = replace(
            sample, actor=actor, author=author, input={} if is_id_only else sample.input
        )
    return SampleReply.from_sample(sample)


@router.delete("/models/{name}/feedback/{id:path}", status_code=204)
def undo_feedback(
    key: ModerateKey, context: ContextDep, model_name: ModelName, sample_id: SampleId
) -> None:
    """Undo a correction and restore the sample that it replaced.

    A post that was decided from the review queue returns to the queue.
    """
    corrections.undo_correction(context, model_name, sample_id, actor=key.name)


@router.get("/models/{name}/review", operation_id="list_review")
def list_review_items(
    _key: ModerateKey,
    context: ContextDep,
    model_name: ModelName,
    page_request: PageRequestDep,
    review_filter: ReviewFilterDep,
    kind: ReviewKind | None = None,
    grouped: Annotated[bool, Query(description="List one item per near-duplicate group.")] = False,
) -> ReviewPageReply:
    """List pending posts, oldest first, followed by samples with suspected label errors."""
    page = queue.list_review_items(
        context, model_name, page_request, kind, review_filter, grouped=grouped
    )
    items = list(map(ReviewReply.from_item, page.items))
    return ReviewPageReply(items=items, next=page.next, waiting=page.waiting, matched=page.matched)


@router.get("/models/{name}/review-matches")
def list_review_matches(
    _key: ModerateKey,
    context: ContextDep,
    model_name: ModelName,
    review_filter: ReviewFilterDep,
    kind: Literal["post", "audit"] = "post",
) -> ReviewMatches:
    """List the `ref` of every pending item that matches the filter, for a bulk decision."""
    return queue.find_review_matches(context, model_name, review_filter, kind)


@router.get("/models/{name}/rule-matches")
def list_rule_matches(
    _key: ModerateKey, context: ContextDep, model_name: ModelName
) -> ReviewMatches:
    """List the `ref` of every held item that one of the model's `block` rules matches."""
    return queue.find_rule_matches(context, model_name)


@router.post("/models/{name}/bulk-decisions")
def create_bulk_decision(
    key: ModerateKey,
    context: ContextDep,
    model_name: ModelName,
    body: Annotated[BulkDecisionBody, depend_on_json_body(BulkDecisionBody)],
) -> BulkDecision:
    """Label or dismiss many pending items in one transaction, which can be undone for a day."""
    decision = bulk_decisions.decide_review_items(
        context,
        model_name,
        body.refs,
        None if body.label_set is None else clean_text(to_string(body.label_set)),
        actor=body.actor or key.name,
        new_label=body.new_label,
    )
    return _format_bulk_decision(decision)


@router.delete("/models/{name}/bulk-decisions/{id}")
def undo_bulk_decision(
    key: ModerateKey, context: ContextDep, model_name: ModelName, decision_id: ResourceId
) -> BulkDecision:
    """Undo a bulk decision: its items become pending again, and its samples are deleted."""
    decision = bulk_decisions.undo_bulk_decision(
        context, model_name, clean_text(decision_id), actor=key.name
    )
    return _format_bulk_decision(decision)


def _format_bulk_decision(decision: BulkDecision) -> BulkDecision:
    return replace(decision, label=decision.label and format_label_set(decision.label))


@router.delete("/models/{name}/review/{id:path}", status_code=204)
def dismiss_post(
    key: ModerateKey, context: ContextDep, model_name: ModelName, sample_id: SampleId
) -> None:
    """Remove a pending post and its duplicates from the queue without storing a sample."""
    queue.dismiss_review_item(context, model_name, sample_id, actor=key.name)


@router.get("/models/{name}/decisions")
def list_decisions(
    _key: FeedbackKey, context: ContextDep, model_name: ModelName, page_request: PageRequestDep
) -> FeedReply:
    """List the decisions on queued posts, oldest first. The feed contains no post text."""
    return FeedReply.model_validate(
        feed.list_decisions(context, model_name, page_request), from_attributes=True
    )


@router.get("/models/{name}/rules")
def get_rules(_key: ModerateKey, context: ContextDep, model_name: ModelName) -> RulesBody:
    """Get the word and domain rules, which set the action regardless of the score."""
    return RulesBody.model_validate(rules.get_rules(context, model_name), from_attributes=True)


@router.put("/models/{name}/rules")
def put_rules(
    key: AdminKey,
    context: ContextDep,
    model_name: ModelName,
    body: Annotated[RulesBody, depend_on_json_body(RulesBody)],
) -> RulesBody:
    """Replace all of the model's rules."""
    new_rules = (Rule(rule.word, rule.domain, rule.action) for rule in body.rules)
    rule_set = rules.replace_rules(context, model_name, new_rules, body.revision, actor=key.name)
    return RulesBody.model_validate(rule_set, from_attributes=True)
