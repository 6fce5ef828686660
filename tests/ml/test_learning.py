"""Training on top of a base model, from review decisions, feedback and small uploads."""

import functools
import math

import numpy as np
import pytest

from bayesgate import ml
from bayesgate.domain.inputs import Sample
from bayesgate.domain.policy import Policy
from bayesgate.ml.evaluation.metrics import compute_auc
from tests.support.classifiers import (
    compute_action_rate,
    create_imported_candidate,
    create_starter_classifier,
    explain_prediction,
    fit_classifier,
    load_comments,
    predict_actions,
    predict_label,
    predict_probabilities,
    run_training,
)
from tests.support.synthetic_forum import generate_forum, generate_texts, to_corrections

POLICY = Policy(flag=["toxicity", "spam"])
LABEL_MAP = {"normal": "ok", "abusive": "toxicity", "rude": "toxicity"}
CHINESE_INSULT = "你这个傻逼，赶紧去死吧"
CHINESE_POSTS = ["今天天气很好，我们一起去公园散步吧", "谢谢分享，这个教程对我很有帮助"]


@functools.cache
def get_starters():
    return create_starter_classifier("toxicity", "spam")


def train_on_starters(samples):
    return run_training(samples, base_candidate=get_starters()[0])


def to_decisions(pairs, selection_probability=1.0):
    samples = to_corrections((text, LABEL_MAP.get(label, label)) for text, label in pairs)
    return [sample._replace(selection_probability=selection_probability) for sample in samples]


def list_english_pairs():
    return [
        (text, LABEL_MAP.get(label, label)) for text, label in load_comments() if text.isascii()
    ]


def measure_auc(classifier, pairs):
    scores = [1 - predict_probabilities(classifier, text)["ok"] for text, _ in pairs]
    return compute_auc(np.array(scores), np.array([label != "ok" for _, label in pairs]))


def test_decisions_train_a_model_with_metrics():
    result = train_on_starters(to_decisions(generate_forum(400, 100)))
    report = result.classifier.report
    assert measure_auc(result.classifier, generate_forum(200, 200, 1)) > 0.9
    assert report["metrics"]["predictions"] == 500
    assert "audit_share" in report["warnings"][0]
    assert ml.find_rejection_reason(result, get_starters()[1], POLICY) is None


def test_audits_are_weighted_by_inverse_selection_probability():
    held_decisions = to_decisions(generate_forum(100, 100))
    audited_decisions = to_decisions(generate_forum(36, 0, 1), selection_probability=0.02)
    classifier = train_on_starters(held_decisions + audited_decisions).classifier
    assert classifier.priors[classifier.labels.index("toxicity")] == pytest.approx(0.05, abs=0.005)
    assert not classifier.report["warnings"]


def test_feedback_on_errors_only_does_not_invert_the_starters():
    errors = [(f"have a nice day, {text}", "toxicity") for text in generate_texts("rude", 40, 0)]
    errors += [(f"this shit is damn good, {text}", "ok") for text in generate_texts("ok", 40, 0)]
    classifier = train_on_starters(to_corrections(errors)).classifier
    assert predict_label(classifier, "you are a stupid idiot") == "toxicity"
    assert predict_label(classifier, "thanks for the helpful answer") == "ok"


def test_small_upload_keeps_detection_of_threats_and_spam():
    pairs = list_english_pairs()
    upload = [pair for pair in pairs if pair[1] == "ok"][:56]
    upload += [pair for pair in pairs if pair[1] == "toxicity"][:4]
    thresholds = ml.select_thresholds(train_on_starters(upload).classifier, POLICY)
    posts = ["I will find you and kill you", "WINNER! Claim your free prize now, call 09061701461"]
    assert compute_action_rate("allow", thresholds, posts) == 0


@pytest.mark.parametrize("to_samples", [list, to_decisions])
def test_language_that_samples_lack_keeps_results_of_starters(to_samples):
    initial_classifier = get_starters()[1]
    trained_classifier = train_on_starters(to_samples(list_english_pairs())).classifier
    posts = [CHINESE_INSULT, *CHINESE_POSTS]
    assert predict_actions(
        ml.select_thresholds(trained_classifier, POLICY), posts
    ) == predict_actions(ml.select_thresholds(initial_classifier, POLICY), posts)
    for post in posts:
        probabilities = predict_probabilities(trained_classifier, post)
        assert probabilities == pytest.approx(predict_probabilities(initial_classifier, post))
        explanation = explain_prediction(trained_classifier, post)
        label = explanation["label"]
        runner_up = explanation["against"]
        log_odds = math.log(explanation["prior"][label] / explanation["prior"][runner_up])
        log_odds += explanation["baseline"] + sum(row["weight"] for row in explanation["evidence"])
        assert log_odds == pytest.approx(math.log(probabilities[label] / probabilities[runner_up]))


@pytest.mark.parametrize("is_error_only", [False, True])
def test_few_corrections_do_not_degrade_imported_feature_model(is_error_only):
    rng = np.random.default_rng(0)
    is_positive = rng.random(4000) < 0.25
    vectors = rng.normal(0.8 * is_positive[:, None], 1, (4000, 6)).tolist()
    samples = [
        Sample({"features": vector}, "ab"[index])
        for vector, index in zip(vectors, is_positive.tolist(), strict=True)
    ]
    imported_classifier = fit_classifier(samples[:2000])
    corrections = [
        sample._replace(corrected=True)
        for sample in samples[2000:2300]
        if not is_error_only or predict_label(imported_classifier, sample.input) != sample.label
    ]
    candidate = create_imported_candidate(imported_classifier)
    retrained_classifier = run_training(corrections[:12], base_candidate=candidate).classifier
    metrics_before = ml.evaluate_classifier(imported_classifier, samples[2300:])["metrics"]
    metrics_after = ml.evaluate_classifier(retrained_classifier, samples[2300:])["metrics"]
    assert metrics_after["auc"] > metrics_before["auc"] - 0.002
    assert metrics_after["log_loss"] < metrics_before["log_loss"] + 0.005


def test_bulk_decision_on_near_duplicates_is_learned_without_dominating():
    decisions = to_decisions(generate_forum(300, 60))
    [template] = generate_texts("ok", 1, 5)
    campaign = [(f"{template} zorblax offer {7919 * index}", "rude") for index in range(500)]
    expected = train_on_starters(decisions).classifier
    actual = train_on_starters(decisions + to_decisions(campaign)).classifier
    assert actual.priors == pytest.approx(expected.priors, abs=0.03)
    test_pairs = generate_forum(200, 200, 1)
    assert measure_auc(actual, test_pairs) > measure_auc(expected, test_pairs) - 0.02
    assert predict_label(actual, f"{template} zorblax offer 12") == "toxicity"


def test_approval_of_abuse_is_rejected_after_legitimate_decisions():
    decisions = to_decisions(generate_forum(400, 200))
    live = train_on_starters(decisions).classifier
    legitimate = train_on_starters(decisions + to_decisions(generate_forum(200, 50, 1)))
    assert ml.find_correction_regression(legitimate, live, POLICY) is None
    approvals = to_decisions((text, "ok") for text in generate_texts("rude", 200, 1))
    assert ml.find_correction_regression(train_on_starters(decisions + approvals), live, POLICY)


def test_approvals_on_site_without_abuse_are_accepted():
    false_positives = [
        f"this shit is so fucking good, {text}" for text in generate_texts("ok", 60, 0)
    ]
    texts = false_positives + generate_texts("ok", 300, 1)
    result = train_on_starters(to_decisions((text, "ok") for text in texts))
    assert ml.find_rejection_reason(result, get_starters()[1], POLICY) is None
