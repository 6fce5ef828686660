"""Statistics of a column's leading cells, from which its type and role are inferred."""

import re
import string
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from bayesgate.domain.inputs import to_match_key
from bayesgate.features.tabular.dates import infer_date_order
from bayesgate.files.rows import Cells
from bayesgate.files.tabular.numbers import extract_unit, parse_any_number, strip_unit

MISSING_MARKERS = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N"}
)
# These denote a missing value in a numeric column, but may be valid in a categorical one.
NUMERIC_MISSING_MARKERS = frozenset(
    {"-", "--", "–", "—", ".", "none", "n.a.", *map(str.lower, MISSING_MARKERS)}
)
MIN_INFERENCE_ROWS = 20  # With fewer rows, a column can be unique or sequential by chance.

_MAX_SAMPLED_VALUES = 200
ZERO_PADDED_INTEGER = re.compile(r"0[0-9]+")

# Scripts without spaces count as one word per four Thai or Lao, or two CJK, characters.
_WORD = re.compile(r"[\u0e00-\u0eff]{1,4}|[\u3040-\u9fff]{1,2}|[^\W\d_]+[^\s\u3040-\u9fff]*")


class NestedCell(str):
    """A cell that contains a JSON-encoded list of values instead of a scalar."""

    __slots__ = ()


def count_words(cell: str) -> int:
    """Return the number of words in the first 300 characters of `cell`."""
    return len(_WORD.findall(cell[:300]))


def profile_column(rows: list[Cells], index: int, *, pad_short_rows: bool = True) -> ColumnProfile:
    """Return the profile of column `index`.

    A row that ends before `index` counts as an empty cell if `pad_short_rows`, or else is skipped.
    """
    if pad_short_rows:
        return ColumnProfile(row[index] if index < len(row) else "" for row in rows)
    return ColumnProfile(row[index] for row in rows if index < len(row))


class ColumnProfile:
    """Statistics of a column's cells. `value_counts` and `filled_count` exclude missing values."""

    def __init__(self, cells: Iterable[str]) -> None:
        self.cells = list(cells)
        self.value_counts = Counter(
            value for value in map(str.strip, self.cells) if value not in MISSING_MARKERS
        )
        self.filled_count = self.value_counts.total()

    @property
    def is_nested(self) -> bool:
        return any(isinstance(cell, NestedCell) for cell in self.cells)

    @property
    def is_mostly_filled(self) -> bool:
        return 2 * self.filled_count > len(self.cells)

    @cached_property
    def unit(self) -> str:
        """The unit of a measurement column, or "".

        A column with few distinct integers, such as "36 months" and "60 months", is categorical.
        """
        values = self.value_counts
        if len(values) < 2 or not (unit := extract_unit(next(iter(values)))):
            return ""
        parsed_values = (parse_any_number(strip_unit(value, unit)) for value in values)
        numbers = [number for number in parsed_values if number is not None]
        is_continuous = len(numbers) > 10 or any(isinstance(number, float) for number in numbers)
        return unit if is_continuous and len(numbers) >= 0.9 * len(values) else ""

    @cached_property
    def numbers_by_value(self) -> dict[str, int | float]:
        """The parsed number for each distinct value that is numeric."""
        return {
            value: number
            for value in self.value_counts
            if (number := parse_any_number(strip_unit(value, self.unit))) is not None
        }

    @cached_property
    def has_fractions(self) -> bool:
        return any(isinstance(number, float) for number in self.numbers_by_value.values())

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the column is numeric apart from typos, unlike codes such as 2, 3, 4, 5more."""
        numeric_count = sum(self.value_counts[value] for value in self.numbers_by_value)
        missing_count = sum(
            count
            for value, count in self.value_counts.items()
            if value.lower() in NUMERIC_MISSING_MARKERS
        )
        invalid_count = self.filled_count - numeric_count - missing_count
        if self.has_fractions:
            return numeric_count >= invalid_count
        if numeric_count <= invalid_count:
            return False
        has_many_values = len(self.numbers_by_value) > 10
        return invalid_count <= 1 or (has_many_values and numeric_count >= 9 * invalid_count)

    @cached_property
    def code_width(self) -> int | None:
        """The number of digits in 90% of the numbers, or None if it varies or is under 3."""
        widths = Counter(len(value) for value in self.numbers_by_value if value.isdigit())
        width, count = (widths.most_common(1) or [(0, 0)])[0]
        return width if width > 2 and count >= 0.9 * len(self.numbers_by_value) else None

    @property
    def is_code(self) -> bool:
        """Whether the numbers are codes with leading zeros, unlike a stray "05" among ages."""
        numbers = self.numbers_by_value
        padded_count = sum(map(bool, map(ZERO_PADDED_INTEGER.fullmatch, numbers)))
        is_padding_common = self.code_width is not None or 5 * padded_count >= len(numbers)
        return padded_count > 0 and is_padding_common and not self.has_fractions

    @property
    def is_continuous(self) -> bool:
        """Whether the column is numeric and has non-integer values."""
        return self.has_fractions and self.is_numeric

    @cached_property
    def is_date(self) -> bool:
        """Whether training would read the leading values as dates or timestamps."""
        keys = list(map(to_match_key, islice(self.value_counts, _MAX_SAMPLED_VALUES)))
        return infer_date_order(keys, [1] * len(keys)) is not None

    @cached_property
    def mean_word_count(self) -> float:
        """The mean number of words in the leading distinct values. A date counts as one word."""
        values = list(islice(self.value_counts, _MAX_SAMPLED_VALUES))
        word_count = sum(map(count_words, values)) / max(1, len(values))
        return 1 if word_count > 1 and self.is_date else word_count

    @property
    def has_repeated_values(self) -> bool:
        """Whether each distinct value occurs at least twice on average."""
        return 2 * len(self.value_counts) <= self.filled_count

    @property
    def is_prose(self) -> bool:
        """Whether the values have enough words to be natural-language text."""
        if self.has_repeated_values:
            return self.mean_word_count >= 6
        return self.mean_word_count >= (3 if self.filled_count < 5 else 2)

    @property
    def is_label_candidate(self) -> bool:
        """Whether the column is mostly filled with a few short, discrete values."""
        is_low_cardinality = self.has_repeated_values or self.filled_count < MIN_INFERENCE_ROWS
        return (
            is_low_cardinality
            and self.is_mostly_filled
            and not self.is_continuous
            and self.mean_word_count < 6
        )

    @property
    def is_identifier(self) -> bool:
        """Whether every row has a distinct value that is neither a number nor a date."""
        is_unique = MIN_INFERENCE_ROWS <= self.filled_count == len(self.value_counts)
        is_key = is_unique or self._is_sequential(min_count=8)
        return is_key and not (self.is_numeric or self.is_date)

    @property
    def is_serial(self) -> bool:
        """Whether the values are row numbers, or mostly unique codes of five or more digits."""
        values = self.value_counts
        has_long_codes = all(value.isdigit() and len(value) >= 5 for value in values)
        is_mostly_unique = len(values) >= max(MIN_INFERENCE_ROWS, 0.85 * self.filled_count)
        return self._is_sequential(MIN_INFERENCE_ROWS) or (has_long_codes and is_mostly_unique)

    def _is_sequential(self, min_count: int) -> bool:
        """Return whether at least `min_count` values form a sequence such as 0, 1, 2 or D1, D2."""
        suffixes = [value.lstrip(string.ascii_letters) for value in self.value_counts]
        sequences = (list(map(str, range(start, start + len(self.cells)))) for start in (0, 1))
        return self.filled_count >= min_count and suffixes in sequences
