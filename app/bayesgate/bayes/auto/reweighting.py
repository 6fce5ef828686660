"""Fits `auto` to posts: logistic regression with a prior from Naive Bayes counts.

    log odds = intercept + length_scale(feature count) · Σ weight,    weight ~ prior(counts)

Naive Bayes sums log-count ratios as if features were independent, and so counts correlated
evidence repeatedly. Here the counts only set each weight's prior, and a one-vs-rest fit determines
the weight.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.auto import solver
from bayesgate.bayes.auto.length_normalization import compute_length_scale, compute_window_excesses
from bayesgate.bayes.auto.simd import LANE_COUNT, VectorArray
from bayesgate.bayes.auto.weight_prior import Hyperparameters, compute_weight_prior
from bayesgate.bayes.sparse import IMPLICIT_ONES, SparseMatrix

_CLASS_WEIGHT_EXPONENT = 0.7  # 0 weights all posts equally; 1 weights both classes equally.
_INTERCEPT_NEWTON_STEPS = 3


class TrainingMatrices(NamedTuple):
    """The inputs that all tasks of one training run share."""

    post_terms: SparseMatrix  # (post_count, term_count)
    term_features: SparseMatrix  # (term_count, feature_count): a term is its own first feature.
    term_widths: NDArray[np.uint8]  # The text width of each entry of `post_terms`.
    variance_scales: NDArray[np.float32]  # (feature_count,): factors on the prior variances.
    min_counts: NDArray[np.number]  # (feature_count,): a feature with a lower count is unused.
    feature_lengths: NDArray[Any]  # (feature_count,): contributions to a post's feature count.
    max_weights: NDArray[np.floating]  # (feature_count,): bounds on the absolute weights.
    post_order: NDArray[np.integer]  # (post_count,): independent of the order of upload.


class BinaryTask(NamedTuple):
    """A one-vs-rest classification problem."""

    is_positive: NDArray[np.bool_]  # (post_count,)
    sample_weights: NDArray[np.floating]  # (post_count,): 0 holds a post out.
    scored_posts: NDArray[np.integer]  # (scored_count,): the indices of the posts to score.
    # (post_count,): another model's log odds. The fit adds to them, and its result excludes them.
    offsets: NDArray[np.floating] | None = None


class BinaryFit(NamedTuple):
    """The result of a `BinaryTask`. The intercept and scores assume equal class priors."""

    weights: NDArray[np.floating]  # (feature_count,)
    intercept: float
    scores: NDArray[np.floating]  # (scored_count,): log odds.
    window_excesses: NDArray[np.float64]  # (2, scored_count): for the negative and positive class.


def fit_tasks(
    matrices: TrainingMatrices, tasks: Iterable[BinaryTask], hyperparameters: Hyperparameters
) -> Iterator[BinaryFit]:
    """Yield the fit of each of `tasks`, solving `LANE_COUNT` of them at a time."""
    for task_batch in batched(tasks, LANE_COUNT, strict=False):
        yield from _fit_task_batch(matrices, task_batch, hyperparameters)


def _fit_task_batch(
    matrices: TrainingMatrices, tasks: Sequence[BinaryTask], hyperparameters: Hyperparameters
) -> Iterator[BinaryFit]:
    """Fit up to `LANE_COUNT` tasks, one in each SIMD lane.

    Intermediate arrays are deleted early: at a million posts, each takes tens of megabytes.
    """
    post_terms = matrices.post_terms
    term_features = matrices.term_features
    is_positive = _stack_lanes([task.is_positive for task in tasks]) > 0
    sample_weights = _stack_lanes([task.sample_weights for task in tasks])
    prior_means, prior_variances, term_lengths = _compute_priors(
        matrices, is_positive, sample_weights, len(tasks), hyperparameters
    )

    is_training = sample_weights > 0
    positive_rate = ((is_training & is_positive).sum(axis=0) + 0.5) / (is_training.sum(axis=0) + 1)
    positive_weight = (0.5 / positive_rate) ** _CLASS_WEIGHT_EXPONENT
    negative_weight = (0.5 / (1 - positive_rate)) ** _CLASS_WEIGHT_EXPONENT
    costs = (
        hyperparameters.cost
        * sample_weights
        * np.where(is_positive, positive_weight, negative_weight)
    ).astype(np.float32)
    targets = np.where(is_positive, np.float32(1), np.float32(-1))
    del sample_weights, is_training, is_positive

    length_scales = compute_length_scale(solver.gather_sums(post_terms, term_lengths))
    prior_scores = (
        solver.gather_sums(post_terms, solver.gather_sums(term_features, prior_means))
        * length_scales
    )
    problem = solver.Problem(targets, costs, length_scales, _add_offsets(prior_scores, tasks))
    solution = solver.fit_weights(
        post_terms, term_features, problem, prior_variances, matrices.post_order
    )
    max_weights = matrices.max_weights[:, None]
    weights = (prior_means + solution.weights).clip(-max_weights, max_weights)
    intercepts = solution.intercepts
    del problem, prior_scores, prior_means, prior_variances, solution

    term_weights = solver.gather_sums(term_features, weights)
    post_scores = solver.gather_sums(post_terms, term_weights) * length_scales
    training_log_odds = np.log(
        positive_rate * positive_weight / ((1 - positive_rate) * negative_weight)
    )
    total_scores = _add_offsets(post_scores, tasks)
    intercepts = _refit_intercepts(intercepts, total_scores, targets, costs) - training_log_odds
    for lane, task in enumerate(tasks):
        lane_weights = term_weights[:, lane]
        weight_table = np.stack([-lane_weights, lane_weights, term_lengths[:, lane]], axis=1)
        yield BinaryFit(
            weights=weights[:, lane].copy(),
            intercept=float(intercepts[lane]),
            scores=post_scores[task.scored_posts, lane] + intercepts[lane],
            window_excesses=compute_window_excesses(
                post_terms.row_offsets,
                post_terms.feature_indices,
                matrices.term_widths,
                task.scored_posts,
                weight_table,
            ),
        )


def _compute_priors(
    matrices: TrainingMatrices,
    is_positive: NDArray[np.bool_],
    sample_weights: VectorArray,
    task_count: int,
    hyperparameters: Hyperparameters,
) -> tuple[VectorArray, VectorArray, VectorArray]:
    """Return each feature's prior mean and variance, and each term's count of used features.

    `is_positive` and `sample_weights` have shape (post_count, LANE_COUNT).
    """
    positive_counts = _count_features(matrices, sample_weights * is_positive)
    negative_counts = _count_features(matrices, sample_weights * ~is_positive)
    is_used = positive_counts + negative_counts >= matrices.min_counts
    priors = [
        compute_weight_prior(
            positive_counts[lane],
            negative_counts[lane],
            matrices.variance_scales * is_used[lane],
            len(sample_weights),
            hyperparameters,
        )
        for lane in range(task_count)
    ]
    means = _stack_lanes([prior.means for prior in priors])
    variances = _stack_lanes([prior.variances for prior in priors])
    feature_lengths = (is_used * matrices.feature_lengths).T
    return means, variances, solver.gather_sums(matrices.term_features, feature_lengths)


def _count_features(matrices: TrainingMatrices, sample_weights: VectorArray) -> NDArray[np.float32]:
    """Return the weighted count of each feature; shape (LANE_COUNT, feature_count)."""
    term_counts = solver.scatter_sums(matrices.post_terms, sample_weights)
    return solver.scatter_sums(matrices.term_features, term_counts).T.copy()


def compute_weight_updates(
    post_terms: SparseMatrix,
    length_scales: NDArray[np.floating],
    log_odds: NDArray[np.floating],
    is_positive: NDArray[np.bool_],
    variances: NDArray[np.floating],
    costs: NDArray[np.floating],
) -> NDArray[np.float32]:
    """Return the regularized weight changes that fit a trained model to a few more posts.

    Only the weights of these posts' terms change; the intercept is fixed. `length_scales` and
    `costs` have shape (post_count,), `log_odds` and `is_positive` (post_count, label_count),
    `variances` (term_count,), and the result (term_count, label_count).
    """
    term_count = post_terms.feature_count
    offsets = np.arange(term_count + 1)
    identity = SparseMatrix(offsets, offsets[:-1].astype(np.int32), IMPLICIT_ONES, term_count)
    post_order = np.arange(length_scales.size)
    updates = []
    for first_label in range(0, is_positive.shape[1], LANE_COUNT):
        labels = slice(first_label, first_label + LANE_COUNT)
        targets = np.where(is_positive.T[labels], 1, -1)
        problem = solver.Problem(
            targets=_stack_lanes(targets),
            costs=_stack_lanes(np.abs(targets) * costs),
            scales=_stack_lanes([length_scales] * LANE_COUNT),
            offsets=_stack_lanes(log_odds.T[labels]),
            intercept_variance=0.0,
        )
        solution = solver.fit_weights(post_terms, identity, problem, variances[:, None], post_order)
        updates.append(solution.weights[:, : len(targets)])
    return np.hstack(updates)


def _add_offsets(scores: VectorArray, tasks: Sequence[BinaryTask]) -> VectorArray:
    """Return `scores` plus each task's offsets. Either all of `tasks` have offsets, or none."""
    offsets = [task.offsets for task in tasks if task.offsets is not None]
    return scores + _stack_lanes(offsets) if offsets else scores


def _stack_lanes(columns: Sequence[NDArray[Any]] | NDArray[Any]) -> VectorArray:
    """Return an array with one of `columns` in each lane, and zeros in the remaining lanes."""
    vectors = np.zeros((len(columns[0]), LANE_COUNT), np.float32)
    vectors[:, : len(columns)] = np.transpose(columns)
    return vectors


def _refit_intercepts(
    intercepts: NDArray[np.float32], scores: VectorArray, targets: VectorArray, costs: VectorArray
) -> NDArray[np.float32]:
    """Return the optimal intercepts for fixed `scores`, by Newton's method; shape (LANE_COUNT,).

    The solver's intercepts are biased towards the posts that it visited last.
    """
    for _ in range(_INTERCEPT_NEWTON_STEPS):
        error_probabilities = 0.5 - 0.5 * np.tanh(0.5 * targets * (scores + intercepts))
        gradient = (costs * targets * error_probabilities).sum(axis=0, dtype=np.float64)
        curvature = (costs * error_probabilities * (1 - error_probabilities)).sum(
            axis=0, dtype=np.float64
        )
        step = (gradient - intercepts) / (curvature + 1)  # Includes the standard normal prior.
        intercepts = (intercepts + step.clip(-1, 1)).astype(np.float32)
    return intercepts
