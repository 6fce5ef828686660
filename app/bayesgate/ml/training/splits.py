"""Stratified cross-validation splits that keep duplicate inputs in the same fold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.options import TrainOptions
from bayesgate.features.tabular.cells import mix_bits
from bayesgate.ml.training.dataset import Dataset

# Enough held-out predictions for every metric; more would only use memory.
_MAX_PREDICTIONS = 100_000
_MAX_LABEL_SCORES = 4_000_000
_MAX_GROUP_SCORES = 20_000_000
_DEFAULT_TEST_FRACTION = 0.2
_DEFAULT_REPEAT_COUNT = 20


class Split(NamedTuple):
    """The dataset rows that one fit excludes."""

    held_out_rows: NDArray[np.int64]
    scored_rows: NDArray[np.int64]  # The held-out rows whose predictions are kept.


# The split of the final fit, which trains on all samples.
EMPTY_SPLIT = Split(np.zeros(0, np.int64), np.zeros(0, np.int64))


def create_splits(dataset: Dataset, options: TrainOptions, group_count: int) -> list[Split]:
    """Return the k-fold or repeated holdout splits that `options.evaluation` specifies.

    Each prediction stores `group_count` scores for each label, which limits the scored rows.
    """
    evaluation = options.evaluation
    unique_fingerprints, first_indices, unique_indices = np.unique(
        dataset.group_keys[dataset.canonical_order], return_index=True, return_inverse=True
    )
    unique_labels = dataset.labels[dataset.canonical_order[first_indices]]
    unique_count = unique_fingerprints.size

    def compute_shuffled_ranks(shuffle_index: int) -> NDArray[np.int64]:
        """Return each sample's rank after shuffling the unique inputs within each label."""
        salt = mix_bits(np.array([evaluation.seed], np.uint64)) + np.uint64(shuffle_index)
        shuffled_order = np.lexsort((mix_bits(unique_fingerprints ^ salt), unique_labels))
        return np.argsort(shuffled_order)[unique_indices]

    if evaluation.repeats or evaluation.test_fraction:
        test_fraction = evaluation.test_fraction or _DEFAULT_TEST_FRACTION
        test_count = max(1, min(round(test_fraction * unique_count), unique_count - 1))
        held_out_masks = []
        for repeat_index in range(evaluation.repeats or _DEFAULT_REPEAT_COUNT):
            # One shuffle yields several disjoint test sets, which reduces the variance of the mean.
            shuffle_index, rank_offset = divmod(repeat_index, unique_count // test_count)
            ranks = compute_shuffled_ranks(shuffle_index) + rank_offset
            held_out_masks.append(ranks * test_count % unique_count < test_count)
    else:
        fold_count = evaluation.folds or _select_default_fold_count(dataset, options)
        fold_count = min(fold_count, unique_count)
        sample_folds = compute_shuffled_ranks(0) % fold_count
        held_out_masks = [sample_folds == fold for fold in range(fold_count)]

    label_count = len(dataset.label_names)
    max_predictions = min(
        _MAX_PREDICTIONS,
        _MAX_LABEL_SCORES // label_count,
        _MAX_GROUP_SCORES // (label_count * group_count),
    )
    max_scored_rows = max(1, max_predictions // len(held_out_masks))
    # `canonical_order` sorts by fingerprint, so a prefix is an unbiased and reproducible subsample.
    rows_by_split = [dataset.canonical_order[mask] for mask in held_out_masks]
    return [Split(rows, rows[:max_scored_rows]) for rows in rows_by_split]


def get_training_rows(dataset: Dataset, split: Split) -> NDArray[np.int64]:
    """Return the rows that `split` does not hold out, in canonical order."""
    is_training = np.ones(dataset.canonical_order.size, np.bool_)
    is_training[split.held_out_rows] = False
    return dataset.canonical_order[is_training[dataset.canonical_order]]


def _select_default_fold_count(dataset: Dataset, options: TrainOptions) -> int:
    """Return 5, or for `auto` on posts a count that uses the solver's SIMD lanes efficiently."""
    if not options.algorithm_spec.is_refined or not dataset.vocabulary_builder:
        return 5
    # The solver runs eight fits at once. With the final fit, these counts leave few lanes idle.
    label_count = len(dataset.label_names)
    if label_count == 2 or dataset.canonical_order.size * label_count < 10_000:
        return 7
    return 4 if label_count == 3 else 3
