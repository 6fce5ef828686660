"""Validation and parsing of feature values, shared by sample storage and classification."""

import csv
import math
import sys
from typing import Any

from bayesgate.domain.inputs import Features, FeatureValue, to_string
from bayesgate.domain.text import clean_text, parse_json, quote_value
from bayesgate.errors import InvalidError, TooLargeError

# Floats need no check, because `parse_json` has already rejected NaN and infinities.
_ALWAYS_VALID_TYPES = frozenset({float, bool, type(None)})
_NUMERIC_TYPES = frozenset({int, float, bool})
_LITERAL_VALUES = {"": None, "true": True, "false": False}


def clean_features(features: Any, max_chars: int) -> Features:
    """Validate and normalize `features`, a list or dict from parsed JSON."""
    if isinstance(features, list):
        if _ALWAYS_VALID_TYPES.issuperset(map(type, features)):
            return features
        return [
            clean_feature_value(value, index, max_chars) for index, value in enumerate(features)
        ]
    if isinstance(features, dict):
        if _is_clean_numeric_object(features):
            return features
        return {
            clean_text(name): clean_feature_value(value, name, max_chars)
            for name, value in features.items()
        }
    raise InvalidError(
        "invalid_input", "`features` must be a list, or an object keyed by column name."
    )


def _is_clean_numeric_object(features: dict[str, Any]) -> bool:
    """Return whether `features` has only numbers and needs no change, without a call per value."""
    if not _NUMERIC_TYPES.issuperset(map(type, features.values())):
        return False
    names = "".join(features)
    return clean_text(names) is names and all(abs(value) < 2**63 for value in features.values())


def clean_feature_value(value: Any, column: int | str, max_chars: int) -> FeatureValue:
    """Validate and normalize one JSON value. `column` identifies it in error messages.

    A blank string becomes None, and an integer outside the int64 range becomes a float.
    """
    if isinstance(value, str):
        if len(value) > max_chars:
            raise TooLargeError(
                "value_too_long",
                f"The feature {quote_value(column)} has {len(value):,} characters, "
                f"and the limit is {max_chars:,}.",
            )
        return clean_text(value).strip() or None
    if value is None:
        return None
    if isinstance(value, int | float) and abs(value) <= sys.float_info.max:
        return value if abs(value) < 2**63 else float(value)
    raise InvalidError(
        "invalid_input",
        f"The feature {quote_value(column)} must be a finite number, a string, a boolean or null.",
    )


def parse_feature_value(text: str, *, numeric: bool = True) -> FeatureValue:
    """Parse user-entered `text` as a number, a boolean, a missing value or a string.

    If `numeric` is false, only a number in canonical form is converted, so "007" stays a string.
    """
    text = text.strip()
    try:
        number = float(text)
    except ValueError:
        return _LITERAL_VALUES.get(text.lower(), text)
    return number if math.isfinite(number) and (numeric or to_string(number) == text) else text


def parse_feature_row(row: str) -> Features:
    """Parse a user-entered `row`: JSON, or tab-separated or comma-separated values."""
    if row.lstrip().startswith(("[", "{")):
        features: Features = parse_json(row.encode(errors="replace"))
        return features
    return [parse_feature_value(cell) for cell in split_feature_row(row)]


def split_feature_row(row: str) -> list[str]:
    """Return the tab-separated or comma-separated cells of `row`, without CSV quoting."""
    delimiter = "\t" if "\t" in row else ","
    try:
        return next(csv.reader([row], delimiter=delimiter, skipinitialspace=True)) or [""]
    except csv.Error:
        raise InvalidError(
            "invalid_input", "The row has a line break outside quotes, or an overlong cell."
        ) from None
