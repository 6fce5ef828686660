"""The Gaussian prior of each feature's weight, derived from Naive Bayes counts.

    mean     = prior_mean_scale · √variance_scale · ratio
    variance = variance_scale · idf · (ratio² + idf²)

`ratio` is the feature's log-count ratio (after Wang and Manning 2012). `idf` is a normalized
inverse document frequency, from about 0 for a feature in every post to 1. The constants were chosen
by cross-validation in four languages.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_IMBALANCE_SMOOTHING_EXPONENT = 1.5


class Hyperparameters(NamedTuple):
    alpha: float = 0.7  # Additive smoothing of the counts.
    prior_mean_scale: float = 0.15
    cost: float = 4.5  # The weight of one post's loss relative to the prior: C in LIBLINEAR.


class WeightPrior(NamedTuple):
    means: NDArray[np.floating]  # (feature_count,)
    variances: NDArray[np.floating]  # (feature_count,)


def compute_weight_prior(
    positive_counts: NDArray[np.float32],
    negative_counts: NDArray[np.float32],
    variance_scales: NDArray[np.float32],
    post_count: int,
    hyperparameters: Hyperparameters,
) -> WeightPrior:
    """Return the prior for one label against the rest. Each array has shape (feature_count,)."""
    ratios = _compute_log_count_ratios(positive_counts, negative_counts, hyperparameters.alpha)
    smoothed_post_count = np.float32(post_count + 2)
    frequencies = np.minimum(positive_counts + negative_counts, smoothed_post_count)
    idf = (1 + np.log(smoothed_post_count / (frequencies + 1))) / np.log(smoothed_post_count)
    return WeightPrior(
        means=hyperparameters.prior_mean_scale * np.sqrt(variance_scales) * ratios,
        variances=variance_scales * idf * (ratios**2 + idf**2),
    )


def _compute_log_count_ratios(
    positive_counts: NDArray[np.float32], negative_counts: NDArray[np.float32], alpha: float
) -> NDArray[np.float32]:
    """Return each feature's smoothed log ratio of positive to negative frequency.

    Smoothing is proportional to each class's total count. Otherwise every rare feature would be
    evidence for the minority class.
    """
    positive_total = float(positive_counts.sum(dtype=np.float64)) + 1
    negative_total = float(negative_counts.sum(dtype=np.float64)) + 1
    positive_fraction = positive_total / (positive_total + negative_total)
    positive_fraction = min(max(positive_fraction, 1e-6), 1 - 1e-6)
    balance = 4 * positive_fraction * (1 - positive_fraction)
    smoothing = 2 * max(alpha, 1e-3) / balance**_IMBALANCE_SMOOTHING_EXPONENT
    positive_rates = positive_counts / positive_fraction + smoothing
    negative_rates = negative_counts / (1 - positive_fraction) + smoothing
    return np.asarray(np.log(positive_rates / negative_rates))
