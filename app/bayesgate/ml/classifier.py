"""A trained model version in memory. It is immutable, so threads can share it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.posterior import add_bias
from bayesgate.domain.inputs import Input, InputSchema, to_match_key
from bayesgate.domain.label_sets import EMPTY_SET_LABEL
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.reports import TrainingReport
from bayesgate.errors import InvalidError
from bayesgate.features.tabular.column_layout import Column
from bayesgate.features.tokenizer.span_kind import DEFAULT_VARIANTS, OWN_VARIANT
from bayesgate.ml.explanations import (
    Explanation,
    expand_evidence,
    merge_contributions,
)
from bayesgate.ml.links import Link, LogisticLink, SoftmaxLink
from bayesgate.ml.predictions import (
    STARTER_ONLY_RATIO,
    AbstentionThresholds,
    HeldOutPredictions,
    PredictionArrays,
)
from bayesgate.ml.scoring import (
    EvidenceSource,
    NeutralEntries,
    RawScores,
    ScoringOptions,
    TabularSource,
    TextSource,
    sum_source_scores,
    variants,
)

_DEFAULT_SCORING_OPTIONS = ScoringOptions()
_UNKNOWN_LABEL_BIAS = -10.0


class BaseModelLink(NamedTuple):
    """A version's reference to its base model: the starters, or an imported version."""

    classifier: Classifier
    digest: str  # The SHA-256 of the base model's file, which is stored once for all versions.
    is_starter: bool
    label_mapping: NDArray[np.float64]  # (base_label_count, label_count)

    def map_sources(self, neutral_entries: NeutralEntries | None) -> list[EvidenceSource]:
        """Return the base model's sources, mapped to the version's labels.

        The text sources also ignore the terms in `neutral_entries`.
        """
        attribution_key = "from_starter" if self.is_starter else "from_import"
        mapped_sources = []
        for base_source in self.classifier.effective_sources:
            source = base_source.map_labels(self.label_mapping, attribution_key)
            if neutral_entries and isinstance(source, TextSource):
                vocabulary = source.vocabulary.add_neutral_entries(
                    neutral_entries.keys, neutral_entries.values
                )
                source = replace(source, vocabulary=vocabulary)
            mapped_sources.append(source)
        return mapped_sources


@dataclass(frozen=True, eq=False)
class Classifier:
    """A linear model: log P(label | input) = bias + Σ source scores, up to a constant."""

    labels: tuple[str, ...]
    options: TrainOptions
    priors: NDArray[np.float64]  # (label_count,)
    bias: NDArray[np.float64]  # (label_count,)
    sources: tuple[EvidenceSource, ...]  # Fitted on the version's own samples.
    held_out: HeldOutPredictions
    report: TrainingReport
    abstention: AbstentionThresholds
    base: BaseModelLink | None = None
    multi_label: bool = False  # If true, `labels` includes `ok`: see `LogisticLink`.

    @cached_property
    def link(self) -> Link:
        """The conversion of log scores to probabilities."""
        return create_link(self.labels, multi_label=self.multi_label)

    @property
    def default_label(self) -> str:
        """The label that is presumed acceptable without a policy."""
        return self.labels[self.link.get_default_index(self.priors)]

    @cached_property
    def input_schema(self) -> InputSchema:
        """The input fields that the classifier accepts."""
        accepts_posts = any(source.input_schema.posts for source in self.sources)
        # A source for features follows the one for posts.
        return replace(self.sources[-1].input_schema, posts=accepts_posts)

    @cached_property
    def columns(self) -> list[Column]:
        """The feature columns of all tabular sources."""
        tabular_sources = [source for source in self.sources if isinstance(source, TabularSource)]
        return [column for source in tabular_sources for column in source.layout.columns]

    @cached_property
    def effective_sources(self) -> list[EvidenceSource]:
        """The sources that contribute to scores: the version's own, then the base model's."""
        if not self.base:
            return list(self.sources)
        neutral_entries = None
        first_source = self.sources[0]
        if self.options.neutral_terms and isinstance(first_source, TextSource):
            vocabulary = first_source.vocabulary
            neutral_entries = NeutralEntries(vocabulary.neutral_keys, vocabulary.neutral_values)
        nonempty_sources = [source for source in self.sources if len(source.weights)]
        return [*nonempty_sources, *self.base.map_sources(neutral_entries)]

    @property
    def unicode_tables(self) -> bytes | None:
        """The packed Unicode tables of the tokenizer. Rules must be compiled with the same ones."""
        source = self._merged_sources[0]
        return source.vocabulary.packed_tables if isinstance(source, TextSource) else None

    @property
    def bases(self) -> list[BaseModelLink]:
        """The chain of base models, starting with the direct one."""
        return [self.base, *self.base.classifier.bases] if self.base else []

    @cached_property
    def nbytes(self) -> int:
        """The memory use in bytes, excluding the base model data that other versions share."""
        own_bytes = sum(source.nbytes for source in self.sources)
        mapped_bytes = sum(
            source.weights.nbytes for source in self.effective_sources if source not in self.sources
        )
        if self.abstention.defers_to_starters:  # `_starter_classifier` maps them again.
            mapped_bytes *= 2
        return own_bytes + mapped_bytes + self.held_out.nbytes

    def predict(
        self, inputs: Sequence[Input], options: ScoringOptions = _DEFAULT_SCORING_OPTIONS
    ) -> PredictionArrays:
        """Return the label probabilities of `inputs`."""
        return self.normalize_scores(self.compute_scores(inputs, options))

    def normalize_scores(self, raw_scores: RawScores) -> PredictionArrays:
        """Convert log scores to probabilities."""
        return PredictionArrays(
            self.link.compute_probabilities(raw_scores.scores),
            raw_scores.window_excess,
            raw_scores.has_evidence,
            raw_scores.text_lengths,
            raw_scores.in_vocabulary_ratios,
        )

    def compute_scores(
        self, inputs: Sequence[Input], options: ScoringOptions = _DEFAULT_SCORING_OPTIONS
    ) -> RawScores:
        """Return the unnormalized log scores of `inputs`.

        A post with hidden text, a quotation, code or a link can have several variants, and the
        one that favours the flagged labels most is used: see `scoring.variants`.
        """
        self._check_input_fields(inputs)
        raw_scores = self._sum_scores(inputs, options)
        if variants.has_alternatives(raw_scores, self._link_penalty):
            is_flagged = self._get_flagged_mask(options)
            scorer = variants.VariantScorer(
                self._sum_scores,
                is_flagged,
                self.link.get_competitor_mask(is_flagged),
                self._link_penalty,
            )
            raw_scores = scorer.select_worst_variants(inputs, options, raw_scores)
        if self.abstention.defers_to_starters:
            return self._rescore_with_starters(inputs, options, raw_scores)
        return raw_scores

    def explain(
        self,
        inputs: Sequence[Input],
        raw_scores: RawScores,
        options: ScoringOptions = _DEFAULT_SCORING_OPTIONS,
    ) -> list[Explanation]:
        """Return the result of `explain_columnar` with each `evidence` as a list of dicts."""
        return list(map(expand_evidence, self.explain_columnar(inputs, raw_scores, options)))

    def explain_columnar(
        self, inputs: Sequence[Input], raw_scores: RawScores, options: ScoringOptions
    ) -> list[Explanation]:
        """Decompose the log odds of each input's top `label` to its runner-up, `against`.

            log P(label) / P(against) = log prior(label) / prior(against) + baseline + Σ weight

        `raw_scores` is the result of `compute_scores`. Each `evidence` is a list or a `PostSpans`.
        """
        is_refined = self.options.algorithm_spec.is_refined
        probabilities = self.link.compute_probabilities(raw_scores.scores)
        top_labels = probabilities.argmax(axis=1)
        is_top_label = np.arange(len(self.labels)) == top_labels[:, None]
        is_competitor = self.link.get_competitor_mask(is_top_label)
        runner_up_labels = np.where(is_competitor, raw_scores.scores, -np.inf).argmax(axis=1)
        intercepts = self.bias - np.log(self.priors)
        baselines = intercepts[top_labels] - intercepts[runner_up_labels]
        if raw_scores.variants.size:
            options = options._replace(variants=raw_scores.variants)
            rows = np.arange(len(inputs))
            penalties = raw_scores.penalties
            baselines -= penalties[rows, top_labels] - penalties[rows, runner_up_labels]
        adjustments = (probabilities / self.priors).tolist()
        priors_by_label = self._to_label_dict(self.priors.tolist())
        contributions_by_source = [
            source.compute_contributions(inputs, top_labels, runner_up_labels, options)
            for source in self._merged_sources
        ]
        all_contributions = map(merge_contributions, *contributions_by_source, strict=True)
        explanations = []
        for row, contributions in enumerate(all_contributions):
            uses_priors_only = is_refined and not raw_scores.has_evidence[row]
            explanation: Explanation = {
                "label": self.labels[top_labels[row]],
                "against": self.labels[runner_up_labels[row]],
                "prior": priors_by_label,
                "adjustment": self._to_label_dict(adjustments[row]),
                "baseline": 0.0 if uses_priors_only else baselines.item(row),
                "evidence": [] if uses_priors_only else contributions.evidence,
                "unknown": contributions.unknown,
            }
            if contributions.max_window and not uses_priors_only:
                explanation["worst_run"] = contributions.max_window
            if not is_refined:
                explanation["log_joint"] = self._to_label_dict(raw_scores.scores[row].tolist())
            explanations.append(explanation)
        for row in np.flatnonzero(raw_scores.in_vocabulary_ratios == STARTER_ONLY_RATIO).tolist():
            starter_options = options._replace(variants=DEFAULT_VARIANTS, lookup_cache=None)
            starters = self._starter_classifier
            starter_scores = starters.compute_scores([inputs[row]], starter_options)
            [explanations[row]] = starters.explain_columnar(
                [inputs[row]], starter_scores, starter_options
            )
        return explanations

    @cached_property
    def _merged_sources(self) -> list[EvidenceSource]:
        """`effective_sources` with the text sources merged, so that a post is tokenized once."""
        sources = self.effective_sources
        text_sources = [source for source in sources if isinstance(source, TextSource)]
        other_sources = [source for source in sources if not isinstance(source, TextSource)]
        if not text_sources:
            return other_sources
        merged_source = replace(
            text_sources[0],
            secondary_sources=tuple(text_sources[1:]),
            includes_secondary_vocabulary=self.abstention.includes_base_vocabulary,
        )
        return [merged_source, *other_sources]

    @cached_property
    def _no_evidence_scores(self) -> NDArray[np.float64]:
        """The log scores, of shape (label_count,), of an input with no known feature."""
        if self.options.algorithm_spec.is_refined:
            return self.link.compute_log_scores(self.priors)
        return self.bias

    @cached_property
    def _link_penalty(self) -> float:
        """The penalty for a variant with a link, in proportion to the weight of the starters."""
        mappings = [base.label_mapping for base in self.bases if base.is_starter]
        starter_weight = max((np.ptp(mapping, axis=1).max() for mapping in mappings), default=0)
        return variants.STARTER_LINK_PENALTY * min(float(starter_weight), 1.0)

    def _sum_scores(self, inputs: Sequence[Input], options: ScoringOptions) -> RawScores:
        """Return the sum of the source scores and the bias."""
        raw_scores = sum_source_scores(self._merged_sources, inputs, options)
        add_bias(raw_scores.scores, self.bias, raw_scores.has_evidence, self._no_evidence_scores)
        return raw_scores

    @cached_property
    def _starter_classifier(self) -> Classifier:
        """The base model alone, with this version's labels. A label that it lacks is improbable."""
        assert self.base
        starters = self.base.classifier
        label_keys = list(map(to_match_key, self.labels))
        label_mapping = np.array(
            [[name == key for key in label_keys] for name in starters.labels], np.float64
        )
        mapped_bias = starters.bias @ label_mapping
        [text_source] = self.sources  # Only a model without features defers to the starters.
        assert isinstance(text_source, TextSource)
        return replace(
            self,
            bias=np.where(label_mapping.any(axis=0), mapped_bias, _UNKNOWN_LABEL_BIAS),
            sources=(replace(text_source, weights=text_source.weights[:0]),),
            abstention=starters.abstention._replace(
                includes_base_vocabulary=True, defers_to_starters=False
            ),
            base=self.base._replace(label_mapping=label_mapping),
        )

    def _rescore_with_starters(
        self, inputs: Sequence[Input], options: ScoringOptions, raw_scores: RawScores
    ) -> RawScores:
        """Give each post in a language that only the starters know the scores of those alone."""
        ratios = raw_scores.in_vocabulary_ratios
        rows = np.flatnonzero(ratios < self.abstention.min_in_vocabulary_ratio)
        if not rows.size:
            return raw_scores
        starters = self._starter_classifier
        starter_scores = starters.compute_scores(
            [inputs[row] for row in rows.tolist()], options._replace(lookup_cache=None)
        )
        min_ratio = starters.abstention.min_in_vocabulary_ratio
        known_indices = np.flatnonzero(starter_scores.in_vocabulary_ratios >= min_ratio)
        known_rows = rows[known_indices]
        if not raw_scores.variants.size:
            raw_scores = raw_scores._replace(
                variants=np.full(len(inputs), OWN_VARIANT),
                penalties=np.zeros_like(raw_scores.scores),
            )
        raw_scores.copy_scores(known_rows, starter_scores, known_indices)
        ratios[known_rows] = STARTER_ONLY_RATIO
        return raw_scores

    def _get_flagged_mask(self, options: ScoringOptions) -> NDArray[np.bool_]:
        """Return whether each label is flagged. Without a policy, all but the majority are."""
        label_indices = np.arange(len(self.labels))
        if options.flagged_label_indices:
            return np.isin(label_indices, options.flagged_label_indices)
        return np.asarray(label_indices != self.link.get_default_index(self.priors))

    def _to_label_dict(self, values: list[float]) -> dict[str, float]:
        return dict(zip(self.labels, values, strict=True))

    def _check_input_fields(self, inputs: Sequence[Input]) -> None:
        """Raise `InvalidError` if any input has a field that `input_schema` excludes."""
        schema = self.input_schema
        field_names = set[str]().union(*inputs)
        if "features" in field_names and not schema.has_features:
            detail = "This model takes a post, as `text` or `tokens`, and no `features`."
            raise InvalidError("wrong_input", detail)
        if not schema.posts and ("text" in field_names or "tokens" in field_names):
            layout = "sparse" if schema.sparse else f"{len(schema.columns)} columns"
            detail = f"This model takes `features` ({layout}), not a post."
            raise InvalidError("wrong_input", detail)


def create_link(labels: Sequence[str], *, multi_label: bool) -> Link:
    """Return the link function of a classifier with these `labels`."""
    return LogisticLink(labels.index(EMPTY_SET_LABEL)) if multi_label else SoftmaxLink()
