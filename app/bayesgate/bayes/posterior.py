"""Converts log scores, of shape (sample_count, label_count), to posterior probabilities."""

import math

import numpy as np
from numpy.typing import NDArray

from bayesgate.jit import kernel


@kernel
def compute_softmax(log_scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the softmax of each row. The row maximum is subtracted to prevent overflow."""
    probabilities = np.empty_like(log_scores)
    for row in range(log_scores.shape[0]):
        max_score = -math.inf
        total = 0.0
        for label in range(log_scores.shape[1]):
            max_score = max(max_score, log_scores[row, label])
        for label in range(log_scores.shape[1]):
            probabilities[row, label] = math.exp(log_scores[row, label] - max_score)
            total += probabilities[row, label]
        for label in range(log_scores.shape[1]):
            probabilities[row, label] /= total
    return probabilities


@kernel
def add_bias(
    log_scores: NDArray[np.float64],
    bias: NDArray[np.float64],
    is_known: NDArray[np.bool_],
    fallback_scores: NDArray[np.float64],
) -> None:
    """Add `bias` to each row in place; set the row to `fallback_scores` where `is_known` is false.

    `bias` and `fallback_scores` have shape (label_count,), and `is_known` (sample_count,).
    """
    for row in range(log_scores.shape[0]):
        for label in range(log_scores.shape[1]):
            biased_score = log_scores[row, label] + bias[label]
            log_scores[row, label] = biased_score if is_known[row] else fallback_scores[label]
