"""Stacking: the combination of the sources' scores, the base model's scores and the priors.

For `auto`, a factor for each input is fitted on the out-of-fold scores. Otherwise it is 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.auto.calibration import Calibration, fit_calibration, tune_offsets
from bayesgate.bayes.discrete import compute_log_ratio
from bayesgate.bayes.posterior import compute_softmax
from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.text import format_quoted_list
from bayesgate.errors import InvalidError
from bayesgate.ml.training.base_model import (
    BASE_OFFSET_FACTOR,
    StackingInput,
    build_anchored_inputs,
    fit_unanchored_input,
)
from bayesgate.ml.training.dataset import Dataset
from bayesgate.ml.training.source_fit import SourceFit
from bayesgate.ml.training.splits import Split, get_training_rows

# With fewer predictions for each stacking parameter, the metrics would be optimistically biased,
# so the stacking fit is itself cross-validated.
_MIN_PREDICTIONS_PER_PARAMETER = 100
_FOLD_COUNT = 3
_MIN_PREDICTIONS_TO_TUNE_PRIORS = 50

# The prior means of the factors, which dominate while samples are few.
_SOURCE_FACTOR_PRIOR = 0.75
_SOURCE_FACTOR_PRIOR_WITH_BASE = 0.5
_UNANCHORED_FACTOR_PRIOR = 0.8
_BASE_PRIOR_PSEUDOCOUNT = 20
# The offsets for a starter whose label has no samples. The limit keeps its detections effective.
_ABSENT_LABEL_OFFSETS = np.linspace(0, -3, 61)
_ABSENT_LABEL_OFFSET_STD = 2.0

# An optional starter must reduce the total log loss by more than chance would: by 1 for each label,
# plus this penalty unless it is among the first two candidates and none has been selected.
_ADDITIONAL_STARTER_PENALTY = 3.0
_MIN_RELATIVE_LOSS_REDUCTION = 0.002
_MAX_SELECTION_PREDICTIONS = 5000


class StackingWeights(NamedTuple):
    """The parameters of the stacked model, whose log scores are:

    (factors @ group_scores)[fallback_label_indices] + base_scores @ label_mapping + bias
    """

    factors: NDArray[np.float64]  # (group_count,)
    fallback_label_indices: NDArray[np.int64]  # (label_count,): see `Dataset`.
    label_mapping: NDArray[np.float64]  # (base_label_count, label_count)
    bias: NDArray[np.float64]  # (label_count,)
    priors: NDArray[np.float64]  # (label_count,)


class StackingResult(NamedTuple):
    """The stacking weights, with the stacked out-of-fold predictions."""

    weights: StackingWeights
    base_input_names: list[str]
    sample_rows: NDArray[np.int64]  # (prediction_count,): the dataset row of each prediction.
    held_out_scores: NDArray[np.float64]  # (prediction_count, label_count) of log scores.
    window_excess: NDArray[np.float64]  # (prediction_count, label_count)
    # `held_out_scores` of a fit without the base model, or None if no base model is used.
    scores_without_base: NDArray[np.float64] | None


def fit_stacking(
    dataset: Dataset, fits: Sequence[SourceFit], splits: Sequence[Split], options: TrainOptions
) -> StackingResult:
    """Select the base model inputs, and fit the stacking weights on the out-of-fold scores."""
    sample_rows = np.concatenate([split.scored_rows for split in splits])
    group_scores = np.concatenate([fit.held_out_scores for fit in fits], axis=1)
    algorithm_spec = options.algorithm_spec
    if not algorithm_spec.is_refined and options.priors == "observed" and algorithm_spec.has_priors:
        fold_log_priors = _compute_fold_log_priors(dataset, splits)
        group_scores[:, 0] += fold_log_priors - _compute_log_priors(dataset, options)
    stacker = _Stacker(dataset, options, sample_rows, group_scores)
    base_inputs = stacker.select_base_inputs()
    weights, held_out_scores = stacker.cross_fit(base_inputs)

    fallback_indices = weights.fallback_label_indices
    has_own_weights = fallback_indices == np.arange(fallback_indices.size)
    window_excess = weights.factors[0] * fits[0].window_excess * has_own_weights
    scores_without_base = None
    if dataset.base_scores:
        base_excess = dataset.base_scores.window_excess[sample_rows]
        window_excess += base_excess @ weights.label_mapping.clip(0)
        if base_inputs:
            _, scores_without_base = stacker.cross_fit([])
    source_bias = weights.factors @ np.concatenate([fit.bias for fit in fits])
    return StackingResult(
        weights=weights._replace(bias=weights.bias + source_bias[fallback_indices]),
        base_input_names=[base_input.name for base_input in base_inputs],
        sample_rows=sample_rows,
        held_out_scores=held_out_scores,
        window_excess=window_excess,
        scores_without_base=scores_without_base,
    )


@dataclass(frozen=True)
class _Stacker:
    """Fits stacking weights on subsets of the out-of-fold predictions."""

    dataset: Dataset
    options: TrainOptions
    sample_rows: NDArray[np.int64]  # (prediction_count,)
    group_scores: NDArray[np.float64]  # (prediction_count, group_count, label_count)

    def select_base_inputs(self) -> list[StackingInput]:
        """Return the base model inputs. Optional ones are chosen by greedy forward selection."""
        candidate = self.dataset.base_candidate
        if candidate is None:
            return []
        if candidate.is_anchored:
            return build_anchored_inputs(candidate, self.dataset.label_names)
        label_count = len(self.dataset.label_names)
        rows = np.flatnonzero(self._calibration_mask)
        available_inputs = [
            fit_unanchored_input(
                candidate, name, self._base_scores[rows], self._true_labels[rows], label_count
            )
            for name in candidate.candidate_labels
        ]
        if not candidate.is_optional:
            return available_inputs

        rows = rows[:: 1 + rows.size // _MAX_SELECTION_PREDICTIONS]
        selected_inputs: list[StackingInput] = []
        loss = self._fit_calibration(rows, []).loss
        for index, base_input in enumerate(available_inputs):
            penalty = 0.0 if index < 2 and not selected_inputs else _ADDITIONAL_STARTER_PENALTY
            min_reduction = max(label_count + penalty, _MIN_RELATIVE_LOSS_REDUCTION * loss)
            reduction = loss - self._fit_calibration(rows, [*selected_inputs, base_input]).loss
            if reduction > min_reduction:
                selected_inputs.append(base_input)
                loss -= reduction
        return selected_inputs

    def cross_fit(
        self, base_inputs: Sequence[StackingInput]
    ) -> tuple[StackingWeights, NDArray[np.float64]]:
        """Return the weights fitted on all calibration rows, and every prediction's log scores."""
        weights = self._fit_weights(self._calibration_mask, base_inputs)
        scores = self._compute_scores(weights, slice(None))
        _, group_count, label_count = self.group_scores.shape
        parameter_count = group_count + label_count + len(base_inputs) * label_count
        if self._calibration_mask.sum() < _MIN_PREDICTIONS_PER_PARAMETER * parameter_count:
            for fold in range(_FOLD_COUNT):
                is_in_fold = self._unique_input_indices % _FOLD_COUNT == fold
                fold_weights = self._fit_weights(self._calibration_mask & ~is_in_fold, base_inputs)
                scores[is_in_fold] = self._compute_scores(fold_weights, is_in_fold)
        return weights, scores

    def _compute_scores(
        self, weights: StackingWeights, rows: NDArray[np.bool_] | slice
    ) -> NDArray[np.float64]:
        """Return the stacked log scores of the predictions at `rows`."""
        source_scores = np.einsum("g,pgl->pl", weights.factors, self.group_scores[rows])
        source_scores = source_scores[:, weights.fallback_label_indices]
        base_scores = self._base_scores[rows] @ weights.label_mapping
        return np.asarray(source_scores + base_scores + weights.bias)

    def _fit_weights(
        self, mask: NDArray[np.bool_], base_inputs: Sequence[StackingInput]
    ) -> StackingWeights:
        """Fit the stacking weights on the predictions selected by `mask`."""
        fallback_indices = self.dataset.fallback_label_indices
        fitted_labels = np.unique(fallback_indices)
        _, group_count, label_count = self.group_scores.shape
        factors = np.ones(group_count)
        offsets = np.zeros(label_count)
        if self.options.algorithm_spec.is_refined:
            calibration = self._fit_calibration(np.flatnonzero(mask), base_inputs)
            factors = calibration.factors
            offsets[fitted_labels] = calibration.offsets + self._default_offsets[fitted_labels]

        label_mapping = np.zeros((self._base_scores.shape[1], label_count))
        bias = offsets[fallback_indices]
        for base_input, factor in zip(base_inputs, factors[group_count:], strict=True):
            # A label without samples keeps the base model's log odds against its fallback label.
            input_mapping = base_input.label_mapping
            label_mapping += input_mapping + (factor - 1) * input_mapping[:, fallback_indices]
            bias += base_input.bias + (factor - 1) * base_input.bias[fallback_indices]

        log_priors = _compute_log_priors(self.dataset, self.options)
        weights = StackingWeights(
            factors=factors[:group_count],
            fallback_label_indices=fallback_indices,
            label_mapping=label_mapping,
            bias=bias + log_priors,
            priors=np.exp(log_priors),
        )
        if base_inputs:
            absent_offsets = self._fit_absent_label_offsets(weights, mask)
            priors = weights.priors
            if self.options.priors == "observed":
                priors = priors * np.exp(absent_offsets) / (priors @ np.exp(absent_offsets))
            weights = weights._replace(bias=weights.bias + absent_offsets, priors=priors)
        has_enough_predictions = mask.sum() >= _MIN_PREDICTIONS_TO_TUNE_PRIORS
        is_tunable = fitted_labels.size == label_count and has_enough_predictions
        if self.options.priors == "tuned" and is_tunable:
            scores = self._compute_scores(weights, mask)
            log_priors = log_priors + tune_offsets(scores, self._true_labels[mask])
            log_priors -= np.logaddexp.reduce(log_priors)
            weights = weights._replace(bias=bias + log_priors, priors=np.exp(log_priors))
        return weights

    def _fit_calibration(
        self, rows: NDArray[np.int64], base_inputs: Sequence[StackingInput]
    ) -> Calibration:
        """Fit a factor for each feature group and base input, and an offset for each label."""
        fitted_labels = np.unique(self.dataset.fallback_label_indices)
        input_scores = [
            (self._base_scores[rows] @ base_input.label_mapping + base_input.bias)[:, None]
            for base_input in base_inputs
        ]
        scores = np.concatenate([self.group_scores[rows], *input_scores], axis=1)
        source_prior = _SOURCE_FACTOR_PRIOR_WITH_BASE if base_inputs else _SOURCE_FACTOR_PRIOR
        base_prior = _UNANCHORED_FACTOR_PRIOR
        weights = self._prediction_weights[rows]
        if self.dataset.anchored_base and base_inputs:
            # The priors interpolate between the base model alone and the fit on the samples.
            reliability = self.dataset.reliability
            source_prior = reliability * (source_prior if self.dataset.records else 1)
            base_prior = 1 - reliability * (1 - BASE_OFFSET_FACTOR)
            weights = weights * reliability
        group_count = self.group_scores.shape[1]
        return fit_calibration(
            np.ascontiguousarray(scores[:, :, fitted_labels]),
            np.array([source_prior] * group_count + [base_prior] * len(base_inputs)),
            (_compute_observed_log_priors(self.dataset) + self._default_offsets)[fitted_labels],
            np.searchsorted(fitted_labels, self._true_labels[rows]),
            weights,
        )

    def _fit_absent_label_offsets(
        self, weights: StackingWeights, mask: NDArray[np.bool_]
    ) -> NDArray[np.float64]:
        """Return an offset for each label, which is negative for a starter without samples.

        Otherwise its false positives would outrank the calibrated scores of the other labels.
        """
        offsets = np.zeros(len(self.dataset.label_names))
        base = self.dataset.anchored_base
        if not (base and base.is_starter):
            return offsets
        probabilities = compute_softmax(self._compute_scores(weights, mask))
        for label_index in np.flatnonzero(self.dataset.label_counts == 0):
            # The change in log loss, plus the penalty of a zero-mean normal prior.
            losses = [
                self._prediction_weights[mask]
                @ np.log1p(probabilities[:, label_index] * np.expm1(offset))
                + (offset / _ABSENT_LABEL_OFFSET_STD) ** 2 / 2
                for offset in _ABSENT_LABEL_OFFSETS
            ]
            offsets[label_index] = _ABSENT_LABEL_OFFSETS[np.argmin(losses)]
        return offsets

    @cached_property
    def _default_offsets(self) -> NDArray[np.float64]:
        """The prior mean of each label's offset.

        While samples are few, it cancels the change from an anchored base model's priors. Such a
        change would reorder the flagged labels' scores, and move them all past a fixed threshold.
        """
        dataset = self.dataset
        if not dataset.anchored_base:
            return np.zeros(len(dataset.label_names))
        base_log_priors = np.log(dataset.anchored_base.map_priors(dataset.label_names))
        log_prior_changes = _compute_observed_log_priors(dataset) - base_log_priors
        return np.asarray((dataset.reliability - 1) * log_prior_changes)

    @cached_property
    def _true_labels(self) -> NDArray[np.int64]:
        return self.dataset.labels[self.sample_rows]

    @cached_property
    def _calibration_mask(self) -> NDArray[np.bool_]:
        return self.dataset.calibration_mask[self.sample_rows]

    @cached_property
    def _unique_input_indices(self) -> NDArray[np.int64]:
        """For each prediction, an index that is equal for duplicate inputs."""
        return np.unique_inverse(self.dataset.fingerprints[self.sample_rows]).inverse_indices

    @cached_property
    def _prediction_weights(self) -> NDArray[np.float64]:
        """Sample weights, divided among the predictions for each unique input."""
        duplicate_counts = np.bincount(self._unique_input_indices)
        sample_weights = self.dataset.calibration_weights[self.sample_rows]
        return sample_weights / duplicate_counts[self._unique_input_indices]

    @cached_property
    def _base_scores(self) -> NDArray[np.floating]:
        """The base model's scores, with shape (prediction_count, base_label_count or 0)."""
        if self.dataset.base_scores:
            return self.dataset.base_scores.scores[self.sample_rows]
        return np.zeros((self.sample_rows.size, 0))


def _compute_observed_log_priors(dataset: Dataset) -> NDArray[np.float64]:
    """Return the log label frequencies, smoothed towards an anchored base model's priors."""
    frequencies = dataset.sum_weights_by_label(dataset.canonical_order)
    if dataset.anchored_base:
        fallback_indices = dataset.fallback_label_indices
        mask = dataset.calibration_mask
        base_priors = dataset.anchored_base.map_priors(dataset.label_names)
        counts = np.bincount(dataset.labels[mask], dataset.traffic_weights[mask], frequencies.size)
        smoothed_counts = (counts + _BASE_PRIOR_PSEUDOCOUNT * base_priors)[fallback_indices]
        frequencies = smoothed_counts * base_priors / base_priors[fallback_indices]
    return np.asarray(np.log(frequencies / frequencies.sum()))


def _compute_log_priors(dataset: Dataset, options: TrainOptions) -> NDArray[np.float64]:
    """Return the log priors, of shape (label_count,), that `options.priors` specifies."""
    if isinstance(options.priors, dict):
        return np.log(_normalize_explicit_priors(options.priors, dataset.label_names))
    if options.priors == "uniform" or not options.algorithm_spec.has_priors:
        label_count = len(dataset.label_names)
        return np.full(label_count, -np.log(label_count))
    return _compute_observed_log_priors(dataset)


def _normalize_explicit_priors(
    priors_by_label: dict[str, float], label_names: Sequence[str]
) -> NDArray[np.float64]:
    """Validate `priors_by_label`, and return its values in the order of `label_names`."""
    if sorted(map(to_match_key, priors_by_label)) != sorted(map(to_match_key, label_names)):
        expected_names = format_quoted_list(label_names, 5)
        actual_names = format_quoted_list(priors_by_label, 5) or "none"
        detail = f"priors must name each label once ({expected_names}); received {actual_names}."
        raise InvalidError("wrong_priors", detail)
    priors_by_key = {to_match_key(label): prior for label, prior in priors_by_label.items()}
    priors = np.array([priors_by_key[to_match_key(name)] for name in label_names]).clip(1e-300)
    if abs(priors.sum() - 1) > 0.02:
        raise InvalidError("wrong_priors", f"priors must sum to 1, not {priors.sum():g}.")
    return np.asarray(priors / priors.sum())


def _compute_fold_log_priors(dataset: Dataset, splits: Sequence[Split]) -> NDArray[np.float64]:
    """Return the log priors of each prediction's training fold: (prediction_count, label_count)."""
    log_priors = []
    for split in splits:
        training_counts = dataset.sum_weights_by_label(get_training_rows(dataset, split))
        log_priors.append(compute_log_ratio(training_counts, training_counts.sum()))
    return np.repeat(log_priors, [split.scored_rows.size for split in splits], axis=0)
