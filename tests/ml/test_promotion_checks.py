"""The checks that decide whether a new version is promoted automatically."""

import numpy as np
import pytest

from bayesgate import ml
from bayesgate.domain.policy import Policy
from tests.support.classifiers import (
    create_imported_candidate,
    create_starter_classifier,
    fit_classifier,
    load_comments,
    predict_label,
    run_training,
)
from tests.support.synthetic_forum import (
    NEUTRAL_WORDS,
    RUDE_WORDS,
    generate_forum,
    generate_texts,
    get_forum_classifier,
    swap_labels,
    to_corrections,
)

parametrize_policies = pytest.mark.parametrize(
    "policy", [None, Policy(flag=["rude"])], ids=["no_policy", "policy"]
)
FOUR_PAIRS = [
    *[("buy cheap pills now", "spam"), ("free money now", "spam")],
    *[("see you at lunch", "normal"), ("meeting with the team at noon", "normal")],
]


def train_and_check_promotion(samples, baseline, policy=None, **options):
    return ml.find_rejection_reason(run_training(samples, **options), baseline, policy)


def test_superset_of_baseline_samples_is_accepted():
    for baseline_pairs in (load_comments()[:8], load_comments()[:150]):
        assert train_and_check_promotion(load_comments(), fit_classifier(baseline_pairs)) is None


def test_swapped_labels_are_rejected():
    label_map = {"spam": "normal", "normal": "spam"}
    swapped_pairs = [(text, label_map.get(label, label)) for text, label in load_comments()]
    assert "earlier version's predictions" in train_and_check_promotion(
        swapped_pairs, fit_classifier(load_comments())
    )
    assert train_and_check_promotion(
        load_comments() + swapped_pairs, fit_classifier(load_comments())
    )


def test_swapped_labels_are_rejected_with_four_posts():
    training_result = run_training(
        FOUR_PAIRS + [(text, {"spam": "normal"}.get(label, "spam")) for text, label in FOUR_PAIRS]
    )
    assert "swapped" in ml.find_rejection_reason(training_result, fit_classifier(FOUR_PAIRS))
    assert "more than one label" in training_result.classifier.report["warnings"][0]


def test_large_drop_in_sample_count_is_rejected():
    assert "4 samples" in train_and_check_promotion(FOUR_PAIRS, fit_classifier(load_comments()))


def test_significant_accuracy_regression_is_rejected():
    rng = np.random.default_rng(0)
    pairs = [([rng.normal(3 * (index % 2))], "ab"[index % 2]) for index in range(3000)]
    noise = [([rng.normal(1, 0.3)], "b") for _ in range(1500)]
    assert "significantly worse" in train_and_check_promotion(pairs + noise, fit_classifier(pairs))


@parametrize_policies
@pytest.mark.parametrize("priors", [{"rude": 0.04, "ok": 0.96}, "uniform", "tuned"])
def test_changed_priors_are_accepted(policy, priors):
    assert (
        train_and_check_promotion(
            generate_forum(2400, 800), get_forum_classifier(), policy, priors=priors
        )
        is None
    )


@parametrize_policies
def test_small_upload_with_swapped_labels_is_rejected(policy):
    assert train_and_check_promotion(
        generate_forum(2400, 800) + swap_labels(generate_forum(600, 200, 1)),
        get_forum_classifier(),
        policy,
    )


@parametrize_policies
def test_bulk_approval_of_abuse_is_rejected(policy):
    approvals = to_corrections(swap_labels(generate_forum(0, 300, 1)))
    assert train_and_check_promotion(
        generate_forum(2400, 800) + approvals, get_forum_classifier(), policy
    )


@parametrize_policies
@pytest.mark.parametrize("to_samples", [list, to_corrections])
def test_new_spam_campaign_is_learned_and_accepted(policy, to_samples):
    campaign = to_samples([(text, "rude") for text in generate_texts("offer", 300, 1)])
    test_posts = generate_texts("offer", 50, 2)
    training_result = run_training(generate_forum(2400, 800) + campaign)
    assert ml.find_rejection_reason(training_result, get_forum_classifier(), policy) is None
    baseline_count, candidate_count = [
        [predict_label(classifier, text) for text in test_posts].count("rude")
        for classifier in (get_forum_classifier(), training_result.classifier)
    ]
    assert baseline_count < 25 < 45 < candidate_count


@parametrize_policies
@pytest.mark.parametrize("count", [30, 300, 3000])
def test_retraining_on_corrections_only_is_accepted(policy, count):
    initial_corrections = to_corrections(generate_forum(40, 20))
    assert (
        train_and_check_promotion(
            initial_corrections + to_corrections(generate_forum(count, count // 3, 1)),
            fit_classifier(initial_corrections),
            policy,
        )
        is None
    )


def test_approvals_are_accepted_only_if_some_corrections_flag_posts():
    """Moderators may correct only false positives and false negatives, and confirm nothing."""
    base_candidate, baseline = create_starter_classifier("toxicity")
    false_positives = [
        (f"fuck yeah, this damn {word} is the fucking shit", "ok") for word in NEUTRAL_WORDS[:80]
    ]
    false_negatives = [
        (f"thanks, and have a nice day in the {word}", "toxicity") for word in RUDE_WORDS[:10]
    ]
    assert (
        train_and_check_promotion(
            to_corrections(false_positives + false_negatives),
            baseline,
            base_candidate=base_candidate,
        )
        is None
    )
    assert "80 corrections approve" in train_and_check_promotion(
        to_corrections(false_positives), baseline, base_candidate=base_candidate
    )


@pytest.mark.parametrize("to_samples", [list, to_corrections])
@pytest.mark.parametrize("count", [12, 48, 3000])
def test_retraining_starter_model_is_accepted(to_samples, count):
    base_candidate, baseline = create_starter_classifier("toxicity", "spam")
    label_map = {"normal": "ok", "abusive": "toxicity", "rude": "toxicity"}
    pairs = load_comments()[:count] + generate_forum(count * 3 // 4, count // 4) * (count > 200)
    samples = to_samples([(text, label_map.get(label, label)) for text, label in pairs])
    assert (
        train_and_check_promotion(
            samples, baseline, Policy(flag=["toxicity", "spam"]), base_candidate=base_candidate
        )
        is None
    )


def test_swapped_first_upload_to_starter_model_is_rejected():
    base_candidate, baseline = create_starter_classifier("toxicity")
    label_map = {"normal": "toxicity", "abusive": "ok"}
    pairs = [(text, label_map[label]) for text, label in load_comments() if label in label_map]
    assert "swapped" in train_and_check_promotion(pairs, baseline, base_candidate=base_candidate)


@parametrize_policies
@pytest.mark.parametrize("priors", ["observed", "uniform"])
def test_single_label_corrections_to_imported_version_are_accepted(policy, priors):
    baseline = get_forum_classifier(priors=priors)
    samples = to_corrections(generate_forum(0, 40, 1))
    assert (
        train_and_check_promotion(
            samples,
            baseline,
            policy,
            base_candidate=create_imported_candidate(baseline),
            priors=priors,
        )
        is None
    )
