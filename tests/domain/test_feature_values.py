import pytest

from bayesgate.domain.feature_values import clean_features, parse_feature_row, parse_feature_value
from bayesgate.errors import InvalidError, TooLargeError


def test_clean_features_normalizes_strings_and_large_integers():
    values = [" a\0 ", " ", 2**70, True]
    assert clean_features(values, 10) == ["a\ufffd", None, float(2**70), True]


@pytest.mark.parametrize("features", [["x" * 11], {"colour": "x" * 11}])
def test_oversized_category_raises_too_large_error(features):
    with pytest.raises(TooLargeError):
        clean_features(features, 10)


@pytest.mark.parametrize("features", [[[1]], {"a": 10**400}, "1,2"])
def test_unsupported_features_raise_invalid_error(features):
    with pytest.raises(InvalidError):
        clean_features(features, 10)


def test_user_entered_values_and_rows_are_parsed():
    assert parse_feature_row("5.1, red,,TRUE,inf") == [5.1, "red", None, True, "inf"]
    assert parse_feature_row("a,b\t1") == parse_feature_row('["a,b", 1]') == ["a,b", 1]
    assert parse_feature_row('"a,b", "say ""x""",1') == ["a,b", 'say "x"', 1]
    assert parse_feature_value("007", numeric=False) == "007"
