"""Parses dates and timestamps as days since 1970, so that they are modeled as numbers."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

# The order of a numeric date's fields. Year-first dates and month names are read with any order.
type DateOrder = Literal["year-month-day", "day-month-year", "month-day-year"]

_MIN_DATE_RATIO = 0.8  # The remaining cells are placeholders, such as "never".
_SECONDS_PER_DAY = 86_400
_MAX_DATE_LENGTH = 48
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_DAY = r"(?P<day>\d\d?)"
_MONTH = r"(?P<month>\d\d?)"
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTH_NAMES)})[a-z]{{0,6}}\.?"
_YEAR = r"(?P<year>\d{4})"
_SHORT_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? )(?P<hour>\d\d?)(?P<minutes>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r" ?(?P<period>[ap]m)? ?(?:z|utc|gmt|(?P<offset>[+-]\d\d(?::?\d\d)?))?)?"
)
_UNAMBIGUOUS_FORMATS = (
    rf"{_YEAR}[-/.年]{_MONTH}[-/.月]{_DAY}日?",
    rf"{_DAY}[ -]{_MONTH_NAME}[ -]{_SHORT_YEAR}",
    rf"{_MONTH_NAME} {_DAY},? {_YEAR}",
)
# A short year needs slashes, because 1.2.24 and 10-11-12 are as often versions or codes.
_ORDERED_FORMATS: dict[DateOrder, tuple[str, ...]] = {
    "year-month-day": (),
    "day-month-year": (rf"{_DAY}[-.]{_MONTH}[-.]{_YEAR}", rf"{_DAY}/{_MONTH}/{_SHORT_YEAR}"),
    "month-day-year": (rf"{_MONTH}[-.]{_DAY}[-.]{_YEAR}", rf"{_MONTH}/{_DAY}/{_SHORT_YEAR}"),
}
_PATTERNS = {
    order: [re.compile(date + _TIME) for date in (*_UNAMBIGUOUS_FORMATS, *formats)]
    for order, formats in _ORDERED_FORMATS.items()
}
_HTTP_DATE = re.compile(r"[a-z]{3}, \d\d? [a-z]{3} \d{4} .+")


def parse_date(match_key: str, order: DateOrder) -> float | None:
    """Return a lowercase date as days since 1970, or None. A time without an offset is in UTC."""
    if len(match_key) > _MAX_DATE_LENGTH:
        return None
    with suppress(ValueError, OverflowError):
        for pattern in _PATTERNS[order]:
            if match := pattern.fullmatch(match_key):
                return _count_days(datetime.fromisoformat(_format_iso_timestamp(match)))
        if _HTTP_DATE.fullmatch(match_key):
            return _count_days(parsedate_to_datetime(match_key))
    return None


def infer_date_order(match_keys: Sequence[str], counts: Sequence[int]) -> DateOrder | None:
    """Return the order that parses the most cells, or None if they are not mostly dates.

    `counts` has the number of cells with each of `match_keys`.
    """
    best_order = None
    max_error_count = (1 - _MIN_DATE_RATIO) * sum(counts)
    for order in _PATTERNS:
        error_count = 0
        for match_key, count in zip(match_keys, counts, strict=True):
            error_count += count * (parse_date(match_key, order) is None)
            if error_count >= max_error_count:
                break
        if error_count < max_error_count:
            best_order = order
            max_error_count = error_count
    return best_order


def _format_iso_timestamp(match: re.Match[str]) -> str:
    year = int(match["year"])
    if len(match["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # The convention of POSIX `strptime`.
    month = match["month"]
    month_number = int(month) if month.isdecimal() else _MONTH_NAMES.index(month) + 1
    hour = int(match["hour"] or 0)
    if match["period"]:
        hour = hour % 12 + 12 * (match["period"] == "pm")
    date = f"{year:04}-{month_number:02}-{int(match['day']):02}"
    return f"{date}T{hour:02}{match['minutes'] or ':00'}{match['offset'] or ''}"


def _count_days(timestamp: datetime) -> float:
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp() / _SECONDS_PER_DAY
