"""Supervised discretization by minimum description length (Fayyad and Irani 1993)."""

import math

import numpy as np
from numpy.typing import NDArray


def find_cut_indices(counts: NDArray[np.float64]) -> list[int]:
    """Return the ascending indices of the bins that start a new interval.

    `counts`, of shape (bin_count, label_count), holds the label counts of consecutive non-empty
    bins. An interval is split where that most reduces its entropy, if the gain exceeds its cost.
    """
    cut_indices = []
    intervals = [(0, len(counts))]
    while intervals:
        start, stop = intervals.pop()
        if offset := _find_best_cut(counts[start:stop]):
            cut_indices.append(start + offset)
            intervals += [(start, start + offset), (start + offset, stop)]
    return sorted(cut_indices)


def _find_best_cut(counts: NDArray[np.float64]) -> int:
    """Return the index of the first bin after the best cut, or 0 if no cut is worth its cost."""
    totals = counts.sum(axis=0)
    sample_count = totals.sum()
    if len(counts) < 2 or sample_count < 2 or np.count_nonzero(totals) < 2:
        return 0
    left_counts = counts[:-1].cumsum(axis=0)
    right_counts = counts[:0:-1].cumsum(axis=0)[::-1]
    split_lengths = _compute_code_lengths(left_counts) + _compute_code_lengths(right_counts)
    index = int(split_lengths.argmin())

    parts = np.array([totals, left_counts[index], right_counts[index]])
    lengths = _compute_code_lengths(parts)
    label_counts = np.count_nonzero(parts, axis=1)
    signs = np.array([1, -1, -1])
    table_cost = math.log(3 ** int(label_counts[0]) - 2)
    entropy_change = signs @ (label_counts * lengths / parts.sum(axis=1))
    cost = math.log(sample_count - 1) + table_cost - entropy_change
    return index + 1 if signs @ lengths > cost else 0


def _compute_code_lengths(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each row's sample count times the entropy of its labels, in nats."""
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = counts * np.log(counts.sum(axis=1, keepdims=True) / counts)
    return np.asarray(np.where(counts > 0, terms, 0).sum(axis=1))
