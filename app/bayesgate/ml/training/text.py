"""Fitting of the term weights for posts."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes import discrete
from bayesgate.bayes.auto import reweighting, weight_prior
from bayesgate.bayes.auto.length_normalization import compute_length_scale
from bayesgate.bayes.sparse import IMPLICIT_ONES, SparseMatrix
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.reports import TopFeature
from bayesgate.features.tokenizer.term_extraction import (
    BIGRAM,
    CHAR_NGRAM,
    CJK_NGRAM,
    GROUP,
    LOGOGRAM,
    PINYIN_NGRAM,
    TERM_WIDTHS,
)
from bayesgate.features.vocabulary import MIN_WORDS_FOR_RATIO, Vocabulary
from bayesgate.features.vocabulary_builder import VocabularyBuilder
from bayesgate.ml.scoring import MAX_TEXT_LENGTH, TextSource
from bayesgate.ml.training.base_model import BASE_OFFSET_FACTOR, compute_anchored_log_odds
from bayesgate.ml.training.dataset import Dataset
from bayesgate.ml.training.source_fit import SourceFit, select_top_indices
from bayesgate.ml.training.splits import EMPTY_SPLIT, Split, get_training_rows

# These limits keep a loaded model, including its held-out predictions, under 128 MB.
_MAX_TABLE_BYTES = 100_000_000
_INDEX_BYTES_PER_ROW = 72
_MAX_FEATURES = 1_000_000

# Factors on the prior variance, by term kind. A word's character n-grams are highly correlated.
_VARIANCE_SCALES = {CHAR_NGRAM: 0.25, BIGRAM: 0.7, PINYIN_NGRAM: 1.5}
# From this sample count, an n-gram that occurs once increases only the model size.
_MIN_SAMPLES_TO_PRUNE_SINGLETONS = 3000
# The identity term has the length of a long word, so length normalization bounds its log odds.
_IDENTITY_TERM_LENGTH = 60
MAX_IDENTITY_TERM_LOG_ODDS = 1.0
WINDOW_EXCESS_WEIGHT = 0.5  # The fraction of the window excess that is added to the log odds.
_LOG_ODDS_PER_COLUMN_UNIT = 2  # Each label's weight column stores half of its log odds.


class TermStatistics(NamedTuple):
    """Statistics of the training posts. Term indices are rows of the fitted weight table."""

    document_terms: SparseMatrix  # (sample_count, term_count)
    document_frequencies: NDArray[np.float64]  # (term_count,)
    text_lengths: NDArray[np.uint8]  # (sample_count,): see `RawScores`.
    in_vocabulary_ratios: NDArray[np.float64]  # (sample_count,): NaN if a post has too few words.


class _FittedWeights(NamedTuple):
    """The final weights, with the out-of-fold results."""

    weights: NDArray[np.floating]  # See `TextSource.weights`.
    bias: NDArray[np.float64]  # (label_count,)
    held_out_scores: NDArray[np.float64]  # (prediction_count, label_count)
    window_excess: NDArray[np.float64]  # (prediction_count, label_count)


def fit_text_sources(
    dataset: Dataset,
    problems: Sequence[Dataset],
    builder: VocabularyBuilder,
    splits: Sequence[Split],
    options: TrainOptions,
    report_progress: Callable[[float], None],
) -> tuple[list[SourceFit], TermStatistics]:
    """Prune the vocabulary, and fit the term weights on each split and then on all samples.

    There is one fit for each of `problems`, which differ from `dataset` only in their labels.
    """
    label_count = len(dataset.label_names)
    is_refined = options.algorithm_spec.is_refined
    post_terms = SparseMatrix(*builder.pop_posts(), IMPLICIT_ONES, builder.keys.size)
    frequencies = sum_weights_by_feature(post_terms, dataset.occurrence_counts)
    text_lengths, in_vocabulary_ratios = _compute_post_statistics(post_terms, builder.kinds)

    bytes_per_row = _INDEX_BYTES_PER_ROW + (label_count + 1) * (4 if is_refined else 8)
    max_features = _MAX_TABLE_BYTES // bytes_per_row
    max_terms = max_features
    if is_refined:
        max_features = min(max_features, _MAX_FEATURES)
        max_terms = max_features * 2 // 3  # The remainder is for character n-grams.
        frequencies *= frequencies >= _get_min_counts(builder.kinds, dataset.labels.size)
    term_indices = select_most_frequent(frequencies, builder.keys, max_terms)
    post_terms = post_terms.select_features(term_indices)
    frequencies = frequencies[term_indices]
    term_indices = builder.prune_terms(term_indices)

    if is_refined:
        matrices, feature_keys = build_training_problem(
            dataset, builder, post_terms, term_indices, frequencies, max_features
        )
        all_fitted = _fit_auto_weights(problems, matrices, splits, options, report_progress)
        column_unit = 1 if _has_reference_label(problems[0]) else _LOG_ODDS_PER_COLUMN_UNIT
        window_factor = WINDOW_EXCESS_WEIGHT * column_unit
    else:
        feature_keys = builder.keys
        all_fitted = [
            _fit_classic_weights(problem, post_terms, splits, options, report_progress)
            for problem in problems
        ]
        window_factor = 0.0

    vocabulary = build_vocabulary(builder, term_indices, feature_keys)
    group_indices = np.zeros(feature_keys.size, np.int32)

    def build_source_fit(fitted: _FittedWeights) -> SourceFit:
        window_factors = np.full(fitted.bias.size, window_factor)
        term_weights = fitted.weights[: term_indices.size, : fitted.bias.size]
        return SourceFit(
            source=TextSource(vocabulary, fitted.weights, window_factors),
            group_indices=group_indices,
            bias=fitted.bias[None],
            held_out_scores=fitted.held_out_scores[:, None],
            window_excess=fitted.window_excess * window_factors,
            top_features=_select_top_words(builder, term_indices, term_weights, frequencies),
            warnings=[],
        )

    statistics = TermStatistics(post_terms, frequencies, text_lengths, in_vocabulary_ratios)
    return list(map(build_source_fit, all_fitted)), statistics


def sum_weights_by_feature(
    matrix: SparseMatrix, row_weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return, for each feature of `matrix`, the total weight of the rows that contain it."""
    rows = np.arange(row_weights.size)
    return matrix.count_by_label(rows, np.zeros_like(rows), row_weights, 1)[:, 0]


def select_most_frequent(
    frequencies: NDArray[np.float64], keys: NDArray[np.uint64], max_count: int
) -> NDArray[np.int64]:
    """Return the indices of up to `max_count` nonzero `frequencies`, in descending order.

    That order improves cache locality. `keys` break ties, so the input order has no effect.
    """
    indices = np.flatnonzero(frequencies)
    if indices.size > max_count:
        min_frequency = np.partition(frequencies[indices], -max_count)[-max_count]
        indices = indices[frequencies[indices] >= min_frequency]
    inverted_frequencies = (2**24 - frequencies[indices].clip(max=2**24)).astype(np.uint64)
    sort_keys = inverted_frequencies << np.uint64(40) | keys[indices] >> np.uint64(24)
    return indices[np.argsort(sort_keys)[:max_count]]


def build_vocabulary(
    builder: VocabularyBuilder, term_indices: NDArray[np.int64], feature_keys: NDArray[np.uint64]
) -> Vocabulary:
    """Return the vocabulary of `feature_keys`, with the aliases of the retained terms."""
    alias_keys, alias_rows = builder.build_aliases(term_indices)
    return Vocabulary(
        builder.packed_tables,
        builder.term_mode,
        feature_keys,
        alias_keys,
        alias_rows,
        builder.neutral_keys,
        builder.neutral_values,
    )


def build_training_problem(
    dataset: Dataset,
    builder: VocabularyBuilder,
    post_terms: SparseMatrix,
    term_indices: NDArray[np.int64],
    term_frequencies: NDArray[np.float64],
    max_features: int,
) -> tuple[reweighting.TrainingMatrices, NDArray[np.uint64]]:
    """Return the solver's input, and the key of each feature.

    The features are the terms at `term_indices`, then their most frequent character n-grams.
    """
    term_count = term_indices.size
    sample_count = dataset.labels.size
    row_offsets, feature_indices, ngram_keys = builder.build_term_features(term_indices)
    term_features = SparseMatrix(
        row_offsets, feature_indices, IMPLICIT_ONES, term_count + ngram_keys.size
    )
    ngram_frequencies = sum_weights_by_feature(term_features, term_frequencies)[term_count:]
    ngram_frequencies *= ngram_frequencies >= _get_min_counts(np.array(CHAR_NGRAM), sample_count)
    ngram_indices = select_most_frequent(ngram_frequencies, ngram_keys, max_features - term_count)
    retained_features = np.concatenate([np.arange(term_count), term_count + ngram_indices])

    ngram_kinds = np.full(ngram_indices.size, CHAR_NGRAM, np.uint8)
    kinds = np.concatenate([builder.kinds[term_indices], ngram_kinds])
    scale_by_kind = [_VARIANCE_SCALES.get(kind, 1) for kind in range(CHAR_NGRAM + 1)]
    is_identity_term = kinds == GROUP
    max_identity_weight = MAX_IDENTITY_TERM_LOG_ODDS / compute_length_scale(_IDENTITY_TERM_LENGTH)
    matrices = reweighting.TrainingMatrices(
        post_terms=post_terms,
        term_features=term_features.select_features(retained_features),
        term_widths=TERM_WIDTHS[kinds][post_terms.feature_indices],
        variance_scales=np.array(scale_by_kind, np.float32)[kinds],
        min_counts=_get_min_counts(kinds, sample_count) * np.float32(dataset.sample_weights.min()),
        feature_lengths=np.where(is_identity_term, _IDENTITY_TERM_LENGTH, 1).astype(np.float32),
        max_weights=np.where(is_identity_term, max_identity_weight, np.inf).astype(np.float32),
        post_order=dataset.canonical_order,
    )
    return matrices, np.concatenate([builder.keys[term_indices], ngram_keys[ngram_indices]])


def build_serving_table(
    matrices: reweighting.TrainingMatrices, feature_weights: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return the weight table, of shape (feature_count, label_count + 1), for a `TextSource`.

    A term's row includes its character n-grams, so scoring a known word needs one lookup.
    """
    table = np.column_stack([feature_weights, matrices.feature_lengths])
    table[: matrices.post_terms.feature_count] = matrices.term_features.sum_weights(table)
    return table


def split_binary_log_odds(log_odds: NDArray[np.floating]) -> NDArray[np.floating]:
    """Convert log odds of shape (row_count, 1) to symmetric scores of shape (row_count, 2)."""
    return np.hstack([-log_odds / 2, log_odds / 2])


def _compute_post_statistics(
    post_terms: SparseMatrix, kinds: NDArray[np.uint8]
) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    """Return each post's length, and the fraction of its words that occur in another post."""
    post_count = post_terms.row_offsets.size - 1
    is_word = kinds <= LOGOGRAM
    is_shared = sum_weights_by_feature(post_terms, np.ones(post_count)) > 1
    term_values = np.column_stack([TERM_WIDTHS[kinds], is_word, is_word & is_shared])
    lengths, word_counts, shared_counts = post_terms.sum_weights(term_values.astype(np.float32)).T
    shared_ratios = shared_counts / np.maximum(word_counts, 1)
    in_vocabulary_ratios = np.where(word_counts >= MIN_WORDS_FOR_RATIO, shared_ratios, np.nan)
    return lengths.clip(max=MAX_TEXT_LENGTH).astype(np.uint8), in_vocabulary_ratios


def _get_min_counts(kinds: NDArray[np.uint8], sample_count: int) -> NDArray[np.float32]:
    """Return the minimum document frequency for a feature of each of `kinds`."""
    is_ngram = np.isin(kinds, (BIGRAM, CJK_NGRAM, PINYIN_NGRAM, CHAR_NGRAM))
    prunes_singletons = sample_count >= _MIN_SAMPLES_TO_PRUNE_SINGLETONS
    return np.where(is_ngram & prunes_singletons, np.float32(2), np.float32(1))


def _fit_classic_weights(
    dataset: Dataset,
    post_terms: SparseMatrix,
    splits: Sequence[Split],
    options: TrainOptions,
    report_progress: Callable[[float], None],
) -> _FittedWeights:
    """Fit a classic algorithm on each split and on all samples."""
    label_count = len(dataset.label_names)
    alpha = 1.0 if options.alpha is None else options.alpha

    def fit_split(split: Split) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the weights and the bias for the training rows of `split`."""
        training_rows = get_training_rows(dataset, split)
        counts = post_terms.count_by_label(
            training_rows, dataset.labels, dataset.fit_weights, label_count
        )
        is_observed = counts @ np.ones(label_count) > 0
        if options.algorithm_spec.numeric_mode == "bits":
            label_counts = dataset.sum_weights_by_label(training_rows)
            return discrete.compute_bernoulli_weights(counts, alpha, is_observed, label_counts)
        compute_weights = discrete.WEIGHT_FUNCTIONS.get(
            options.algorithm, discrete.compute_multinomial_weights
        )
        return compute_weights(counts, alpha, is_observed), np.zeros(label_count)

    scores_by_split = []
    for split_index, split in enumerate(splits):
        weights, bias = fit_split(split)
        scores_by_split.append(post_terms.sum_weights(weights, split.scored_rows) + bias)
        report_progress(split_index / len(splits))
    weights, bias = fit_split(EMPTY_SPLIT)
    held_out_scores = np.concatenate(scores_by_split)
    return _FittedWeights(weights, bias, held_out_scores, np.zeros_like(held_out_scores))


def _has_reference_label(dataset: Dataset) -> bool:
    """Return whether the majority label has no weights, and each other column is its log odds.

    The starters' table has this form, so evidence for one of their labels never affects another.
    """
    return dataset.anchored_base is not None and len(dataset.label_names) > 2


def _fit_auto_weights(
    problems: Sequence[Dataset],
    matrices: reweighting.TrainingMatrices,
    splits: Sequence[Split],
    options: TrainOptions,
    report_progress: Callable[[float], None],
) -> list[_FittedWeights]:
    """Fit `auto` one-vs-rest on each split and on all samples.

    The tasks of all `problems` are one stream, so that they fill the solver's SIMD lanes.
    """
    task_count = sum(len(_list_fitted_labels(problem)) for problem in problems) * (len(splits) + 1)

    def generate_all_tasks() -> Iterator[reweighting.BinaryTask]:
        tasks = chain.from_iterable(_generate_tasks(problem, splits) for problem in problems)
        for task_index, task in enumerate(tasks):
            report_progress(task_index / task_count)
            yield task

    if options.alpha is None:
        hyperparameters = weight_prior.Hyperparameters()
    else:
        hyperparameters = weight_prior.Hyperparameters(options.alpha)
    binary_fits = reweighting.fit_tasks(matrices, generate_all_tasks(), hyperparameters)
    return [_collect_fits(problem, matrices, splits, binary_fits) for problem in problems]


def _list_fitted_labels(dataset: Dataset) -> list[int]:
    """Return the indices of the labels that have a task. Two labels need only one."""
    if _has_reference_label(dataset):
        own_labels = np.unique(dataset.fallback_label_indices).tolist()
        return [label for label in own_labels if label != dataset.majority_label_index]
    label_count = len(dataset.label_names)
    return [1] if label_count == 2 else list(range(label_count))


def _generate_tasks(dataset: Dataset, splits: Sequence[Split]) -> Iterator[reweighting.BinaryTask]:
    """Yield, for each fitted label, a task for each split and then one for all samples.

    The scores of an anchored base model are an offset, so the weights learn only its errors.
    """
    base_log_odds = None
    if dataset.anchored_base and dataset.base_scores:
        base_log_odds = BASE_OFFSET_FACTOR * compute_anchored_log_odds(
            dataset.anchored_base, dataset.base_scores.scores, dataset.label_names
        )
    for label_index, split in product(_list_fitted_labels(dataset), [*splits, EMPTY_SPLIT]):
        sample_weights = dataset.fit_weights.astype(np.float32)
        sample_weights[split.held_out_rows] = 0
        is_positive = dataset.labels == label_index
        offsets = None if base_log_odds is None else base_log_odds[:, label_index]
        yield reweighting.BinaryTask(is_positive, sample_weights, split.scored_rows, offsets)


def _collect_fits(
    dataset: Dataset,
    matrices: reweighting.TrainingMatrices,
    splits: Sequence[Split],
    binary_fits: Iterator[reweighting.BinaryFit],
) -> _FittedWeights:
    """Consume the results of `_generate_tasks` for `dataset` from `binary_fits`."""
    label_count = len(dataset.label_names)
    is_binary = label_count == 2
    split_offsets = np.cumsum([0, *(split.scored_rows.size for split in splits)])
    weights = np.zeros((matrices.term_features.feature_count, label_count), np.float32)
    intercepts = np.zeros(label_count)
    held_out_scores = np.zeros((split_offsets[-1], label_count))
    window_excess = np.zeros((split_offsets[-1], label_count))
    for label_index, split_index in product(_list_fitted_labels(dataset), range(len(splits) + 1)):
        binary_fit = next(binary_fits)
        if split_index == len(splits):
            weights[:, label_index] = binary_fit.weights
            intercepts[label_index] = binary_fit.intercept
            continue
        rows = slice(split_offsets[split_index], split_offsets[split_index + 1])
        held_out_scores[rows, label_index] = binary_fit.scores
        if is_binary:
            window_excess[rows] = binary_fit.window_excesses.T / 2
        else:
            window_excess[rows, label_index] = binary_fit.window_excesses[1]
    if is_binary:
        for log_odds in (weights, intercepts[None], held_out_scores):
            log_odds[:] = split_binary_log_odds(log_odds[:, 1:])
    serving_table = build_serving_table(matrices, weights)
    return _FittedWeights(serving_table, intercepts, held_out_scores, window_excess)


def _select_top_words(
    builder: VocabularyBuilder,
    term_indices: NDArray[np.int64],
    term_weights: NDArray[np.floating],
    frequencies: NDArray[np.float64],
) -> list[list[TopFeature]]:
    """Return each label's top words by weight times log frequency, as rare words are noisy."""
    word_rows = np.flatnonzero(builder.has_spelling(term_indices))
    centered_weights = term_weights[word_rows].astype(np.float64)
    centered_weights -= centered_weights.mean(axis=1, keepdims=True)
    importances = centered_weights.T * np.log1p(frequencies[word_rows])
    return [
        [
            {
                "word": builder.get_spelling(term_indices[word_rows[index]]),
                "weight": float(centered_weights[index, label_index]),
            }
            for index in select_top_indices(label_importances)
        ]
        for label_index, label_importances in enumerate(importances)
    ]
