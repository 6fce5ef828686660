"""Arrays of predictions, and the abstention thresholds that apply to them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import map_indices, to_match_key
from bayesgate.domain.label_sets import list_members

# The in-vocabulary ratio of a post that the starters scored alone, and whose language they know.
STARTER_ONLY_RATIO = 2.0

type RowSelector = NDArray[np.integer] | NDArray[np.bool_]


class PredictionArrays(NamedTuple):
    """Probabilities for a batch of inputs. `RawScores` documents the other fields."""

    probabilities: NDArray[np.float64]  # (input_count, label_count)
    window_excess: NDArray[np.float64]  # (input_count, label_count)
    has_evidence: NDArray[np.bool_]  # (input_count,)
    text_lengths: NDArray[np.uint8]  # (input_count,)
    in_vocabulary_ratios: NDArray[np.float64]  # (input_count,)

    def select_rows(self, rows: RowSelector) -> PredictionArrays:
        """Return the predictions at `rows`, which is an index array or a mask."""
        return PredictionArrays._make(array[rows] for array in self)


class HeldOutPredictions(NamedTuple):
    """One out-of-fold prediction for each distinct training sample. It contains no text."""

    fingerprints: NDArray[np.uint64]  # (sample_count,)
    labels: NDArray[np.int32]  # (sample_count,): the index of each sample's true label.
    # (sample_count,): False for corrections, which are biased towards difficult inputs.
    evaluation_mask: NDArray[np.bool_]
    predictions: PredictionArrays
    # (sample_count, label_count): all true labels of a multi-label model. `labels` has the first.
    label_matrix: NDArray[np.bool_] | None = None

    @classmethod
    def create_empty(cls, label_count: int) -> Self:
        """Return an instance with no rows and `label_count` score columns."""
        scores = np.zeros((0, label_count))
        mask = np.zeros(0, np.bool_)
        predictions = PredictionArrays(scores, scores, mask, np.zeros(0, np.uint8), np.zeros(0))
        return cls(np.zeros(0, np.uint64), np.zeros(0, np.int32), mask, predictions)

    @classmethod
    def concatenate_rows(cls, batches: Sequence[HeldOutPredictions]) -> Self:
        """Return the rows of all `batches`, in order."""
        arrays_by_field = zip(*(batch.predictions for batch in batches), strict=True)
        matrices = [batch.label_matrix for batch in batches if batch.label_matrix is not None]
        return cls(
            fingerprints=np.concatenate([batch.fingerprints for batch in batches]),
            labels=np.concatenate([batch.labels for batch in batches]),
            evaluation_mask=np.concatenate([batch.evaluation_mask for batch in batches]),
            predictions=PredictionArrays._make(map(np.concatenate, arrays_by_field)),
            label_matrix=np.concatenate(matrices) if matrices else None,
        )

    @property
    def nbytes(self) -> int:
        """The total size of the arrays in bytes."""
        arrays = (self.fingerprints, self.labels, self.evaluation_mask, *self.predictions)
        return sum(array.nbytes for array in (*arrays, self.label_matrix) if array is not None)

    def has_any_label(self, is_selected: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return whether each sample has a label in the mask `is_selected`: (label_count,)."""
        if self.label_matrix is None:
            return is_selected[self.labels]
        return np.asarray(self.label_matrix[:, is_selected].any(axis=1))

    def select_rows(self, rows: RowSelector) -> HeldOutPredictions:
        """Return the samples at `rows`, which is an index array or a mask."""
        return HeldOutPredictions(
            fingerprints=self.fingerprints[rows],
            labels=self.labels[rows],
            evaluation_mask=self.evaluation_mask[rows],
            predictions=self.predictions.select_rows(rows),
            label_matrix=None if self.label_matrix is None else self.label_matrix[rows],
        )


class AbstentionThresholds(NamedTuple):
    """Limits below which a post has too little evidence to block. The defaults disable both."""

    min_text_length: int = 0
    min_in_vocabulary_ratio: float = 0.0
    # Whether base model words count as in-vocabulary, as they do while the site has few samples.
    includes_base_vocabulary: bool = False
    # Whether a post below `min_in_vocabulary_ratio` is scored by the starters alone. A calibration
    # and thresholds fitted on a site's samples are not valid for a language that those lack.
    defers_to_starters: bool = False


def build_label_matrix(label_sets: Sequence[str], label_names: Sequence[str]) -> NDArray[np.bool_]:
    """Return whether each encoded set has each of `label_names`, which include all its labels."""
    index_by_key = map_indices(label_names)
    label_matrix = np.zeros((len(label_sets), len(label_names)), np.bool_)
    for row, label_set in enumerate(label_sets):
        for label in list_members(label_set):
            label_matrix[row, index_by_key[to_match_key(label)]] = True
    return label_matrix
