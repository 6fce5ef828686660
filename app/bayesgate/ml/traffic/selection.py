"""Selection of `review_at` and `block_at` from a traffic profile."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.policy import Policy
from bayesgate.ml.thresholds import (
    Thresholds,
    compute_max_false_positives,
    compute_min_negatives,
    find_min_threshold,
)
from bayesgate.ml.traffic.equating import convert_with_held_out
from bayesgate.ml.traffic.profile import (
    BIN_EDGES,
    DECAY_DECISION_COUNT,
    ScoredDecisions,
    TrafficProfile,
    estimate_flagged_probabilities,
    to_scores,
)

_MIN_BENIGN_POST_COUNT = 200
_MIN_HISTOGRAM_POST_COUNT = 40  # The histogram restarts empty when its version is deleted.
_MIN_APPROVAL_COUNT = 20
_MIN_REJECTION_COUNT = 10
_MIN_UNFAMILIAR_APPROVAL_COUNT = 10

# The minimum P(flagged) at which a post is held for review.
_MIN_REVIEW_PROBABILITY = 0.01
# The top-scoring fraction of benign posts that is held regardless, as it may contain new abuse.
_MIN_HELD_SHARE = 0.01
# A burst of undecided abuse resembles benign traffic with high scores. It cannot raise `review_at`
# beyond the score at which the decided benign posts use this fraction of `max_held`.
_MIN_BUDGET_FRACTION = 0.25
_MIN_BLOCK_PRECISION = 0.9


def adapt_thresholds(
    thresholds: Thresholds, version: int, stored_profile: TrafficProfile
) -> Thresholds:
    """Replace the automatic values of a `version`'s `thresholds` where the traffic supports it."""
    policy = thresholds.policy
    if stored_profile.flagged_labels != policy.flag:
        return thresholds
    profile = convert_with_held_out(stored_profile, version, thresholds)
    if profile is None or profile.totals.good_count < _MIN_BENIGN_POST_COUNT:
        return thresholds
    flagged_probabilities = estimate_flagged_probabilities(profile.decisions)
    thresholds = replace(
        thresholds, holds_unfamiliar=not _is_unfamiliar_normal(thresholds, profile)
    )
    if policy.block_at is None:
        thresholds = _adapt_block_threshold(thresholds, profile, flagged_probabilities)
    if policy.review_at is not None:
        return thresholds
    if _has_review_evidence(thresholds, profile):
        review_at = _select_review_threshold(thresholds, profile, flagged_probabilities)
        return thresholds.replace_review_at(review_at, "traffic")
    return thresholds.replace_review_at(thresholds.review_at, thresholds.review_source)


def _has_review_evidence(thresholds: Thresholds, profile: TrafficProfile) -> bool:
    """Return whether the decisions suffice. Approvals alone do not override uploaded samples."""
    is_flagged = profile.decisions.is_flagged
    if thresholds.review_source == "samples" and is_flagged.sum() < _MIN_REJECTION_COUNT:
        return False
    has_histogram = profile.counts.post_count >= _MIN_HISTOGRAM_POST_COUNT
    return bool(has_histogram and np.sum(~is_flagged) >= _MIN_APPROVAL_COUNT)


def _compute_unfamiliar_share(profile: TrafficProfile) -> float:
    return profile.counts.unfamiliar_count / max(profile.counts.post_count, 1)


def _is_unfamiliar_normal(thresholds: Thresholds, profile: TrafficProfile) -> bool:
    """Return whether unfamiliar posts take over half of `max_held`, and are mostly approved."""
    decisions = profile.decisions
    recent_is_flagged = decisions.is_flagged[decisions.block_scores == 0][:DECAY_DECISION_COUNT]
    approval_count = np.sum(~recent_is_flagged)
    is_approved = approval_count >= max(_MIN_UNFAMILIAR_APPROVAL_COUNT, recent_is_flagged.sum())
    return bool(is_approved and _compute_unfamiliar_share(profile) > thresholds.policy.max_held / 2)


def _find_score_at_probability(
    flagged_probabilities: NDArray[np.float64], probability: float
) -> float:
    """Return the lowest bin edge, as a score, from which P(flagged) is at least `probability`."""
    return float(to_scores(BIN_EDGES)[np.searchsorted(flagged_probabilities, probability)])


def _select_review_threshold(
    thresholds: Thresholds, profile: TrafficProfile, flagged_probabilities: NDArray[np.float64]
) -> float:
    """Return the threshold that holds `max_held` of benign posts, or fewer if abuse is rare."""
    budget = thresholds.policy.max_held
    if thresholds.holds_unfamiliar:
        budget = max(budget - _compute_unfamiliar_share(profile), budget / 2)
    benign_counts = profile.counts.bins * (1 - flagged_probabilities)
    lower_edges = to_scores(BIN_EDGES[:-1])

    def find_threshold(held_share: float) -> float:
        tail_counts = benign_counts[::-1].cumsum()
        held_bin_count = np.searchsorted(tail_counts, held_share * tail_counts[-1], "right")
        return float(lower_edges[-max(held_bin_count, 1)])

    budget_threshold = find_threshold(budget)
    reviewed_benign_count = profile.totals.reviewed_good_count
    if reviewed_benign_count >= _MIN_BENIGN_POST_COUNT:
        decisions = profile.decisions
        is_benign = ~decisions.is_flagged
        min_held_weight = _MIN_BUDGET_FRACTION * budget * reviewed_benign_count
        if decisions.weights[is_benign].sum() > min_held_weight:
            flood_limit = find_min_threshold(
                decisions.scores[is_benign], min_held_weight, decisions.weights[is_benign]
            )
            budget_threshold = min(budget_threshold, flood_limit)
    useful_threshold = _find_score_at_probability(flagged_probabilities, _MIN_REVIEW_PROBABILITY)
    return max(budget_threshold, min(useful_threshold, find_threshold(_MIN_HELD_SHARE)))


def _adapt_block_threshold(
    thresholds: Thresholds, profile: TrafficProfile, flagged_probabilities: NDArray[np.float64]
) -> Thresholds:
    """Use the samples' threshold, tightened by audits, or a lower one that traffic proves."""
    policy = thresholds.policy
    sample_threshold = math.inf if thresholds.block_at is None else thresholds.block_at
    block_at = _tighten_block_threshold(sample_threshold, policy, profile)
    missing_count = math.ceil(compute_min_negatives(policy) - profile.totals.verified_good_count)
    if missing_count <= 0 and np.sum(~profile.decisions.is_flagged) >= _MIN_APPROVAL_COUNT:
        min_threshold = max(
            _find_safe_threshold(policy, profile.decisions, profile.totals.verified_good_count),
            _find_score_at_probability(flagged_probabilities, 0.5),
            policy.review_at or 0,
        )
        block_at = min(block_at, _find_precise_threshold(profile.decisions, min_threshold))
    if block_at == sample_threshold:  # The samples are not refuted, so they may suffice sooner.
        missing_count = min(missing_count, thresholds.missing_good_count)
    return replace(
        thresholds,
        block_at=block_at if block_at <= 1 else None,
        block_source=thresholds.block_source if block_at == sample_threshold else "traffic",
        missing_good_count=0 if block_at <= 1 else max(missing_count, 0),
    )


def _tighten_block_threshold(block_at: float, policy: Policy, profile: TrafficProfile) -> float:
    """Return `block_at`, or a higher threshold if audits show too many false positives."""
    decisions = profile.decisions
    benign_count = profile.totals.good_count
    is_error = ~decisions.is_flagged & (decisions.block_scores >= block_at)
    is_over_limit = decisions.weights[is_error].sum() > policy.max_wrong_blocks * benign_count
    if is_over_limit and profile.totals.wrong_block_count > 1:  # One may be a mislabelled post.
        return _find_safe_threshold(policy, decisions, benign_count)
    return block_at


def _find_safe_threshold(policy: Policy, decisions: ScoredDecisions, benign_count: float) -> float:
    """Return the lowest threshold that provably meets `max_wrong_blocks` on `benign_count` posts.

    If they are too few for any proof, return infinity.
    """
    # Beyond this count blocks are only sampled, so more traffic does not narrow the interval.
    sample_size = min(int(benign_count), policy.audited_post_count)
    max_errors = compute_max_false_positives(sample_size, policy.max_wrong_blocks)
    is_benign = ~decisions.is_flagged
    max_weight = max_errors * benign_count / sample_size
    return find_min_threshold(
        decisions.block_scores[is_benign], max_weight, decisions.weights[is_benign]
    )


def _find_precise_threshold(decisions: ScoredDecisions, min_threshold: float) -> float:
    """Return the lowest threshold from `min_threshold` that is precise enough, or infinity."""
    rows = np.flatnonzero(decisions.block_scores >= min_threshold)
    rows = rows[np.argsort(-decisions.block_scores[rows], kind="stable")]
    scores = decisions.block_scores[rows]
    weights = decisions.weights[rows]
    is_flagged = decisions.is_flagged[rows]
    is_eligible = (weights * is_flagged).cumsum() >= _MIN_BLOCK_PRECISION * weights.cumsum()
    is_eligible &= is_flagged.cumsum() >= _MIN_REJECTION_COUNT
    is_eligible &= np.diff(scores, append=-1) < 0  # A threshold cannot split tied scores.
    return float(scores[is_eligible].min(initial=math.inf))
