"""The classic algorithms reproduce the textbook examples and match scikit-learn."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import naive_bayes

from bayesgate.errors import InvalidError
from tests.support.classifiers import (
    explain_prediction,
    fit_classifier,
    load_iris,
    load_textbook_posts,
    predict_label,
    predict_probabilities,
    read_example_rows,
)

DETERMINISTIC_SETTINGS = settings(derandomize=True, deadline=None, max_examples=20)
SEED_STRATEGY = st.integers(0, 10_000)
ALPHA_STRATEGY = st.sampled_from([0.1, 1.0, 2.5])
SKLEARN_ESTIMATORS = {
    "multinomial": naive_bayes.MultinomialNB,
    "bernoulli": naive_bayes.BernoulliNB,
    "complement": naive_bayes.ComplementNB,
}


@pytest.mark.parametrize(
    ("algorithm", "normal_post_probability", "abusive_post_probability"),
    [
        ("set_of_words", 0.10603794, 0.92460250),
        ("multinomial", 0.07642017, 0.90606378),
        ("bernoulli", 0.03187251, 0.99378185),
    ],
)
def test_textbook_post_probabilities(algorithm, normal_post_probability, abusive_post_probability):
    classifier = fit_classifier(load_textbook_posts(), algorithm=algorithm)
    for post, expected in (
        ("love my dalmation", normal_post_probability),
        ("stupid garbage", abusive_post_probability),
    ):
        for value in (post, {"tokens": post.split()}):
            assert predict_probabilities(classifier, value)["abusive"] == pytest.approx(
                expected, abs=1e-8
            )


def test_textbook_log_joint_with_and_without_count_repeats():
    classifier = fit_classifier(load_textbook_posts(), algorithm="set_of_words")
    expected = {"normal": -7.20934026, "abusive": -4.70275051}
    assert explain_prediction(classifier, "stupid garbage stupid")["log_joint"] == pytest.approx(
        expected
    )
    bag_of_words_classifier = fit_classifier(
        load_textbook_posts(), algorithm="set_of_words", count_repeats=True
    )
    repeated_word_log_joint = explain_prediction(bag_of_words_classifier, "stupid garbage stupid")[
        "log_joint"
    ]["abusive"]
    assert repeated_word_log_joint == pytest.approx(expected["abusive"] + math.log(4 / 21))


def test_tokens_are_not_normalized():
    classifier = fit_classifier(
        [({"tokens": ["New York"]}, "a"), ({"tokens": ["york"]}, "b")], algorithm="multinomial"
    )
    explanation = explain_prediction(classifier, {"tokens": ["New York", "York"]})
    assert (explanation["label"], explanation["unknown"]) == ("a", ["York"])


def test_textbook_categorical_example():
    classifier = fit_classifier(
        [(row[:4], row[4]) for row in read_example_rows("outing.csv")],
        algorithm="categorical",
        alpha=0,
    )
    explanation = explain_prediction(classifier, ["rainy", "hot", "high", "calm"])
    assert explanation["log_joint"] == pytest.approx(
        {"go": math.log(1 / 81), "stay": math.log(2 / 81)}
    )
    assert explanation["adjustment"] == pytest.approx({"go": 2 / 3, "stay": 4 / 3})


def test_iris_accuracy_over_twenty_holdout_splits():
    classifier = fit_classifier(
        load_iris(), algorithm="gaussian", evaluation={"repeats": 20, "test_fraction": 0.2}
    )
    assert (
        20 * 30 <= classifier.report["metrics"]["predictions"] <= 20 * 31
    )  # One row is duplicated.
    assert 0.94 <= classifier.report["metrics"]["accuracy"] <= 0.97


def generate_labels(rng, sample_count):
    return [f"label{index}" for index in np.arange(sample_count) % rng.integers(2, 6)]


def assert_probabilities_match(classifier, inputs, expected):
    np.testing.assert_allclose(classifier.predict(inputs).probabilities, expected, atol=1e-6)


def to_feature_inputs(matrix):
    return [{"features": row} for row in matrix.tolist()]


@pytest.mark.parametrize("algorithm", SKLEARN_ESTIMATORS)
@DETERMINISTIC_SETTINGS
@given(SEED_STRATEGY, ALPHA_STRATEGY)
def test_count_models_match_scikit_learn_for_tokens_and_vectors(algorithm, seed, alpha):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(0.7, (43, 12))
    labels = generate_labels(rng, 33)
    counts[0] += 1
    expected = (
        SKLEARN_ESTIMATORS[algorithm](alpha=alpha)
        .fit(counts[:33], labels)
        .predict_proba(counts[33:])
    )
    posts = [{"tokens": [f"w{word}" for word in np.repeat(range(12), row)]} for row in counts]
    for inputs in (posts, to_feature_inputs(counts)):
        classifier = fit_classifier(
            zip(inputs[:33], labels, strict=True), algorithm=algorithm, alpha=alpha
        )
        assert_probabilities_match(classifier, inputs[33:], expected)


@DETERMINISTIC_SETTINGS
@given(SEED_STRATEGY, ALPHA_STRATEGY)
def test_gaussian_categorical_and_mixed_models_match_scikit_learn(seed, alpha):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(5, [0.01, 1, 300], (70, 3))
    labels = generate_labels(rng, 60)
    codes = rng.integers(0, 3, (70, 2))
    codes[:3] = [[0], [1], [2]]
    gaussian = naive_bayes.GaussianNB(var_smoothing=0).fit(numbers[:60], labels)
    categorical = naive_bayes.CategoricalNB(alpha=alpha).fit(codes[:60], labels)
    for algorithm, estimator, matrix in (
        ("gaussian", gaussian, numbers),
        ("categorical", categorical, codes),
    ):
        classifier = fit_classifier(
            zip(matrix[:60].tolist(), labels, strict=True), algorithm=algorithm, alpha=alpha
        )
        assert_probabilities_match(
            classifier, to_feature_inputs(matrix[60:]), estimator.predict_proba(matrix[60:])
        )

    rows = [
        [*numeric_row, *map(str, categorical_row)]
        for numeric_row, categorical_row in zip(numbers.tolist(), codes, strict=True)
    ]
    mixed_classifier = fit_classifier(
        zip(rows[:60], labels, strict=True), algorithm="mixed", alpha=alpha
    )
    log_joint = gaussian.predict_joint_log_proba(numbers) + categorical.predict_joint_log_proba(
        codes
    )
    expected = log_joint[-1] - categorical.class_log_prior_
    assert list(
        explain_prediction(mixed_classifier, rows[-1])["log_joint"].values()
    ) == pytest.approx(expected, abs=1e-5)


def test_explicit_priors_are_applied_and_validated():
    classifier = fit_classifier(
        load_textbook_posts(), algorithm="multinomial", priors={"Abusive": 0.1, "normal": 0.9}
    )
    assert predict_probabilities(classifier, "") == pytest.approx({"abusive": 0.1, "normal": 0.9})
    with pytest.raises(InvalidError, match="name each label"):
        fit_classifier(load_textbook_posts(), priors={"abusive": 1})


def test_input_with_zero_likelihood_for_all_labels_has_valid_probabilities():
    classifier = fit_classifier(load_textbook_posts(), algorithm="multinomial", alpha=0)
    assert sum(predict_probabilities(classifier, "garbage dalmation").values()) == pytest.approx(1)
    assert predict_label(classifier, "garbage dog") == "abusive"


@pytest.mark.parametrize(
    ("pairs", "algorithm", "expected_message"),
    [
        ([("a", "x"), ("b", "y")], "gaussian", "not posts"),
        ([(["web"], "x"), (["ios"], "y")], "gaussian", "contains 'ios'"),
        ([([-1], "x"), ([1], "y")], "multinomial", "never negative"),
        ([("a", "x"), ("b", "x")], "auto", "at least two labels"),
    ],
)
def test_invalid_training_data_raises_descriptive_error(pairs, algorithm, expected_message):
    with pytest.raises(InvalidError, match=expected_message):
        fit_classifier(pairs, algorithm=algorithm)


def test_text_matches_tokens_case_insensitively_and_tokens_match_exactly():
    pairs = [({"tokens": ["Free", "Money"]}, "a"), ({"tokens": ["Hello", "Friend"]}, "b")]
    classifier = fit_classifier(pairs, algorithm="multinomial")
    assert predict_probabilities(classifier, "free Money") == predict_probabilities(
        classifier, {"tokens": ["Free", "Money"]}
    )
    assert explain_prediction(classifier, {"tokens": ["free"]})["unknown"] == ["free"]


def test_categorical_assigns_unseen_number_to_nearest_bin():
    classifier = fit_classifier(
        [([value], "hi" if value > 5 else "lo") for value in (1, 2, 3, 10, 11)],
        algorithm="categorical",
    )
    assert [predict_label(classifier, [value]) for value in (2.5, 9, 40)] == ["lo", "hi", "hi"]
