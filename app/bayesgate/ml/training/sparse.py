"""Fitting of the weights for sparse features, without visiting the absent ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes import discrete, gaussian
from bayesgate.bayes.sparse import SparseMatrix
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.reports import TopFeature
from bayesgate.errors import InvalidError
from bayesgate.features.tabular.cells import NUMERIC_CODE
from bayesgate.features.tabular.column_layout import require_non_negative
from bayesgate.features.tabular.sparse_records import format_indicator_name, hash_feature_names
from bayesgate.ml.scoring.sparse import SparseSource, ValueTransform, transform_values
from bayesgate.ml.training.dataset import Dataset, TabularData
from bayesgate.ml.training.source_fit import SourceFit, compute_calibrated_loss, select_top_indices
from bayesgate.ml.training.splits import EMPTY_SPLIT, Split, get_training_rows

_DEFAULT_ALPHA = 1.0
_OTHER_ALPHAS = (0.03, 0.1, 0.3, 3.0)  # `auto` tries these with its best event model.
_MAX_WEIGHT_COUNT = 50_000_000  # 400 MB for each table, of which a fit holds several.


class _EventModel(NamedTuple):
    distribution: str  # "gaussian", "bernoulli", or a key of `discrete.WEIGHT_FUNCTIONS`.
    transform: ValueTransform
    alpha: float


class _Parameters(NamedTuple):
    weights: NDArray[np.float64]  # (feature_count, label_count)
    bias: NDArray[np.float64]  # (label_count,): the log likelihood of an all-zero record.


class _Evaluation(NamedTuple):
    model: _EventModel
    scores: NDArray[np.float64]  # (prediction_count, 1, label_count), out of fold.
    loss: float


def fit_sparse_source(
    dataset: Dataset,
    records: TabularData,
    splits: Sequence[Split],
    options: TrainOptions,
    transform: ValueTransform | None = None,
) -> SourceFit:
    """Fit the feature weights. `auto` selects the event model, with `transform` if that is set."""
    if not options.algorithm_spec.is_refined:
        require_non_negative(records.cells, records.collector.column_names)
    matrix, keys, names = _build_feature_matrix(records)
    label_count = len(dataset.label_names)
    _check_weight_count(keys.size, label_count)
    fitter = _SparseFitter(dataset, matrix, splits)

    models = _list_event_models(matrix.values, label_count, options)
    models = [model for model in models if transform in (None, model.transform)]
    best = min(map(fitter.evaluate_model, models), key=_get_loss)
    is_smoothed = best.model.distribution != "gaussian"
    if options.algorithm_spec.is_refined and options.alpha is None and is_smoothed:
        variants = [best.model._replace(alpha=alpha) for alpha in _OTHER_ALPHAS]
        best = min(best, *map(fitter.evaluate_model, variants), key=_get_loss)

    model = best.model
    matrix = fitter.transform_matrix(model)
    weights, bias = fitter.fit_parameters(matrix, model, EMPTY_SPLIT)
    return SourceFit(
        source=SparseSource(keys, weights, model.transform),
        group_indices=np.zeros(keys.size, np.int32),
        bias=bias[None],
        held_out_scores=best.scores,
        window_excess=np.zeros((len(best.scores), label_count)),
        top_features=_select_top_features(dataset, matrix, weights, names),
        warnings=[],
        feature_summary={"count": keys.size, "absent": "zero", "event_model": _format_model(model)},
    )


@dataclass(frozen=True)
class _SparseFitter:
    """Fits event models to the rows of `matrix`, which holds the untransformed values."""

    dataset: Dataset
    matrix: SparseMatrix
    splits: Sequence[Split]

    def evaluate_model(self, model: _EventModel) -> _Evaluation:
        matrix = self.transform_matrix(model)
        scores_by_split = []
        for split in self.splits:
            weights, bias = self.fit_parameters(matrix, model, split)
            scores_by_split.append(matrix.sum_weights(weights, split.scored_rows) + bias)
        scores = np.concatenate(scores_by_split)[:, None]
        loss = compute_calibrated_loss(self.dataset, self.splits, scores)
        return _Evaluation(model, scores, loss)

    def transform_matrix(self, model: _EventModel) -> SparseMatrix:
        return self.matrix._replace(values=transform_values(self.matrix.values, model.transform))

    def fit_parameters(self, matrix: SparseMatrix, model: _EventModel, split: Split) -> _Parameters:
        """Fit `model` to the training rows of `split` in the transformed `matrix`."""
        rows = get_training_rows(self.dataset, split)
        totals, sample_counts = _sum_by_label(self.dataset, matrix, rows)
        if model.distribution == "gaussian":
            squares = matrix._replace(values=matrix.values**2)
            square_totals, _ = _sum_by_label(self.dataset, squares, rows)
            return _Parameters._make(
                gaussian.compute_shared_variance_weights(totals, square_totals, sample_counts)
            )
        # A name that only held-out samples have is unknown to the fit, as it would be in serving.
        is_observed = totals.any(axis=1) | (split is EMPTY_SPLIT)
        if model.distribution == "bernoulli":
            return _Parameters._make(
                discrete.compute_bernoulli_weights(totals, model.alpha, is_observed, sample_counts)
            )
        weights = discrete.WEIGHT_FUNCTIONS[model.distribution](totals, model.alpha, is_observed)
        return _Parameters(weights, np.zeros(sample_counts.size))


def _get_loss(evaluation: _Evaluation) -> float:
    return evaluation.loss


def _sum_by_label(
    dataset: Dataset, matrix: SparseMatrix, rows: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the weighted feature totals (feature_count, label_count) and sample counts."""
    label_count = len(dataset.label_names)
    totals = matrix.count_by_label(rows, dataset.labels, dataset.fit_weights, label_count)
    sample_counts = np.bincount(dataset.labels[rows], dataset.fit_weights[rows], label_count)
    return totals, sample_counts.astype(np.float64)


def _build_feature_matrix(
    records: TabularData,
) -> tuple[SparseMatrix, NDArray[np.uint64], list[str]]:
    """Return the matrix of samples by features, and each feature's key and name, sorted by key."""
    cells = records.cells
    names = list(records.collector.column_names)
    name_indices = cells.column_indices.copy()
    values = cells.numbers
    is_string = cells.codes != NUMERIC_CODE
    if is_string.any():
        categories = list(records.collector.category_codes)
        cell_pairs = name_indices[is_string] * np.int64(len(categories)) + cells.codes[is_string]
        pairs, pair_indices = np.unique_inverse(cell_pairs)
        name_indices[is_string] = len(names) + pair_indices
        values = values + is_string
        for pair in pairs.tolist():
            column_index, code = divmod(pair, len(categories))
            names.append(format_indicator_name(names[column_index], categories[code]))

    is_used = np.zeros(len(names), np.bool_)
    is_used[name_indices] = True
    keys, first_indices, key_indices = np.unique(
        hash_feature_names(names)[is_used], return_index=True, return_inverse=True
    )
    rows_by_name = np.zeros(len(names), np.int32)
    rows_by_name[is_used] = key_indices
    matrix = SparseMatrix(cells.record_offsets, rows_by_name[name_indices], values, keys.size)
    return matrix, keys, [names[index] for index in np.flatnonzero(is_used)[first_indices].tolist()]


def _check_weight_count(feature_count: int, label_count: int) -> None:
    if feature_count * label_count > _MAX_WEIGHT_COUNT:
        detail = (
            f"{feature_count:,} features and {label_count:,} labels need "
            f"{feature_count * label_count:,} weights; the limit is {_MAX_WEIGHT_COUNT:,}. "
            "Remove rare features, or hash them to fewer names."
        )
        raise InvalidError("too_many_columns", detail)


def _list_event_models(
    values: NDArray[np.float64], label_count: int, options: TrainOptions
) -> list[_EventModel]:
    """Return the event models to compare. A classic algorithm has only one."""
    alpha = _DEFAULT_ALPHA if options.alpha is None else options.alpha
    if not options.algorithm_spec.is_refined:
        is_counted = options.algorithm_spec.numeric_mode == "counts"
        return [_EventModel(options.algorithm, "counts" if is_counted else "presence", alpha)]
    models = [_EventModel("gaussian", "signed", alpha)]
    if values.min() < 0:
        return models
    models.append(_EventModel("bernoulli", "presence", alpha))
    transforms: list[ValueTransform] = ["presence"]
    if np.any((values != 0) & (values != 1)):
        transforms += ["counts", "log_counts"]
    # With two labels, the complement model has the same log odds as the multinomial.
    for distribution in ("multinomial", "complement") if label_count > 2 else ("multinomial",):
        models += [_EventModel(distribution, transform, alpha) for transform in transforms]
    return models


def _format_model(model: _EventModel) -> str:
    if model.distribution == "gaussian":
        return "gaussian with a shared variance"
    return f"{model.distribution} on {model.transform.replace('_', ' ')}, alpha {model.alpha:g}"


def _select_top_features(
    dataset: Dataset, matrix: SparseMatrix, weights: NDArray[np.float64], names: Sequence[str]
) -> list[list[TopFeature]]:
    """Return, for each label, the features that raise its score most on its own samples."""
    totals, sample_counts = _sum_by_label(dataset, matrix, dataset.canonical_order)
    overall_means = totals.sum(axis=1) / sample_counts.sum()
    mean_weights = weights.mean(axis=1)
    top_features: list[list[TopFeature]] = []
    for label_index, sample_count in enumerate(sample_counts.tolist()):
        excess_means = totals[:, label_index] / (sample_count or 1) - overall_means
        importances = excess_means.clip(0) * (weights[:, label_index] - mean_weights)
        top_features.append(
            [
                {"column": names[index], "weight": float(importances[index])}
                for index in select_top_indices(importances)
            ]
        )
    return top_features
