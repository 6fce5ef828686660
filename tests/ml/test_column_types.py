from datetime import datetime, timedelta

import pytest

from bayesgate import ml
from bayesgate.errors import InvalidError
from tests.support.classifiers import fit_classifier, predict_label, predict_probabilities


def fit_column(values_by_label, **options):
    """Train on one column, and return the classifier after a round trip through its model file."""
    pairs = [([value], label) for label, values in values_by_label.items() for value in values]
    classifier = fit_classifier(pairs, ["x"], **options)
    return ml.deserialize_classifier(ml.serialize_classifier(classifier))


def format_dates(year, date_format):
    start = datetime.fromisoformat(f"{year}-01-01")
    return [(start + timedelta(hours=101 * index)).strftime(date_format) for index in range(60)]


@pytest.mark.parametrize(
    ("date_format", "order"),
    [
        ("%Y-%m-%d", "year-month-day"),
        ("%Y-%m-%dT%H:%M:%S.%f+02:00", "year-month-day"),
        ("%Y/%m/%d %H:%M UTC", "year-month-day"),
        ("%d %B %Y", "year-month-day"),
        ("%b %d, %Y", "year-month-day"),
        ("%a, %d %b %Y %H:%M:%S GMT", "year-month-day"),
        ("%d.%m.%Y", "day-month-year"),
        ("%m/%d/%y %I:%M %p", "month-day-year"),
    ],
)
def test_dates_are_modeled_as_numbers(date_format, order):
    old_dates = [*format_dates(2023, date_format), "never"]
    classifier = fit_column({"old": old_dates, "new": format_dates(2025, date_format)})
    assert classifier.report["features"]["date_formats"] == {"x": order}
    assert classifier.report["metrics"]["accuracy"] > 0.98
    assert predict_label(classifier, [format_dates(2022, date_format)[9]]) == "old"
    assert predict_label(classifier, ["2026-03-01T10:00:00Z"]) == "new"


@pytest.mark.parametrize("value", ["2025-02-30", "soon", 1_700_000_000, True])
def test_date_column_rejects_other_values(value):
    dates = {str(year): format_dates(year, "%F") for year in (2023, 2025)}
    classifier = fit_column(dates, algorithm="gaussian")
    with pytest.raises(InvalidError, match="'x' takes a date"):
        predict_label(classifier, [value])


@pytest.mark.parametrize(
    ("true_values", "false_values"),
    [([True], [False]), ([1], [0]), ([True, 1], [False, 0]), (["1"], ["0"]), (["True"], ["False"])],
)
def test_booleans_equal_one_and_zero(true_values, false_values):
    classifier = fit_column({"yes": true_values * 20, "no": false_values * 20})
    for label, spellings in (("yes", (True, 1, 1.0, "1", "TRUE")), ("no", (False, 0, "false"))):
        [probability] = {predict_probabilities(classifier, [value])[label] for value in spellings}
        assert probability > 0.9


def test_auto_finds_the_values_at_which_the_label_changes():
    values = {"low": range(37), "middle": range(37, 211), "high": [*range(211, 300), None]}
    classifier = fit_column(values)
    assert classifier.columns[0].edges == (36.5, 210.5)
    assert classifier.report["metrics"]["accuracy"] > 0.98
    labels = [predict_label(classifier, [value]) for value in (36, 37, 210, 211)]
    assert labels == ["low", "middle", "middle", "high"]


def test_codes_are_categories():
    classifier = fit_column({"a": ["07028", *range(20000, 20080, 2)] * 5, "b": [7029, 20001] * 100})
    assert not classifier.columns[0].numeric
    assert predict_label(classifier, [20001]) == "b"
    assert predict_probabilities(classifier, [7028]) == predict_probabilities(classifier, ["07028"])


def test_ambiguous_code_is_reported_as_unknown():
    classifier = fit_column({"a": ["07"] * 20, "b": ["007"] * 20})
    raw_scores = classifier.compute_scores([{"features": ["07"]}, {"features": [7]}])
    assert raw_scores.unknown_features == {1: ["x"]}


def test_column_of_unique_strings_has_a_warning():
    classifier = fit_column({label: [f"{label}{index}" for index in range(50)] for label in "ab"})
    assert any("too rare to have an effect: 'x'" in text for text in classifier.report["warnings"])
