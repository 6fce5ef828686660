"""Parses cells as text, labels, numbers, booleans and categories."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bayesgate.domain.inputs import FeatureValue
from bayesgate.domain.text import clean_text, quote_value
from bayesgate.errors import InvalidError, SetOptionRemedy
from bayesgate.files.rows import RowError, build_option_remedy, clean_feature_value
from bayesgate.files.tabular.numbers import (
    DecimalSeparator,
    parse_any_number,
    parse_number,
    strip_unit,
)
from bayesgate.files.tabular.profiles import (
    MISSING_MARKERS,
    NUMERIC_MISSING_MARKERS,
    ZERO_PADDED_INTEGER,
    ColumnProfile,
)

BOOLEANS = {"true": True, "false": False}

_INDICATORS = {
    **dict.fromkeys(("true", "yes", "y", "x"), True),
    **dict.fromkeys(("false", "no", "n"), False),
}
_INTEGRAL_DECIMAL = re.compile(r"(-?\d+)[.,]0{1,2}|(-?\d+)\.0+")
_SCIENTIFIC_NOTATION = re.compile(r"-?\d\.\d{6,}e\+[01]\d")  # The default of `numpy.savetxt`.
_ESCAPED_FORMULA = re.compile(r"'([-=+@][^']*)")  # Many CSV writers escape `+1` as `'+1`.
_FORMULA_ERRORS = {"#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"}
_SURROGATE_ESCAPE = re.compile("[\udc80-\udcff]")
_MAX_CACHE_KEY_CHARS = 100
_MAX_CODE_CHARS = 100

type CellParser = Callable[[str], FeatureValue]


class ParseCache[T](dict[str, T]):
    """A bounded cache in which `cache[cell]` returns `parse_cell(cell)`.

    Most columns have few distinct values, so most lookups skip parsing.
    """

    def __init__(self, parse_cell: Callable[[str], T], capacity: int) -> None:
        self._parse_cell = parse_cell
        self._capacity = capacity

    def __missing__(self, cell: str) -> T:
        value = self._parse_cell(cell)
        if len(self) < self._capacity and len(cell) < _MAX_CACHE_KEY_CHARS:
            self[cell] = value
        return value


class _NumberInterpretations(NamedTuple):
    """A cell value parsed with each decimal separator. None means that it does not parse."""

    text: str
    with_point: float | None
    with_comma: float | None


def parse_text(cell: str, column: str) -> str:
    """Return `cell` as storable text; raise `RowError` if it contains undecodable bytes."""
    text = clean_text(cell)
    if text is not cell and _SURROGATE_ESCAPE.search(cell):
        detail = "The cell contains bytes that are invalid in the file's encoding."
        raise RowError("bad_encoding", detail, column, SetOptionRemedy("encoding"))
    return text


def parse_label(cell: str, column: str) -> str:
    """Return the label in canonical form (`1.0` is `1`, `TRUE` is `true`), or "" if missing."""
    label = parse_text(cell.replace("\0", ""), column).strip()
    if label in _FORMULA_ERRORS:
        detail = f"{quote_value(label)} is a spreadsheet formula error, not a label."
        raise RowError("formula_error", detail, column)
    if label in MISSING_MARKERS:
        return ""
    if match := _ESCAPED_FORMULA.fullmatch(label):
        label = match[1]
    if _SCIENTIFIC_NOTATION.fullmatch(label):
        label = str(float(label))
    if match := _INTEGRAL_DECIMAL.fullmatch(label):
        return match[1] or match[2]
    return label.lower() if label.lower() in BOOLEANS else label


def parse_indicator(cell: str) -> bool | None:
    """Return whether `cell` says that a label applies, or None if it is not such a value."""
    number = parse_any_number(cell.strip())
    return bool(number) if number in (0, 1) else _INDICATORS.get(cell.strip().lower())


def parse_category(column: str, max_chars: int, cell: str) -> FeatureValue:
    """Return `cell` as a category or a boolean, or None if it is missing."""
    value = str(clean_feature_value(parse_text(cell, column), column, max_chars) or "")
    return None if value in MISSING_MARKERS else BOOLEANS.get(value.lower(), value)


def build_feature_parser(
    profile: ColumnProfile, column: str, separator: DecimalSeparator, category_parser: CellParser
) -> CellParser:
    """Return the parser for a feature column. If `profile` has no values, it accepts both types."""
    if profile.is_numeric and not profile.is_code:
        number_parser = partial(_parse_numeric_cell, column, separator, profile.unit)
        # In a sorted file, the first postal code with a leading zero can follow the head.
        return partial(_parse_code_cell, number_parser) if profile.code_width else number_parser
    if profile.filled_count:
        return category_parser
    return partial(_parse_code_cell, partial(_parse_number_or_category, category_parser, separator))


def collect_separator_votes(profile: ColumnProfile) -> list[DecimalSeparator]:
    """Return one vote for each distinct value that parses with only one decimal separator."""
    return [
        "point" if number.with_comma is None else "comma"
        for number in _parse_with_both_separators(profile)
        if (number.with_point is None) != (number.with_comma is None)
    ]


def infer_decimal_separator(
    profile: ColumnProfile,
    column: str,
    table_separators: set[DecimalSeparator],
    delimiter: str | None,
) -> DecimalSeparator:
    """Return the column's decimal separator, or raise `InvalidError` if it is ambiguous.

    A value such as 1,234 parses with either separator. The evidence, in priority order, is the
    column's other values, `table_separators` from all feature columns, and the file's `delimiter`.
    """
    if votes := collect_separator_votes(profile):
        return "comma" if 2 * votes.count("comma") > len(votes) else "point"
    if len(table_separators) == 1:
        return next(iter(table_separators))
    for number in _parse_with_both_separators(profile):
        is_point_conventional = delimiter == "," or ("." in number.text and delimiter != ";")
        if number.with_point != number.with_comma and not is_point_conventional:
            raise InvalidError(
                "ambiguous_number",
                f"{quote_value(number.text)} in column {quote_value(column)} is ambiguous: "
                f"it could be {number.with_point} or {number.with_comma}.",
                SetOptionRemedy("decimal", ("point", "comma")),
            )
    return "point"


def _parse_with_both_separators(profile: ColumnProfile) -> list[_NumberInterpretations]:
    if not profile.is_numeric:
        return []
    texts = (strip_unit(value, profile.unit) for value in profile.numbers_by_value)
    return [
        _NumberInterpretations(text, parse_number(text, "point"), parse_number(text, "comma"))
        for text in texts
    ]


def _parse_code_cell(default_parser: CellParser, cell: str) -> FeatureValue:
    """Return an integer with a leading zero as a string, and pass other cells to the parser."""
    text = cell.strip()
    is_code = len(text) < _MAX_CODE_CHARS and ZERO_PADDED_INTEGER.fullmatch(text)
    return text if is_code else default_parser(cell)


def _parse_numeric_cell(
    column: str, separator: DecimalSeparator, unit: str, cell: str
) -> FeatureValue:
    text = cell.strip()
    number = parse_number(strip_unit(text, unit) if unit else text, separator)
    if number is None and text.lower() not in NUMERIC_MISSING_MARKERS:
        raise RowError(
            "not_a_number",
            f"{quote_value(cell)} is not a finite number with a decimal {separator}, "
            "but the column is numeric.",
            column,
            build_option_remedy("category_columns", [column]),
        )
    return number


def _parse_number_or_category(
    category_parser: CellParser, separator: DecimalSeparator, cell: str
) -> FeatureValue:
    number = parse_number(cell.strip(), separator)
    return category_parser(cell) if number is None else number
