"""The training pipeline. Its result depends only on the samples, options and base model."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.auto.length_normalization import compute_length_scale
from bayesgate.domain.inputs import InputSchema, Sample, to_match_key
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.reports import TrainingReport
from bayesgate.errors import InvalidError
from bayesgate.features.tokenizer.term_extraction import CONTEXT_MODE, GROUP_KEY
from bayesgate.features.tokenizer.unicode_tables import build_blank_tables
from bayesgate.features.vocabulary import Vocabulary
from bayesgate.ml.classifier import Classifier, create_link
from bayesgate.ml.evaluation.multi_label import build_multi_label_report
from bayesgate.ml.evaluation.report import (
    build_empty_report,
    build_report,
    get_label_conflict_warnings,
    get_sample_count_warnings,
)
from bayesgate.ml.links import Link
from bayesgate.ml.predictions import AbstentionThresholds, HeldOutPredictions, PredictionArrays
from bayesgate.ml.scoring import MAX_TEXT_LENGTH, EvidenceSource, TextSource
from bayesgate.ml.training.base_model import BaseModelCandidate, build_anchored_inputs
from bayesgate.ml.training.dataset import Dataset, ProbeSamples, build_dataset
from bayesgate.ml.training.feature_models import fit_feature_sources
from bayesgate.ml.training.fine_tuning import fine_tune_on_corrections
from bayesgate.ml.training.one_vs_rest import OneVsRest
from bayesgate.ml.training.source_fit import SourceFit
from bayesgate.ml.training.splits import Split, create_splits
from bayesgate.ml.training.stacking import StackingResult, StackingWeights, fit_stacking
from bayesgate.ml.training.tabular import count_column_groups
from bayesgate.ml.training.text import MAX_IDENTITY_TERM_LOG_ODDS, TermStatistics, fit_text_sources

MIN_TEXT_LENGTH = 10  # Five words, or ten ideographs.
_MIN_SAMPLES_FOR_METRICS = 10
_MIN_SAMPLES_FOR_VOCABULARY_THRESHOLD = 50
_MIN_RATIO_FOR_SITE_WEIGHTS = 0.05
_NO_AUDITS_WARNING = (
    "The metrics cover only posts that moderators decided, which are more difficult than traffic. "
    "Set audit_share, or upload a random sample, to measure all traffic."
)


class TrainingResult(NamedTuple):
    """A trained classifier, with the samples on which the promotion checks test it."""

    classifier: Classifier
    probes: ProbeSamples


def train_classifier(
    samples: Iterable[Sample],
    schema: InputSchema,
    options: TrainOptions,
    base_candidate: BaseModelCandidate | None = None,
    report_progress: Callable[[float], None] = lambda _: None,
    *,
    multi_label: bool = False,
) -> TrainingResult:
    """Train a classifier in one pass over `samples`. `report_progress` gets values in [0, 1].

    With `multi_label`, each sample's label encodes a set of labels.
    """
    _check_algorithm(schema, options)
    samples = iter(samples)
    first_sample = next(samples, None)
    if first_sample is not None:
        samples = chain([first_sample], samples)
    elif base_candidate and base_candidate.is_anchored:
        classifier = create_initial_classifier(
            base_candidate, schema, options, multi_label=multi_label
        )
        return TrainingResult(classifier, ProbeSamples(uploaded={}, corrected={}))
    dataset = build_dataset(samples, schema, options, base_candidate)
    report_progress(0.3)
    conflict_count = dataset.count_conflicting_samples()
    one_vs_rest = OneVsRest(dataset, options) if multi_label else None
    problems = [dataset]
    if one_vs_rest:
        dataset = one_vs_rest.dataset
        problems = one_vs_rest.problems

    column_count = len(dataset.records.collector.column_names) if dataset.records else 0
    group_count = 1 + count_column_groups(column_count, len(dataset.label_names))
    splits = create_splits(dataset, options, group_count)
    fits_by_source: list[list[SourceFit]] = []  # Each has one fit for each of `problems`.
    statistics = None
    if dataset.vocabulary_builder:
        text_fits, statistics = fit_text_sources(
            dataset,
            problems,
            dataset.vocabulary_builder,
            splits,
            options,
            lambda fraction: report_progress(0.3 + 0.6 * fraction),
        )
        fits_by_source.append(text_fits)
    if dataset.records:
        fits_by_source.append(fit_feature_sources(problems, dataset.records, splits, options))
    report_progress(0.9)

    stackings = [
        _stack_sources(problem, problem_fits, splits, options, statistics)
        for problem, *problem_fits in zip(problems, *fits_by_source, strict=True)
    ]
    if one_vs_rest:
        fits = list(map(one_vs_rest.merge_fits, fits_by_source))
        stacking = one_vs_rest.merge_stackings(stackings)
    else:
        fits = [fit for [fit] in fits_by_source]
        [stacking] = stackings
    bias = stacking.weights.bias
    base = None
    if base_candidate and stacking.base_input_names:
        base = base_candidate.create_link(stacking.weights.label_mapping)
        bias = bias + base.classifier.bias @ base.label_mapping

    link = create_link(dataset.label_names, multi_label=multi_label)
    label_matrix = one_vs_rest.label_matrix if one_vs_rest else None
    held_out = _build_held_out(dataset, stacking, statistics, link, label_matrix)
    priors = stacking.weights.priors
    classifier = Classifier(
        labels=dataset.label_names,
        options=options,
        priors=priors,
        bias=bias,
        sources=tuple(fit.source for fit in fits),
        held_out=_add_inherited_predictions(
            _deduplicate_held_out(held_out), base_candidate, dataset.label_names, priors, link
        ),
        report=_build_training_report(dataset, fits, stacking, link, label_matrix, conflict_count),
        abstention=_select_abstention_thresholds(dataset, statistics, options),
        base=base,
        multi_label=multi_label,
    )
    return TrainingResult(classifier, dataset.probes)


def create_initial_classifier(
    base_candidate: BaseModelCandidate,
    schema: InputSchema,
    options: TrainOptions,
    *,
    multi_label: bool = False,
) -> Classifier:
    """Return a classifier without samples, whose predictions are those of its base model."""
    base_classifier = base_candidate.classifier
    labels = tuple(sorted(base_candidate.required_labels, key=to_match_key))
    label_count = len(labels)
    priors = base_candidate.map_priors(labels)
    base_inputs = build_anchored_inputs(base_candidate, labels)
    label_mapping = np.sum([base_input.label_mapping for base_input in base_inputs], axis=0)
    input_bias = sum(base_input.bias for base_input in base_inputs)
    bias = np.log(priors) + input_bias + base_classifier.bias @ label_mapping
    link = create_link(labels, multi_label=multi_label)
    if multi_label:
        base_log_priors = base_classifier.link.compute_log_scores(base_classifier.priors)
        priors = link.compute_probabilities(
            base_log_priors @ base_candidate.build_label_mapping(labels)
        )

    # These sources have zero weights. They only define the input schema.
    sources = [
        source.map_labels(0 * label_mapping)
        for source in base_classifier.sources
        if source.input_schema.has_features
    ]
    if schema.posts:
        vocabulary = Vocabulary.create_empty(build_blank_tables(), CONTEXT_MODE)
        weights = np.zeros((0, label_count + 1), np.float32)
        sources.insert(0, TextSource(vocabulary, weights, np.zeros(label_count)))

    report = build_empty_report(labels)
    report["started"] = True
    if base_candidate.is_starter:
        report["starters"] = {
            "names": list(base_candidate.candidate_labels),
            "auc_without": None,
            "auc_with": None,
        }
    empty_held_out = HeldOutPredictions.create_empty(label_count)
    return Classifier(
        labels=labels,
        options=options,
        priors=priors,
        bias=bias,
        sources=tuple(sources),
        held_out=_add_inherited_predictions(empty_held_out, base_candidate, labels, priors, link),
        report=report,
        abstention=base_classifier.abstention._replace(includes_base_vocabulary=True),
        base=base_candidate.create_link(label_mapping),
        multi_label=multi_label,
    )


def _check_algorithm(schema: InputSchema, options: TrainOptions) -> None:
    """Raise `InvalidError` if the algorithm does not support `schema` or the other options."""
    algorithm = options.algorithm
    supports_posts = bool(options.algorithm_spec.term_mode)
    supports_both = supports_posts and options.algorithm_spec.supports_categories
    if options.count_repeats and algorithm != "set_of_words":
        detail = f"count_repeats is an option of set_of_words, not of {algorithm}."
    elif schema.posts and schema.has_features and not supports_both:
        detail = f"{algorithm} cannot take a post and features together. Use auto or mixed."
    elif schema.posts and not supports_posts:
        detail = f"{algorithm} takes features, not posts. Use auto or multinomial."
    else:
        return
    raise InvalidError("wrong_algorithm", detail)


def _stack_sources(
    dataset: Dataset,
    fits: Sequence[SourceFit],
    splits: Sequence[Split],
    options: TrainOptions,
    statistics: TermStatistics | None,
) -> StackingResult:
    """Fit the stacking weights, and update the weights of `fits` in place to their final values."""
    stacking = fit_stacking(dataset, fits, splits, options)
    _apply_stacking_factors(fits, stacking.weights)
    first_source = fits[0].source
    if statistics and isinstance(first_source, TextSource):
        if not dataset.records:
            fine_tune_on_corrections(dataset, first_source, statistics, stacking)
        base_sources = []
        if dataset.base_candidate and stacking.base_input_names:
            base_sources = dataset.base_candidate.classifier.effective_sources
        _cap_identity_term(first_source, base_sources, stacking.weights.label_mapping)
    return stacking


def _apply_stacking_factors(fits: Sequence[SourceFit], stacking_weights: StackingWeights) -> None:
    """Multiply each source's weights, in place, by the factors of its feature groups."""
    fallback_indices = stacking_weights.fallback_label_indices
    label_count = fallback_indices.size
    group_offsets = np.cumsum([len(fit.bias) for fit in fits])[:-1]
    for fit, factors in zip(fits, np.split(stacking_weights.factors, group_offsets), strict=True):
        weights = fit.source.weights
        weights[:, :label_count] = weights[:, fallback_indices] * factors[fit.group_indices, None]
        if isinstance(fit.source, TextSource):
            fit.source.window_factors[fallback_indices != np.arange(label_count)] = 0


def _cap_identity_term(
    source: TextSource, base_sources: Sequence[EvidenceSource], label_mapping: NDArray[np.float64]
) -> None:
    """Reduce the identity term's weights in `source` so that its total log odds are capped.

    Each fit caps its own weights, but stacking then scales them and adds the base model's.
    """
    is_identity_term = source.vocabulary.keys == GROUP_KEY
    if not is_identity_term.any():
        return
    identity_rows = [source.weights[is_identity_term]]
    for base_source in base_sources:
        if isinstance(base_source, TextSource):  # Mapping its whole table would be slow.
            base_rows = base_source.weights[base_source.vocabulary.keys == GROUP_KEY]
            mapped_source = replace(base_source, weights=base_rows).map_labels(label_mapping)
            identity_rows.append(mapped_source.weights)
    total_scores = sum(
        rows[0, :-1] * compute_length_scale(rows[0, -1]) for rows in identity_rows if rows.size
    )
    excess = (total_scores - np.min(total_scores) - MAX_IDENTITY_TERM_LOG_ODDS).clip(0)
    term_length = identity_rows[0][0, -1]
    source.weights[is_identity_term, :-1] -= excess / compute_length_scale(term_length)


def _build_held_out(
    dataset: Dataset,
    stacking: StackingResult,
    statistics: TermStatistics | None,
    link: Link,
    label_matrix: NDArray[np.bool_] | None,
) -> HeldOutPredictions:
    """Return one row for each out-of-fold prediction, including duplicates."""
    rows = stacking.sample_rows
    text_lengths = np.full(rows.size, MAX_TEXT_LENGTH, np.uint8)
    in_vocabulary_ratios = np.ones(rows.size)
    if statistics:
        in_vocabulary_ratios = np.nan_to_num(statistics.in_vocabulary_ratios[rows], nan=1)
        if not dataset.records:
            text_lengths = statistics.text_lengths[rows]
    predictions = PredictionArrays(
        probabilities=_round_to_float32(link.compute_probabilities(stacking.held_out_scores)),
        window_excess=_round_to_float32(stacking.window_excess),
        has_evidence=np.ones(rows.size, np.bool_),
        text_lengths=text_lengths,
        in_vocabulary_ratios=_round_to_float32(in_vocabulary_ratios),
    )
    return HeldOutPredictions(
        fingerprints=dataset.fingerprints[rows],
        labels=dataset.labels[rows].astype(np.int32),
        evaluation_mask=dataset.evaluation_mask[rows],
        predictions=predictions,
        label_matrix=None if label_matrix is None else label_matrix[rows],
    )


def _round_to_float32(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round to the model file's precision, so that serialization does not change a classifier."""
    return values.astype(np.float32).astype(np.float64)


def _deduplicate_held_out(held_out: HeldOutPredictions) -> HeldOutPredictions:
    """Keep one prediction for each fingerprint and label, or none if there are too few.

    Duplicate samples and repeated splits would otherwise narrow the confidence intervals.
    """
    sample_keys = held_out.fingerprints + held_out.labels.astype(np.uint64)
    _, rows = np.unique(sample_keys, return_index=True)
    return held_out.select_rows(rows if rows.size >= _MIN_SAMPLES_FOR_METRICS else rows[:0])


def _add_inherited_predictions(
    held_out: HeldOutPredictions,
    base_candidate: BaseModelCandidate | None,
    labels: Sequence[str],
    priors: NDArray[np.float64],
    link: Link,
) -> HeldOutPredictions:
    """Append an imported base model's held-out predictions while it has more than `held_out`.

    Without them, the first correction would leave too few predictions for a block threshold.
    """
    if not base_candidate or base_candidate.is_starter:
        return held_out
    base_held_out = base_candidate.classifier.held_out
    if held_out.evaluation_mask.sum() >= base_held_out.evaluation_mask.sum():
        return held_out
    is_duplicate = np.isin(base_held_out.fingerprints, held_out.fingerprints)
    inherited = base_held_out.select_rows(base_held_out.evaluation_mask & ~is_duplicate)
    label_mapping = base_candidate.build_label_mapping(labels)
    mapped_probabilities = (inherited.predictions.probabilities @ label_mapping).clip(1e-30)
    label_matrix = inherited.label_matrix
    if label_matrix is None:
        scores = np.log(mapped_probabilities * priors / base_candidate.map_priors(labels))
    else:
        base = base_candidate.classifier
        base_priors = np.where(label_mapping.any(axis=0), base.priors @ label_mapping, priors)
        prior_shift = link.compute_log_scores(priors) - link.compute_log_scores(base_priors)
        scores = link.compute_log_scores(mapped_probabilities) + prior_shift
        label_matrix = label_matrix @ label_mapping > 0
    inherited = inherited._replace(
        label_matrix=label_matrix,
        labels=label_mapping.argmax(axis=1).astype(np.int32)[inherited.labels],
        predictions=inherited.predictions._replace(
            probabilities=_round_to_float32(link.compute_probabilities(scores)),
            window_excess=inherited.predictions.window_excess @ label_mapping,
        ),
    )
    return HeldOutPredictions.concatenate_rows([held_out, inherited])


def _select_abstention_thresholds(
    dataset: Dataset, statistics: TermStatistics | None, options: TrainOptions
) -> AbstentionThresholds:
    """Select the minimum in-vocabulary ratio from its distribution in the training posts."""
    if statistics is None:
        return AbstentionThresholds()
    min_text_length = MIN_TEXT_LENGTH if options.algorithm_spec.is_refined else 0
    ratios = statistics.in_vocabulary_ratios
    ratios = ratios[dataset.calibration_mask & ~np.isnan(ratios)]
    base = dataset.anchored_base
    defers_to_starters = bool(base and base.is_starter and not dataset.records)
    if ratios.size < (1 if defers_to_starters else _MIN_SAMPLES_FOR_VOCABULARY_THRESHOLD):
        defaults = base.classifier.abstention if base else AbstentionThresholds()
        return defaults._replace(min_text_length=min_text_length, includes_base_vocabulary=True)
    # The threshold is far below the median, and at a low quantile so that few posts are queued.
    low_quantile, median = np.quantile(ratios, [0.015, 0.5]).tolist()
    # A small vocabulary cannot distinguish a new topic from a new language, so its limit is lower.
    vocabulary_size = statistics.document_frequencies.size
    max_fraction_of_median = min(0.7, 0.1 * math.log(vocabulary_size + 20) - 0.29)
    min_ratio = min(max(low_quantile, 0.1 * median), max_fraction_of_median * median)
    if defers_to_starters:
        min_ratio = max(min_ratio, _MIN_RATIO_FOR_SITE_WEIGHTS)
    return AbstentionThresholds(min_text_length, min_ratio, defers_to_starters=defers_to_starters)


def _build_training_report(
    dataset: Dataset,
    fits: Sequence[SourceFit],
    stacking: StackingResult,
    link: Link,
    label_matrix: NDArray[np.bool_] | None,
    conflict_count: int,
) -> TrainingReport:
    """Return the report on the out-of-fold predictions, with the warnings of all stages."""
    label_names = dataset.label_names
    mask = dataset.calibration_mask[stacking.sample_rows]
    if np.unique(dataset.fingerprints[stacking.sample_rows[mask]]).size < _MIN_SAMPLES_FOR_METRICS:
        mask = np.zeros_like(mask)
    rows = stacking.sample_rows[mask]
    # Corrections get no id, so they are never reported as suspected label errors.
    sample_ids = np.where(dataset.is_correction, "", dataset.ids)[rows].tolist()
    weights = dataset.traffic_weights[rows]

    def evaluate_scores(scores: NDArray[np.float64]) -> TrainingReport:
        probabilities = link.compute_probabilities(scores[mask])
        if label_matrix is not None:
            return build_multi_label_report(
                label_names, label_matrix, rows, probabilities, sample_ids, weights
            )
        true_labels = dataset.labels[rows]
        return build_report(
            label_names, dataset.label_counts, true_labels, probabilities, sample_ids, weights
        )

    report = evaluate_scores(stacking.held_out_scores)
    report["contradicted"] = conflict_count
    report["started"] = dataset.anchored_base is not None

    warnings = get_label_conflict_warnings(report["contradicted"], report["samples"])
    if not report["started"]:
        warnings += get_sample_count_warnings(label_names, np.array([*report["labels"].values()]))
    for fit in fits:
        warnings += fit.warnings
        if fit.feature_summary:
            report["features"] = fit.feature_summary
    is_audit = dataset.selection_probabilities < 1
    if report["metrics"] and not (dataset.evaluation_mask.any() or is_audit.any()):
        warnings.append(_NO_AUDITS_WARNING)
    if dataset.evaluation_mask.any():  # The advice in these warnings is about uploads.
        warnings += report["warnings"]
    report["warnings"] = warnings
    report["telling_words"] = {
        name: [feature for fit in fits for feature in fit.top_features[label_index]]
        for label_index, name in enumerate(label_names)
    }
    has_starter = dataset.base_candidate and dataset.base_candidate.is_starter
    if has_starter and stacking.scores_without_base is not None:
        metrics_without_base = evaluate_scores(stacking.scores_without_base)["metrics"]
        report["starters"] = {
            "names": stacking.base_input_names,
            "auc_without": metrics_without_base["auc"] if metrics_without_base else None,
            "auc_with": report["metrics"]["auc"] if report["metrics"] else None,
        }
    return report
