import math

import numpy as np
import pytest

from bayesgate.errors import InvalidError
from tests.support.classifiers import (
    explain_prediction,
    fit_classifier,
    load_iris,
    predict_label,
    predict_probabilities,
)

parametrize_algorithms = pytest.mark.parametrize("algorithm", ["auto", "mixed"])


@parametrize_algorithms
def test_zero_variance_columns_are_handled(algorithm):
    classifier = fit_classifier(
        [([5, 1], "a"), ([5, 2], "a"), ([9, 1], "b"), ([9, 3], "b")], algorithm=algorithm
    )
    assert predict_label(classifier, [9, 2]) == "b"
    constant_classifier = fit_classifier(
        [([5, 1], "a"), ([5, 1], "b"), ([5, 1], "b")], algorithm=algorithm
    )
    assert predict_probabilities(constant_classifier, [9, 2]) == pytest.approx(
        {"a": 1 / 3, "b": 2 / 3}
    )
    assert any("constant" in warning for warning in constant_classifier.report["warnings"])


@parametrize_algorithms
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_predictions_are_invariant_under_column_scaling(algorithm, scale):
    noise = np.random.default_rng(0).normal(1e9, 1e6, 40)
    pairs = [
        ([noise[index], scale * (0.01 + index % 2 / 100)], "ab"[index % 2]) for index in range(40)
    ]
    classifier = fit_classifier(pairs, algorithm=algorithm)
    assert [predict_label(classifier, [1e9, scale * value]) for value in (0.01, 0.02)] == ["a", "b"]
    assert sum(predict_probabilities(classifier, [-1e308, 1e308]).values()) == pytest.approx(1)


@parametrize_algorithms
def test_unknown_and_missing_values_do_not_affect_probabilities(algorithm):
    pairs = [([("web", "iOS")[index % 2], index], "ab"[index >= 10]) for index in range(20)]
    classifier = fit_classifier(pairs, ["platform", "age"], algorithm=algorithm)
    expected = predict_probabilities(classifier, {"features": {"Age": 18}})
    assert expected["b"] > 0.5
    assert (
        predict_probabilities(classifier, ["kiosk", 18])
        == predict_probabilities(classifier, [None, "18"])
        == expected
    )
    assert explain_prediction(classifier, ["kiosk", 18])["unknown"] == ["kiosk"]
    assert explain_prediction(classifier, [" IOS", 18])["unknown"] == []
    assert not classifier.predict([{"features": ["kiosk", None]}]).has_evidence[0]


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        ([1, 2, 3], "Expected 4 features .*; received 3"),
        ([1, 2, 3, math.nan], "'d' takes a finite number or null; received nan"),
        ([1, 2, 3, "wide"], "received 'wide'"),
        ([1, 2, 3, 10**400], "finite number"),
        ({"features": {"e": 1}}, "Unknown columns: 'e'. This model's columns are 'a', 'b'"),
        ({"features": {"a": 1, "A": 2}}, "given twice"),
        ("a post", "not a post"),
    ],
)
def test_invalid_record_raises_descriptive_error(value, expected_message):
    with pytest.raises(InvalidError, match=expected_message):
        predict_probabilities(fit_classifier(load_iris(), "abcd"), value)


def test_auto_bins_non_gaussian_column():
    numbers = np.random.default_rng(0).uniform(0, 4, 2000)
    pairs = [([number], "ab"[int(number) % 2]) for number in numbers]
    assert fit_classifier(pairs).report["metrics"]["accuracy"] > 0.9
    assert fit_classifier(pairs, algorithm="gaussian").report["metrics"]["accuracy"] < 0.6


def test_auto_stays_calibrated_with_duplicate_columns():
    rng = np.random.default_rng(0)
    pairs = [([rng.normal(index % 2)] * 6, "ab"[index % 2]) for index in range(2000)]
    assert fit_classifier(pairs).report["metrics"]["calibration_error"] < 0.04
    assert fit_classifier(pairs, algorithm="gaussian").report["metrics"]["calibration_error"] > 0.1


def test_repeated_common_records_are_independent_observations():
    classifier = fit_classifier(
        [(["web"], "a")] * 45 + [(["web"], "b")] * 5 + [(["ios"], "b")] * 50
    )
    assert classifier.report["metrics"]["accuracy"] == 0.95
    assert predict_probabilities(classifier, ["web"])["a"] == pytest.approx(0.9, abs=0.05)


def test_label_leakage_warning_names_column():
    classifier = fit_classifier(
        [([*row, label.upper()], label) for row, label in load_iris()], [*"abcd", "outcome"]
    )
    assert (
        [warning for warning in classifier.report["warnings"] if "leaks" in warning]
        == [warning for warning in classifier.report["warnings"] if "'outcome'" in warning]
        != []
    )


def test_text_and_features_both_contribute_to_prediction():
    def build_input(text, age):
        return {"text": text, "features": [age]}

    prototypes = [("buy pills", 300, "spam"), ("nice photo", 1, "spam"), ("nice photo", 300, "ok")]
    classifier = fit_classifier(
        [
            (build_input(text, age + index / 10), label)
            for index in range(30)
            for text, age, label in prototypes
        ]
    )
    predicted_labels = [
        predict_label(classifier, build_input(text, age + 1)) for text, age, _ in prototypes
    ]
    assert predicted_labels == ["spam", "spam", "ok"]
    evidence = explain_prediction(classifier, build_input("buy", 1))["evidence"]
    assert {entry.get("word") or entry["column"] for entry in evidence} == {"buy", "0"}


def test_numeric_column_with_one_text_value_stays_numeric():
    classifier = fit_classifier([*load_iris(), ([5.1, 3.5, 1.4, "n/a"], "setosa")])
    for width in (0.25, "0.25"):
        assert predict_probabilities(classifier, [None, None, None, width])["setosa"] > 0.8
    assert any("n/a" in warning for warning in classifier.report["warnings"])
