"""Thresholds from simulated traffic, whose calibrated log odds are Gaussian within each class."""

from dataclasses import replace

import numpy as np
import pytest

from bayesgate.domain.policy import Policy
from bayesgate.ml import Thresholds, TrafficProfile, adapt_thresholds
from bayesgate.ml.thresholds import ActionArrays
from bayesgate.ml.traffic.equating import convert_profile
from bayesgate.ml.traffic.profile import ScoreCounts, ScoredDecisions, TrafficTotals, to_scores

SEPARATION = 3


def draw_log_odds(is_flagged, seed):
    noise = np.random.default_rng(seed).normal(size=is_flagged.size)
    return SEPARATION * (noise + SEPARATION * (is_flagged - 0.5)) + np.log(0.05 / 0.95)


BENIGN_LOG_ODDS = draw_log_odds(np.zeros(200_000, bool), seed=99)


def count_scores(scores):
    return ScoreCounts.from_actions(ActionArrays(scores, scores, None))


def simulate_profile(post_count=4000, abuse_share=0.05, log_odds_shift=3):
    """Return a profile in which the top 15% of posts and a 2% audit of the rest were decided."""
    rng = np.random.default_rng(0)
    is_flagged = rng.random(post_count) < abuse_share
    scores = to_scores(draw_log_odds(is_flagged, seed=1) + log_odds_shift)
    is_held = scores >= np.quantile(scores[~is_flagged], 0.85)
    rows = np.flatnonzero(is_held | (rng.random(post_count) < 0.02))
    weights = np.where(is_held[rows], 1.0, 50.0)
    decisions = ScoredDecisions(rows, is_flagged[rows], weights, scores[rows], scores[rows])
    benign_count = np.sum(~is_flagged)
    totals = TrafficTotals(benign_count, benign_count, benign_count, 0)
    return TrafficProfile(1, ("abuse",), count_scores(scores), decisions, totals)


def select_thresholds(profile, thresholds=None, **policy_fields):
    policy = Policy(flag=("abuse",), **policy_fields)
    base = Thresholds(None, policy, missing_good_count=1497, **thresholds or {})
    return adapt_thresholds(base, profile.version, profile)


def measure_false_positive_rate(threshold, log_odds_shift=3):
    return np.mean(to_scores(BENIGN_LOG_ODDS + log_odds_shift) >= threshold)


@pytest.mark.parametrize("max_held", [0.01, 0.03])
@pytest.mark.parametrize("abuse_share", [0.05, 0.15, 0.4])
def test_max_held_counts_only_benign_posts(max_held, abuse_share):
    thresholds = select_thresholds(simulate_profile(8000, abuse_share), max_held=max_held)
    assert thresholds.review_source == "traffic"
    assert measure_false_positive_rate(thresholds.review_at) == pytest.approx(max_held, rel=0.3)


def test_forum_without_abuse_holds_about_one_percent():
    thresholds = select_thresholds(simulate_profile(abuse_share=0))
    assert measure_false_positive_rate(thresholds.review_at) < 0.02
    assert thresholds.block_at is None


def test_undecided_flood_cannot_raise_review_at_to_its_score():
    profile = simulate_profile()
    flood_score = np.quantile(to_scores(BENIGN_LOG_ODDS + 3), 0.99)
    flooded_profile = profile.add_counts(count_scores(np.full(20_000, flood_score)))
    assert select_thresholds(flooded_profile).review_at < flood_score


def test_blocking_starts_once_traffic_proves_the_limit():
    unproven_thresholds = select_thresholds(simulate_profile(1000))
    assert unproven_thresholds.block_at is None
    assert 500 < unproven_thresholds.missing_good_count < 600
    proven_thresholds = select_thresholds(simulate_profile(8000))
    assert (proven_thresholds.block_source, proven_thresholds.missing_good_count) == ("traffic", 0)
    assert 0 < measure_false_positive_rate(proven_thresholds.block_at) < 0.002


def test_undecided_traffic_does_not_enable_blocking():
    profile = simulate_profile(8000)
    totals = profile.totals._replace(verified_good_count=1000)
    assert select_thresholds(replace(profile, totals=totals)).block_at is None


def test_rejections_alone_change_no_threshold():
    profile = simulate_profile(8000)
    rejections = ScoredDecisions._make(
        array[profile.decisions.is_flagged] for array in profile.decisions
    )
    thresholds = select_thresholds(replace(profile, decisions=rejections))
    assert (thresholds.review_at, thresholds.block_at) == (0.5, None)


@pytest.mark.parametrize(("wrong_block_count", "source"), [(1, "samples"), (9, "traffic")])
def test_audited_false_positives_raise_the_threshold_from_samples(wrong_block_count, source):
    profile = simulate_profile(4000)
    totals = profile.totals._replace(wrong_block_count=wrong_block_count)
    block_at = np.quantile(to_scores(BENIGN_LOG_ODDS + 3), 0.988)
    sample_thresholds = {"block_at": block_at, "block_source": "samples"}
    thresholds = select_thresholds(replace(profile, totals=totals), sample_thresholds)
    assert thresholds.block_source == source
    assert (measure_false_positive_rate(thresholds.block_at) < 0.003) == (source == "traffic")


def test_explicit_policy_thresholds_take_precedence():
    fields = {"review_at": 0.3, "block_at": 0.9}
    thresholds = select_thresholds(simulate_profile(8000), fields, **fields)
    assert (thresholds.review_at, thresholds.block_at) == (0.3, 0.9)
    assert select_thresholds(simulate_profile(8000), block_at="never").block_at is None


@pytest.mark.parametrize(
    ("unfamiliar_share", "is_flagged", "holds_unfamiliar"),
    [(0.9, False, False), (0.9, True, True), (0.02, False, True)],
)
def test_unfamiliar_posts_are_allowed_only_if_common_and_approved(
    unfamiliar_share, is_flagged, holds_unfamiliar
):
    profile = simulate_profile()
    decisions = profile.decisions
    block_scores = np.where(decisions.is_flagged == is_flagged, 0, decisions.block_scores)
    profile = replace(
        profile,
        counts=profile.counts._replace(unfamiliar_count=4000 * unfamiliar_share),
        decisions=decisions._replace(block_scores=block_scores),
    )
    assert select_thresholds(profile).holds_unfamiliar == holds_unfamiliar


@pytest.mark.parametrize(("slope", "noise"), [(1, 0), (0.3, 0), (0.5, 1)])
def test_conversion_to_a_new_scale_keeps_the_held_share(slope, noise):
    def simulate_new_scores(scores, seed):
        log_odds = slope * np.log(scores / (1 - scores)) - 1
        return to_scores(log_odds + np.random.default_rng(seed).normal(0, noise, scores.size))

    profile = simulate_profile(8000)
    scores = simulate_new_scores(profile.decisions.scores.clip(max=1 - 1e-12), seed=2)
    decisions = profile.decisions._replace(scores=scores, block_scores=scores)
    review_at = select_thresholds(convert_profile(profile, 2, decisions), max_held=0.03).review_at
    benign_scores = simulate_new_scores(to_scores(BENIGN_LOG_ODDS + 3), seed=3)
    assert np.mean(benign_scores >= review_at) == pytest.approx(0.03, rel=0.3)


def test_serialization_preserves_the_thresholds():
    profile = simulate_profile(8000)
    expected = select_thresholds(profile)
    actual = select_thresholds(TrafficProfile.from_bytes(profile.to_bytes()))
    assert (actual.review_at, actual.block_at) == (expected.review_at, expected.block_at)


def test_restarted_histogram_with_few_posts_does_not_set_review_at():
    profile = replace(simulate_profile(), counts=count_scores(np.array([1e-4, 2e-4])))
    assert measure_false_positive_rate(select_thresholds(profile).review_at) < 0.15


def test_refuted_blocking_pauses_until_traffic_can_prove_the_limit():
    profile = simulate_profile(1000)
    totals = profile.totals._replace(wrong_block_count=9)
    thresholds = select_thresholds(replace(profile, totals=totals), {"block_at": 0.5})
    assert thresholds.block_at is None
    assert thresholds.missing_good_count == 1497 - totals.good_count
