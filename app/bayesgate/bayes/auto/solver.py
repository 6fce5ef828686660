"""Solves eight L2-regularized logistic regressions in parallel, one in each SIMD lane.

The method is dual coordinate descent (Yu, Huang and Lin 2011). A post is a row of terms, and a
term is a row of features: itself and its character n-grams. The design matrix is never expanded,
so a word's n-grams are stored once, however many posts contain the word.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.auto.simd import (
    LANE_COUNT,
    VectorArray,
    add_vectors,
    allocate_vectors,
    broadcast_scalar,
    copy_vector,
    load_vector,
    multiply_vectors,
    store_vector,
)
from bayesgate.bayes.sparse import SparseMatrix
from bayesgate.jit import inline_kernel, kernel, prefetch

# Held-out accuracy has converged once an epoch changes the dual variables by this fraction.
_TOLERANCE = 0.2
_MAX_EPOCHS = 20
_MAX_NEWTON_STEPS = 30
_NEWTON_TOLERANCE = 0.2
_COPY_BLOCK_SIZE = 32


class Problem(NamedTuple):
    """One vector per post. A post's log odds are offset + intercept + scale · Σ weights."""

    targets: VectorArray  # 1 or -1.
    costs: VectorArray  # The weight of the post's loss; 0 holds it out.
    scales: VectorArray
    offsets: VectorArray
    intercept_variance: float = 1.0


class Solution(NamedTuple):
    weights: VectorArray  # (feature_count, LANE_COUNT)
    intercepts: NDArray[np.float32]  # (LANE_COUNT,)


class _DesignMatrix(NamedTuple):
    """The CSR arrays of two factors: posts by terms, and terms by features."""

    post_offsets: NDArray[np.int64]
    term_indices: NDArray[np.int32]
    term_offsets: NDArray[np.int64]
    feature_indices: NDArray[np.int32]  # Padded with `_COPY_BLOCK_SIZE` zeros.


class _SolverState(NamedTuple):
    # Vectors 2i and 2i + 1 are the weight and the prior variance of feature i, so that they share
    # a cache line. The intercept follows as one more weight.
    parameters: VectorArray
    # One vector per post.
    squared_norms: VectorArray
    margins: VectorArray
    duals: VectorArray
    # Scratch space for one post.
    feature_buffer: NDArray[np.uint32]
    occurrence_counts: NDArray[np.int32]  # (feature_count,): all zeros between posts.


def gather_sums(matrix: SparseMatrix, feature_vectors: NDArray[Any]) -> VectorArray:
    """Return `matrix @ feature_vectors`, for a binary matrix; shape (row_count, LANE_COUNT)."""
    sums = allocate_vectors(matrix.row_offsets.size - 1)
    vectors = np.ascontiguousarray(feature_vectors, np.float32)
    _gather_sums(matrix.row_offsets, matrix.feature_indices, vectors, sums)
    return sums


def scatter_sums(matrix: SparseMatrix, row_vectors: NDArray[Any]) -> VectorArray:
    """Return `matrix.T @ row_vectors`, for a binary matrix; shape (feature_count, LANE_COUNT)."""
    sums = allocate_vectors(matrix.feature_count)
    vectors = np.ascontiguousarray(row_vectors, np.float32)
    _scatter_sums(matrix.row_offsets, matrix.feature_indices, vectors, sums)
    return sums


def fit_weights(
    post_terms: SparseMatrix,
    term_features: SparseMatrix,
    problem: Problem,
    variances: NDArray[np.floating],
    post_order: NDArray[np.integer],
) -> Solution:
    """Fit `problem`, with a zero-mean Gaussian prior on each weight.

    `variances` broadcasts to (feature_count, LANE_COUNT). `post_order` lists the posts in an order
    that is independent of their upload order, so that the result is too.
    """
    padding = np.zeros(_COPY_BLOCK_SIZE, np.int32)
    design = _DesignMatrix(
        post_offsets=post_terms.row_offsets,
        term_indices=post_terms.feature_indices,
        term_offsets=term_features.row_offsets,
        feature_indices=np.concatenate([term_features.feature_indices, padding]),
    )
    term_lengths = np.diff(term_features.row_offsets).astype(np.float64)
    max_post_length = int(post_terms.sum_weights(term_lengths[:, None]).max())
    del term_lengths
    parameters = allocate_vectors(2 * (term_features.feature_count + 1))
    parameters[1:-1:2] = variances
    state = _SolverState(
        parameters=parameters,
        squared_norms=allocate_vectors(post_order.size),
        margins=allocate_vectors(post_order.size),
        duals=allocate_vectors(post_order.size),
        feature_buffer=np.empty(max_post_length + _COPY_BLOCK_SIZE, np.uint32),
        occurrence_counts=np.zeros(term_features.feature_count, np.int32),
    )
    rng = np.random.default_rng(0)
    for _ in range(_MAX_EPOCHS):
        relative_change = _run_epoch(design, rng.permutation(post_order), problem, state)
        if relative_change < _TOLERANCE:
            break
    del state  # Frees the per-post vectors before the weights are copied.
    return Solution(weights=parameters[:-2:2].copy(), intercepts=parameters[-2].copy())


@kernel
def _gather_sums(
    row_offsets: NDArray[np.int64],
    feature_indices: NDArray[np.int32],
    feature_vectors: VectorArray,
    sums: VectorArray,
) -> None:
    for row in range(row_offsets.size - 1):
        total = broadcast_scalar(0.0)
        for feature in feature_indices[row_offsets[row] : row_offsets[row + 1]]:
            total = add_vectors(total, load_vector(feature_vectors, feature))
        store_vector(sums, row, total)


@kernel
def _scatter_sums(
    row_offsets: NDArray[np.int64],
    feature_indices: NDArray[np.int32],
    row_vectors: VectorArray,
    sums: VectorArray,
) -> None:
    for row in range(row_offsets.size - 1):
        vector = load_vector(row_vectors, row)
        for feature in feature_indices[row_offsets[row] : row_offsets[row + 1]]:
            store_vector(sums, feature, add_vectors(load_vector(sums, feature), vector))


@inline_kernel
def _expand_features(design: _DesignMatrix, post: int, feature_buffer: NDArray[np.uint32]) -> int:
    """Copy the features of `post` into `feature_buffer`; return their count.

    Copying whole blocks, past a term's end, is faster than a loop with a variable trip count.
    """
    feature_count = 0
    for term in design.term_indices[design.post_offsets[post] : design.post_offsets[post + 1]]:
        start = design.term_offsets[term]
        length = design.term_offsets[term + 1] - start
        for block_start in range(0, length, _COPY_BLOCK_SIZE):
            for offset in range(block_start, block_start + _COPY_BLOCK_SIZE, LANE_COUNT):
                copy_vector(
                    design.feature_indices, start + offset, feature_buffer, feature_count + offset
                )
        feature_count += length
    return feature_count


@inline_kernel
def _compute_squared_norm(
    features: NDArray[np.uint32], occurrence_counts: NDArray[np.int32], parameters: VectorArray
) -> Any:
    """Return the vector Σ variance · count² over `features`, which can contain repeats."""
    total = broadcast_scalar(0.0)
    for feature in features:
        increment = broadcast_scalar(2 * occurrence_counts[feature] + 1)  # (n + 1)² − n²
        variance = load_vector(parameters, 2 * feature + 1)
        total = add_vectors(total, multiply_vectors(increment, variance))
        occurrence_counts[feature] += 1
    for feature in features:
        occurrence_counts[feature] = 0
    return total


@kernel
def _run_epoch(
    design: _DesignMatrix, post_order: NDArray[np.integer], problem: Problem, state: _SolverState
) -> float:
    """Update each post's dual variables once; return their L1 change relative to their sum."""
    post_offsets, term_indices, term_offsets, _ = design
    targets, costs, scales, offsets, _ = problem
    parameters, squared_norms, margins, duals, feature_buffer, occurrence_counts = state
    intercept_variance = broadcast_scalar(np.float32(problem.intercept_variance))
    intercept_index = len(parameters) - 2
    lane_buffer = np.zeros((1, LANE_COUNT), np.float32)  # Gives scalar access to a vector's lanes.
    dual_change_sum = 0.0
    dual_sum = 1e-9
    for position, post in enumerate(post_order):
        if position + 3 < post_order.size:  # The hardware cannot prefetch a random order.
            prefetch(post_offsets, post_order[position + 3])
            prefetch(term_indices, post_offsets[post_order[position + 2]])
            prefetch(term_indices, post_offsets[post_order[position + 2] + 1] - 1)
            next_post = post_order[position + 1]
            for term in term_indices[post_offsets[next_post] : post_offsets[next_post + 1]]:
                prefetch(term_offsets, term)
            for vectors in (targets, costs, scales, offsets, squared_norms, margins, duals):
                prefetch(vectors, next_post * LANE_COUNT)

        features = feature_buffer[: _expand_features(design, post, feature_buffer)]
        weight_sum = broadcast_scalar(0.0)
        for feature in features:
            weight_sum = add_vectors(weight_sum, load_vector(parameters, 2 * feature))
        scale = load_vector(scales, post)
        if not squared_norms[post, 0]:  # Computed in the first epoch.
            squared_norm = _compute_squared_norm(features, occurrence_counts, parameters)
            squared_norm = multiply_vectors(squared_norm, multiply_vectors(scale, scale))
            intercept_norm = add_vectors(intercept_variance, broadcast_scalar(1e-9))
            store_vector(squared_norms, post, add_vectors(squared_norm, intercept_norm))
        intercept = load_vector(parameters, intercept_index)
        store_vector(lane_buffer, 0, add_vectors(multiply_vectors(weight_sum, scale), intercept))

        for lane in range(LANE_COUNT):
            dual_change = 0.0
            if costs[post, lane]:
                margins[post, lane], dual = _solve_dual(
                    targets[post, lane] * (lane_buffer[0, lane] + offsets[post, lane]),
                    margins[post, lane],
                    duals[post, lane],
                    squared_norms[post, lane],
                    costs[post, lane],
                )
                dual_change = dual - duals[post, lane]
                duals[post, lane] = dual
                dual_change_sum += abs(dual_change)
                dual_sum += dual
            lane_buffer[0, lane] = targets[post, lane] * dual_change

        signed_change = load_vector(lane_buffer, 0)
        intercept_update = multiply_vectors(signed_change, intercept_variance)
        store_vector(parameters, intercept_index, add_vectors(intercept, intercept_update))
        scaled_change = multiply_vectors(signed_change, scale)
        for feature in features:
            update = multiply_vectors(scaled_change, load_vector(parameters, 2 * feature + 1))
            weight = load_vector(parameters, 2 * feature)
            store_vector(parameters, 2 * feature, add_vectors(weight, update))
    return dual_change_sum / dual_sum


@inline_kernel
def _solve_dual(
    current_margin: float, initial_margin: float, dual: float, squared_norm: float, cost: float
) -> tuple[float, float]:
    """Solve one post's subproblem by Newton's method, starting from `initial_margin`.

    Return the margin m and the new dual d = cost · σ(−m), which satisfy
    m = current_margin + squared_norm · (d − dual).
    """
    base_margin = current_margin - squared_norm * dual  # Without this post's contribution.
    # Newton's method converges on one side of the sigmoid's inflection point: that of the root.
    root_sign = 1.0 if base_margin + 0.5 * squared_norm * cost > 0 else -1.0
    margin = initial_margin
    for _ in range(_MAX_NEWTON_STEPS):
        margin = root_sign * max(root_sign * margin, 0.0)
        error_probability = 1.0 / (1.0 + math.exp(margin))
        slope = cost * error_probability * (1.0 - error_probability)
        residual = base_margin + squared_norm * cost * error_probability - margin
        step = residual / (1.0 + squared_norm * slope)
        margin += step
        if abs(step) < _NEWTON_TOLERANCE:
            break
    return margin, cost * error_probability - slope * step
