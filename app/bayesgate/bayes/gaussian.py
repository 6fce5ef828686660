"""The Gaussian log density, as weights on the features 1, z and z² of a standardized number z."""

import numpy as np
from numpy.typing import NDArray

# Relative to the column's variance, so that a change of units never changes a prediction.
VARIANCE_FLOOR = 1e-9
_MIN_VARIANCE = 1e-40  # Keeps the weights within the range of a model file.


def compute_gaussian_weights(
    moments: NDArray[np.float64], scale: float, prior_sample_count: float = 0.0
) -> NDArray[np.float64]:
    """Return the weights of 1, z and z², where z = (x − mean) / `scale`; shape (3, label_count).

    `moments` has the same shape, and holds each label's sums of 1, z and z². Each label's variance
    is shrunk towards the column's, with the weight of `prior_sample_count` samples.
    """
    label_counts, _, _ = moments
    if not label_counts.any():
        return np.zeros_like(moments)
    # A label with no value in this column uses the moments of all labels.
    pooled_moments = moments.sum(axis=1, keepdims=True)
    count, total, square_total = np.where(label_counts > 0, moments, pooled_moments)
    mean = total / count
    squared_deviations = np.maximum(square_total - count * mean**2, 0)
    variance = (squared_deviations + prior_sample_count) / (count + prior_sample_count)
    variance = variance + VARIANCE_FLOOR
    log_normalizer = -0.5 * np.log(2 * np.pi * variance) - np.log(scale)
    constant_weight = log_normalizer - mean**2 / (2 * variance)
    return np.array([constant_weight, mean / variance, -1 / (2 * variance)])


def compute_shared_variance_weights(
    totals: NDArray[np.float64],
    square_totals: NDArray[np.float64],
    sample_counts: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the weights of x and the bias, if all labels share each feature's variance.

    The x² terms then cancel, so a zero contributes nothing. `totals`, `square_totals` and the
    weights have shape (feature_count, label_count), and the other arrays (label_count,).
    """
    total_count = sample_counts.sum() or 1
    mean = totals.sum(axis=1, keepdims=True) / total_count
    mean_square = square_totals.sum(axis=1, keepdims=True) / total_count
    variance = np.maximum(mean_square - mean**2, VARIANCE_FLOOR * mean_square + _MIN_VARIANCE)
    # One sample at the overall mean defines the mean of a label without samples.
    label_means = (totals + mean) / (sample_counts + 1)
    weights = (label_means - mean) / variance
    return weights, -(weights * (label_means + mean)).sum(axis=0) / 2
