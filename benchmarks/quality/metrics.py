"""Compute metrics as percentages, independently of the service's own evaluation code."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, TypedDict

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.baselines import Probabilities, get_top_label

_CALIBRATION_BIN_COUNT = 10


class Metrics(TypedDict):
    macro_f1: float
    auc: float
    calibration_error: float


def compute_metrics(probabilities: Sequence[Probabilities], true_labels: Sequence[str]) -> Metrics:
    predicted_labels = [get_top_label(row) for row in probabilities]
    return Metrics(
        macro_f1=100 * f1_score(true_labels, predicted_labels, average="macro"),
        auc=compute_auc(probabilities, true_labels),
        calibration_error=compute_calibration_error(probabilities, true_labels),
    )


def compute_accuracy(probabilities: Sequence[Probabilities], true_labels: Sequence[str]) -> float:
    return compute_percentage(_compare_top_labels(probabilities, true_labels))


def compute_auc(probabilities: Sequence[Probabilities], true_labels: Sequence[str]) -> float:
    """Return the macro average of the one-vs-rest AUCs."""
    return 100 * fmean(
        roc_auc_score(
            [true_label == label for true_label in true_labels],
            [row.get(label, 0) for row in probabilities],
        )
        for label in sorted(set(true_labels))
    )


def compute_calibration_error(
    probabilities: Sequence[Probabilities], true_labels: Sequence[str]
) -> float:
    """Return the top label's expected calibration error over equal-width bins."""
    confidences = np.array([max(row.values()) for row in probabilities])
    bin_indices = (confidences * _CALIBRATION_BIN_COUNT).astype(int)
    bin_indices = np.minimum(bin_indices, _CALIBRATION_BIN_COUNT - 1)
    is_correct = np.array(_compare_top_labels(probabilities, true_labels))
    bin_errors = np.bincount(bin_indices, weights=confidences - is_correct)
    return float(100 * np.abs(bin_errors).sum() / len(probabilities))


def compute_percentage(conditions: Iterable[bool]) -> float:
    return 100 * fmean(conditions)


def compute_action_rate(predictions: Sequence[Any], *actions: str) -> float:
    """Return the percentage of `predictions` whose action is one of `actions`."""
    return compute_percentage(prediction["action"] in actions for prediction in predictions)


def compute_detection_rate(predictions: Sequence[Any]) -> float:
    """Return the percentage of `predictions` whose action is `review` or `block`."""
    return compute_action_rate(predictions, "review", "block")


def _compare_top_labels(
    probabilities: Sequence[Probabilities], true_labels: Sequence[str]
) -> list[bool]:
    return [
        get_top_label(row) == true_label
        for row, true_label in zip(probabilities, true_labels, strict=True)
    ]
