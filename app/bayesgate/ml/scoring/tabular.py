"""Scoring of the feature columns of a record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.sparse import SparseMatrix
from bayesgate.domain.inputs import Input, InputSchema
from bayesgate.features.tabular.cells import Cells
from bayesgate.features.tabular.column_layout import UNKNOWN_CATEGORY, ColumnLayout
from bayesgate.ml.explanations import (
    Contributions,
    EvidenceEntry,
    build_feature_entry,
    sort_entries,
)
from bayesgate.ml.scoring.source import RawScores, ScoringOptions, build_feature_scores

# The approximate size of the Python objects in a `ColumnLayout`.
_BYTES_PER_LAYOUT_ROW = 200
_BYTES_PER_COLUMN = 1000


@dataclass(frozen=True, eq=False)
class TabularSource:
    """The `EvidenceSource` for `features`."""

    layout: ColumnLayout
    weights: NDArray[np.float64]  # (layout.row_count, label_count)
    attribution_key: str | None = None

    @property
    def input_schema(self) -> InputSchema:
        if self.layout.is_sparse:
            return InputSchema(posts=False, sparse=True)
        return InputSchema(posts=False, columns=tuple(self.layout.column_names))

    @property
    def nbytes(self) -> int:
        row_bytes = _BYTES_PER_LAYOUT_ROW * self.layout.row_count
        column_bytes = _BYTES_PER_COLUMN * len(self.layout.columns)
        return self.weights.nbytes + row_bytes + column_bytes

    def compute_scores(self, inputs: Sequence[Input], options: ScoringOptions) -> RawScores:
        """Return the summed column weights of each input. Rules and abstention do not apply."""
        cells = self.layout.parse_records(inputs)
        matrix = encode_matrix(self.layout, cells)
        has_evidence = matrix.row_offsets[1:] > matrix.row_offsets[:-1]
        unknown_features = self.layout.find_unknown_features(inputs, cells)
        return build_feature_scores(
            matrix.sum_weights(self.weights), has_evidence, unknown_features
        )

    def compute_contributions(
        self,
        inputs: Sequence[Input],
        top_labels: NDArray[np.int64],
        runner_up_labels: NDArray[np.int64],
        options: ScoringOptions,
    ) -> list[Contributions]:
        """Return one evidence entry for each cell, except for cells with an unknown category."""
        column_names = self.layout.column_names
        cells = self.layout.parse_records(inputs)
        single_cell_records = cells._replace(record_offsets=np.arange(cells.codes.size + 1))
        cell_scores = encode_matrix(self.layout, single_cell_records).sum_weights(self.weights)
        contributions = []
        for row, item in enumerate(inputs):
            values = dict(self.layout.resolve_record(item))
            evidence: list[EvidenceEntry] = []
            unknown_values: list[Any] = []
            for cell_index in range(cells.record_offsets[row], cells.record_offsets[row + 1]):
                column_index = cells.column_indices[cell_index]
                value = values[column_index]
                if cells.codes[cell_index] == UNKNOWN_CATEGORY:
                    unknown_values.append(value)
                    continue
                top_score = cell_scores[cell_index, top_labels[row]]
                weight = float(top_score - cell_scores[cell_index, runner_up_labels[row]])
                name = column_names[column_index]
                evidence.append(build_feature_entry(name, value, weight, self.attribution_key))
            sort_entries(evidence)
            contributions.append(Contributions(evidence, unknown_values))
        return contributions

    def map_labels(
        self, label_mapping: NDArray[np.float64], attribution_key: str | None = None
    ) -> Self:
        """Return a source whose weights are `weights @ label_mapping`."""
        return replace(self, weights=self.weights @ label_mapping, attribution_key=attribution_key)


def encode_matrix(layout: ColumnLayout, cells: Cells) -> SparseMatrix:
    """Return `cells` as a sparse matrix of shape (record_count, layout.row_count)."""
    row_offsets, feature_indices, values = layout.encode_cells(cells)
    return SparseMatrix(row_offsets, feature_indices, values, layout.row_count)
