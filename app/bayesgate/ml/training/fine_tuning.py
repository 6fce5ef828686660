"""Fine-tuning on corrections, which the scores of a base model would otherwise outweigh."""

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.auto import reweighting
from bayesgate.bayes.auto.length_normalization import compute_length_scale, normalize_sums
from bayesgate.bayes.posterior import compute_softmax
from bayesgate.ml.scoring import TextSource
from bayesgate.ml.training.dataset import Dataset
from bayesgate.ml.training.stacking import StackingResult
from bayesgate.ml.training.text import TermStatistics, split_binary_log_odds

_RARITY_EXPONENT = 3
_FOLD_COUNT = 3
# The loss weight (inverse regularization strength) decays with the number of corrections, since
# many would overfit and the main fit learns from them too. Without a main fit it has a minimum.
_MAX_LOSS_WEIGHT = 100.0
_LOSS_WEIGHT_DECAY_SAMPLES = 100
_MIN_LOSS_WEIGHT_WITHOUT_MAIN_FIT = 30.0


def fine_tune_on_corrections(
    dataset: Dataset, source: TextSource, statistics: TermStatistics, stacking: StackingResult
) -> None:
    """Fit updates to the weights of the corrections' terms, with larger updates for rare terms.

    `source.weights` and `stacking.held_out_scores` are modified in place.
    """
    correction_rows = dataset.canonical_order[~dataset.evaluation_mask[dataset.canonical_order]]
    stacking_weights = stacking.weights
    if not (correction_rows.size and dataset.base_scores and stacking_weights.label_mapping.any()):
        return
    weights = source.weights
    label_count = len(dataset.label_names)
    correction_terms = statistics.document_terms.select_rows(correction_rows)
    weight_sums = correction_terms.sum_weights(weights)
    base_scores = dataset.base_scores.scores[correction_rows] @ stacking_weights.label_mapping
    scores = normalize_sums(weight_sums) + base_scores + stacking_weights.bias
    probabilities = compute_softmax(scores).clip(1e-9, 1 - 1e-9)
    fitted_labels = np.array([1]) if label_count == 2 else np.arange(label_count)

    term_indices = np.unique(correction_terms.feature_indices)
    correction_terms = correction_terms.select_features(term_indices)
    prior_variances = _compute_rarity(dataset, source, statistics, term_indices) ** _RARITY_EXPONENT
    sample_weights = dataset.sample_weights[correction_rows]
    total_weight = float(sample_weights.sum())
    loss_weight = _MAX_LOSS_WEIGHT / (1 + total_weight / _LOSS_WEIGHT_DECAY_SAMPLES) ** 2
    if np.unique(stacking_weights.fallback_label_indices).size < 2:
        loss_weight = max(loss_weight, _MIN_LOSS_WEIGHT_WITHOUT_MAIN_FIT)

    def fit_update_table(subset: NDArray[np.int64]) -> NDArray[np.floating]:
        """Return updates, shaped like `weights`, fitted on `correction_rows[subset]`."""
        updates = reweighting.compute_weight_updates(
            correction_terms.select_rows(subset),
            compute_length_scale(weight_sums[subset, -1]),
            np.log(probabilities[subset] / (1 - probabilities[subset]))[:, fitted_labels],
            dataset.labels[correction_rows[subset], None] == fitted_labels,
            prior_variances,
            loss_weight * sample_weights[subset],
        )
        update_table = np.zeros_like(weights)
        update_table[term_indices, :-1] = (
            split_binary_log_odds(updates) if label_count == 2 else updates / 2
        )
        update_table[:, -1] = weights[:, -1]
        return update_table

    def update_held_out_scores(mask: NDArray[np.bool_], update_table: NDArray[np.floating]) -> None:
        """Add the effect of `update_table` to the held-out predictions selected by `mask`."""
        sums = statistics.document_terms.sum_weights(update_table, stacking.sample_rows[mask])
        stacking.held_out_scores[mask] += normalize_sums(sums)

    # Threshold selection may use corrections, so they are scored by cross-validated updates.
    is_evaluated = dataset.evaluation_mask[stacking.sample_rows]
    sample_folds = dataset.group_keys % np.uint64(_FOLD_COUNT)
    correction_folds = sample_folds[correction_rows]
    for fold in np.unique(correction_folds):
        training_subset = np.flatnonzero(correction_folds != fold)
        if training_subset.size:
            is_in_fold = sample_folds[stacking.sample_rows] == fold
            update_held_out_scores(~is_evaluated & is_in_fold, fit_update_table(training_subset))
    final_updates = fit_update_table(np.arange(correction_rows.size))
    update_held_out_scores(is_evaluated, final_updates)
    weights[:, :-1] += final_updates[:, :-1]


def _compute_rarity(
    dataset: Dataset,
    source: TextSource,
    statistics: TermStatistics,
    term_indices: NDArray[np.integer],
) -> NDArray[np.float64]:
    """Return a normalized inverse document frequency in [0, 1] for each of `term_indices`.

    A few samples cannot identify common words, so a term's frequency rank in the base model's
    vocabulary is an upper bound.
    """
    frequencies = _estimate_background_frequencies(dataset, statistics)[term_indices]
    rarity = 1 - np.log(frequencies) / np.log(dataset.occurrence_counts.sum() + 100)
    assert dataset.base_candidate
    for base_source in dataset.base_candidate.classifier.effective_sources:
        if isinstance(base_source, TextSource):
            base_keys = base_source.vocabulary.keys
            _, shared_indices, base_ranks = np.intersect1d(
                source.vocabulary.keys[term_indices], base_keys, return_indices=True
            )
            base_rarity = np.log(base_ranks + 2) / np.log(base_keys.size + 2)
            rarity[shared_indices] = np.minimum(rarity[shared_indices], base_rarity)
    return np.asarray(rarity)


def _estimate_background_frequencies(
    dataset: Dataset, statistics: TermStatistics
) -> NDArray[np.float64]:
    """Return each term's document frequency, limited by its rate outside its most frequent label.

    The terms of a spam campaign are frequent in one label only, and should count as rare. The limit
    applies only if the main fit omits a label.
    """
    label_count = len(dataset.label_names)
    if np.unique(dataset.fallback_label_indices).size == label_count:
        return statistics.document_frequencies
    term_counts = statistics.document_terms.count_by_label(
        dataset.canonical_order, dataset.labels, dataset.occurrence_counts, label_count
    )
    label_weights = np.bincount(dataset.labels, dataset.occurrence_counts, label_count)
    total_weight = label_weights.sum()
    background_counts = term_counts.sum(axis=1) - term_counts.max(axis=1)
    background_weights = (total_weight - label_weights)[term_counts.argmax(axis=1)]
    background_rates = (background_counts + 2) / (background_weights + 2)
    return np.asarray(np.minimum(statistics.document_frequencies, background_rates * total_weight))
