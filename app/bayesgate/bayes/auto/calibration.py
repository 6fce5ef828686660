"""Calibrates the sources of evidence on their held-out scores.

The result is one factor per source and one offset per label, so it folds into the weight tables.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.jit import kernel

# Standard deviations of the zero-mean Gaussian priors, which dominate when samples are few.
_SHARED_LOG_FACTOR_STD = 0.5
_SOURCE_LOG_FACTOR_STD = 0.8
_OFFSET_STD = 1.0

_MAX_ITERATIONS = 100
_MAX_BACKTRACKING_STEPS = 30
_HISTORY_LENGTH = 10

type _Vector = NDArray[np.float64]


class Calibration(NamedTuple):
    factors: NDArray[np.float64]  # (source_count,)
    offsets: NDArray[np.float64]  # (label_count,)
    loss: float  # The weighted log loss, plus the penalty of the priors.


class _CurvaturePair(NamedTuple):
    """One entry of the L-BFGS history."""

    step: _Vector
    gradient_change: _Vector


def fit_calibration(
    scores: NDArray[np.floating],
    default_factors: NDArray[np.float64],
    base_offsets: NDArray[np.float64],
    labels: NDArray[np.integer],
    sample_weights: NDArray[np.floating],
) -> Calibration:
    """Fit the logits `base_offsets + offsets + Σ factors[source] · scores[:, source]`.

    `scores` has shape (sample_count, source_count, label_count). The prior of the factors is
    centered on `default_factors`, of shape (source_count,).
    """
    source_count, label_count = scores.shape[1:]
    source_std = _SOURCE_LOG_FACTOR_STD if source_count > 1 else 1e-3
    # The parameters are a shared log factor, a log factor per source and an offset per label, each
    # divided by its prior standard deviation.
    prior_stds = np.array(
        [_SHARED_LOG_FACTOR_STD, *[source_std] * source_count, *[_OFFSET_STD] * label_count]
    )

    def decode_parameters(parameters: _Vector) -> tuple[_Vector, _Vector]:
        values = parameters * prior_stds
        log_factors = (values[0] + values[1 : 1 + source_count]).clip(-30, 5)
        return default_factors * np.exp(log_factors), values[1 + source_count :]

    def evaluate_objective(parameters: _Vector) -> tuple[float, _Vector]:
        factors, offsets = decode_parameters(parameters)
        loss, factor_gradient, offset_gradient = _compute_log_loss(
            scores, base_offsets + offsets, factors, labels, sample_weights
        )
        log_factor_gradient = factor_gradient * factors
        shared_gradient = log_factor_gradient.sum()
        gradient = np.concatenate([[shared_gradient], log_factor_gradient, offset_gradient])
        penalty = float(parameters @ parameters) / 2
        return loss + penalty, gradient * prior_stds + parameters

    best_parameters, best_loss = _minimize_lbfgs(evaluate_objective, np.zeros(prior_stds.size))
    best_factors, best_offsets = decode_parameters(best_parameters)
    return Calibration(best_factors, best_offsets, best_loss)


def tune_offsets(log_scores: NDArray[np.floating], labels: NDArray[np.integer]) -> _Vector:
    """Return the offset for each label's log score that maximizes macro-F1, by coordinate ascent.

    `log_scores` has shape (sample_count, label_count), and the result (label_count,).
    """
    label_count = log_scores.shape[1]
    grid = np.linspace(-4, 4, 161)
    # F1 is smoothed over the grid with a Gaussian kernel, so that an isolated peak does not win.
    smoothing = np.exp(-0.5 * ((grid[:, None] - grid) / 0.25) ** 2)
    smoothing /= smoothing.sum(axis=1, keepdims=True)
    offset_penalty = 1e-3 / label_count * np.abs(grid)
    offsets = np.zeros(label_count)
    log_scores = log_scores.copy()
    for label in [1] if label_count == 2 else list(range(label_count)) * 2:
        label_scores = log_scores[:, label] - offsets[label]
        log_scores[:, label] = -np.inf
        thresholds = log_scores.max(axis=1) - label_scores
        competing_labels = log_scores.argmax(axis=1)
        f1_scores = _compute_macro_f1_curve(
            grid, label, thresholds, competing_labels, labels, label_count
        )
        offsets[label] = grid[np.argmax(smoothing @ f1_scores - offset_penalty)]
        log_scores[:, label] = label_scores + offsets[label]
    return offsets


def _compute_macro_f1_curve(
    grid: _Vector,
    label: int,
    thresholds: NDArray[np.floating],
    competing_labels: NDArray[np.intp],
    true_labels: NDArray[np.integer],
    label_count: int,
) -> _Vector:
    """Return the macro-F1 for each offset of `label` in `grid`.

    Sample `i` is predicted as `label` once the offset reaches `thresholds[i]`, and as
    `competing_labels[i]` below that.
    """
    bin_indices = np.searchsorted(grid, thresholds) * label_count + competing_labels
    bin_count = (grid.size + 1) * label_count

    def sum_switched(weights: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Sum `weights` over the samples predicted as `label`, by offset and competing label."""
        histogram = np.bincount(bin_indices, weights, bin_count)
        return histogram.reshape(-1, label_count).cumsum(axis=0, dtype=np.float64)

    def count_predictions(
        competitor_mask: NDArray[np.bool_], label_mask: NDArray[np.bool_]
    ) -> NDArray[np.float64]:
        """Count the masked predictions of each label; shape (grid.size, label_count)."""
        switched_counts = sum_switched(competitor_mask)
        counts = switched_counts[-1] - switched_counts[:-1]
        counts[:, label] = sum_switched(label_mask)[:-1].sum(axis=1)
        return np.asarray(counts)

    all_samples = np.ones(true_labels.size, np.bool_)
    true_positives = count_predictions(competing_labels == true_labels, true_labels == label)
    predicted_counts = count_predictions(all_samples, all_samples)
    support = np.bincount(true_labels, minlength=label_count)
    f1_scores = 2 * true_positives / np.maximum(predicted_counts + support, 1)
    return np.asarray(f1_scores.mean(axis=1))


@kernel
def _compute_log_loss(
    scores: NDArray[np.floating],
    offsets: _Vector,
    factors: _Vector,
    labels: NDArray[np.integer],
    sample_weights: NDArray[np.floating],
) -> tuple[float, _Vector, _Vector]:
    """Return the weighted log loss, and its gradients with respect to `factors` and `offsets`."""
    sample_count, source_count, label_count = scores.shape
    loss = 0.0
    factor_gradient = np.zeros(source_count)
    offset_gradient = np.zeros(label_count)
    logits = np.empty(label_count)
    exponentials = np.empty(label_count)
    for sample in range(sample_count):
        max_logit = -math.inf
        total = 0.0
        for label in range(label_count):
            logits[label] = offsets[label]
            for source in range(source_count):
                logits[label] += factors[source] * scores[sample, source, label]
            max_logit = max(max_logit, logits[label])
        loss += sample_weights[sample] * (max_logit - logits[labels[sample]])
        for label in range(label_count):
            exponentials[label] = math.exp(logits[label] - max_logit)
            total += exponentials[label]
        loss += sample_weights[sample] * math.log(total)
        for label in range(label_count):
            probability = exponentials[label] / total
            residual = sample_weights[sample] * (probability - (label == labels[sample]))
            offset_gradient[label] += residual
            for source in range(source_count):
                factor_gradient[source] += residual * scores[sample, source, label]
    return loss, factor_gradient, offset_gradient


def _minimize_lbfgs(
    objective: Callable[[_Vector], tuple[float, _Vector]], parameters: _Vector
) -> tuple[_Vector, float]:
    """Return the minimizer and minimum of `objective`, by L-BFGS with a backtracking line search.

    `objective` returns a value and its gradient; `parameters` is the starting point.
    """
    value, gradient = objective(parameters)
    history = deque[_CurvaturePair](maxlen=_HISTORY_LENGTH)
    for _ in range(_MAX_ITERATIONS):
        step = _compute_search_direction(gradient, history)
        for _ in range(_MAX_BACKTRACKING_STEPS):
            new_value, new_gradient = objective(parameters + step)
            if new_value <= value + 1e-4 * gradient @ step:  # The Armijo condition.
                break
            step = step / 2
        if not new_value < value:
            break
        gradient_change = new_gradient - gradient
        if step @ gradient_change > 1e-12:
            history.append(_CurvaturePair(step, gradient_change))
        has_converged = value - new_value < 1e-6 * value
        parameters = parameters + step
        value = new_value
        gradient = new_gradient
        if has_converged:
            break
    return parameters, value


def _compute_search_direction(gradient: _Vector, history: deque[_CurvaturePair]) -> _Vector:
    """Return the quasi-Newton direction, by the L-BFGS two-loop recursion."""
    direction = -gradient
    coefficients = []
    for step, gradient_change in reversed(history):
        coefficient = step @ direction / (step @ gradient_change)
        coefficients.append(coefficient)
        direction = direction - coefficient * gradient_change
    # Without a history, this scales the direction by 1 / (1 + ‖gradient‖).
    step, gradient_change = (
        history[-1] if history else (np.ones(1), np.ones(1) + np.linalg.norm(gradient))
    )
    direction = direction * (step @ gradient_change) / (gradient_change @ gradient_change)
    for (step, gradient_change), coefficient in zip(history, reversed(coefficients), strict=True):
        correction = coefficient - gradient_change @ direction / (step @ gradient_change)
        direction = direction + correction * step
    return direction
