"""Log weights for discrete features: words and categories.

`counts` and the returned weights have shape (feature_count, label_count). `alpha` is the additive
smoothing parameter α. `is_observed`, of shape (feature_count,), marks the V features that occur in
the training samples; any other feature is no evidence, and gets the weight 0.
"""

import numpy as np
from numpy.typing import NDArray

# A finite substitute for log 0, so that an input with zero likelihood under every label still has
# a posterior.
LOG_ZERO = -700.0


def compute_log_ratio(
    numerator: NDArray[np.integer | np.floating], denominator: NDArray[np.floating] | float
) -> NDArray[np.float64]:
    """Return log(numerator / denominator) elementwise, or `LOG_ZERO` where the numerator is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(numerator > 0, np.log(numerator / denominator), LOG_ZERO)


def compute_multinomial_weights(
    counts: NDArray[np.float64], alpha: float, is_observed: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return log((count + α) / (label total + α·V)). Categorical Naive Bayes uses it too."""
    return _compute_smoothed_weights(counts, alpha, is_observed, int(is_observed.sum()))


def compute_set_of_words_weights(
    counts: NDArray[np.float64], alpha: float, is_observed: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return log((count + α) / (label total + 2α)), as in Harrington's filter."""
    return _compute_smoothed_weights(counts, alpha, is_observed, outcome_count=2)


def compute_complement_weights(
    counts: NDArray[np.float64], alpha: float, is_observed: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return the negated multinomial weights of all other labels' counts (Rennie et al. 2003)."""
    complement_counts = counts.sum(axis=1, keepdims=True) - counts
    return -compute_multinomial_weights(complement_counts, alpha, is_observed)


def compute_bernoulli_weights(
    counts: NDArray[np.float64],
    alpha: float,
    is_observed: NDArray[np.bool_],
    sample_counts: NDArray[np.integer | np.floating],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the weight of each feature's presence, and the log likelihood of an empty sample.

    `sample_counts` and that log likelihood have shape (label_count,).
    """
    denominator = sample_counts + 2 * alpha
    mask = is_observed[:, None]
    log_present = compute_log_ratio(counts + alpha, denominator) * mask
    log_absent = compute_log_ratio(sample_counts - counts + alpha, denominator) * mask
    return log_present - log_absent, log_absent.sum(axis=0)


def compute_m_estimate_weights(
    counts: NDArray[np.float64], alpha: float, is_observed: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return log likelihoods smoothed towards the marginal distribution, with m = α·V.

    Uniform smoothing would make every rare feature evidence for the smallest label.
    """
    marginals = counts.sum(axis=1, keepdims=True) / max(counts.sum(), 1)
    pseudo_count = alpha * is_observed.sum()
    log_likelihoods = compute_log_ratio(
        counts + pseudo_count * marginals, counts.sum(axis=0) + pseudo_count
    )
    return np.where(is_observed[:, None], log_likelihoods, 0.0)


WEIGHT_FUNCTIONS = {
    "multinomial": compute_multinomial_weights,
    "set_of_words": compute_set_of_words_weights,
    "complement": compute_complement_weights,
}


def _compute_smoothed_weights(
    counts: NDArray[np.float64], alpha: float, is_observed: NDArray[np.bool_], outcome_count: int
) -> NDArray[np.float64]:
    log_likelihoods = compute_log_ratio(counts + alpha, counts.sum(axis=0) + alpha * outcome_count)
    return np.where(is_observed[:, None], log_likelihoods, 0.0)
