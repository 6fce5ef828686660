"""Scoring of sparse features, with one row of weights for each feature name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.sparse import SparseMatrix
from bayesgate.domain.inputs import Input, InputSchema
from bayesgate.domain.sparse_features import require_feature_object
from bayesgate.features.tabular.cells import build_negative_count_error
from bayesgate.features.tabular.sparse_records import (
    flatten_records,
    format_indicator_name,
    hash_feature_names,
)
from bayesgate.ml.explanations import Contributions, build_feature_entry, sort_entries
from bayesgate.ml.scoring.source import RawScores, ScoringOptions, build_feature_scores

# Only `signed` accepts negative values.
type ValueTransform = Literal["counts", "log_counts", "presence", "signed"]

_MAX_MAGNITUDE = 1e100  # Larger than any realistic value, and its square is still finite.


class _FeatureLookup(NamedTuple):
    """The values of a batch, in input order."""

    matrix: SparseMatrix  # An unknown feature has the value 0.
    names: list[str]  # (value_count,)
    is_known: NDArray[np.bool_]  # (value_count,)


def transform_values(values: NDArray[np.float64], transform: ValueTransform) -> NDArray[np.float64]:
    """Return the factor by which each of `values` multiplies its feature's weights."""
    if transform == "presence":
        return (values > 0).astype(np.float64)
    if transform == "log_counts":
        return np.log1p(values)
    return values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)


@dataclass(frozen=True, eq=False)
class SparseSource:
    """The `EvidenceSource` for sparse `features`. An absent feature is zero."""

    keys: NDArray[np.uint64]  # (feature_count,): the sorted hashes of at least one feature name.
    weights: NDArray[np.float64]  # (feature_count, label_count)
    transform: ValueTransform
    attribution_key: str | None = None

    @property
    def input_schema(self) -> InputSchema:
        return InputSchema(posts=False, sparse=True)

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.weights.nbytes

    def compute_scores(self, inputs: Sequence[Input], options: ScoringOptions) -> RawScores:
        """Return the summed feature weights of each input. Rules and abstention do not apply."""
        matrix, names, is_known = self._look_up_features(inputs)
        unknown_indices = np.flatnonzero(~is_known)
        unknown_rows = matrix.row_offsets.searchsorted(unknown_indices, side="right") - 1
        unknown_features: dict[int, list[str]] = {}
        for row, index in zip(unknown_rows.tolist(), unknown_indices.tolist(), strict=True):
            unknown_features.setdefault(row, []).append(names[index])
        unknown_counts = np.bincount(unknown_rows, minlength=len(inputs))
        has_evidence = unknown_counts < np.diff(matrix.row_offsets)
        # An empty object is evidence too: it states that every feature is zero.
        has_evidence |= np.array([item.get("features") == {} for item in inputs], np.bool_)
        scores = matrix.sum_weights(self.weights)
        return build_feature_scores(scores, has_evidence, unknown_features)

    def compute_contributions(
        self,
        inputs: Sequence[Input],
        top_labels: NDArray[np.int64],
        runner_up_labels: NDArray[np.int64],
        options: ScoringOptions,
    ) -> list[Contributions]:
        """Return one evidence entry for each known feature that an input lists."""
        matrix, names, is_known = self._look_up_features(inputs)
        contributions = []
        for row, (start, stop) in enumerate(pairwise(matrix.row_offsets.tolist())):
            features = require_feature_object(inputs[row].get("features"))
            weights = self.weights[matrix.feature_indices[start:stop]]
            log_ratios = weights[:, top_labels[row]] - weights[:, runner_up_labels[row]]
            log_odds = (matrix.values[start:stop] * log_ratios).tolist()
            evidence = []
            unknown_names = []
            for index, weight in enumerate(log_odds, start):
                name = names[index]
                if is_known[index]:
                    entry = build_feature_entry(name, features[name], weight, self.attribution_key)
                    evidence.append(entry)
                else:
                    unknown_names.append(name)
            sort_entries(evidence)
            contributions.append(Contributions(evidence, unknown_names))
        return contributions

    def map_labels(
        self, label_mapping: NDArray[np.float64], attribution_key: str | None = None
    ) -> Self:
        """Return a source whose weights are `weights @ label_mapping`."""
        return replace(self, weights=self.weights @ label_mapping, attribution_key=attribution_key)

    def _look_up_features(self, inputs: Sequence[Input]) -> _FeatureLookup:
        record_offsets, names, numbers, categories = flatten_records(inputs)
        if self.transform != "signed" and numbers.min(initial=0) < 0:
            raise build_negative_count_error(names[numbers.argmin()], numbers.min())
        feature_names = names.copy()
        for index, category in categories.items():
            feature_names[index] = format_indicator_name(names[index], category)
            numbers[index] = 1
        keys = hash_feature_names(feature_names)
        rows = np.minimum(self.keys.searchsorted(keys), self.keys.size - 1).astype(np.int32)
        is_known = self.keys[rows] == keys
        values = transform_values(numbers, self.transform) * is_known
        matrix = SparseMatrix(record_offsets, rows, values, self.keys.size)
        return _FeatureLookup(matrix, names, is_known)
