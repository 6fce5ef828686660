"""Sample weights apply in every algorithm and metric, and match scikit-learn's `sample_weight`."""

import numpy as np
import pytest
from sklearn import metrics, naive_bayes

from bayesgate.domain.inputs import Sample
from bayesgate.ml.evaluation.metrics import compute_metrics
from tests.support.classifiers import fit_classifier, load_comments, predict_probabilities

TRAINING_COUNT = 60


def assert_matches_estimator(algorithm, estimator, matrix, inputs):
    rng = np.random.default_rng(1)
    labels = [f"label{index % 3}" for index in range(TRAINING_COUNT)]
    weights = rng.lognormal(-1, 1.5, TRAINING_COUNT)
    estimator.fit(matrix[:TRAINING_COUNT], labels, sample_weight=weights)
    samples = [
        Sample(item, label, weight=weight)
        for item, label, weight in zip(inputs, labels, weights, strict=False)
    ]
    classifier = fit_classifier(samples, algorithm=algorithm)
    np.testing.assert_allclose(
        classifier.predict(inputs[TRAINING_COUNT:]).probabilities,
        estimator.predict_proba(matrix[TRAINING_COUNT:]),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("algorithm", "estimator"),
    [
        ("multinomial", naive_bayes.MultinomialNB()),
        ("bernoulli", naive_bayes.BernoulliNB()),
        ("complement", naive_bayes.ComplementNB()),
        ("categorical", naive_bayes.CategoricalNB()),
        ("gaussian", naive_bayes.GaussianNB(var_smoothing=0)),
        ("mixed", naive_bayes.GaussianNB(var_smoothing=0)),
    ],
)
def test_weighted_features_match_scikit_learn(algorithm, estimator):
    counts = np.random.default_rng(0).integers(0, 3, (TRAINING_COUNT + 10, 8))
    inputs = [{"features": row} for row in counts.tolist()]
    assert_matches_estimator(algorithm, estimator, counts, inputs)


@pytest.mark.parametrize(
    ("algorithm", "estimator"),
    [
        ("multinomial", naive_bayes.MultinomialNB()),
        ("bernoulli", naive_bayes.BernoulliNB()),
        ("complement", naive_bayes.ComplementNB()),
    ],
)
def test_weighted_tokens_match_scikit_learn(algorithm, estimator):
    counts = np.random.default_rng(0).integers(0, 3, (TRAINING_COUNT + 10, 8))
    inputs = [{"tokens": [f"w{word}" for word in np.repeat(range(8), row)]} for row in counts]
    assert_matches_estimator(algorithm, estimator, counts, inputs)


@pytest.mark.parametrize("algorithm", ["auto", "set_of_words"])
@pytest.mark.parametrize("expected_label", ["normal", "spam"])
def test_higher_weighted_sample_determines_label_of_conflicting_term(algorithm, expected_label):
    samples = [Sample({"text": text}, label) for text, label in load_comments()]
    samples += [
        Sample({"text": "zorblax quuxify"}, label, weight=8 if label == expected_label else 0.2)
        for label in ("normal", "spam")
    ]
    classifier = fit_classifier(samples, algorithm=algorithm)
    probabilities = predict_probabilities(classifier, "zorblax quuxify")
    assert max(probabilities, key=probabilities.get) == expected_label


@pytest.mark.parametrize("weight", [1e-6, 1e6])
def test_auto_is_invariant_to_scale_of_weights(weight):
    samples = [Sample({"text": text}, label) for text, label in load_comments()]
    scaled_samples = [sample._replace(weight=weight) for sample in samples]
    expected = predict_probabilities(fit_classifier(samples), "you are an idiot")
    actual = predict_probabilities(fit_classifier(scaled_samples), "you are an idiot")
    assert actual == pytest.approx(expected, abs=1e-4)


def test_weighted_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    true_labels = rng.integers(0, 2, 300)
    scores = (0.3 * true_labels + 0.7 * rng.random(300)).round(1).clip(0.05, 0.95)
    weights = rng.lognormal(0, 1, 300)
    probabilities = np.column_stack([1 - scores, scores])
    predicted_labels = probabilities.argmax(axis=1)
    actual = compute_metrics(["a", "b"], true_labels, probabilities, weights)
    expected = {
        "accuracy": metrics.accuracy_score(true_labels, predicted_labels, sample_weight=weights),
        "macro_f1": metrics.f1_score(
            true_labels, predicted_labels, average="macro", sample_weight=weights
        ),
        "auc": metrics.roc_auc_score(true_labels, scores, sample_weight=weights),
        "log_loss": metrics.log_loss(true_labels, scores, sample_weight=weights),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


def test_macro_f1_excludes_label_without_samples():
    probabilities = np.eye(3)[[0, 0, 1, 2]]
    actual = compute_metrics(["ok", "toxicity", "spam"], np.array([0, 0, 1, 1]), probabilities)
    assert actual["macro_f1"] == pytest.approx((1 + 2 / 3) / 2)
