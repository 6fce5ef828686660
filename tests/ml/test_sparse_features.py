import tracemalloc

import numpy as np
import pytest
from sklearn.feature_extraction import DictVectorizer
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB

from bayesgate import ml
from bayesgate.domain.inputs import InputSchema, Sample
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.sparse_features import is_sparse_data
from bayesgate.errors import InvalidError
from tests.support.classifiers import create_imported_candidate, explain_prediction, load_iris

SCHEMA = InputSchema(posts=False, sparse=True)


def generate_counts(row_count=300, column_count=400, seed=0):
    """Return weighted samples of word counts, from one multinomial for each of three labels."""
    distributions = np.random.default_rng(0).dirichlet(np.full(column_count, 0.5), 3)
    rng = np.random.default_rng(seed)
    samples = []
    for label in rng.integers(3, size=row_count).tolist():
        counts = rng.multinomial(15, distributions[label])
        features = {f"f{index}": counts.item(index) for index in counts.nonzero()[0]}
        samples.append(Sample({"features": features}, str(label), weight=rng.uniform(0.5, 2)))
    return samples


def fit_sparse(samples, schema=SCHEMA, base_candidate=None, **options):
    """Train, and return the classifier after a round trip through its model file."""
    result = ml.train_classifier(samples, schema, TrainOptions(**options), base_candidate)
    data = ml.serialize_classifier(result.classifier)
    return ml.deserialize_classifier(data, lambda _: base_candidate.classifier)


def compute_accuracy(classifier, samples):
    predictions = classifier.predict([sample.input for sample in samples])
    labels = np.array(classifier.labels)[predictions.probabilities.argmax(axis=1)]
    return np.mean(labels == [sample.label for sample in samples])


@pytest.mark.parametrize(
    ("algorithm", "estimator"),
    [
        ("multinomial", MultinomialNB()),
        ("complement", ComplementNB()),
        ("bernoulli", BernoulliNB()),
    ],
)
def test_classic_algorithms_match_scikit_learn(algorithm, estimator):
    samples = generate_counts()
    samples.append(Sample({"features": {}}, "0", weight=1))
    samples.append(Sample({"features": {"F1": 2}}, "1", weight=1))
    vectorizer = DictVectorizer(sparse=False)
    matrix = vectorizer.fit_transform([sample.input["features"] for sample in samples])
    estimator.fit(matrix, [sample.label for sample in samples], [s.weight for s in samples])
    records = [sample.input["features"] for sample in generate_counts(50, seed=1)]
    records += [{}, {"unseen": 1}, {"f1": 0, "f2": None, "F1": 1}]
    expected = estimator.predict_proba(np.nan_to_num(vectorizer.transform(records)))
    classifier = fit_sparse(samples, algorithm=algorithm)
    actual = classifier.predict([{"features": record} for record in records]).probabilities
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("algorithm", ["gaussian", "categorical"])
def test_column_algorithms_match_a_table_with_explicit_zeros(algorithm):
    samples = generate_counts(column_count=5)
    zeros = {f"f{index}": 0 for index in range(5)}
    rows = [row._replace(input={"features": zeros | row.input["features"]}) for row in samples]
    table_classifier = fit_sparse(rows, InputSchema(False, tuple(zeros)), algorithm=algorithm)
    expected = table_classifier.predict([row.input for row in rows]).probabilities
    predictions = fit_sparse(samples, algorithm=algorithm).predict([row.input for row in samples])
    assert predictions.probabilities == pytest.approx(expected)


def test_auto_learns_counts_independently_of_sample_order():
    samples = generate_counts()
    classifier = fit_sparse(samples)
    assert classifier.input_schema == SCHEMA
    assert classifier.report["features"]["absent"] == "zero"
    assert compute_accuracy(classifier, generate_counts(seed=1)) > 0.95
    assert ml.serialize_classifier(fit_sparse(samples[::-1])) == ml.serialize_classifier(classifier)


def test_auto_uses_counts_if_presence_has_no_information():
    rng = np.random.default_rng(0)
    samples = [
        Sample(
            {"features": {str(j): 1 + 4 * (j % 2 == i % 2) for j in rng.choice(300, 20).tolist()}},
            str(i % 2),
        )
        for i in range(300)
    ]
    assert fit_sparse(samples).report["metrics"]["accuracy"] > 0.95


def test_auto_learns_signed_values():
    rng = np.random.default_rng(0)
    samples = [
        Sample(
            {"features": {str(j): rng.normal(i % 2 - 0.5) for j in rng.choice(300, 40)}}, f"{i % 2}"
        )
        for i in range(400)
    ]
    report = fit_sparse(samples).report
    assert report["features"]["event_model"].startswith("gaussian")
    assert report["metrics"]["accuracy"] > 0.95


def test_auto_models_few_measurements_by_column():
    samples = [
        Sample({"features": dict(zip("abcd", row, strict=True))}, y) for row, y in load_iris()
    ]
    classifier = fit_sparse(samples)
    assert classifier.input_schema == SCHEMA
    assert classifier.report["metrics"]["accuracy"] > 0.92
    raw_scores = classifier.compute_scores([{"features": {"a": 5, "A": 1}}])
    assert raw_scores.unknown_features == {0: ["A"]}


@pytest.mark.parametrize("column_count", [20, 400])
def test_explanation_sums_to_the_log_odds(column_count):
    classifier = fit_sparse(generate_counts(column_count=column_count))
    item = generate_counts(1, column_count, seed=1)[0].input
    explanation = explain_prediction(classifier, item)
    adjustments = explanation["adjustment"]
    expected = np.log(adjustments[explanation["label"]] / adjustments[explanation["against"]])
    total = explanation["baseline"] + sum(entry["weight"] for entry in explanation["evidence"])
    assert total == pytest.approx(expected)


def test_strings_are_categories_and_unusable_values_are_reported():
    samples = [
        sample._replace(input={"features": sample.input["features"] | {"site": f"s{sample.label}"}})
        for sample in generate_counts()
    ]
    classifier = fit_sparse(samples)
    inputs = [{"features": {"site": "S2"}}, {"features": {"site": "s9", "new": 1}}]
    raw_scores = classifier.compute_scores(inputs)
    assert raw_scores.scores[0].argmax() == 2
    assert raw_scores.unknown_features == {1: ["site", "new"]}
    assert raw_scores.has_evidence.tolist() == [True, False]


@pytest.mark.parametrize(
    ("features", "message"), [({"f1": -1}, "'f1' contains -1"), ([1, 2], "an object keyed by")]
)
def test_invalid_features_are_rejected(features, message):
    classifier = fit_sparse(generate_counts(), algorithm="multinomial")
    with pytest.raises(InvalidError, match=message):
        classifier.predict([{"features": features}])


def test_absent_features_option_selects_zero_or_missing_in_both_layouts():
    records = [({"a": 1}, "x"), ({"b": 1}, "y")] * 30
    samples = [Sample({"features": features}, label) for features, label in records]
    for schema in (SCHEMA, InputSchema(posts=False, columns=("a", "b"))):
        for option, interpretation, accuracy in (
            ("auto", "zero", 1),
            ("zero", "zero", 1),
            ("missing", "missing", 0.5),
        ):
            classifier = fit_sparse(samples, schema, absent_features=option)
            assert classifier.report["features"]["absent"] == interpretation
            assert compute_accuracy(classifier, samples) == accuracy


def test_imported_sparse_model_is_a_base_model():
    candidate = create_imported_candidate(fit_sparse(generate_counts()))
    corrections = [sample._replace(corrected=True) for sample in generate_counts(3, seed=2)]
    classifier = fit_sparse(corrections, base_candidate=candidate)
    assert compute_accuracy(classifier, generate_counts(seed=1)) > 0.9
    assert not classifier.compute_scores([generate_counts(1)[0].input]).unknown_features


def test_memory_follows_the_value_count():
    samples = [
        Sample({"features": {str(10 * row + offset): 1 for offset in range(10)}}, str(row % 2))
        for row in range(2000)
    ]
    fit_sparse(samples[:20])  # Loads the kernels.
    tracemalloc.start()
    classifier = fit_sparse(samples)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert classifier.report["features"]["count"] == 20_000
    assert peak_bytes < 20_000_000  # A dense matrix would take 320 MB.
    with pytest.raises(InvalidError, match="20,000 sparse features"):
        fit_sparse(samples, algorithm="gaussian")


@pytest.mark.parametrize(
    ("vectors", "expected"),
    [
        ([{"a": 2}, {"b": 3}, {"c": 1}], True),
        ([{"a": 1, "b": True}, {"a": 1}], True),
        ([dict.fromkeys("abcdef", 0)], True),
        ([{"a": 2, "b": 3}, {"a": 1}], False),
        ([{"a": 2, "b": None}, {"a": None, "b": 3}], False),
        ([{"a": "x"}, {"b": "y"}, {"c": 1}], False),
        ([[1, 0], [0, 1]], False),
    ],
)
def test_sparse_data_detection(vectors, expected):
    assert is_sparse_data(vectors, max_columns=5) is expected
