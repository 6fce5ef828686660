"""The schema of a version's training report."""

from typing import Literal, NotRequired, TypedDict

from bayesgate.domain.text import format_quoted_list


class LabelMetrics(TypedDict):
    precision: float | None
    recall: float | None
    f1: float
    auc: float | None
    support: int


class CalibrationBin(TypedDict):
    confidence: float
    accuracy: float
    count: int


class ConfusionMatrix(TypedDict):
    """`matrix[i][j]` is the number of samples of `labels[i]` predicted as `labels[j]`."""

    labels: list[str]
    matrix: list[list[int]]


class ThresholdRow(TypedDict):
    threshold: float
    precision: float | None
    recall: float | None
    share: float | None


class Metrics(TypedDict):
    predictions: int
    accuracy: float
    macro_f1: float
    auc: float | None
    log_loss: float
    calibration_error: float
    calibration: list[CalibrationBin]
    per_label: dict[str, LabelMetrics]
    confusion: ConfusionMatrix
    thresholds: dict[str, list[ThresholdRow]]


class TopFeature(TypedDict):
    word: NotRequired[str]
    column: NotRequired[str]
    weight: float


class SuspectedLabelError(TypedDict):
    id: str
    label: str
    predicted: str
    probability: float


class StarterGain(TypedDict):
    """Held-out ROC AUC without and with the starters; null if there are too few samples."""

    names: list[str]
    auc_without: float | None
    auc_with: float | None


class FeatureSummary(TypedDict):
    """How training read the features."""

    count: int
    absent: Literal["zero", "missing"]  # The meaning of an absent or null feature.
    event_model: NotRequired[str]  # Only for sparse features.
    date_formats: NotRequired[dict[str, str]]  # By column name.


def format_feature_summary(summary: FeatureSummary) -> str:
    """Return `summary` as sentences, for the console and the CLI."""
    sentences = [f"Features: {summary['count']:,}. An absent feature is {summary['absent']}."]
    if event_model := summary.get("event_model"):
        sentences.append(f"Event model: {event_model}.")
    if date_formats := summary.get("date_formats"):
        sentences.append(f"Dates: {format_quoted_list(date_formats)}.")
    return " ".join(sentences)


class TrainingReport(TypedDict):
    samples: int
    contradicted: int  # The number of samples whose post also occurs with a different label.
    labels: dict[str, int]
    metrics: Metrics | None
    warnings: list[str]
    telling_words: dict[str, list[TopFeature]]
    doubtful: list[SuspectedLabelError]
    features: NotRequired[FeatureSummary]
    starters: NotRequired[StarterGain | None]
    started: NotRequired[bool]  # True if it was initialized from its base model, with its labels.
