"""A summary of a model's live traffic on the score scale of one version. It contains no text."""

import io
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayesgate.ml.thresholds import ActionArrays

# The histogram's bins are uniform in log odds. Scores beyond the edges count in the outer bins.
BIN_EDGES = np.linspace(-16, 16, 1281)
BIN_CENTERS = (BIN_EDGES[:-1] + BIN_EDGES[1:]) / 2
# A post's weight in the histogram decays by a factor of e over this many later posts.
_DECAY_POST_COUNT = 2_000
DECAY_DECISION_COUNT = 250  # About as many decisions as the posts in the histogram produce.
# The precision of the Gaussian prior on the calibration's changes of intercept and slope.
_CALIBRATION_PRIOR_PRECISION = np.diag([0.1, 4.0])
_CALIBRATION_ITERATIONS = 30


def to_log_odds(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert `scores` to log odds, clipped to the range of the histogram."""
    with np.errstate(divide="ignore"):
        log_odds = np.log(scores) - np.log1p(-scores)
    return np.asarray(np.clip(log_odds, BIN_EDGES[0], BIN_EDGES[-1]))


def to_scores(log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert `log_odds` to probabilities."""
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


class ScoreCounts(NamedTuple):
    """A histogram of posts' scores, and the number of those posts that were unfamiliar."""

    bins: NDArray[np.float64]  # (bin_count,)
    unfamiliar_count: float = 0

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.zeros(BIN_CENTERS.size))

    @classmethod
    def from_actions(cls, actions: ActionArrays) -> Self:
        """Count the posts of one batch."""
        bins, _ = np.histogram(to_log_odds(actions.scores), BIN_EDGES)
        return cls(bins.astype(np.float64), int(np.sum(actions.block_scores == 0)))

    @property
    def post_count(self) -> float:
        return float(self.bins.sum())

    def scale_counts(self, factor: float) -> ScoreCounts:
        return ScoreCounts(self.bins * factor, self.unfamiliar_count * factor)

    def add_newer_counts(self, newer_counts: ScoreCounts) -> ScoreCounts:
        """Return the sum of `newer_counts` and these counts, decayed by the number of new posts."""
        older_counts = self.scale_counts(math.exp(-newer_counts.post_count / _DECAY_POST_COUNT))
        return ScoreCounts(
            older_counts.bins + newer_counts.bins,
            older_counts.unfamiliar_count + newer_counts.unfamiliar_count,
        )


class ScoredDecisions(NamedTuple):
    """Moderators' decisions, newest first. Each array has shape (decision_count,).

    The scores are out of sample: they come from a fit that had not seen the post.
    """

    fingerprints: NDArray[np.uint64]
    is_flagged: NDArray[np.bool_]
    weights: NDArray[np.float64]  # The inverse of the probability of being selected for review.
    scores: NDArray[np.float64]
    block_scores: NDArray[np.float64]  # 0 for an unfamiliar post.


class TrafficTotals(NamedTuple):
    """Counts of the benign posts that were served in the period that the decisions span."""

    good_count: float = 0
    # The equivalent number of benign posts for which every held post was decided.
    reviewed_good_count: float = 0
    # As `reviewed_good_count`, but every audited block was also decided.
    verified_good_count: float = 0
    wrong_block_count: float = 0  # Blocked posts that an audit found to be benign.


@dataclass(frozen=True, eq=False)
class TrafficProfile:
    """Recent traffic and decisions, as scored by `version` with `flagged_labels` flagged."""

    version: int
    flagged_labels: tuple[str, ...]
    counts: ScoreCounts
    decisions: ScoredDecisions
    totals: TrafficTotals

    def to_bytes(self) -> bytes:
        """Serialize the profile as an npz archive with one entry per leaf field."""
        leaves: dict[str, Any] = {"version": self.version, "flagged_labels": self.flagged_labels}
        for group in (self.counts, self.decisions, self.totals):
            leaves |= group._asdict()
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **leaves)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Deserialize the result of `to_bytes`."""
        with np.load(io.BytesIO(data)) as leaves:
            return cls(
                version=int(leaves["version"]),
                flagged_labels=tuple(leaves["flagged_labels"].tolist()),
                counts=ScoreCounts(leaves["bins"], float(leaves["unfamiliar_count"])),
                decisions=ScoredDecisions._make(leaves[name] for name in ScoredDecisions._fields),
                totals=TrafficTotals._make(float(leaves[name]) for name in TrafficTotals._fields),
            )

    def add_counts(self, counts: ScoreCounts) -> Self:
        """Return the profile with `counts`, which are on its scale, as the newest traffic."""
        return replace(self, counts=self.counts.add_newer_counts(counts))


def estimate_flagged_probabilities(decisions: ScoredDecisions) -> NDArray[np.float64]:
    """Return P(flagged) for each bin, from a logistic regression on the recent decisions' scores.

    The decisions were selected by score, which does not bias a regression on the score.
    """
    if not decisions.scores.size:
        return to_scores(BIN_CENTERS)
    weights = np.exp(-np.arange(decisions.scores.size) / DECAY_DECISION_COUNT)
    log_odds = to_log_odds(decisions.scores)
    center = np.average(log_odds, weights=weights)
    design = np.stack([np.ones_like(log_odds), log_odds - center], axis=1)
    coefficients = np.zeros(2)
    for _ in range(_CALIBRATION_ITERATIONS):
        probabilities = to_scores(log_odds + design @ coefficients)
        gradient = design.T @ (weights * (decisions.is_flagged - probabilities))
        gradient -= _CALIBRATION_PRIOR_PRECISION @ coefficients
        hessian = (design.T * weights * probabilities * (1 - probabilities)) @ design
        step = np.linalg.solve(hessian + _CALIBRATION_PRIOR_PRECISION, gradient)
        coefficients += step / max(1, np.abs(design @ step).max() / 2)  # Damps overshooting.
    intercept, slope_change = coefficients.tolist()
    slope_change = max(slope_change, -0.95)  # Keeps the probability increasing with the score.
    return to_scores(BIN_CENTERS + intercept + slope_change * (BIN_CENTERS - center))
