"""A compressed sparse row (CSR) matrix of samples by features, and its products."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.arrays import select_ragged_rows
from bayesgate.jit import kernel

IMPLICIT_ONES = np.empty(0)  # As `SparseMatrix.values`: every stored entry is 1.


class SparseMatrix(NamedTuple):
    """Row `i` has the features `feature_indices[row_offsets[i] : row_offsets[i + 1]]`."""

    row_offsets: NDArray[np.int64]  # (row_count + 1,)
    feature_indices: NDArray[np.int32]  # (entry_count,)
    values: NDArray[np.float64]  # (entry_count,), or IMPLICIT_ONES.
    feature_count: int

    def count_by_label(
        self,
        rows: NDArray[np.integer],
        labels: NDArray[np.integer],
        sample_weights: NDArray[np.floating],
        label_count: int,
    ) -> NDArray[np.float64]:
        """Return the weighted feature totals of `rows`; shape (feature_count, label_count).

        `labels` and `sample_weights` have shape (row_count,).
        """
        counts = np.zeros((self.feature_count, label_count))
        _accumulate_counts(
            self.row_offsets,
            self.feature_indices,
            self.values,
            rows,
            labels,
            sample_weights,
            counts,
        )
        return counts

    def sum_weights(
        self, weights: NDArray[np.number], rows: NDArray[np.integer] | None = None
    ) -> NDArray[np.float64]:
        """Return the product of `rows` (default: all) and `weights`.

        `weights` has shape (feature_count, column_count), and the result (len(rows), column_count).
        """
        return _sum_weights(
            self.row_offsets, self.feature_indices, self.values, rows, weights, None, 1
        )

    def sum_weights_by_group(
        self,
        weights: NDArray[np.number],
        feature_groups: NDArray[np.integer],
        group_count: int,
        rows: NDArray[np.integer],
    ) -> NDArray[np.float64]:
        """Return `sum_weights` for each feature group; shape (len(rows), group_count, columns).

        `feature_groups`, of shape (feature_count,), holds the group index of each feature.
        """
        sums = _sum_weights(
            self.row_offsets,
            self.feature_indices,
            self.values,
            rows,
            weights,
            feature_groups,
            group_count,
        )
        return sums.reshape(rows.size, group_count, weights.shape[1])

    def select_rows(self, rows: NDArray[np.integer]) -> SparseMatrix:
        """Return a matrix of only `rows`. Requires `IMPLICIT_ONES`."""
        offsets, indices = select_ragged_rows(self.row_offsets, self.feature_indices, rows)
        return SparseMatrix(offsets, indices, IMPLICIT_ONES, self.feature_count)

    def select_features(self, features: NDArray[np.integer]) -> SparseMatrix:
        """Return a matrix whose feature `i` is `features[i]`. Requires `IMPLICIT_ONES`."""
        new_indices = np.full(self.feature_count, -1, np.int32)
        new_indices[features] = np.arange(features.size)
        offsets, indices = _remap_features(self.row_offsets, self.feature_indices, new_indices)
        return SparseMatrix(offsets, indices, IMPLICIT_ONES, features.size)


@kernel
def _accumulate_counts(
    row_offsets: NDArray[np.int64],
    feature_indices: NDArray[np.int32],
    values: NDArray[np.float64],
    rows: NDArray[np.integer],
    labels: NDArray[np.integer],
    sample_weights: NDArray[np.floating],
    counts: NDArray[np.float64],
) -> None:
    for row in rows:
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            value = values[entry] if values.size else 1.0
            counts[feature_indices[entry], labels[row]] += sample_weights[row] * value


@kernel
def _sum_weights(
    row_offsets: NDArray[np.int64],
    feature_indices: NDArray[np.int32],
    values: NDArray[np.float64],
    rows: NDArray[np.integer] | None,
    weights: NDArray[np.number],
    feature_groups: NDArray[np.integer] | None,
    group_count: int,
) -> NDArray[np.float64]:
    """Return the sums by row, then by group; shape (len(rows) * group_count, column_count)."""
    row_count = row_offsets.size - 1 if rows is None else rows.size
    sums = np.zeros((row_count * group_count, weights.shape[1]))
    for index in range(row_count):
        row = index if rows is None else rows[index]
        # Unsigned indices avoid numba's check for negative ones.
        for entry in range(np.uint64(row_offsets[row]), np.uint64(row_offsets[row + 1])):
            feature = np.uint64(feature_indices[entry])
            value = values[entry] if values.size else 1.0
            output_row = np.uint64(
                index if feature_groups is None else index * group_count + feature_groups[feature]
            )
            for column in range(np.uint64(weights.shape[1])):
                sums[output_row, column] += value * weights[feature, column]
    return sums


@kernel
def _remap_features(
    row_offsets: NDArray[np.int64],
    feature_indices: NDArray[np.int32],
    new_indices: NDArray[np.int32],
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return the offsets and indices after mapping through `new_indices`; -1 drops a feature."""
    output_offsets = np.zeros_like(row_offsets)
    output_indices = np.empty_like(feature_indices)
    entry_count = 0
    for row in range(row_offsets.size - 1):
        for feature in feature_indices[row_offsets[row] : row_offsets[row + 1]]:
            output_indices[entry_count] = new_indices[feature]
            entry_count += new_indices[feature] >= 0
        output_offsets[row + 1] = entry_count
    return output_offsets, output_indices[:entry_count]
