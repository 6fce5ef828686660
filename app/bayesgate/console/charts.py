"""Data for the console's charts and threshold sliders."""

from dataclasses import asdict
from typing import Any, NamedTuple

from bayesgate.domain.reports import Metrics
from bayesgate.domain.statistics import SECONDS_PER_HOUR, DailyStats

_MAX_MATRIX_LABELS = 10
_MAX_HEADER_CHARACTERS = 24


class MatrixCell(NamedTuple):
    sample_count: int
    row_fraction: float  # `sample_count` divided by the sample count of the true label.


class ConfusionMatrix(NamedTuple):
    labels: list[str]
    rows: list[list[MatrixCell]]  # Indexed by true label, then by predicted label.

    @property
    def has_short_labels(self) -> bool:
        """Whether the labels are short enough to be the column headers."""
        return sum(map(len, self.labels)) <= _MAX_HEADER_CHARACTERS


def sort_labels_by_false_negatives(metrics: Metrics) -> list[str]:
    """Return the labels in descending order of their false negative count."""
    metrics_by_label = metrics["per_label"]

    def count_false_negatives(label: str) -> float:
        label_metrics = metrics_by_label[label]
        return label_metrics["support"] * (1 - (label_metrics["recall"] or 0))

    return sorted(metrics_by_label, key=count_false_negatives, reverse=True)


def build_confusion_matrix(metrics: Metrics) -> ConfusionMatrix:
    """Return the confusion matrix, restricted to at most `_MAX_MATRIX_LABELS` labels.

    Select the labels with the most false negatives, each with its most frequent misprediction.
    """
    labels = metrics["confusion"]["labels"]
    counts = metrics["confusion"]["matrix"]
    candidate_indices: list[int] = []
    for label in sort_labels_by_false_negatives(metrics)[:_MAX_MATRIX_LABELS]:
        row = labels.index(label)
        other_columns = (column for column in range(len(labels)) if column != row)
        candidate_indices += [row, max(other_columns, key=counts[row].__getitem__)]
    indices = sorted(list(dict.fromkeys(candidate_indices))[:_MAX_MATRIX_LABELS])
    rows = []
    for row in indices:
        row_total = sum(counts[row]) or 1
        row_counts = [counts[row][column] for column in indices]
        rows.append([MatrixCell(count, count / row_total) for count in row_counts])
    return ConfusionMatrix([labels[index] for index in indices], rows)


def list_slider_values(threshold_report: dict[str, Any]) -> list[float | None]:
    """Return the selectable thresholds in ascending order, including the two current ones.

    The last value is None, which disables blocking.
    """
    values = {percentage / 100 for percentage in range(101)} | {0.995, 0.999, 0.9999}
    values |= {threshold_report["review_at"], threshold_report["block_at"]} - {None}
    return [*sorted(values), None]


def build_daily_series(days: list[DailyStats]) -> list[dict[str, Any]]:
    """Return each day's statistics with the derived fields that the bar charts plot."""
    return [
        asdict(day)
        | {
            "other_review": max(day.review - day.unfamiliar, 0),
            "confirmed": max(day.decided - day.overturned, 0),
            "longest_wait_hours": round(day.longest_wait / SECONDS_PER_HOUR, 2),
        }
        for day in days
    ]


def compute_max_total(days: list[dict[str, Any]], fields: list[str]) -> float:
    """Return the largest daily sum of `fields`, which is the height of the tallest stacked bar."""
    return max(sum(day[field] for field in fields) for day in days)
