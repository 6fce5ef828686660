"""Request and response schemas for the review queue, the decision feed and rules."""

from dataclasses import asdict
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from bayesgate.api.schemas.common import ShortText, StrictModel, Timestamp, omit_if_null
from bayesgate.api.schemas.samples import (
    CleanText,
    LabelsBody,
    LabelsReply,
    MatchCountsReply,
    SampleReply,
    Scalar,
)
from bayesgate.domain.inputs import Features
from bayesgate.domain.policy import Action
from bayesgate.domain.review import DecisionCause, FinalAction, ReviewItem, ReviewKind
from bayesgate.domain.rules import RuleAction


class ReviewReply(LabelsReply):
    kind: ReviewKind
    ref: str = Field(description="Pass it as `id` to decide or dismiss only the posts listed here.")
    id: str | None = Field(description="The first element of `ids`.")
    ids: list[str]
    copies: int = Field(
        description="Number of duplicate posts in this item, with or without an id."
    )
    author: str | None
    text: str | None = omit_if_null()
    tokens: list[str] | None = omit_if_null()
    features: Features | None = omit_if_null()
    label: str | None = Field(description="The stored label of a sample; null for a pending post.")
    predicted: str
    probability: float
    action: Action | None = Field(description="The action that the model returned.")
    reason: str | None
    version: int
    created_at: Timestamp
    group_refs: list[str] | None = Field(
        None,
        exclude_if=lambda refs: not refs,
        description="With `grouped`, the `ref` of this item and of each of its near-duplicates.",
    )
    group_posts: int | None = Field(
        None,
        exclude_if=lambda count: not count,
        description="With `grouped`, the number of posts in those items.",
    )

    @classmethod
    def from_item(cls, item: ReviewItem) -> Self:
        fields = asdict(item)
        return cls.model_validate(fields.pop("input") | fields)


class ReviewPageReply(BaseModel):
    items: list[ReviewReply]
    next: str | None
    waiting: int = Field(
        description="Total number of pending items, or of audit items if `kind` is `audit`."
    )
    matched: int | None = omit_if_null()


class BulkDecisionBody(LabelsBody):
    refs: list[CleanText] = Field(
        min_length=1, fail_fast=True, description="The `ref` of each pending item to decide."
    )
    label: Scalar | None = Field(None, description="Null dismisses the items.")
    actor: ShortText | None = Field(None, description="The moderator. Default: the key's name.")
    new_label: bool = Field(False, description="Accept a label that the model does not have yet.")


class AuthorReply(BaseModel):
    samples: list[SampleReply] = Field(description="The first 100. `GET …/samples` lists them all.")
    pending: list[ReviewReply] = Field(description="The first 100 held and 100 audited items.")
    counts: MatchCountsReply


class DecisionReply(LabelsReply):
    id: str
    label: str | None
    action: FinalAction | None = Field(description="Null if no decision is in effect for the post.")
    actor: str | None
    cause: DecisionCause
    at: Timestamp


class FeedReply(BaseModel):
    items: list[DecisionReply]
    next: str = Field(
        description="The cursor for the next request. It is set even if `items` is empty."
    )


class RuleFields(StrictModel):
    word: str | None = omit_if_null()
    domain: str | None = omit_if_null()
    action: RuleAction


class RulesBody(StrictModel):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"rules": [{"domain": "scam.example", "action": "block"}]}]}
    )

    rules: list[RuleFields] = Field(fail_fast=True)
    revision: str | None = Field(
        None, description="If set, the request fails with 409 unless this is the current revision."
    )
