"""The interface between a classifier and its evidence sources."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import Input, InputSchema
from bayesgate.features.rule_compiler import CompiledRules
from bayesgate.features.tokenizer.span_kind import DEFAULT_VARIANTS, OWN_VARIANT
from bayesgate.ml.explanations import Contributions

MAX_TEXT_LENGTH = 255  # Text lengths are stored as uint8 and saturate at this value.


class ScoringOptions(NamedTuple):
    """Options that select what scoring computes in addition to the label scores."""

    flagged_label_indices: Sequence[int] = ()  # The labels for which window excess is computed.
    rules: CompiledRules | None = None  # Sorted by ascending severity of their action.
    variants: NDArray[np.int64] = DEFAULT_VARIANTS  # (input_count,): the spans that sources read.
    includes_quotations: bool = True  # Whether a quotation can determine a classifier's scores.
    # If set, `compute_scores` stores its term lookups here for `compute_contributions` to reuse.
    lookup_cache: dict[Any, Any] | None = None


class NeutralEntries(NamedTuple):
    """The phrase filter entries of the `neutral_terms` option."""

    keys: NDArray[np.uint64]  # (entry_count,)
    values: NDArray[np.int32]  # (entry_count,)


class RawScores(NamedTuple):
    """Unnormalized log scores for a batch, with the statistics that action selection needs."""

    scores: NDArray[np.float64]  # (input_count, label_count)
    # (input_count, label_count): what the highest-scoring token window adds to the log score of a
    # flagged label.
    window_excess: NDArray[np.float64]
    has_evidence: NDArray[np.bool_]  # (input_count,): whether any feature is in the vocabulary.
    text_lengths: NDArray[np.uint8]  # (input_count,): 2 for each word, 1 for each ideograph.
    in_vocabulary_ratios: NDArray[np.float64]  # (input_count,)
    span_kinds: NDArray[np.uint16]  # (input_count,): the union of the post's `span_kind` flags.
    rule_indices: NDArray[np.int32]  # (input_count,): the most severe matching rule, or -1.
    rule_spans: NDArray[np.int32]  # (input_count, 2): the start and end of that rule's match.
    # The variant that determined the scores, and what was subtracted from them for its spans. Both
    # are empty if no post has alternative variants.
    variants: NDArray[np.int64] = DEFAULT_VARIANTS  # (input_count,)
    penalties: NDArray[np.float64] = np.empty((0, 0))  # (input_count, label_count)
    # By row: the features whose name or category has no weights. None if no source reads features.
    unknown_features: dict[int, list[str]] | None = None

    def copy_scores(
        self, rows: NDArray[np.int64], other: RawScores, other_rows: NDArray[np.int64]
    ) -> None:
        """Replace the scores at `rows` with those of another variant of the same inputs."""
        self.scores[rows] = other.scores[other_rows]
        self.window_excess[rows] = other.window_excess[other_rows]
        self.has_evidence[rows] = other.has_evidence[other_rows]
        self.text_lengths[rows] = other.text_lengths[other_rows]
        self.variants[rows] = other.variants[other_rows] if other.variants.size else OWN_VARIANT
        self.penalties[rows] = other.penalties[other_rows] if other.variants.size else 0

    def combine_with(self, other: RawScores) -> RawScores:
        """Return the sum of the scores, and the elementwise maximum of the other fields."""
        return RawScores(
            scores=self.scores + other.scores,
            window_excess=self.window_excess + other.window_excess,
            has_evidence=self.has_evidence | other.has_evidence,
            text_lengths=np.maximum(self.text_lengths, other.text_lengths),
            in_vocabulary_ratios=np.maximum(self.in_vocabulary_ratios, other.in_vocabulary_ratios),
            span_kinds=self.span_kinds | other.span_kinds,
            rule_indices=np.maximum(self.rule_indices, other.rule_indices),
            rule_spans=np.maximum(self.rule_spans, other.rule_spans),
            unknown_features=_intersect_names(self.unknown_features, other.unknown_features),
        )


def _intersect_names(
    first: dict[int, list[str]] | None, second: dict[int, list[str]] | None
) -> dict[int, list[str]] | None:
    """Return each row's names that are in both arguments. An argument that is None is skipped."""
    if first is None or second is None:
        return second if first is None else first
    common_names = {row: sorted({*names} & {*second.get(row, ())}) for row, names in first.items()}
    return {row: names for row, names in common_names.items() if names}


def build_feature_scores(
    scores: NDArray[np.float64],
    has_evidence: NDArray[np.bool_],
    unknown_features: dict[int, list[str]],
) -> RawScores:
    """Return the `RawScores` of a source that reads no post."""
    input_count = len(scores)
    return RawScores(
        scores=scores,
        window_excess=np.zeros(scores.shape),
        has_evidence=has_evidence,
        text_lengths=np.full(input_count, MAX_TEXT_LENGTH, np.uint8),
        in_vocabulary_ratios=np.zeros(input_count),
        span_kinds=np.zeros(input_count, np.uint16),
        rule_indices=np.full(input_count, -1, np.int32),
        rule_spans=np.full((input_count, 2), -1, np.int32),
        unknown_features=unknown_features,
    )


class EvidenceSource(Protocol):
    """A weight table, with the mapping from an input to its rows in that table."""

    @property
    def weights(self) -> NDArray[np.floating]:
        """The weight table: one row for each feature, and one column for each label."""

    @property
    def input_schema(self) -> InputSchema:
        """The input fields that the source reads."""

    @property
    def nbytes(self) -> int:
        """The approximate memory use in bytes."""

    def compute_scores(self, inputs: Sequence[Input], options: ScoringOptions) -> RawScores:
        """Return the summed weights of each input, without the classifier's bias."""

    def compute_contributions(
        self,
        inputs: Sequence[Input],
        top_labels: NDArray[np.int64],
        runner_up_labels: NDArray[np.int64],
        options: ScoringOptions,
    ) -> list[Contributions]:
        """Return each feature's contribution to the log odds of the top label to the runner-up.

        Both label index arrays have shape (input_count,).
        """

    def map_labels(
        self, label_mapping: NDArray[np.float64], attribution_key: str | None = None
    ) -> Self:
        """Return a source for new labels, each a linear combination of the current labels.

        `label_mapping` has shape (label_count, new_label_count). Explanations repeat the weights
        of the returned source under `attribution_key`.
        """


def sum_source_scores(
    sources: Sequence[EvidenceSource], inputs: Sequence[Input], options: ScoringOptions
) -> RawScores:
    """Score `inputs` with each of `sources` and combine the results."""
    source_scores = [source.compute_scores(inputs, options) for source in sources]
    return reduce(RawScores.combine_with, source_scores)
