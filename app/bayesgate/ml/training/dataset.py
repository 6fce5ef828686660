"""Conversion of a stream of training samples to arrays, in one pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.fingerprints import get_post_text
from bayesgate.domain.inputs import Input, InputSchema, Sample, to_match_key
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError
from bayesgate.features.tabular.cells import CellCollector, Cells, mix_bits
from bayesgate.features.tabular.sparse_records import SparseCellCollector
from bayesgate.features.tokenizer import term_extraction
from bayesgate.features.vocabulary_builder import VocabularyBuilder
from bayesgate.ml.classifier import Classifier
from bayesgate.ml.scoring import NeutralEntries
from bayesgate.ml.training import near_duplicates
from bayesgate.ml.training.base_model import (
    BaseModelCandidate,
    BaseModelScores,
    compute_base_scores,
)

# A process that only serves reads its Unicode tables from the model file, and never needs this.
lazy from bayesgate.features.tokenizer.table_builder import build_unicode_tables

_BATCH_SIZE = 2000
_MAX_PROBE_SAMPLES = 1000
_MIN_EVALUATION_SAMPLES = 10
_SUFFICIENT_EVALUATION_SAMPLES = 100
# A correction contradicts the model, and needs extra weight to generalize to similar posts.
_CORRECTION_WEIGHT = 2.0
# The number of minority label samples at which they and an anchored base model are equally trusted.
# An imported version was trained for the same task, and a starter only for a similar one.
_STARTER_EQUIVALENT_SAMPLES = 30
_IMPORT_EQUIVALENT_SAMPLES = 100
_RELIABILITY_EXPONENT = 1.5  # Above 1, because a fit on a few samples is mostly noise.
# Equal records with at least this expected count are independent observations, not duplicates.
_MIN_EXPECTED_RECORD_COUNT = 0.02
_TERM_MODES = {
    "every": term_extraction.ALL_WORDS_MODE,
    "distinct": term_extraction.DISTINCT_WORDS_MODE,
    "rich": term_extraction.CONTEXT_MODE,
}


class ProbeSamples(NamedTuple):
    """An unbiased subsample, by fingerprint, for the promotion checks. It is never stored."""

    uploaded: dict[int, Sample]
    corrected: dict[int, Sample]


class TabularData(NamedTuple):
    """The feature values of all samples, with the collector that encoded their categories."""

    collector: CellCollector
    cells: Cells


class _TokenizerOptions(NamedTuple):
    """The training options that determine the terms of a post."""

    term_mode: int
    neutral_terms: list[str]
    merge_group_names: bool


@dataclass(frozen=True)
class Dataset:
    """The training samples. Each array has shape (sample_count,) and is in input order.

    Order-dependent computations must follow `canonical_order`, so that results are reproducible.
    """

    is_refined: bool  # See `AlgorithmSpec`.
    label_names: tuple[str, ...]
    labels: NDArray[np.int64]  # Indices into `label_names`.
    ids: NDArray[Any]  # `StringDType`, with "" for a sample without an id.
    is_correction: NDArray[np.bool_]
    # NaN unless the input was selected from traffic by its score or for an audit.
    selection_probabilities: NDArray[np.float64]
    # For `auto`, scaled to a mean of 1 and then reduced for near-duplicate corrections.
    sample_weights: NDArray[np.float64]
    occurrence_counts: NDArray[np.float64]  # How often each sample counts in a fit, at weight 1.
    fingerprints: NDArray[np.uint64]  # Equal for duplicate inputs.
    group_keys: NDArray[np.uint64]  # Equal for near-duplicate corrections too.
    canonical_order: NDArray[np.int64]  # The rows, sorted by fingerprint and then by label.
    probes: ProbeSamples
    vocabulary_builder: VocabularyBuilder | None
    records: TabularData | None
    base_candidate: BaseModelCandidate | None
    base_scores: BaseModelScores | None

    @property
    def anchored_base(self) -> BaseModelCandidate | None:
        """`base_candidate` if the model was created from it, otherwise None."""
        candidate = self.base_candidate
        return candidate if candidate and candidate.is_anchored else None

    @property
    def label_counts(self) -> NDArray[np.int64]:
        """The number of samples with each label."""
        return np.bincount(self.labels, minlength=len(self.label_names))

    @cached_property
    def traffic_weights(self) -> NDArray[np.float64]:
        """`sample_weights` divided by the selection probability, for estimates of traffic rates."""
        return self.sample_weights / np.nan_to_num(self.selection_probabilities, nan=1)

    @cached_property
    def calibration_weights(self) -> NDArray[np.float64]:
        """The geometric mean of `sample_weights` and `traffic_weights`.

        Selection by score does not bias a fit of P(label | input), so the full inverse probability
        would only add variance. Its square root keeps the few audits from being outweighed.
        """
        return np.sqrt(self.sample_weights * self.traffic_weights)

    @cached_property
    def fit_weights(self) -> NDArray[np.float64]:
        """The weight of each sample in the fit of the feature weights."""
        if not self.is_refined:
            return self.sample_weights
        return self.calibration_weights * self.occurrence_counts

    def sum_weights_by_label(self, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the total sample weight of each label in `rows`, with shape (label_count,)."""
        totals = np.bincount(self.labels[rows], self.sample_weights[rows], len(self.label_names))
        return totals.astype(np.float64)

    @cached_property
    def evaluation_mask(self) -> NDArray[np.bool_]:
        """Whether each sample counts as a random sample of traffic, for selecting thresholds.

        Corrections are biased towards difficult inputs. They are included only if uploads are few
        and there is no anchored base model.
        """
        is_upload = ~self.is_correction
        if self.anchored_base:
            return is_upload & self._is_calibratable(is_upload)
        upload_counts = np.bincount(self.labels[is_upload], minlength=len(self.label_names))
        if upload_counts.sum() < min(_SUFFICIENT_EVALUATION_SAMPLES, is_upload.size / 2):
            return np.ones(is_upload.size, np.bool_)
        return np.asarray(is_upload | (upload_counts < _MIN_EVALUATION_SAMPLES)[self.labels])

    @cached_property
    def calibration_mask(self) -> NDArray[np.bool_]:
        """Whether each sample is used for calibration and metrics.

        Uploads can have another label distribution than traffic, so corrections are added to them
        only if uploads are few or are outnumbered.
        """
        is_unbiased = self._select_unbiased_corrections()
        mask = self.evaluation_mask
        if mask.sum() < max(_SUFFICIENT_EVALUATION_SAMPLES, int(is_unbiased.sum())):
            mask = mask | is_unbiased
        return mask & self._is_calibratable(mask) if self.anchored_base else mask

    @cached_property
    def reliability(self) -> float:
        """The weight in [0, 1) of a fit on the samples, relative to the anchored base model."""
        assert self.anchored_base
        label_weights = self.sum_weights_by_label(np.flatnonzero(self.calibration_mask))
        minority_weight = float(label_weights.sum() - label_weights.max())
        is_starter = self.anchored_base.is_starter
        base_weight = _STARTER_EQUIVALENT_SAMPLES if is_starter else _IMPORT_EQUIVALENT_SAMPLES
        odds = float((minority_weight / base_weight) ** _RELIABILITY_EXPONENT)
        return odds / (1 + odds)

    @cached_property
    def fallback_label_indices(self) -> NDArray[np.int64]:
        """For each label, the index of the label whose fitted weights it uses.

        A label without samples uses those of an anchored base model's majority label, and so does
        every label if calibration is impossible.
        """
        label_indices = np.arange(len(self.label_names))
        if not self.anchored_base:
            return label_indices
        is_fitted = (self.label_counts > 0) & self.calibration_mask.any()
        return np.where(is_fitted, label_indices, self.majority_label_index)

    def count_conflicting_samples(self) -> int:
        """Count the samples whose post also occurs with another label.

        Records without a post are not counted, since equal records may validly differ in label.
        """
        if not self.vocabulary_builder:
            return 0
        fingerprints = self.fingerprints[self.canonical_order]
        labels = self.labels[self.canonical_order]
        is_conflict = (fingerprints[1:] == fingerprints[:-1]) & (labels[1:] != labels[:-1])
        return int(np.isin(fingerprints, fingerprints[1:][is_conflict]).sum())

    @property
    def majority_label_index(self) -> int:
        """The index in `label_names` of the base model's majority label."""
        assert self.base_candidate
        label_keys = list(map(to_match_key, self.label_names))
        return label_keys.index(to_match_key(self.base_candidate.majority_label))

    def _is_calibratable(self, mask: NDArray[np.bool_]) -> bool:
        """Return whether the samples in `mask` can calibrate an anchored base model."""
        has_majority_label = np.any(self.labels[mask] == self.majority_label_index)
        return bool(has_majority_label and mask.sum() >= _MIN_EVALUATION_SAMPLES)

    def _select_unbiased_corrections(self) -> NDArray[np.bool_]:
        """Return whether each sample is a correction whose selection did not depend on its label.

        That holds for held and audited posts. Other feedback often reports only errors, which
        would invert a calibration, so it counts only if it mostly confirms the base model.
        """
        is_selected = ~np.isnan(self.selection_probabilities)
        is_unsolicited = self.is_correction & ~is_selected
        if self.anchored_base and self.base_scores and is_unsolicited.any():
            label_mapping = self.anchored_base.build_label_mapping(self.label_names)
            scores = self.base_scores.scores[is_unsolicited] @ label_mapping
            scores[:, ~label_mapping.any(axis=0)] = -np.inf
            if np.mean(scores.argmax(axis=1) == self.labels[is_unsolicited]) > 0.5:
                return self.is_correction
        return is_selected


def build_dataset(
    samples: Iterable[Sample],
    schema: InputSchema,
    options: TrainOptions,
    base_candidate: BaseModelCandidate | None = None,
) -> Dataset:
    """Tokenize, encode and fingerprint `samples`, and score them with the base model, if any."""
    builder = _create_vocabulary_builder(options, base_candidate) if schema.posts else None
    collector = _create_cell_collector(schema, options)
    encoders = [encoder for encoder in (builder, collector) if encoder]
    base_scorer = _BaseModelScorer(base_candidate, builder, options) if base_candidate else None

    code_by_label: dict[str, int] = {}  # Labels are coded in order of first occurrence.
    label_codes: list[int] = []
    id_batches = []
    correction_batches = []
    weight_batches = []
    selection_batches = []
    band_key_batches = []
    groups_near_duplicates = options.algorithm_spec.is_refined and not schema.has_features
    fingerprint_batches = []
    probes = ProbeSamples(uploaded={}, corrected={})
    for batch in batched(samples, _BATCH_SIZE, strict=False):
        inputs = [sample.input for sample in batch]
        label_codes += [
            code_by_label.setdefault(sample.label, len(code_by_label)) for sample in batch
        ]
        id_batches.append(np.array([sample.id or "" for sample in batch], np.dtypes.StringDType()))
        correction_mask = np.array([sample.corrected for sample in batch])
        correction_batches.append(correction_mask)
        weight_batches.append(np.array([sample.weight or 1 for sample in batch], np.float64))
        selection_batches.append(
            np.array([sample.selection_probability for sample in batch], np.float64)
        )
        if groups_near_duplicates:
            texts = [get_post_text(sample.input) for sample in batch if sample.corrected]
            band_key_batches.append(near_duplicates.compute_band_keys(texts))
        hashes_by_encoder = [encoder.add_inputs(inputs) for encoder in encoders]
        batch_fingerprints = mix_bits(np.bitwise_xor.reduce(hashes_by_encoder))
        fingerprint_batches.append(batch_fingerprints)
        _update_probes(probes.uploaded, batch, batch_fingerprints, ~correction_mask)
        _update_probes(probes.corrected, batch, batch_fingerprints, correction_mask)
        if base_scorer:
            base_scorer.add_inputs(inputs, batch_fingerprints, hashes_by_encoder[0])

    sample_label_keys = set(map(to_match_key, code_by_label))
    for label in base_candidate.required_labels if base_candidate else ():
        if to_match_key(label) not in sample_label_keys:
            code_by_label[label] = len(code_by_label)
    _check_label_count(list(code_by_label))
    label_names = sorted(code_by_label, key=lambda name: (to_match_key(name), name))
    labels = np.argsort([code_by_label[name] for name in label_names])[label_codes]

    fingerprints = np.concatenate(fingerprint_batches)
    is_correction = np.concatenate(correction_batches)
    sample_weights = np.concatenate(weight_batches)
    canonical_order = np.lexsort((sample_weights, is_correction, labels, fingerprints))
    records = None
    if collector:
        cells, record_probabilities = collector.pop_cells()
        records = TabularData(collector, cells)
        if not builder:
            is_common = record_probabilities * labels.size >= _MIN_EXPECTED_RECORD_COUNT
            _salt_repeated_fingerprints(fingerprints, canonical_order, is_common)
    if options.algorithm_spec.is_refined:  # Its regularization assumes weights of about 1.
        sample_weights /= sample_weights[canonical_order].mean()
    group_keys = fingerprints.copy()
    if groups_near_duplicates:
        band_keys = np.concatenate(band_key_batches)
        group_keys[is_correction] = near_duplicates.assign_group_keys(
            band_keys, fingerprints[is_correction]
        )
        sample_weights[is_correction] *= _compute_group_discounts(group_keys[is_correction])
    has_extra_weight = is_correction & options.algorithm_spec.is_refined
    return Dataset(
        is_refined=options.algorithm_spec.is_refined,
        label_names=tuple(label_names),
        labels=labels,
        ids=np.concatenate(id_batches),
        is_correction=is_correction,
        selection_probabilities=np.concatenate(selection_batches),
        sample_weights=sample_weights,
        occurrence_counts=np.where(has_extra_weight, _CORRECTION_WEIGHT, 1.0),
        fingerprints=fingerprints,
        group_keys=group_keys,
        canonical_order=canonical_order,
        probes=probes,
        vocabulary_builder=builder,
        records=records,
        base_candidate=base_candidate,
        base_scores=base_scorer.collect_scores() if base_scorer else None,
    )


def compute_fingerprints(classifier: Classifier, inputs: Sequence[Input]) -> NDArray[np.uint64]:
    """Return the fingerprints that `inputs` have in `classifier.held_out`, if they were samples."""
    hashes_by_encoder = []
    if packed_tables := classifier.unicode_tables:
        builder = VocabularyBuilder(packed_tables, *_get_tokenizer_options(classifier.options))
        hashes_by_encoder.append(builder.add_inputs(inputs))
    if collector := _create_cell_collector(classifier.input_schema, classifier.options):
        hashes_by_encoder.append(collector.add_inputs(inputs))
    return mix_bits(np.bitwise_xor.reduce(hashes_by_encoder))


class _BaseModelScorer:
    """Accumulates the base model's scores for batches of samples."""

    def __init__(
        self,
        candidate: BaseModelCandidate,
        builder: VocabularyBuilder | None,
        options: TrainOptions,
    ) -> None:
        self._candidate = candidate
        self._batches: list[BaseModelScores] = []
        neutral_entries = None
        if builder and options.neutral_terms:
            neutral_entries = NeutralEntries(builder.neutral_keys, builder.neutral_values)
        identity_mapping = np.eye(len(candidate.classifier.labels))
        self._sources = candidate.create_link(identity_mapping).map_sources(neutral_entries)
        base_tokenizer_options = _get_tokenizer_options(candidate.classifier.options)
        self._has_different_tokenizer = (
            builder is not None and _get_tokenizer_options(options) != base_tokenizer_options
        )

    def add_inputs(
        self,
        inputs: Sequence[Input],
        fingerprints: NDArray[np.uint64],
        post_hashes: NDArray[np.uint64],
    ) -> None:
        """Score one batch, with fingerprints that match those in the base model's held-out index.

        For a base model without columns, they cover only the post, as its tokenizer reads it.
        """
        base_classifier = self._candidate.classifier
        if not base_classifier.input_schema.has_features:
            if self._has_different_tokenizer:
                builder = _create_vocabulary_builder(base_classifier.options, self._candidate)
                post_hashes = builder.add_inputs(inputs)
            fingerprints = mix_bits(post_hashes)
        scores = compute_base_scores(self._candidate, self._sources, inputs, fingerprints)
        self._batches.append(scores)

    def collect_scores(self) -> BaseModelScores:
        """Return the scores of all batches, concatenated."""
        return BaseModelScores(
            scores=np.concatenate([batch.scores for batch in self._batches]),
            window_excess=np.concatenate([batch.window_excess for batch in self._batches]),
        )


def _compute_group_discounts(group_keys: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Return the factors with which a group of n samples has a total weight of 1 + ln n.

    One bulk decision on a campaign is little more evidence than a decision on one of its posts.
    """
    groups = np.unique_all(group_keys)
    group_sizes = groups.counts[groups.inverse_indices]
    return np.asarray((1 + np.log(group_sizes)) / group_sizes)


def _update_probes(
    probes: dict[int, Sample],
    batch: Sequence[Sample],
    fingerprints: NDArray[np.uint64],
    is_eligible: NDArray[np.bool_],
) -> None:
    """Add the eligible samples of `batch` to `probes`, keeping the lowest fingerprints."""
    if len(probes) == _MAX_PROBE_SAMPLES:
        is_eligible = is_eligible & (fingerprints < max(probes))
    for row in np.flatnonzero(is_eligible).tolist():
        probes[int(fingerprints[row])] = batch[row]
    for fingerprint in sorted(probes)[_MAX_PROBE_SAMPLES:]:
        del probes[fingerprint]


def _get_tokenizer_options(options: TrainOptions) -> _TokenizerOptions:
    algorithm_spec = options.algorithm_spec
    return _TokenizerOptions(
        term_mode=_TERM_MODES[algorithm_spec.term_mode or "every"],
        neutral_terms=options.neutral_terms,
        merge_group_names=algorithm_spec.is_refined and options.identity_terms == "capped",
    )


def _create_cell_collector(schema: InputSchema, options: TrainOptions) -> CellCollector | None:
    if not schema.has_features:
        return None
    if schema.sparse:
        return SparseCellCollector()
    booleans_as_numbers = not options.algorithm_spec.supports_categories
    return CellCollector(schema.columns, booleans_as_numbers=booleans_as_numbers)


def _create_vocabulary_builder(
    options: TrainOptions, base_candidate: BaseModelCandidate | None
) -> VocabularyBuilder:
    """Return a builder. It shares a starter's Unicode tables, so one tokenization serves both."""
    packed_tables = None
    if base_candidate and base_candidate.is_starter:
        packed_tables = base_candidate.classifier.unicode_tables
    tokenizer_options = _get_tokenizer_options(options)
    return VocabularyBuilder(
        packed_tables or build_unicode_tables(),
        tokenizer_options.term_mode,
        tokenizer_options.neutral_terms,
        tokenizer_options.merge_group_names,
    )


def _check_label_count(labels: list[str]) -> None:
    """Raise `InvalidError` if there are fewer than two `labels`."""
    if not labels:
        raise InvalidError("no_samples", "There are no samples to train on. Upload some first.")
    if len(labels) == 1:
        detail = (
            f"Every sample has the label {quote_value(labels[0])}, and a model needs at least two "
            "labels. Upload samples of another label."
        )
        raise InvalidError("one_label", detail)


def _salt_repeated_fingerprints(
    fingerprints: NDArray[np.uint64], order: NDArray[np.int64], is_common: NDArray[np.bool_]
) -> None:
    """Give each repeat of a common record a distinct fingerprint, in place."""
    sorted_fingerprints = fingerprints[order]
    first_occurrences = np.searchsorted(sorted_fingerprints, sorted_fingerprints)
    repeat_indices = np.arange(order.size) - first_occurrences
    salts = mix_bits((repeat_indices * is_common[order]).astype(np.uint64))
    fingerprints[order] = sorted_fingerprints ^ salts
