"""Threshold selection, measured by the resulting actions on unseen posts."""

import numpy as np
import pytest

from bayesgate import starters
from tests.support.classifiers import (
    compute_action_rate,
    create_imported_candidate,
    fit_classifier,
    predict_actions,
    predict_label,
    run_training,
    select_policy_thresholds,
)
from tests.support.synthetic_forum import (
    NEUTRAL_WORDS,
    RUDE_WORDS,
    generate_forum,
    generate_texts,
    get_forum_classifier,
    to_corrections,
)

OK_POSTS = generate_texts("ok", 10_000, seed=99)
RUDE_POSTS = generate_texts("rude", 2000, seed=99)
MAX_FALSE_BLOCK_RATE = 0.003  # The default limit of 0.2%, plus two standard errors.


@pytest.mark.parametrize(
    ("rude_count", "options"),
    [
        (150, {}),
        (800, {}),
        (4000, {}),
        (800, {"priors": "uniform"}),
        (800, {"priors": "tuned"}),
        (800, {"algorithm": "multinomial"}),
    ],
)
def test_error_rates_stay_within_limits_for_any_class_balance(rude_count, options):
    thresholds = select_policy_thresholds(get_forum_classifier(rude_count=rude_count, **options))
    assert compute_action_rate("block", thresholds, OK_POSTS) <= MAX_FALSE_BLOCK_RATE
    assert compute_action_rate("review", thresholds, OK_POSTS) <= 0.12
    assert compute_action_rate("block", thresholds, RUDE_POSTS) > 0.15
    assert compute_action_rate("allow", thresholds, RUDE_POSTS) < 0.15


@pytest.mark.parametrize("rude_prior", [0.04, 0.9])
def test_actions_are_insensitive_to_priors(rude_prior):
    custom_prior_classifier = fit_classifier(
        generate_forum(2400, 800), priors={"rude": rude_prior, "ok": 1 - rude_prior}
    )
    posts = OK_POSTS[:2000] + RUDE_POSTS
    pairs = zip(
        *(
            predict_actions(select_policy_thresholds(classifier), posts)
            for classifier in (custom_prior_classifier, get_forum_classifier())
        ),
        strict=True,
    )
    assert np.mean([actual == expected for actual, expected in pairs]) > 0.98


def test_higher_max_wrong_blocks_increases_block_rate_within_limit():
    default_thresholds = select_policy_thresholds(get_forum_classifier())
    relaxed_thresholds = select_policy_thresholds(get_forum_classifier(), max_wrong_blocks=0.02)
    assert (
        compute_action_rate("block", default_thresholds, OK_POSTS)
        < compute_action_rate("block", relaxed_thresholds, OK_POSTS)
        <= 0.02
    )


def test_block_threshold_requires_minimum_negative_sample_count():
    # 0.998 ** 1497 is just under 5%.
    thresholds = select_policy_thresholds(get_forum_classifier(ok_count=1497))
    assert (thresholds.block_at is None, thresholds.report["good_posts_needed"]) == (False, 0)
    thresholds = select_policy_thresholds(get_forum_classifier(ok_count=1490))
    assert (thresholds.block_at, thresholds.report["good_posts_needed"]) == (None, 7)
    assert compute_action_rate("review", thresholds, RUDE_POSTS) > 0.85


def test_duplicate_samples_do_not_count_towards_block_threshold():
    assert select_policy_thresholds(fit_classifier(generate_forum(300, 100) * 8)).block_at is None


def test_overconfident_classifier_has_no_block_threshold():
    mislabeled_pairs = [
        (" ".join(RUDE_WORDS * 9) + f" {word}", "ok") for word in NEUTRAL_WORDS[:20]
    ]
    pairs = [*generate_forum(2400, 800), (" ".join(RUDE_WORDS * 900), "rude"), *mislabeled_pairs]
    assert select_policy_thresholds(fit_classifier(pairs, algorithm="multinomial")).block_at is None


@pytest.mark.parametrize("max_held", [0, 0.005, 0.02])
def test_review_rate_of_negatives_respects_max_held(max_held):
    thresholds = select_policy_thresholds(get_forum_classifier(), max_held=max_held)
    review_rate = predict_actions(thresholds, OK_POSTS).count(("review", None)) / len(OK_POSTS)
    assert max_held / 4 <= review_rate <= 1.5 * max_held + 0.001


def test_block_at_never_converts_blocks_to_reviews():
    thresholds = select_policy_thresholds(get_forum_classifier(), block_at="never")
    assert (thresholds.block_at, thresholds.report["good_posts_needed"]) == (None, 0)
    assert compute_action_rate("block", thresholds, RUDE_POSTS) == 0
    assert compute_action_rate("allow", thresholds, RUDE_POSTS) == compute_action_rate(
        "allow", select_policy_thresholds(get_forum_classifier()), RUDE_POSTS
    )


def test_explicit_threshold_is_kept_and_clamps_automatic_threshold():
    low_thresholds = select_policy_thresholds(get_forum_classifier(), block_at=0.01)
    assert (low_thresholds.review_at, low_thresholds.block_at) == (0.01, 0.01)
    high_thresholds = select_policy_thresholds(get_forum_classifier(), review_at=0.99999)
    assert (high_thresholds.review_at, high_thresholds.block_at) == (0.99999, 0.99999)
    assert (
        select_policy_thresholds(get_forum_classifier(ok_count=100), block_at=0.9).block_at == 0.9
    )


@pytest.mark.parametrize(
    "policy", [{}, {"review_at": 0.2, "block_at": 0.6}, {"block_at": 1.0}, {"block_at": 0.0}]
)
def test_report_estimates_match_measured_action_rates(policy):
    thresholds = select_policy_thresholds(get_forum_classifier(), traffic_share=0.1, **policy)
    ok_rates, rude_rates = (
        {
            action: compute_action_rate(action, thresholds, posts)
            for action in ("allow", "review", "block")
        }
        for posts in (OK_POSTS, RUDE_POSTS)
    )
    assert thresholds.report["per_10000"] == {
        "blocked": pytest.approx(9000 * ok_rates["block"] + 1000 * rude_rates["block"], abs=70),
        "wrongly_blocked": pytest.approx(9000 * ok_rates["block"], abs=15, rel=0.4),
        "held": pytest.approx(9000 * ok_rates["review"] + 1000 * rude_rates["review"], abs=100),
        "missed": pytest.approx(1000 * rude_rates["allow"], abs=30),
    }
    assert (
        sum(thresholds.report[action]["posts"] for action in ok_rates)
        == thresholds.report["posts"]
        == 3200
    )


def test_traffic_share_affects_report_but_not_thresholds():
    default_thresholds = select_policy_thresholds(get_forum_classifier())
    high_share_thresholds = select_policy_thresholds(get_forum_classifier(), traffic_share=0.5)
    assert (default_thresholds.review_at, default_thresholds.block_at) == (
        high_share_thresholds.review_at,
        high_share_thresholds.block_at,
    )
    assert default_thresholds.report["traffic_share"] == 0.05
    assert (
        default_thresholds.report["review"]["precision"]
        < high_share_thresholds.report["review"]["precision"]
    )
    assert select_policy_thresholds(get_forum_classifier(rude_count=60)).report[
        "traffic_share"
    ] == pytest.approx(60 / 2460)


def test_window_scoring_detects_abuse_padded_with_neutral_words():
    thresholds = select_policy_thresholds(get_forum_classifier())
    padding = " ".join(NEUTRAL_WORDS[:40])
    blocked_texts = [
        text
        for text in RUDE_POSTS[:400]
        if predict_actions(thresholds, [text]) == [("block", None)]
    ]
    padded_texts = [f"{text} {padding}" for text in blocked_texts]
    assert compute_action_rate("allow", thresholds, padded_texts) < 0.1
    predictions_without_windows = thresholds.classifier.predict(
        [{"text": text} for text in padded_texts]
    )
    assert thresholds.select_actions(predictions_without_windows).scores.mean() < 0.9 * np.mean(
        thresholds.select_actions(
            thresholds.classifier.predict(
                [{"text": text} for text in padded_texts], thresholds.scoring_options
            )
        ).scores
    )


def test_corrections_do_not_bias_report_or_thresholds():
    initial_thresholds = select_policy_thresholds(get_forum_classifier())
    traffic = generate_forum(12_000, 3000, seed=1)
    actions = predict_actions(initial_thresholds, [text for text, _ in traffic])
    reviewed_pairs = [
        pair for pair, (action, _) in zip(traffic, actions, strict=True) if action == "review"
    ]
    retrained_thresholds = select_policy_thresholds(
        fit_classifier(generate_forum(2400, 800) + to_corrections(reviewed_pairs))
    )
    auc_before, auc_after = (
        thresholds.classifier.report["metrics"]["auc"]
        for thresholds in (initial_thresholds, retrained_thresholds)
    )
    assert len(reviewed_pairs) > 800
    assert auc_after == pytest.approx(auc_before, abs=0.01)
    assert retrained_thresholds.report["posts"] == 3200
    assert compute_action_rate("block", retrained_thresholds, OK_POSTS) <= MAX_FALSE_BLOCK_RATE


def test_starter_model_trained_on_corrections_meets_false_block_limit():
    pairs = [
        (text, label.replace("rude", "toxicity")) for text, label in generate_forum(2400, 1600)
    ]
    base_candidate = starters.create_base_candidate(["toxicity"], is_anchored=True)
    thresholds = select_policy_thresholds(
        run_training(to_corrections(pairs), base_candidate=base_candidate).classifier, "toxicity"
    )
    assert compute_action_rate("block", thresholds, OK_POSTS) <= MAX_FALSE_BLOCK_RATE
    assert compute_action_rate("block", thresholds, RUDE_POSTS) > 0.1


@pytest.mark.parametrize(
    "samples",
    [
        to_corrections(generate_forum(1, 0, 1)),
        to_corrections(generate_forum(30, 30, 1)),
        generate_forum(30, 30, 1),
    ],
)
def test_imported_version_keeps_block_threshold_after_fine_tuning(samples):
    thresholds = select_policy_thresholds(
        run_training(
            samples, base_candidate=create_imported_candidate(get_forum_classifier())
        ).classifier
    )
    assert compute_action_rate("block", thresholds, OK_POSTS) <= MAX_FALSE_BLOCK_RATE
    assert compute_action_rate("block", thresholds, RUDE_POSTS) > 0.8 * compute_action_rate(
        "block", select_policy_thresholds(get_forum_classifier()), RUDE_POSTS
    )


def test_imported_version_learns_spam_campaign_from_corrections():
    campaign = [(text, "rude") for text in generate_texts("offer", 80, 1)]
    test_posts = generate_texts("offer", 300, 2)
    samples = to_corrections(campaign + generate_forum(80, 0, 1))
    thresholds = select_policy_thresholds(
        run_training(
            samples, base_candidate=create_imported_candidate(get_forum_classifier())
        ).classifier
    )
    assert compute_action_rate("allow", thresholds, test_posts) < 0.4
    assert compute_action_rate("block", thresholds, OK_POSTS) <= MAX_FALSE_BLOCK_RATE


def test_unknown_words_do_not_change_prediction_of_small_model():
    pairs = [("buy cheap pills now", "spam"), ("free money now", "spam")]
    pairs += [("see you at lunch", "normal"), ("meeting with the team at noon", "normal")]
    padded_text = "buy cheap pills now " + " ".join(f"w{index}" for index in range(3000))
    assert predict_label(fit_classifier(pairs), padded_text) == "spam"
