"""Classification metrics.

`true_labels` holds label indices and has shape (sample_count,). `probabilities` has shape
(sample_count, label_count). Rates are weighted by `sample_weights`, of shape (sample_count,), which
default to 1. Counts are not weighted.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.reports import CalibrationBin, LabelMetrics, Metrics, ThresholdRow

Z_95 = 1.96  # The normal quantile for a two-sided 95% confidence interval.
_CALIBRATION_BIN_COUNT = 10
_REPORTED_THRESHOLDS = np.array([0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])


def compute_metrics(
    label_names: Sequence[str],
    true_labels: NDArray[np.integer],
    probabilities: NDArray[np.float64],
    sample_weights: NDArray[np.float64] | None = None,
) -> Metrics:
    """Return the overall and per-label metrics of a non-empty set of predictions."""
    label_count = len(label_names)
    sample_count = true_labels.size
    weights = np.ones(sample_count) if sample_weights is None else sample_weights
    predicted_labels = probabilities.argmax(axis=1)
    is_correct = predicted_labels == true_labels
    cell_indices = true_labels * label_count + predicted_labels
    confusion = np.bincount(cell_indices, minlength=label_count**2).reshape(label_count, -1)
    support = confusion.sum(axis=1)
    correct_weights = np.bincount(true_labels, weights * is_correct, label_count)
    true_weights = np.bincount(true_labels, weights, label_count)
    predicted_weights = np.bincount(predicted_labels, weights, label_count)

    per_label: dict[str, LabelMetrics] = {}
    threshold_rows = {}
    for index, name in enumerate(label_names):
        scores = np.ascontiguousarray(probabilities[:, index])
        is_positive = true_labels == index
        mean_weight = (true_weights[index] + predicted_weights[index]) / 2
        per_label[name] = {
            "precision": _divide_or_none(correct_weights[index], predicted_weights[index]),
            "recall": _divide_or_none(correct_weights[index], true_weights[index]),
            "f1": _divide_or_none(correct_weights[index], mean_weight) or 0.0,
            "auc": compute_auc(scores, is_positive, weights),
            "support": int(support[index]),
        }
        threshold_rows[name] = _compute_threshold_rows(scores, is_positive, weights)

    bins, calibration_error = _compute_calibration(probabilities.max(axis=1), is_correct, weights)
    true_label_probabilities = probabilities[np.arange(sample_count), true_labels]
    return {
        "predictions": sample_count,
        "accuracy": float(np.average(is_correct, weights=weights)),
        "macro_f1": fmean(row["f1"] for row in per_label.values() if row["support"]),
        "auc": _average_defined_values(row["auc"] for row in per_label.values()),
        "log_loss": float(
            np.average(-np.log(true_label_probabilities.clip(1e-15)), weights=weights)
        ),
        "calibration_error": calibration_error,
        "calibration": bins,
        "per_label": per_label,
        "confusion": {"labels": list(label_names), "matrix": confusion.tolist()},
        "thresholds": threshold_rows,
    }


def compute_auc(
    scores: NDArray[np.floating],
    is_positive: NDArray[np.bool_],
    sample_weights: NDArray[np.float64] | None = None,
) -> float | None:
    """Return the area under the ROC curve, with ties as half, or None if a class is empty."""
    if is_positive.all() or not is_positive.any():
        return None
    weights = np.ones(scores.size) if sample_weights is None else sample_weights
    ranks = compute_quantile_ranks(scores[is_positive], scores[~is_positive], weights[~is_positive])
    return float(np.average(ranks, weights=weights[is_positive]))


def compute_quantile_ranks(
    scores: NDArray[np.floating],
    reference_scores: NDArray[np.floating],
    reference_weights: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return the weighted fraction of `reference_scores` below each score, with ties as half."""
    order = np.argsort(reference_scores)
    sorted_scores = reference_scores[order]
    cumulative_weights = np.cumulative_sum(reference_weights[order], include_initial=True)
    weight_below = cumulative_weights[np.searchsorted(sorted_scores, scores, "left")]
    weight_at_or_below = cumulative_weights[np.searchsorted(sorted_scores, scores, "right")]
    return np.asarray((weight_below + weight_at_or_below) / (2 * cumulative_weights[-1]))


def compute_wilson_lower_bound(successes: float, trials: int) -> float:
    """Return the lower bound of the 95% Wilson score interval for a proportion."""
    if not trials:
        return 0.0
    margin = Z_95 * math.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4)
    return (successes + Z_95**2 / 2 - margin) / (trials + Z_95**2)


def _compute_threshold_rows(
    scores: NDArray[np.float64], is_positive: NDArray[np.bool_], weights: NDArray[np.float64]
) -> list[ThresholdRow]:
    """Return the precision, recall and selection rate of `score >= threshold` at each threshold."""
    bin_indices = np.searchsorted(_REPORTED_THRESHOLDS, scores, "right")

    def sum_from_each_bin(values: NDArray[np.float64]) -> list[float]:
        bin_sums = np.bincount(bin_indices, values, _REPORTED_THRESHOLDS.size + 1)
        return list(bin_sums[::-1].cumsum()[::-1])

    total_weight, *selected_weights = sum_from_each_bin(weights)
    positive_weight, *true_positive_weights = sum_from_each_bin(weights * is_positive)
    return [
        {
            "threshold": threshold,
            "precision": _divide_or_none(true_positive_weight, selected_weight),
            "recall": _divide_or_none(true_positive_weight, positive_weight),
            "share": _divide_or_none(selected_weight, total_weight),
        }
        for threshold, selected_weight, true_positive_weight in zip(
            _REPORTED_THRESHOLDS.tolist(), selected_weights, true_positive_weights, strict=True
        )
    ]


def _compute_calibration(
    confidences: NDArray[np.float64], is_correct: NDArray[np.bool_], weights: NDArray[np.float64]
) -> tuple[list[CalibrationBin], float]:
    """Return the non-empty confidence bins, and the expected calibration error."""
    bin_indices = (confidences * _CALIBRATION_BIN_COUNT).astype(np.int64)
    bin_indices = bin_indices.clip(max=_CALIBRATION_BIN_COUNT - 1)
    bin_weights = np.bincount(bin_indices, weights)
    confidence_sums = np.bincount(bin_indices, weights * confidences)
    correct_sums = np.bincount(bin_indices, weights * is_correct)
    bins: list[CalibrationBin] = [
        {
            "confidence": float(confidence_sums[index] / bin_weights[index]),
            "accuracy": float(correct_sums[index] / bin_weights[index]),
            "count": count,
        }
        for index, count in enumerate(np.bincount(bin_indices).tolist())
        if count
    ]
    return bins, float(np.abs(confidence_sums - correct_sums).sum() / bin_weights.sum())


def _average_defined_values(values: Iterable[float | None]) -> float | None:
    """Return the mean of the `values` that are not None, or None if there are none."""
    defined_values = [value for value in values if value is not None]
    return _divide_or_none(sum(defined_values), len(defined_values))


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None
