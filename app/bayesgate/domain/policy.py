"""A model's moderation policy: the flagged labels, and the score threshold of each action."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator
from pydantic.json_schema import SkipJsonSchema

from bayesgate.domain.inputs import to_match_key, to_string
from bayesgate.domain.label_sets import list_members
from bayesgate.errors import InvalidError

# The domain's aliases are plain assignments: for an alias made by the `type` statement, `get_args`
# is empty and pydantic adds a named schema to the OpenAPI document.
Action = Literal["allow", "review", "block"]
ActionReason = Literal["short", "unfamiliar", "rule", "new_label", "quoted"]
ThresholdSource = Literal["policy", "traffic", "samples", "default"]
Proportion = Annotated[float, Field(ge=0, le=1, strict=True)]

DEFAULT_AUDIT_SHARE = 0.02  # Applies while the review queue is enabled.
# The audit of blocks is sized to find this many errors at a rate of `max_wrong_blocks`.
_AUDITED_ERROR_COUNT = 15


def _coerce_label(label: object) -> object:
    """Convert a scalar to its label string, and leave other values for pydantic to reject."""
    return to_string(label) if isinstance(label, str | int | float) else label


_FlaggedLabels = tuple[Annotated[str, BeforeValidator(_coerce_label)], ...]
_FalsePositiveRate = Annotated[float, Field(ge=1e-6, le=0.5, strict=True)]
_TrafficShare = Annotated[float, Field(gt=0, lt=1, strict=True)]


class LabelThresholds(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Thresholds on one label's score. An omitted threshold is the model's."""

    review_at: Proportion | None = None
    block_at: Proportion | Literal["never"] | None = None

    @model_validator(mode="after")
    def _validate_threshold_order(self) -> Self:
        _check_threshold_order(self.review_at, self.block_at)
        return self


def _check_threshold_order(review_at: float | None, block_at: float | str | None) -> None:
    if isinstance(block_at, float) and (review_at or 0) > block_at:
        raise ValueError(f"review_at ({review_at}) must not be above block_at ({block_at})")


class Policy(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The flagged labels, and thresholds on a prediction's `score`.

    An omitted threshold is computed for each version.
    """

    flag: _FlaggedLabels = Field(
        description="The labels to flag as unwanted. While it is empty, the policy has no effect."
    )
    review_at: Proportion | None = None
    block_at: Proportion | Literal["never"] | None = None
    max_wrong_blocks: _FalsePositiveRate = Field(
        0.002,
        description="The maximum proportion of acceptable posts that may be blocked.",
    )
    max_held: Proportion = Field(
        0.1,
        description="The maximum proportion of acceptable posts that the score may send to review.",
    )
    traffic_share: _TrafficShare | None = Field(
        None,
        description="The proportion of traffic that is unwanted, used in the report.",
    )
    label_thresholds: dict[str, LabelThresholds] = Field(
        {},
        exclude_if=lambda thresholds: not thresholds,
        description="For a multi-label model: thresholds that apply to one flagged label.",
    )
    # The model's labels at the time the policy was set. Written by the service, hidden in the API.
    known: SkipJsonSchema[tuple[str, ...] | None] = Field(None, exclude=True)

    @model_validator(mode="after")
    def _validate_threshold_order(self) -> Self:
        _check_threshold_order(self.review_at, self.block_at)
        return self

    def to_stored_dict(self) -> dict[str, object]:
        """Return the fields to store, including `known`, which `model_dump` excludes."""
        return self.model_dump() | {"known": self.known}

    @property
    def audited_post_count(self) -> int:
        """The number of good posts whose blocks are audited in order to verify the limit."""
        return round(_AUDITED_ERROR_COUNT / self.max_wrong_blocks)

    def is_flagged(self, label: str) -> bool:
        """Return whether `label`, or any label of a set, is in `flag`, compared by match key."""
        return not _to_match_keys(self.flag).isdisjoint(_to_match_keys(list_members(label)))

    def is_known_label(self, label: str) -> bool:
        """Return whether `label` existed when the policy was set.

        Only then does its absence from `flag` mean that the label is acceptable.
        """
        if self.known is None:
            return True
        return _to_match_keys(list_members(label)) <= _to_match_keys(self.known)

    def find_missing_labels(self, labels: Iterable[str]) -> list[str]:
        """Return the flagged labels that are not in `labels`."""
        match_keys = _to_match_keys(labels)
        return [label for label in self.flag if to_match_key(label) not in match_keys]


class PolicyPatch(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Changes to a policy. An omitted field keeps its value, and null restores its default."""

    flag: _FlaggedLabels | None = None
    review_at: Proportion | None = None
    block_at: Proportion | Literal["never"] | None = None
    max_wrong_blocks: _FalsePositiveRate | None = None
    max_held: Proportion | None = None
    traffic_share: _TrafficShare | None = None
    label_thresholds: dict[str, LabelThresholds | None] | None = None


def apply_policy_patch(policy: Policy | None, patch: dict[str, Any]) -> Policy:
    """Return `policy` with the JSON merge patch `patch` applied, or raise InvalidError.

    Only a patch that sets `flag` discards `known`. Otherwise changing a limit would mark a label
    that nobody has assessed as acceptable.
    """
    fields = policy.to_stored_dict() if policy else {}
    if "flag" in patch:
        fields.pop("known", None)
    try:
        return Policy.model_validate(_apply_merge_patch(fields, patch))
    except ValidationError as error:
        first_error = error.errors()[0]
        field_prefix = f"policy.{first_error['loc'][0]}: " if first_error["loc"] else ""
        message = first_error["msg"].removeprefix("Value error, ")
        raise InvalidError("invalid_policy", f"{field_prefix}{message}.") from None


def find_differing_fields(policy: Policy | None, expected_fields: dict[str, Any]) -> list[str]:
    """Return the names in `expected_fields` whose JSON value in `policy` is different.

    None stands for the field's default, and is the value of every field of a missing policy.
    """
    actual_fields = policy.model_dump(mode="json") if policy else {}
    non_default_fields = policy.model_dump(mode="json", exclude_defaults=True) if policy else {}
    return [
        name
        for name, value in expected_fields.items()
        if value not in (actual_fields.get(name), non_default_fields.get(name))
    ]


def _to_match_keys(labels: Iterable[str]) -> set[str]:
    return set(map(to_match_key, labels))


def _apply_merge_patch(target: object, patch: object) -> object:
    """Return the result of RFC 7396's MergePatch, without modifying `target`."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _apply_merge_patch(merged.get(name), value)
    return merged
