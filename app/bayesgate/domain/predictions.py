"""The result of classifying one input."""

from typing import Any, Literal, NotRequired, TypedDict

from bayesgate.domain.policy import Action, ActionReason


class Prediction(TypedDict):
    """The predicted label, the label probabilities and the action for one input."""

    model: str
    version: int
    label: str
    labels: NotRequired[list[str]]  # For a multi-label model: those with at least 0.5.
    probabilities: dict[str, float]
    basis: Literal["evidence", "prior", "correction"]
    action: Action | None
    score: NotRequired[float]  # The value compared with the thresholds. Requires a policy.
    reason: NotRequired[ActionReason]  # Present if the score did not determine the action.
    # The features that had no effect, because training never saw their name or category.
    unknown_features: NotRequired[list[str]]
    id: NotRequired[str | int]
    queued: NotRequired[Literal[False]]  # Present if a held post could not be recorded.
    explanation: NotRequired[dict[str, Any]]
