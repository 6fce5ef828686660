"""Parses locale-formatted numbers such as `1,234.5`, `1.234,5` and `1 234,5 kg`."""

import math
import re
import unicodedata
from typing import Literal

type DecimalSeparator = Literal["point", "comma"]

_MAX_EXACT_INTEGER = 2**53
_MAX_NUMBER_CHARS = 400


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Return a number pattern for the `decimal` and `thousands` separator patterns."""
    western_grouping = rf"[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+"
    indian_grouping = rf"[1-9]\d?(?:{thousands}\d\d)+{thousands}\d{{3}}"
    integer = rf"(?:{western_grouping}|{indian_grouping}|\d+)"
    return re.compile(rf"[+-]?(?:{integer}(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][+-]?\d+)?")


_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")  # The fast path, which matches most numbers.
_NUMBER_PATTERNS = {
    "point": _compile_number_pattern(r"\.", ","),
    "comma": _compile_number_pattern(",", r"\."),
}
_FLOAT_LITERAL_TRANSLATIONS = {
    "point": str.maketrans("", "", ", '’"),
    "comma": str.maketrans(",", ".", ". '’"),
}
_UNIT = re.compile(r"^[$€£¥₹] ?|(?<=\d) ?(?:[%$€£¥₹]|°?[^\W\d_]{1,6}(?:/[^\W\d_]{1,3})?)$")


def parse_number(cell: str, separator: DecimalSeparator) -> int | float | None:
    """Parse the trimmed `cell` with the decimal `separator`; return None unless it is finite."""
    if len(cell) > _MAX_NUMBER_CHARS:
        return None
    if separator == "comma" or not _PLAIN_NUMBER.fullmatch(cell):
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
        if not _NUMBER_PATTERNS[separator].fullmatch(cell):
            return None
        cell = cell.translate(_FLOAT_LITERAL_TRANSLATIONS[separator])
    number = float(cell)
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() and abs(number) <= _MAX_EXACT_INTEGER else number


def parse_any_number(cell: str) -> int | float | None:
    """Parse `cell` with a decimal point, falling back to a decimal comma."""
    number = parse_number(cell, "point")
    return parse_number(cell, "comma") if number is None else number


def extract_unit(cell: str) -> str:
    """Return the currency prefix or unit suffix of the number in `cell`, or "" if it has none."""
    match = _UNIT.search(cell) if len(cell) <= _MAX_NUMBER_CHARS else None
    return match[0].strip() if match else ""


def strip_unit(cell: str, unit: str) -> str:
    return cell.removeprefix(unit).removesuffix(unit).strip()
