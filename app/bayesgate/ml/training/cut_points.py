"""Models a numeric column by the points at which its labels change, such as a cutoff date."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.discrete import compute_m_estimate_weights
from bayesgate.bayes.discretization import find_cut_indices
from bayesgate.features.tabular.cells import Cells
from bayesgate.features.tabular.column_layout import ColumnLayout
from bayesgate.features.tabular.type_inference import compute_bin_edges
from bayesgate.ml.training.dataset import Dataset
from bayesgate.ml.training.splits import Split, get_training_rows

_DEFAULT_ALPHA = 0.5
_CANDIDATE_BIN_COUNT = 1024  # The cut points are selected among the edges of these quantile bins.


class Intervals(NamedTuple):
    edges: NDArray[np.float64]  # (interval_count - 1,)
    counts: NDArray[np.float64]  # (interval_count, label_count)
    weights: NDArray[np.float64]  # (interval_count, label_count)


class CutPointFit(NamedTuple):
    intervals: Intervals  # Fitted on all samples.
    held_out_scores: NDArray[np.float64]  # (prediction_count, label_count)


def select_cut_point_fits(
    dataset: Dataset,
    layout: ColumnLayout,
    cells: Cells,
    splits: Sequence[Split],
    alpha: float | None,
    is_improvement: Callable[[int, NDArray[np.float64]], bool],
) -> dict[int, CutPointFit]:
    """Return, by column index, the fits whose held-out scores satisfy `is_improvement`."""
    alpha = _DEFAULT_ALPHA if alpha is None else alpha
    scored_rows = np.concatenate([split.scored_rows for split in splits])
    fits = {}
    for index, column in enumerate(layout.columns):
        if not column.edges or column.categories:
            continue
        values = _NumericColumn(dataset, cells, index)
        intervals = values.fit_intervals(dataset.canonical_order, alpha)
        # In-sample scores are optimistic, so most columns are ruled out without cross-validation.
        if not is_improvement(index, values.compute_scores(intervals, scored_rows)):
            continue
        scores_by_split = []
        for split in splits:  # Each fold selects its own cut points.
            fold_intervals = values.fit_intervals(get_training_rows(dataset, split), alpha)
            scores_by_split.append(values.compute_scores(fold_intervals, split.scored_rows))
        scores = np.concatenate(scores_by_split)
        if is_improvement(index, scores):
            fits[index] = CutPointFit(intervals, scores)
    return fits


def apply_cut_points(
    layout: ColumnLayout,
    weights: NDArray[np.float64],
    counts: NDArray[np.float64],
    fits: Mapping[int, CutPointFit],
) -> tuple[ColumnLayout, NDArray[np.float64], NDArray[np.float64]]:
    """Return `layout` and its two tables, with the columns at the keys of `fits` replaced."""
    if not fits:
        return layout, weights, counts
    columns = list(layout.columns)
    weight_blocks = []
    count_blocks = []
    for index, encoding, rows in layout.iter_blocks():
        if index not in fits:
            weight_blocks.append(weights[rows])
            count_blocks.append(counts[rows])
        elif encoding == "bins":
            intervals = fits[index].intervals
            edges = tuple(intervals.edges.tolist())
            columns[index] = replace(columns[index], forms=("bins",), edges=edges)
            weight_blocks.append(intervals.weights)
            count_blocks.append(intervals.counts)
    new_layout = ColumnLayout(columns, is_sparse=layout.is_sparse)
    return new_layout, np.concatenate(weight_blocks), np.concatenate(count_blocks)


class _NumericColumn:
    """Each sample's number in one column, with its quantile bin."""

    def __init__(self, dataset: Dataset, cells: Cells, column_index: int) -> None:
        self._dataset = dataset
        cell_indices = np.flatnonzero(cells.column_indices == column_index)
        rows = cells.record_offsets.searchsorted(cell_indices, side="right") - 1
        self._numbers = np.full(dataset.labels.size, np.nan)  # NaN is a missing value.
        self._numbers[rows] = cells.numbers[cell_indices]
        edges = compute_bin_edges(*np.unique_counts(self._numbers[rows]), _CANDIDATE_BIN_COUNT)
        self._bin_indices = np.searchsorted(edges, self._numbers)

    def fit_intervals(self, rows: NDArray[np.int64], alpha: float) -> Intervals:
        """Fit `rows`. A cut point is halfway between the numbers on its two sides."""
        dataset = self._dataset
        rows = rows[~np.isnan(self._numbers[rows])]
        numbers = self._numbers[rows]
        bins, bin_indices = np.unique_inverse(self._bin_indices[rows])
        bin_counts = np.zeros((bins.size or 1, len(dataset.label_names)))
        np.add.at(bin_counts, (bin_indices, dataset.labels[rows]), dataset.fit_weights[rows])
        cut_indices = find_cut_indices(bin_counts)
        edges = [
            numbers[bin_indices < index].max() / 2 + numbers[bin_indices == index].min() / 2
            for index in cut_indices
        ]
        counts = np.add.reduceat(bin_counts, [0, *cut_indices])
        weights = compute_m_estimate_weights(counts, alpha, counts.any(axis=1))
        return Intervals(np.array(edges), counts, weights)

    def compute_scores(self, intervals: Intervals, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the log scores of `rows`, with shape (len(rows), label_count)."""
        numbers = self._numbers[rows]
        scores = intervals.weights[intervals.edges.searchsorted(numbers)]
        return np.where(np.isnan(numbers)[:, None], 0, scores)
