"""Fitting of the weights for feature columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes import discrete, gaussian
from bayesgate.bayes.posterior import compute_softmax
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.reports import FeatureSummary, TopFeature
from bayesgate.domain.text import format_list, quote_value
from bayesgate.features.tabular.cells import Cells
from bayesgate.features.tabular.column_layout import UNKNOWN_CATEGORY, ColumnLayout
from bayesgate.features.tabular.type_inference import infer_column_types
from bayesgate.ml.scoring.tabular import TabularSource, encode_matrix
from bayesgate.ml.training.cut_points import apply_cut_points, select_cut_point_fits
from bayesgate.ml.training.dataset import Dataset, TabularData
from bayesgate.ml.training.source_fit import SourceFit, select_top_indices
from bayesgate.ml.training.splits import EMPTY_SPLIT, Split, get_training_rows

_ALPHA_GRID = (0.2, 1.0, 5.0)  # The smoothing values that `auto` tries for each column.
_VARIANCE_PRIOR_SAMPLE_COUNT = 0.25
_MAX_CUT_POINT_LOSS_RATIO = 0.95  # Steps discard the trend in a column, so they must win clearly.
_MAX_GROUPS = 256
_MAX_GROUP_LABEL_PAIRS = 4000
_MIN_RARE_CATEGORIES = 30
_LEAKAGE_ACCURACY = 0.99
_MIN_LEAKAGE_SAMPLES = 30
_MAX_LEAKAGE_WARNINGS = 5


class _ColumnHyperparameters(NamedTuple):
    alpha: float
    use_bins: bool  # Whether numbers are modeled by a histogram instead of a Gaussian.


def count_column_groups(column_count: int, label_count: int) -> int:
    """Return the number of stacking factors: one for each column, or 1 if that is too many."""
    if column_count <= _MAX_GROUPS and column_count * label_count <= _MAX_GROUP_LABEL_PAIRS:
        return column_count
    return 1


def fit_tabular_source(
    dataset: Dataset,
    records: TabularData,
    splits: Sequence[Split],
    options: TrainOptions,
    *,
    absent_is_zero: bool,
    with_cut_points: bool = True,
) -> SourceFit:
    """Fit the column weights, selecting each group's hyperparameters by held-out log loss."""
    layout, cells = infer_column_types(
        records.collector, records.cells, options, absent_is_zero=absent_is_zero
    )
    matrix = encode_matrix(layout, cells)
    label_count = len(dataset.label_names)
    group_count = count_column_groups(len(layout.columns), label_count)
    group_indices = _get_group_indices(layout, group_count)

    def count_features(split: Split) -> NDArray[np.float64]:
        """Return the training counts for `split`, with shape (layout.row_count, label_count)."""
        training_rows = get_training_rows(dataset, split)
        return matrix.count_by_label(
            training_rows, dataset.labels, dataset.fit_weights, label_count
        )

    counts_by_split = [count_features(split) for split in splits]
    total_counts = count_features(EMPTY_SPLIT)
    scored_rows = np.concatenate([split.scored_rows for split in splits])
    true_labels = dataset.labels[scored_rows]
    label_counts = dataset.sum_weights_by_label(dataset.canonical_order)
    label_counts[label_counts == 0] = 1  # A base model's label may have no samples.
    log_priors = np.log(label_counts)

    def compute_losses(scores: NDArray[np.float64]) -> NDArray[np.float64]:
        sample_weights = dataset.sample_weights[scored_rows]
        return _compute_group_losses(scores + log_priors, true_labels, sample_weights)

    weights = np.zeros_like(total_counts)
    held_out_scores = np.zeros((true_labels.size, group_count, label_count))
    best_losses = np.full(group_count, np.inf)
    for hyperparameters in _build_hyperparameter_grid(options):
        scores_by_split = [
            matrix.sum_weights_by_group(
                _compute_log_weights(layout, counts, hyperparameters, options),
                group_indices,
                group_count,
                split.scored_rows,
            )
            for counts, split in zip(counts_by_split, splits, strict=True)
        ]
        scores = np.concatenate(scores_by_split)
        del scores_by_split  # It is as large as `scores`.
        losses = compute_losses(scores)
        is_improved = losses < best_losses
        best_losses[is_improved] = losses[is_improved]
        held_out_scores[:, is_improved] = scores[:, is_improved]
        improved_rows = is_improved[group_indices]
        final_weights = _compute_log_weights(layout, total_counts, hyperparameters, options)
        weights[improved_rows] = final_weights[improved_rows]

    def is_improvement(index: int, scores: NDArray[np.float64]) -> bool:
        [loss] = compute_losses(scores[:, None])
        return bool(loss < _MAX_CUT_POINT_LOSS_RATIO * best_losses[index])

    if with_cut_points and options.algorithm_spec.is_refined and group_count == len(layout.columns):
        cut_fits = select_cut_point_fits(
            dataset, layout, cells, splits, options.alpha, is_improvement
        )
        for index, fit in cut_fits.items():
            held_out_scores[:, index] = fit.held_out_scores
        layout, weights, total_counts = apply_cut_points(layout, weights, total_counts, cut_fits)

    warnings = _get_constant_column_warnings(layout) + _get_mixed_type_warnings(layout)
    warnings += _get_rare_category_warnings(layout, cells)
    if group_count == len(layout.columns) > 1:
        predicted_labels = (held_out_scores + log_priors).argmax(axis=2)
        warnings += _get_leakage_warnings(layout, predicted_labels, true_labels)
    feature_means = total_counts / label_counts
    return SourceFit(
        source=TabularSource(layout, weights),
        group_indices=_get_group_indices(layout, group_count),
        bias=np.zeros((group_count, label_count)),
        held_out_scores=held_out_scores,
        window_excess=np.zeros((true_labels.size, label_count)),
        top_features=_select_top_columns(layout, weights, feature_means),
        warnings=warnings,
        feature_summary=_summarize_layout(layout, absent_is_zero=absent_is_zero),
    )


def _get_group_indices(layout: ColumnLayout, group_count: int) -> NDArray[np.int32]:
    """Return the group of each weight table row: its column, or 0 if there is one group."""
    group_indices = np.zeros(layout.row_count, np.int32)
    if group_count > 1:
        for column_index, _, rows in layout.iter_blocks():
            group_indices[rows] = column_index
    return group_indices


def _summarize_layout(layout: ColumnLayout, *, absent_is_zero: bool) -> FeatureSummary:
    summary: FeatureSummary = {
        "count": len(layout.columns),
        "absent": "zero" if absent_is_zero else "missing",
    }
    if layout.is_sparse:
        summary["event_model"] = "a distribution for each feature"
    if date_columns := [column for column in layout.columns if column.date_order]:
        summary["date_formats"] = {column.name: str(column.date_order) for column in date_columns}
    return summary


def _build_hyperparameter_grid(options: TrainOptions) -> list[_ColumnHyperparameters]:
    """Return the combinations to compare. A classic algorithm has only one."""
    is_refined = options.algorithm_spec.is_refined
    default_alphas = _ALPHA_GRID if is_refined else (1.0,)
    alphas = default_alphas if options.alpha is None else (options.alpha,)
    bin_options = (False, True) if is_refined else (False,)
    return [_ColumnHyperparameters(alpha, use_bins) for use_bins in bin_options for alpha in alphas]


def _compute_log_weights(
    layout: ColumnLayout,
    counts: NDArray[np.float64],
    hyperparameters: _ColumnHyperparameters,
    options: TrainOptions,
) -> NDArray[np.float64]:
    """Convert `counts` to log weights. Both have shape (layout.row_count, label_count)."""
    alpha = hyperparameters.alpha
    is_refined = options.algorithm_spec.is_refined
    all_rows = np.ones(len(counts), np.bool_)
    if options.algorithm in discrete.WEIGHT_FUNCTIONS:
        # These algorithms treat the columns as the word counts of one document.
        return discrete.WEIGHT_FUNCTIONS[options.algorithm](counts, alpha, all_rows)
    is_binary = options.algorithm_spec.numeric_mode == "bits"
    is_observed = all_rows if is_binary else counts.sum(axis=1) > 0
    unused_encoding = "normal" if hyperparameters.use_bins else "bins"
    weights = np.zeros_like(counts)
    for column_index, encoding, rows in layout.iter_blocks():
        if is_refined and encoding == unused_encoding:
            continue
        if encoding == "normal":
            scale = layout.columns[column_index].spread
            prior_count = _VARIANCE_PRIOR_SAMPLE_COUNT if is_refined else 0.0
            weights[rows] = gaussian.compute_gaussian_weights(counts[rows], scale, prior_count)
        elif is_refined:
            weights[rows] = discrete.compute_m_estimate_weights(
                counts[rows], alpha, is_observed[rows]
            )
        else:
            weights[rows] = discrete.compute_multinomial_weights(
                counts[rows], alpha, is_observed[rows]
            )
    return weights


def _compute_group_losses(
    scores: NDArray[np.float64], true_labels: NDArray[np.int64], sample_weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return each group's total log loss. `scores` is (sample_count, group_count, label_count)."""
    probabilities = compute_softmax(scores.reshape(-1, scores.shape[2])).reshape(scores.shape)
    true_label_probabilities = probabilities[np.arange(true_labels.size), :, true_labels]
    return np.asarray(sample_weights @ -np.log(true_label_probabilities + 1e-12))


def _get_constant_column_warnings(layout: ColumnLayout) -> list[str]:
    names = [
        quote_value(column.name)
        for column in layout.columns
        if sum(map(column.count_rows, column.forms)) < 2 and "count" not in column.forms
    ]
    if not names:
        return []
    return [f"Some columns are constant or empty, and have no effect: {format_list(names)}."]


def _get_mixed_type_warnings(layout: ColumnLayout) -> list[str]:
    descriptions = [
        f"{quote_value(column.name)} (such as {quote_value(column.categories[0])})"
        for column in layout.columns
        if column.numeric and column.categories
    ]
    if not descriptions:
        return []
    return [
        f"Some numeric columns also contain text, read as categories: {format_list(descriptions)}."
    ]


def _get_rare_category_warnings(layout: ColumnLayout, cells: Cells) -> list[str]:
    """Return a warning for columns in which most values are categories too rare to learn from."""
    is_rare = cells.codes == UNKNOWN_CATEGORY  # Beyond the limit on a column's categories.
    is_category = cells.codes >= 0
    category_rows = cells.codes[is_category]
    is_rare[is_category] = np.bincount(category_rows)[category_rows] == 1
    cell_counts = np.bincount(cells.column_indices, minlength=len(layout.columns))
    rare_counts = np.bincount(cells.column_indices[is_rare], minlength=len(layout.columns))
    is_unusable = (rare_counts > cell_counts / 2) & (rare_counts >= _MIN_RARE_CATEGORIES)
    names = [quote_value(layout.column_names[index]) for index in np.flatnonzero(is_unusable)]
    if not names:
        return []
    return [
        "Some columns are read as categories, but most of their values are too rare to have an "
        f"effect: {format_list(names)}. Send quantities as numbers, and dates in ISO 8601."
    ]


def _get_leakage_warnings(
    layout: ColumnLayout, predicted_labels: NDArray[np.int64], true_labels: NDArray[np.int64]
) -> list[str]:
    """Return a warning for each column that alone predicts the label almost perfectly.

    `predicted_labels` has shape (sample_count, column_count).
    """
    if true_labels.size < _MIN_LEAKAGE_SAMPLES:
        return []
    majority_error_rate = 1 - np.bincount(true_labels).max() / true_labels.size
    error_rates = (predicted_labels != true_labels[:, None]).mean(axis=0)
    is_leaking = error_rates < 2 * (1 - _LEAKAGE_ACCURACY) * majority_error_rate
    return [
        f"Column {quote_value(layout.column_names[index])} alone predicts the label with "
        f"{1 - error_rates[index]:.1%} accuracy. If it leaks the label, and is not available at "
        "prediction time, upload the samples without it."
        for index in np.flatnonzero(is_leaking)[:_MAX_LEAKAGE_WARNINGS]
    ]


def _select_top_columns(
    layout: ColumnLayout,
    weights: NDArray[np.float64],
    feature_means: NDArray[np.float64],
) -> list[list[TopFeature]]:
    """Return, for each label, the columns with the largest mean contribution to its samples."""
    contributions = feature_means * (weights - weights.mean(axis=1, keepdims=True))
    column_indices = _get_group_indices(layout, len(layout.columns))
    top_columns: list[list[TopFeature]] = []
    for label_contributions in contributions.T:
        importances = np.bincount(column_indices, label_contributions, len(layout.column_names))
        top_columns.append(
            [
                {"column": layout.column_names[index], "weight": float(importances[index])}
                for index in select_top_indices(importances)
            ]
        )
    return top_columns
