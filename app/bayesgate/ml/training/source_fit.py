"""The result of fitting one evidence source, before stacking."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.auto.calibration import fit_calibration
from bayesgate.bayes.discrete import compute_log_ratio
from bayesgate.domain.reports import FeatureSummary, TopFeature
from bayesgate.ml.scoring import TabularSource, TextSource
from bayesgate.ml.scoring.sparse import SparseSource
from bayesgate.ml.training.dataset import Dataset
from bayesgate.ml.training.splits import Split

_TOP_FEATURE_COUNT = 15


class SourceFit(NamedTuple):
    """A fitted source with its out-of-fold scores.

    Its features form groups (the post, or one column), and stacking fits a factor for each group.
    """

    source: TextSource | TabularSource | SparseSource  # Fitted on all samples.
    group_indices: NDArray[np.int32]  # (feature_count,): the group of each row of the weights.
    bias: NDArray[np.float64]  # (group_count, label_count)
    held_out_scores: NDArray[np.float64]  # (prediction_count, group_count, label_count)
    window_excess: NDArray[np.float64]  # (prediction_count, label_count), for the first group.
    top_features: list[list[TopFeature]]  # For each label.
    warnings: list[str]
    feature_summary: FeatureSummary | None = None  # None for posts.


def compute_calibrated_loss(
    dataset: Dataset, splits: Sequence[Split], held_out_scores: NDArray[np.float64]
) -> float:
    """Return the total log loss of `SourceFit.held_out_scores` after stacking scales them.

    Each group's factor is fitted to the same predictions, so it adds 1, as in Akaike's criterion.
    """
    rows = np.concatenate([split.scored_rows for split in splits])
    label_weights = dataset.sum_weights_by_label(dataset.canonical_order)
    group_count = held_out_scores.shape[1]
    calibration = fit_calibration(
        np.ascontiguousarray(held_out_scores),
        np.ones(group_count),
        compute_log_ratio(label_weights, label_weights.sum()),
        dataset.labels[rows],
        dataset.sample_weights[rows],
    )
    return float(calibration.loss + group_count)


def select_top_indices(importances: NDArray[np.number]) -> list[int]:
    """Return the indices of the largest positive `importances`, in descending order."""
    cutoff = 0
    if importances.size > _TOP_FEATURE_COUNT:
        cutoff = np.partition(importances, -_TOP_FEATURE_COUNT)[-_TOP_FEATURE_COUNT]
    indices = np.flatnonzero((importances >= cutoff) & (importances > 0))
    sorted_indices = indices[np.argsort(-importances[indices], kind="stable")]
    top_indices: list[int] = sorted_indices[:_TOP_FEATURE_COUNT].tolist()
    return top_indices
