"""The report on a set of predictions: metrics, suspected label errors and warnings."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.reports import Metrics, SuspectedLabelError, TrainingReport
from bayesgate.domain.text import format_list, quote_value
from bayesgate.ml.evaluation.metrics import compute_metrics

# The limits beyond which the report has a warning.
_MIN_SAMPLES = 100
_MIN_SAMPLES_PER_LABEL = 10
_MIN_RECALL = 0.4
_MIN_AUC = 0.6
_MAX_CONFLICT_RATE = 0.02
_MAX_CALIBRATION_ERROR = 0.1

_MAX_SUSPECTED_ERRORS = 50
_SUSPECTED_ERROR_PROBABILITY = 0.2  # A label with a lower probability is a suspected error.


def build_report(
    label_names: Sequence[str],
    label_counts: NDArray[np.integer],
    true_labels: NDArray[np.integer],
    probabilities: NDArray[np.float64],
    sample_ids: Sequence[str],
    sample_weights: NDArray[np.float64] | None = None,
) -> TrainingReport:
    """Return the report for a set of predictions, which may be empty.

    `label_counts`, of shape (label_count,), covers all samples. The other arguments have one row
    for each prediction. A sample whose id is "" is never listed as a suspected label error.
    """
    metrics = None
    if true_labels.size:
        metrics = compute_metrics(label_names, true_labels, probabilities, sample_weights)
    return {
        "samples": int(label_counts.sum()),
        "contradicted": 0,
        "labels": dict(zip(label_names, label_counts.tolist(), strict=True)),
        "metrics": metrics,
        "warnings": get_metric_warnings(metrics) if metrics else [],
        "telling_words": {},
        "doubtful": _find_suspected_errors(label_names, true_labels, probabilities, sample_ids),
    }


def build_empty_report(label_names: Sequence[str]) -> TrainingReport:
    """Return the report of a classifier that has no samples."""
    label_count = len(label_names)
    return build_report(
        label_names,
        label_counts=np.zeros(label_count, np.int64),
        true_labels=np.zeros(0, np.int64),
        probabilities=np.zeros((0, label_count)),
        sample_ids=[],
    )


def get_sample_count_warnings(
    label_names: Sequence[str], label_counts: NDArray[np.integer]
) -> list[str]:
    """Return warnings if there are too few samples in total or for a label."""
    warnings = []
    if label_counts.sum() < _MIN_SAMPLES:
        warnings.append(
            f"There are only {label_counts.sum()} samples, too few for reliable predictions or "
            f"metrics. Upload at least {_MIN_SAMPLES}."
        )
    rare_labels = [
        f"{quote_value(name)} ({count})"
        for name, count in zip(label_names, label_counts, strict=True)
        if count < _MIN_SAMPLES_PER_LABEL
    ]
    if rare_labels:
        warnings.append(
            f"Too few samples to learn a label: {format_list(rare_labels)}. Add at least "
            f"{_MIN_SAMPLES_PER_LABEL} of each, or check the spelling."
        )
    return warnings


def get_label_conflict_warnings(conflict_count: int, sample_count: int) -> list[str]:
    """Return a warning if too many samples have the same post as one with another label."""
    if conflict_count <= _MAX_CONFLICT_RATE * sample_count:
        return []
    return [
        f"{conflict_count:,} samples are posts that are stored under more than one label. If an "
        "upload had its labels swapped or renamed, undo it."
    ]


def get_metric_warnings(metrics: Metrics) -> list[str]:
    """Return warnings for low recall, low AUC and high calibration error."""
    warnings = []
    low_recall_labels = [
        f"{quote_value(name)} (recall {row['recall']:.1%})"
        for name, row in metrics["per_label"].items()
        if row["recall"] is not None and row["recall"] < _MIN_RECALL
    ]
    if low_recall_labels:
        warnings.append(
            f"Accuracy is {metrics['accuracy']:.1%}, but a label has low recall: "
            f'{format_list(low_recall_labels)}. Add samples of it, or train with "priors": "tuned".'
        )
    if metrics["auc"] is not None and metrics["auc"] < _MIN_AUC:
        warnings.append(
            f"AUC is {metrics['auc']:.1%}, close to the 50% of random predictions: the inputs have "
            "little information about the labels."
        )
    calibration_error = metrics["calibration_error"]
    if calibration_error > _MAX_CALIBRATION_ERROR and metrics["predictions"] >= _MIN_SAMPLES:
        warnings.append(
            f"The calibration error is {calibration_error:.0%}, so the probabilities are "
            "unreliable. The auto algorithm with observed priors is calibrated."
        )
    return warnings


def _find_suspected_errors(
    label_names: Sequence[str],
    true_labels: NDArray[np.integer],
    probabilities: NDArray[np.float64],
    sample_ids: Sequence[str],
) -> list[SuspectedLabelError]:
    """Return the samples whose label is least probable while another label exceeds 0.5."""
    label_probabilities = probabilities[np.arange(true_labels.size), true_labels]
    is_improbable = label_probabilities < _SUSPECTED_ERROR_PROBABILITY
    suspected_rows = np.flatnonzero(is_improbable & (probabilities.max(axis=1) > 0.5))
    errors_by_id: dict[str, SuspectedLabelError] = {}
    for row in suspected_rows[np.argsort(label_probabilities[suspected_rows], kind="stable")]:
        sample_id = sample_ids[row]
        if sample_id and sample_id not in errors_by_id:
            errors_by_id[sample_id] = {
                "id": sample_id,
                "label": label_names[true_labels[row]],
                "predicted": label_names[probabilities[row].argmax()],
                "probability": float(probabilities[row].max()),
            }
        if len(errors_by_id) == _MAX_SUSPECTED_ERRORS:
            break
    return list(errors_by_id.values())
