import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from bayesgate import ml
from bayesgate.domain.inputs import Sample
from bayesgate.domain.policy import Policy
from tests.support.classifiers import (
    explain_prediction,
    fit_classifier,
    get_comment_classifier,
    load_comments,
    load_iris,
    load_textbook_posts,
    predict_label,
    predict_probabilities,
)

TEXT_FRAGMENTS = [
    *["stupid", "free", "谢谢", "垃圾", "s t u p", "5tup1d", "ﬃ", "😂", "\u0301", "\0", *"@$!*. ;"],
    *["www.", "://", "&amp;", "&#", "<a href='", "'>", "<b>"],
]
POST_STRATEGY = st.lists(st.sampled_from(TEXT_FRAGMENTS) | st.text(max_size=4), max_size=25).map(
    "".join
)


def assert_contributions_sum_to_log_odds(classifier, value):
    explanation = explain_prediction(classifier, value)
    probabilities = predict_probabilities(classifier, value)
    label = explanation["label"]
    runner_up = explanation["against"]
    prior = explanation["prior"]
    total_weight = explanation["baseline"] + sum(
        entry["weight"] for entry in explanation["evidence"]
    )
    log_odds = math.log(probabilities[label] / probabilities[runner_up])
    assert math.log(prior[label] / prior[runner_up]) + total_weight == pytest.approx(
        log_odds, abs=1e-9
    )
    assert prior[label] * explanation["adjustment"][label] == pytest.approx(probabilities[label])


@pytest.fixture(scope="module", params=["auto", "bernoulli", "complement"])
def classifier(request):
    return fit_classifier(load_comments(), algorithm=request.param)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(POST_STRATEGY)
def test_term_contributions_sum_to_log_odds_and_batching_preserves_probabilities(classifier, post):
    assert_contributions_sum_to_log_odds(classifier, post)
    batch = classifier.predict([{"text": "free"}, {"text": post}, {"text": post + "x"}])
    assert batch.probabilities[1].tolist() == list(predict_probabilities(classifier, post).values())


def test_column_contributions_sum_to_log_odds():
    assert_contributions_sum_to_log_odds(fit_classifier(load_iris()), [6.0, None, 4.8, 1.7])


def test_six_samples_yield_moderate_probabilities_and_no_metrics():
    classifier = fit_classifier(load_textbook_posts())
    assert 0.6 < predict_probabilities(classifier, "stupid garbage")["abusive"] < 0.97
    assert predict_label(classifier, "love my dalmation") == "normal"
    assert classifier.report["metrics"] is None
    assert ml.select_thresholds(classifier, Policy(flag=["abusive"])).block_at is None


def test_long_post_has_finite_probabilities():
    post = "free casino bonus " + " ".join(f"word{index}" for index in range(3000))
    assert sum(predict_probabilities(get_comment_classifier(), post).values()) == pytest.approx(1)


def test_rare_label_causes_warning_and_is_not_predicted_without_evidence():
    majority_pairs = [
        (f"{text} {index}", "ok")
        for index in range(2)
        for text, label in load_comments()
        if label == "normal"
    ]
    classifier = fit_classifier(
        [*majority_pairs, *[(f"cheap pills {word}", "spam") for word in ("now", "here", "today")]]
    )
    assert [predict_label(classifier, post) for post in ("the weather today", "zebras", "")] == [
        "ok"
    ] * 3
    assert any("'spam' (3)" in warning for warning in classifier.report["warnings"])


@pytest.mark.parametrize("algorithm", ["auto", "mixed"])
def test_model_file_is_invariant_under_sample_order(algorithm):
    samples = [
        Sample({"text": text, "features": [len(text) / 7, text[0]]}, label, str(index))
        for index, (text, label) in enumerate(load_comments())
    ]
    shuffled_samples = random.Random(0).sample(samples, len(samples))
    files = [
        ml.serialize_classifier(fit_classifier(ordered_samples, algorithm=algorithm))
        for ordered_samples in (samples, shuffled_samples)
    ]
    assert files[0] == files[1]


def test_duplicate_samples_do_not_leak_across_folds():
    rng = random.Random(0)
    randomly_labeled_pairs = [(text, rng.choice("ab")) for text, _ in load_comments()]
    duplicate_pairs = [
        (text.upper() + " " * index, label)
        for text, label in randomly_labeled_pairs
        for index in range(4)
    ]
    assert fit_classifier(duplicate_pairs).report["metrics"]["accuracy"] < 0.62


def test_correction_generalizes_to_near_duplicates():
    post = "what a pathetic little tomato plant I have grown"
    correction = Sample({"text": post}, "spam", corrected=True)
    near_duplicate = post.replace("little ", "") + " lately"
    assert predict_label(get_comment_classifier(), near_duplicate) != "spam"
    assert predict_label(fit_classifier([*load_comments(), correction]), near_duplicate) == "spam"


def test_report_lists_top_features_and_suspected_label_errors():
    pairs = [
        (f"{word} {index}", label)
        for index in range(60)
        for word, label in (("pills", "spam"), ("hello", "ok"))
    ]
    report = fit_classifier([*pairs, ("pills", "ok")]).report
    assert report["telling_words"]["spam"][0]["word"] == "pills"
    assert [(error["id"], error["predicted"]) for error in report["doubtful"]] == [("120", "spam")]


def test_low_recall_causes_warning_and_tuned_priors_improve_macro_f1():
    rng = np.random.default_rng(0)
    pairs = [([rng.normal(index % 8 == 0)], "ab"[index % 8 == 0]) for index in range(2000)]
    default_report = fit_classifier(pairs).report
    tuned_report = fit_classifier(pairs, priors="tuned").report
    assert any("low recall: 'b'" in warning for warning in default_report["warnings"])
    assert tuned_report["metrics"]["macro_f1"] > default_report["metrics"]["macro_f1"] + 0.04


def test_evaluation_metrics_match_scikit_learn():
    classifier = fit_classifier(load_comments()[::2])
    test_pairs = load_comments()[1::2]
    samples = [Sample({"text": text}, label.upper()) for text, label in test_pairs]
    metrics = ml.evaluate_classifier(classifier, samples)["metrics"]
    true_labels = [label for _, label in test_pairs]
    scores = classifier.predict([sample.input for sample in samples]).probabilities
    predicted_labels = np.array(classifier.labels)[scores.argmax(axis=1)]
    assert metrics["macro_f1"] == pytest.approx(
        sklearn_metrics.f1_score(true_labels, predicted_labels, average="macro")
    )
    assert metrics["auc"] == pytest.approx(
        sklearn_metrics.roc_auc_score(true_labels, scores, multi_class="ovr")
    )
    assert metrics["log_loss"] == pytest.approx(sklearn_metrics.log_loss(true_labels, scores))
    assert (
        metrics["confusion"]["matrix"]
        == sklearn_metrics.confusion_matrix(true_labels, predicted_labels).tolist()
    )


def test_vocabulary_is_pruned_to_size_limit(monkeypatch):
    monkeypatch.setattr("bayesgate.ml.training.text._MAX_TABLE_BYTES", 100_000)
    classifier = fit_classifier(load_comments())
    vocabulary = classifier.sources[0].vocabulary
    max_bytes = (
        100_000
        + len(vocabulary.packed_tables)
        + vocabulary.neutral_keys.nbytes
        + vocabulary.neutral_values.nbytes
    )
    assert classifier.sources[0].nbytes <= max_bytes < get_comment_classifier().sources[0].nbytes
    assert classifier.report["metrics"]["accuracy"] > 0.7


def test_correction_does_not_generalize_through_user_mention():
    correction = Sample(
        {"text": "@gardenfriend1977 what a charming essay"}, "abusive", corrected=True
    )
    classifier = fit_classifier([*load_comments(), correction])
    assert predict_label(classifier, "@gardenfriend1977 thanks, that helped") == "normal"
