"""Request and response schemas for samples and feedback."""

from dataclasses import asdict
from typing import Annotated, Any, Self

from fastapi import Path
from pydantic import AfterValidator, BaseModel, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from bayesgate.api.schemas.common import ShortText, StrictModel, Timestamp, omit_if_null
from bayesgate.domain.inputs import (
    MAX_SAMPLE_WEIGHT,
    MIN_SAMPLE_WEIGHT,
    Features,
    to_match_key,
    to_string,
)
from bayesgate.domain.label_sets import EMPTY_SET_LABEL, join_labels, list_members
from bayesgate.domain.samples import MatchCounts, StoredSample
from bayesgate.domain.text import clean_text

CleanText = Annotated[str, AfterValidator(clean_text)]
SampleId = Annotated[CleanText, AfterValidator(str.strip), Path(alias="id", min_length=1)]
Scalar = str | bool | int | float


class LabelsBody(StrictModel):
    """A request with a label, or with the set of labels of a multi-label sample."""

    label: Scalar | None = None
    labels: list[Scalar] | None = Field(
        None, max_length=1000, description="For a multi-label model: all the labels that apply."
    )

    @model_validator(mode="after")
    def _validate_labels(self) -> Self:
        if self.labels is None:
            if "label" not in self.model_fields_set:
                raise ValueError("`label` or `labels` is required")
        elif self.label is not None:
            label_keys = [to_match_key(to_string(label)) for label in self.labels]
            if to_match_key(to_string(self.label)) not in (label_keys or [EMPTY_SET_LABEL]):
                raise ValueError("`label` is not one of `labels`; send only one of the two fields")
        return self

    @property
    def label_set(self) -> Scalar | None:
        """`label`, or the encoding of `labels`."""
        if self.labels is None:
            return self.label
        return join_labels(clean_text(to_string(label)).strip() for label in self.labels)


class LabelsReply(BaseModel):
    """A response whose `label` may be given as an encoded set, of which it keeps the first."""

    label: str | None
    labels: list[str] | None = omit_if_null()

    @model_validator(mode="after")
    def _decode_label_set(self) -> Self:
        if self.label and len(labels := list_members(self.label)) > 1:
            self.label = labels[0]
            self.labels = labels
        return self


class SampleBody(LabelsBody):
    text: str | None = None
    tokens: list[str] | None = None
    features: Features | None = None
    id: Scalar | None = Field(None, description="Your id for the sample.")
    author: str | int | None = Field(None, description="Your opaque id for the post's author.")
    weight: float | None = Field(
        None,
        ge=MIN_SAMPLE_WEIGHT,
        le=MAX_SAMPLE_WEIGHT,
        strict=True,
        description="The sample's weight in training. A new sample has 1 by default.",
    )

    @model_validator(mode="after")
    def _require_label(self) -> Self:
        if self.label_set is None:
            raise ValueError("`label` or `labels` is required")
        return self

    def to_record(self) -> dict[str, Any]:
        """Return the non-null sample fields, excluding any that a subclass adds."""
        fields = {name: getattr(self, name) for name in SampleBody.model_fields}
        fields |= {"label": self.label_set, "labels": None}
        return {name: value for name, value in fields.items() if value is not None}


class FeedbackBody(SampleBody):
    actor: ShortText | int | None = Field(
        None, description="The moderator who decided. Samples can be listed and deleted by `actor`."
    )
    new_label: bool = Field(False, description="Accept a label that the model does not have yet.")

    @property
    def actor_name(self) -> str | None:
        return None if self.actor is None else str(self.actor)


class DecisionBody(FeedbackBody):
    ref: CleanText | None = Field(
        None, description="The `ref` of the review item to decide. It takes precedence over `id`."
    )


class PutBody(FeedbackBody):
    """A sample. Read-only fields are ignored, so a GET response can be sent unchanged."""

    corrected: SkipJsonSchema[Any] = None
    upload: SkipJsonSchema[Any] = None
    created_at: SkipJsonSchema[Any] = None


class SampleReply(LabelsReply):
    id: str
    text: str | None = omit_if_null()
    tokens: list[str] | None = omit_if_null()
    features: Features | None = omit_if_null()
    label: str
    author: str | None
    weight: float
    corrected: bool = Field(description="Whether the sample was submitted as feedback.")
    actor: str | None
    upload: str | None
    created_at: Timestamp

    @classmethod
    def from_sample(cls, sample: StoredSample) -> Self:
        fields = asdict(sample)
        input_fields = fields.pop("input")
        return cls(**input_fields, **fields)


class MatchCountsReply(BaseModel):
    total: int = Field(description="The sum of `samples`, `replaced` and `pending`.")
    samples: int
    replaced: int = Field(description="Samples of which only an earlier revision matches.")
    pending: int = Field(description="Posts in the review queue.")
    reopened: int = Field(description="Decided posts that would become pending again.")

    @classmethod
    def from_counts(cls, counts: MatchCounts) -> Self:
        return cls(
            total=counts.total,
            samples=counts.sample_count,
            replaced=counts.replaced_count,
            pending=counts.pending_count,
            reopened=counts.reopened_count,
        )
