"""Conversion of a traffic profile to another version's score scale, without the traffic's text.

The decisions are anchors: they have out-of-sample scores under both versions. A regression of new
on old log odds, with its residuals, predicts the new histogram from the old one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import Sample
from bayesgate.ml.quotations import limit_quoted_actions
from bayesgate.ml.thresholds import Thresholds
from bayesgate.ml.traffic.profile import (
    BIN_CENTERS,
    BIN_EDGES,
    ScoreCounts,
    ScoredDecisions,
    TrafficProfile,
    estimate_flagged_probabilities,
    to_log_odds,
    to_scores,
)
from bayesgate.ml.training.dataset import compute_fingerprints

_MIN_ANCHOR_COUNT = 16
_MIN_SLOPE = 0.01
_MIN_VARIANCE = 1e-9  # Gives a slope of 1 if all anchors have the same score.
_EXTRAPOLATION_SHRINKAGE = 0.5
_PERCENTILES = np.linspace(0.005, 0.995, 100)
# Converted counts are worth this many posts if the two versions' scores are uncorrelated.
_MIN_RETAINED_POST_COUNT = 50


class _Regression(NamedTuple):
    """New log odds = `slope` * old log odds + one of `offsets`, which are equally likely."""

    slope: float
    offsets: NDArray[np.float64]
    unexplained_variance: float  # 1 minus the squared correlation.
    old_mean: float  # The anchors' mean old log odds.

    def convert_log_odds(self, log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(self.slope * log_odds + self.offsets.mean())

    def convert_bins(self, bins: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the expected new histogram of the posts whose old histogram is `bins`.

        The lowest bin holds posts that no threshold applies to, and is left unchanged.
        """
        lowest_count = bins[0]
        bins = np.concatenate([[0], bins[1:]])
        cumulative_counts = np.concatenate([[0], bins.cumsum()])
        # Without an audit, the anchors all score above most traffic. Extrapolating to it at the
        # full slope can underestimate its new scores, which would hold too many posts.
        traffic_mean = float(bins @ BIN_CENTERS) / max(float(bins.sum()), 1e-300)
        distance = max(self.old_mean - traffic_mean, 0)
        shift = _EXTRAPOLATION_SHRINKAGE * self.unexplained_variance * distance
        scaled_edges = self.slope * (BIN_EDGES + shift)
        counts_by_offset = [
            np.interp(BIN_EDGES[1:-1], scaled_edges + offset, cumulative_counts)
            for offset in self.offsets
        ]
        new_bins = np.diff(np.mean(counts_by_offset, axis=0), prepend=0, append=bins.sum()).clip(0)
        new_bins[0] += lowest_count
        return new_bins


def score_decisions(thresholds: Thresholds, samples: Sequence[Sample]) -> ScoredDecisions:
    """Score `samples`, with the held-out prediction for each one that the version trained on."""
    classifier = thresholds.classifier
    inputs = [sample.input for sample in samples]
    fingerprints = np.zeros(0, np.uint64)
    scores = block_scores = np.zeros(0)
    if inputs:
        fingerprints = compute_fingerprints(classifier, inputs)
        raw_scores = classifier.compute_scores(inputs, thresholds.scoring_options)
        actions = thresholds.select_actions(thresholds.classifier.normalize_scores(raw_scores))
        limit_quoted_actions(thresholds, inputs, raw_scores, actions)
        scores, block_scores, _ = actions
    decisions = ScoredDecisions(
        fingerprints=fingerprints,
        is_flagged=np.array(
            [thresholds.policy.is_flagged(sample.label) for sample in samples], np.bool_
        ),
        weights=np.array([1 / (sample.selection_probability or 1) for sample in samples]),
        scores=scores,
        block_scores=block_scores,
    )
    return _apply_held_out_scores(thresholds, decisions)[0]


def convert_with_held_out(
    profile: TrafficProfile, version: int, thresholds: Thresholds
) -> TrafficProfile | None:
    """Convert `profile` to the scale of `version`, from that version's held-out predictions alone.

    Return None if the version was trained on too few of the decisions.
    """
    if profile.version == version:
        return profile
    decisions, is_anchor = _apply_held_out_scores(thresholds, profile.decisions)
    if np.sum(is_anchor & ~decisions.is_flagged) < _MIN_ANCHOR_COUNT:
        return None
    return convert_profile(profile, version, decisions, is_anchor)


def convert_profile(
    profile: TrafficProfile,
    version: int,
    decisions: ScoredDecisions,
    is_anchor: NDArray[np.bool_] | None = None,
) -> TrafficProfile:
    """Convert `profile` to the scale of `version`, under which its decisions are `decisions`.

    If `is_anchor` is given, the scores of the other decisions are unknown, and are converted too.
    """
    if is_anchor is None:
        is_anchor = np.ones(decisions.scores.size, np.bool_)
    counts = profile.counts
    is_benign_anchor = is_anchor & ~decisions.is_flagged
    is_flagged_anchor = is_anchor & decisions.is_flagged
    if is_benign_anchor.sum() < _MIN_ANCHOR_COUNT or not counts.post_count:
        retained_counts = _limit_post_count(counts, _MIN_RETAINED_POST_COUNT)
        return replace(profile, version=version, counts=retained_counts, decisions=decisions)

    def fit_regression(mask: NDArray[np.bool_]) -> _Regression:
        old_log_odds = to_log_odds(profile.decisions.scores[mask])
        new_log_odds = to_log_odds(decisions.scores[mask])
        return _fit_regression(old_log_odds, new_log_odds, decisions.weights[mask])

    benign_regression = fit_regression(is_benign_anchor)
    flagged_regression = benign_regression
    if is_flagged_anchor.sum() >= _MIN_ANCHOR_COUNT:
        flagged_regression = fit_regression(is_flagged_anchor)
    flagged_bins = counts.bins * estimate_flagged_probabilities(profile.decisions)
    bins = benign_regression.convert_bins(counts.bins - flagged_bins)
    bins += flagged_regression.convert_bins(flagged_bins)
    unfamiliar_count = counts.unfamiliar_count
    was_unfamiliar = is_anchor & (profile.decisions.block_scores == 0)
    if was_unfamiliar.any():
        unfamiliar_count *= float(np.mean(decisions.block_scores[was_unfamiliar] == 0))
    # The more the ranking changed, the sooner counts of the new version's own scores take over.
    max_post_count = _MIN_RETAINED_POST_COUNT / max(benign_regression.unexplained_variance, 1e-6)

    def fill_unknown_scores(scores: NDArray[np.float64]) -> NDArray[np.float64]:
        converted_scores = to_scores(benign_regression.convert_log_odds(to_log_odds(scores)))
        return np.where(is_anchor | (scores == 0), scores, converted_scores)

    return replace(
        profile,
        version=version,
        counts=_limit_post_count(ScoreCounts(bins, unfamiliar_count), max_post_count),
        decisions=decisions._replace(
            scores=fill_unknown_scores(decisions.scores),
            block_scores=fill_unknown_scores(decisions.block_scores),
        ),
    )


def _apply_held_out_scores(
    thresholds: Thresholds, decisions: ScoredDecisions
) -> tuple[ScoredDecisions, NDArray[np.bool_]]:
    """Replace the scores of decisions that have a held-out prediction; also return their mask."""
    held_out = thresholds.classifier.held_out
    rows = np.flatnonzero(np.isin(held_out.fingerprints, decisions.fingerprints))
    rows = rows[np.argsort(held_out.fingerprints[rows])]
    is_held_out = np.isin(decisions.fingerprints, held_out.fingerprints[rows])
    indices = np.searchsorted(held_out.fingerprints[rows], decisions.fingerprints[is_held_out])
    actions = thresholds.select_actions(held_out.predictions.select_rows(rows[indices]))
    scores = decisions.scores.copy()
    scores[is_held_out] = actions.scores
    block_scores = decisions.block_scores.copy()
    block_scores[is_held_out] = actions.block_scores
    return decisions._replace(scores=scores, block_scores=block_scores), is_held_out


def _fit_regression(
    old_log_odds: NDArray[np.float64],
    new_log_odds: NDArray[np.float64],
    weights: NDArray[np.float64],
) -> _Regression:
    """Fit `new_log_odds` to `old_log_odds` by weighted least squares."""
    covariance = np.cov(old_log_odds, new_log_odds, aweights=weights, ddof=0) + _MIN_VARIANCE
    slope = max(covariance[0, 1] / covariance[0, 0], _MIN_SLOPE)
    residuals = new_log_odds - slope * old_log_odds
    return _Regression(
        slope=slope,
        offsets=np.quantile(residuals, _PERCENTILES, weights=weights, method="inverted_cdf"),
        unexplained_variance=1 - covariance[0, 1] ** 2 / (covariance[0, 0] * covariance[1, 1]),
        old_mean=float(np.average(old_log_odds, weights=weights)),
    )


def _limit_post_count(counts: ScoreCounts, max_post_count: float) -> ScoreCounts:
    return counts.scale_counts(max_post_count / max(counts.post_count, max_post_count))
