"""The report on the predictions of a multi-label model.

`label_matrix` holds the true labels. It and `probabilities` have shape (sample_count, label_count).
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.label_sets import EMPTY_SET_LABEL
from bayesgate.domain.reports import TrainingReport
from bayesgate.ml.evaluation.metrics import compute_metrics
from bayesgate.ml.evaluation.report import build_report, get_metric_warnings


def build_multi_label_report(
    label_names: Sequence[str],
    all_label_matrix: NDArray[np.bool_],
    rows: NDArray[np.integer],
    probabilities: NDArray[np.float64],
    sample_ids: Sequence[str],
    sample_weights: NDArray[np.float64],
) -> TrainingReport:
    """Return the report for the predictions of the samples at `rows` of `all_label_matrix`.

    Accuracy, calibration and confusion compare the most probable label with the most probable true
    one. The other metrics treat each label as a separate two-label problem.
    """
    label_matrix = all_label_matrix[rows]
    closest_labels = np.where(label_matrix, probabilities, -1).argmax(axis=1)
    label_counts = all_label_matrix.sum(axis=0)
    report = build_report(
        label_names, label_counts, closest_labels, probabilities, sample_ids, sample_weights
    )
    report["samples"] = len(all_label_matrix)
    metrics = report["metrics"]
    if metrics is None:
        return report
    label_metrics = []
    log_losses = []
    for name, is_positive, scores in zip(label_names, label_matrix.T, probabilities.T, strict=True):
        binary_probabilities = np.column_stack([scores, 1 - scores])
        binary_labels = (~is_positive).astype(np.int64)
        binary = compute_metrics((name, ""), binary_labels, binary_probabilities, sample_weights)
        metrics["per_label"][name] = binary["per_label"][name]
        metrics["thresholds"][name] = binary["thresholds"][name]
        if name != EMPTY_SET_LABEL and is_positive.any():
            label_metrics.append(binary["per_label"][name])
            log_losses.append(binary["log_loss"])
    if label_metrics:
        aucs = [row["auc"] for row in label_metrics if row["auc"] is not None]
        metrics["auc"] = fmean(aucs) if aucs else None
        metrics["macro_f1"] = fmean(row["f1"] for row in label_metrics)
        metrics["log_loss"] = fmean(log_losses)
    report["warnings"] = get_metric_warnings(metrics)
    return report
