"""Converts records to flat arrays of cells. Missing values are omitted."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.arrays import compute_offsets
from bayesgate.domain.inputs import Features, FeatureValue, Input, map_indices, to_match_key
from bayesgate.domain.text import format_quoted_list, quote_value
from bayesgate.errors import InvalidError

NUMERIC_CODE = -1
NUMBERS_BY_BOOLEAN = {"false": 0, "true": 1}  # By match key.

_FIXED_POINT_SCALE = 1000


class Cells(NamedTuple):
    """Record `i` has cells `record_offsets[i]` to `record_offsets[i + 1] - 1`."""

    record_offsets: NDArray[np.int64]  # (record_count + 1,)
    column_indices: NDArray[np.int32]  # (cell_count,)
    numbers: NDArray[np.float64]  # (cell_count,): 0 for a categorical cell.
    codes: NDArray[np.int32]  # (cell_count,): NUMERIC_CODE, or the producer's category code.


class _Chunk(NamedTuple):
    """The cells of one call to `CellCollector.add_inputs`."""

    record_lengths: NDArray[np.int64]  # (record_count,)
    column_indices: NDArray[np.int32]  # (cell_count,), like the rest.
    numbers: NDArray[np.float64]
    codes: NDArray[np.int32]
    cell_hashes: NDArray[np.uint64]


def resolve_columns(
    features: Features, column_names: Sequence[str], column_index: Mapping[str, int]
) -> Iterable[tuple[int, FeatureValue]]:
    """Return a record's `(column index, value)` pairs in column order.

    Raise InvalidError for a list of the wrong length, or for an unknown or duplicate column.
    """
    if isinstance(features, list):
        if len(features) != len(column_names):
            detail = (
                f"Expected {len(column_names)} features ({format_quoted_list(column_names)}); "
                f"received {len(features)}."
            )
            raise InvalidError("wrong_features", detail)
        return enumerate(features)
    try:
        values = {column_index[to_match_key(name)]: value for name, value in features.items()}
    except KeyError:
        unknown_names = [name for name in features if to_match_key(name) not in column_index]
        detail = (
            f"Unknown columns: {format_quoted_list(unknown_names)}. "
            f"This model's columns are {format_quoted_list(column_names)}."
        )
        raise InvalidError("wrong_features", detail) from None
    if len(values) < len(features):
        detail = f"A column is given twice, in different spellings: {format_quoted_list(features)}."
        raise InvalidError("wrong_features", detail)
    return sorted(values.items())


def parse_finite_number(value: bool | int | float | str, column_name: str) -> float:
    """Return `value` as a float. Raise InvalidError if it is not a finite number."""
    try:
        number = float(value)
    except ValueError, OverflowError:
        number = math.nan
    if not math.isfinite(number):
        detail = (
            f"Column {column_name!r} takes a finite number or null; received {quote_value(value)}."
        )
        raise InvalidError("wrong_features", detail)
    return number


def build_negative_count_error(column_name: str, number: float) -> InvalidError:
    detail = (
        f"Column {quote_value(column_name)} contains {number:g}, but this "
        "algorithm takes counts, which are never negative."
    )
    return InvalidError("wrong_features", detail)


class CellCollector:
    """Accumulates training records. Categories get consecutive codes, in `category_codes`."""

    is_sparse = False

    def __init__(self, column_names: Sequence[str], *, booleans_as_numbers: bool) -> None:
        self.column_names = column_names
        self.category_codes: dict[str, int] = {}
        self._column_index = map_indices(column_names)
        self._category_types = (str,) if booleans_as_numbers else (str, bool)
        self._column_hashes = _hash_strings(self._column_index)
        self._category_hashes: list[int] = []
        self._chunks: list[_Chunk] = []

    def add_inputs(self, inputs: Sequence[Input]) -> NDArray[np.uint64]:
        """Add `inputs`; return a fingerprint for each, equal for equal records."""
        record_lengths: list[int] = []
        column_indices: list[int] = []
        numbers: list[float] = []
        codes: list[int] = []
        for item in inputs:
            record_start = len(column_indices)
            features = item.get("features") or {}
            for index, value in resolve_columns(features, self.column_names, self._column_index):
                if value is None:
                    continue
                column_indices.append(index)
                if isinstance(value, self._category_types):
                    numbers.append(0.0)
                    codes.append(self._intern_category(to_match_key(value)))
                else:
                    numbers.append(parse_finite_number(value, self.column_names[index]))
                    codes.append(NUMERIC_CODE)
            record_lengths.append(len(column_indices) - record_start)

        column_array = np.array(column_indices, np.int32)
        number_array = np.array(numbers)
        code_array = np.array(codes, np.int32)
        cell_hashes = self._hash_cells(self._column_hashes[column_array], number_array, code_array)
        self._chunks.append(
            _Chunk(np.array(record_lengths), column_array, number_array, code_array, cell_hashes)
        )
        return sum_by_record(cell_hashes, np.cumsum([0, *record_lengths]))

    def pop_cells(self) -> tuple[Cells, NDArray[np.float64]]:
        """Remove and return all cells, and each record's probability under independent columns."""
        merged = _Chunk(*map(np.concatenate, zip(*self._chunks, strict=True)))
        self._chunks = []
        record_offsets = compute_offsets(merged.record_lengths)
        value_indices = np.unique_inverse(merged.cell_hashes).inverse_indices
        cells = Cells(record_offsets, merged.column_indices, merged.numbers, merged.codes)
        return cells, estimate_record_probabilities(value_indices, record_offsets)

    def _hash_cells(
        self,
        column_hashes: NDArray[np.uint64],
        numbers: NDArray[np.float64],
        codes: NDArray[np.int32],
    ) -> NDArray[np.uint64]:
        """Return a hash of each cell's column and value. All arrays have shape (cell_count,)."""
        value_bits = (numbers + 0.0).view(np.uint64)  # Adding 0.0 converts -0.0 to 0.0.
        is_category = codes != NUMERIC_CODE
        category_codes = codes[is_category].tolist()
        value_bits[is_category] = [self._category_hashes[code] for code in category_codes]
        return mix_bits(mix_bits(value_bits) ^ column_hashes)

    def _intern_category(self, match_key: str) -> int:
        """Return the code of a category, assigning the next code to a new one."""
        code = self.category_codes.get(match_key)
        if code is None:
            code = len(self.category_codes)
            self.category_codes[match_key] = code
            self._category_hashes.append(int(_hash_strings([match_key])[0]))
        return code


def estimate_record_probabilities(
    value_indices: NDArray[np.integer], record_offsets: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return the product of the frequencies of each record's values; shape (record_count,).

    `value_indices`, of shape (cell_count,), numbers the distinct values consecutively.
    """
    log_frequencies = np.log(np.bincount(value_indices) / (record_offsets.size - 1))
    # Fixed-point values, so that the sums do not depend on the order of the records.
    surprisals = np.rint(-_FIXED_POINT_SCALE * log_frequencies).astype(np.int64)
    record_surprisals = sum_by_record(surprisals[value_indices], record_offsets)
    return np.asarray(np.exp(record_surprisals / -_FIXED_POINT_SCALE))


def mix_bits(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return a hash of each value in which every input bit affects every output bit."""
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        values = (values ^ (values >> np.uint64(31))) * np.uint64(multiplier)
    return np.asarray(values ^ (values >> np.uint64(31)))


def _hash_strings(strings: Iterable[str]) -> NDArray[np.uint64]:
    digests = (
        hashlib.blake2b(string.encode(errors="replace"), digest_size=8).digest()
        for string in strings
    )
    return np.frombuffer(b"".join(digests), "<u8")


def sum_by_record[T: np.integer](
    cell_values: NDArray[T], record_offsets: NDArray[np.int64]
) -> NDArray[T]:
    """Return the sum of `cell_values` in each record; shape (record_count,)."""
    prefix_sums = np.concatenate([np.zeros(1, cell_values.dtype), cell_values.cumsum()])
    return np.diff(prefix_sums[record_offsets])
