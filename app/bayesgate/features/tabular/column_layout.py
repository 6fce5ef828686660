"""Assigns weight table rows to a model's columns, and encodes records as sparse vectors."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import FeatureValue, Input, map_indices, to_match_key
from bayesgate.domain.sparse_features import require_feature_object
from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError
from bayesgate.features.tabular.cells import (
    NUMBERS_BY_BOOLEAN,
    NUMERIC_CODE,
    Cells,
    build_negative_count_error,
    parse_finite_number,
    resolve_columns,
)
from bayesgate.features.tabular.dates import DateOrder, parse_date
from bayesgate.jit import kernel

UNKNOWN_CATEGORY = -2

# "normal" has the features 1, z and z²; "count" has z; "bins" and "categories" are one-hot.
type ColumnEncoding = Literal["normal", "count", "bins", "categories"]

# `(record_offsets, rows, values)`: a CSR matrix of records by weight table rows.
type EncodedRecords = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float64]]

# The numeric parameters of a `Column`, for the kernel.
_ENCODER_DTYPE = np.dtype(
    [
        ("normal_row", "i8"),  # The first row of each encoding, or -1 if the column lacks it.
        ("count_row", "i8"),
        ("bins_row", "i8"),
        ("edge_offset", "i8"),
        ("edge_count", "i8"),
        ("centre", "f8"),
        ("spread", "f8"),
        ("low", "f8"),
        ("high", "f8"),
    ]
)
_MAX_Z_SCORE = 1e100  # Larger than any realistic z-score, and its square is still finite.
_MAX_ENTRIES_PER_CELL = 5
_BOOLEAN_ALIASES = {"true": "1", "false": "0", "1": "true", "0": "false"}


@dataclass(frozen=True)
class Column:
    """The encodings of one column. The field names are keys of the model file.

    A number x is standardized as z = (x − centre) / spread, and z is clipped to [low, high].
    """

    name: str
    forms: tuple[ColumnEncoding, ...] = ()
    categories: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()  # Bin edges, in units of x.
    centre: float = 0.0
    spread: float = 1.0
    low: float = -_MAX_Z_SCORE
    high: float = _MAX_Z_SCORE
    numeric: bool = False  # If false, numbers are categories.
    date_order: DateOrder | None = None  # If set, x is a date, as days since 1970.
    absent_is_zero: bool = False

    def count_rows(self, encoding: ColumnEncoding) -> int:
        """Return the number of weight table rows that `encoding` takes for this column."""
        row_counts = {
            "normal": 3,
            "count": 1,
            "bins": len(self.edges) + 1,
            "categories": len(self.categories),
        }
        return row_counts[encoding]


class ColumnLayout:
    """Assigns a contiguous block of weight table rows to each encoding of each column.

    If `is_sparse`, a record is an object whose names match exactly, and may have unknown ones.
    """

    def __init__(self, columns: Sequence[Column], *, is_sparse: bool = False) -> None:
        self.columns = columns
        self.is_sparse = is_sparse
        self.column_names = [column.name for column in columns]
        self.category_rows: list[dict[str, int]] = [{} for _ in columns]
        self.row_count = 0
        self._column_index = map_indices(self.column_names)
        if is_sparse:
            self._column_index = {name: index for index, name in enumerate(self.column_names)}
        self._zero_record: dict[int, FeatureValue] = {
            index: 0 for index, column in enumerate(columns) if column.absent_is_zero
        }
        self._encoders = np.zeros(len(columns), _ENCODER_DTYPE)
        self._encoders[["normal_row", "count_row", "bins_row"]] = (-1, -1, -1)
        for index, encoding, rows in self.iter_blocks():
            self.row_count = rows.stop
            if encoding == "categories":
                numbered_categories = enumerate(columns[index].categories, rows.start)
                self.category_rows[index] = {category: row for row, category in numbered_categories}
            else:
                self._encoders[f"{encoding}_row"][index] = rows.start
        edges: list[float] = []
        for encoder, column in zip(self._encoders, columns, strict=True):
            encoder["edge_offset"] = len(edges)
            encoder["edge_count"] = len(column.edges)
            encoder["centre"] = column.centre
            encoder["spread"] = column.spread
            encoder["low"] = max(column.low, -_MAX_Z_SCORE)
            encoder["high"] = min(column.high, _MAX_Z_SCORE)
            edges += column.edges
        self._edges = np.array(edges, np.float64)
        self._alias_rows = list(map(_build_alias_rows, self.category_rows))
        self._is_all_numeric = not is_sparse and all(
            column.numeric and not column.categories and not column.date_order for column in columns
        )
        self._has_count_column = any("count" in column.forms for column in columns)

    def iter_blocks(self) -> Iterator[tuple[int, ColumnEncoding, slice]]:
        """Yield `(column index, encoding, weight table rows)` for each block, in row order."""
        start = 0
        for index, column in enumerate(self.columns):
            for encoding in column.forms:
                stop = start + column.count_rows(encoding)
                yield index, encoding, slice(start, stop)
                start = stop

    def parse_records(self, inputs: Sequence[Input]) -> Cells:
        """Return the cells of `inputs`; a code is `NUMERIC_CODE`, `UNKNOWN_CATEGORY` or a row."""
        cells = self._parse_dense_vectors(inputs) if self._is_all_numeric else None
        if cells is None:
            cells = self._parse_mixed_records(inputs)
        if self._has_count_column:
            require_non_negative(cells, self.column_names)
        return cells

    def resolve_record(self, item: Input) -> Iterable[tuple[int, FeatureValue]]:
        """Return the sorted `(column index, value)` pairs of `item`, with its implied zeros."""
        features = item.get("features")
        if features is None:
            return ()
        if self.is_sparse:
            named_values = require_feature_object(features).items()
            indices = self._column_index
            pairs: Iterable[tuple[int, FeatureValue]] = [
                (indices[name], value) for name, value in named_values if name in indices
            ]
        else:
            pairs = resolve_columns(features, self.column_names, self._column_index)
            if not self._zero_record:
                return pairs
        values = {index: value for index, value in pairs if value is not None}
        return sorted((self._zero_record | values).items())

    def find_unknown_features(self, inputs: Sequence[Input], cells: Cells) -> dict[int, list[str]]:
        """Return, by record index, the names of unknown features and of unknown categories."""
        names_by_record: dict[int, list[str]] = {}
        if self._is_all_numeric:
            return names_by_record
        for cell_index in np.flatnonzero(cells.codes == UNKNOWN_CATEGORY).tolist():
            record_index = int(cells.record_offsets.searchsorted(cell_index, side="right")) - 1
            column_name = self.column_names[cells.column_indices[cell_index]]
            names_by_record.setdefault(record_index, []).append(column_name)
        for record_index, item in enumerate(inputs if self.is_sparse else ()):
            for name, value in require_feature_object(item.get("features")).items():
                if value is not None and name not in self._column_index:
                    names_by_record.setdefault(record_index, []).append(name)
        return names_by_record

    def encode_cells(self, cells: Cells) -> EncodedRecords:
        """Return the weight table rows and feature values of each record in `cells`."""
        return _encode_cells(*cells, self._encoders, self._edges)

    def _parse_dense_vectors(self, inputs: Sequence[Input]) -> Cells | None:
        """Return the cells if every input is a complete list of finite numbers, or else None.

        This is the most common request, and needs no Python loop over its cells.
        """
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            matrix = np.array([item.get("features") for item in inputs], np.float64)
            if matrix.shape == (len(inputs), len(self.columns)):
                cells = Cells(*_flatten_dense_matrix(matrix))
                return cells if cells.record_offsets.size else None
        return None

    def _parse_mixed_records(self, inputs: Sequence[Input]) -> Cells:
        record_offsets = [0]
        column_indices: list[int] = []
        numbers: list[float] = []
        codes: list[int] = []
        for item in inputs:
            for index, value in self.resolve_record(item):
                if value is None:
                    continue
                number, code = self._parse_cell(index, value)
                column_indices.append(index)
                numbers.append(number)
                codes.append(code)
            record_offsets.append(len(column_indices))
        return Cells(
            np.array(record_offsets),
            np.array(column_indices, np.int32),
            np.array(numbers),
            np.array(codes, np.int32),
        )

    def _parse_cell(self, index: int, value: bool | int | float | str) -> tuple[float, int]:
        """Return the number and the code for `value` in the column at `index`."""
        column = self.columns[index]
        if column.numeric and not column.date_order and not isinstance(value, str | bool):
            return parse_finite_number(value, column.name), NUMERIC_CODE
        if isinstance(value, float):
            parse_finite_number(value, column.name)  # NaN and infinity are not valid categories.
        match_key = to_match_key(value)
        if (row := self.category_rows[index].get(match_key)) is not None:
            return 0.0, row
        if column.date_order:
            return _require_date(match_key, column.name, column.date_order), NUMERIC_CODE
        if column.numeric:
            try:
                number = parse_finite_number(NUMBERS_BY_BOOLEAN.get(match_key, value), column.name)
            except InvalidError:
                if not column.categories:
                    raise
            else:
                return number, NUMERIC_CODE
        return 0.0, self._alias_rows[index].get(match_key, UNKNOWN_CATEGORY)


def _build_alias_rows(category_rows: dict[str, int]) -> dict[str, int]:
    """Return the rows of other spellings of the categories: 1 and true, or 7028 for "07028".

    A spelling that could be either of two categories is omitted.
    """
    rows_by_alias: dict[str, list[int]] = {}
    for category, row in category_rows.items():
        if category in _BOOLEAN_ALIASES:
            rows_by_alias.setdefault(_BOOLEAN_ALIASES[category], []).append(row)
        elif is_zero_padded(category):
            rows_by_alias.setdefault(category.lstrip("0") or "0", []).append(row)
    return {alias: rows[0] for alias, rows in rows_by_alias.items() if len(rows) == 1}


def is_zero_padded(category: str) -> bool:
    """Return whether `category` is a code, such as "07028", that no number would spell."""
    return len(category) > 1 and category.startswith("0") and category.isdecimal()


def _require_date(match_key: str, column_name: str, order: DateOrder) -> float:
    days = parse_date(match_key, order)
    if days is None:
        detail = (
            f"Column {quote_value(column_name)} takes a date ({order} or ISO 8601) or null; "
            f"received {quote_value(match_key)}."
        )
        raise InvalidError("wrong_features", detail)
    return days


def require_non_negative(cells: Cells, column_names: Sequence[str]) -> None:
    """Raise InvalidError if any number in `cells` is negative."""
    if cells.numbers.size and cells.numbers.min() < 0:
        cell_index = cells.numbers.argmin()
        column_name = column_names[cells.column_indices[cell_index]]
        raise build_negative_count_error(column_name, cells.numbers[cell_index])


@kernel
def _flatten_dense_matrix(
    matrix: NDArray[np.float64],
) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float64], NDArray[np.int32]]:
    """Return the fields of `Cells` for a (record_count, column_count) matrix.

    The record offsets are empty if any number is not finite.
    """
    record_count, column_count = matrix.shape
    record_offsets = np.zeros(record_count + 1, np.int64)
    column_indices = np.empty(matrix.size, np.int32)
    for record_index in range(record_count):
        record_offsets[record_index + 1] = (record_index + 1) * column_count
        for column_index in range(column_count):
            column_indices[record_index * column_count + column_index] = column_index
            if not np.isfinite(matrix[record_index, column_index]):
                return record_offsets[:0], column_indices, matrix.reshape(-1), column_indices
    codes = np.full(matrix.size, NUMERIC_CODE, np.int32)
    return record_offsets, column_indices, matrix.reshape(-1), codes


@kernel
def _encode_cells(
    record_offsets: NDArray[np.int64],
    column_indices: NDArray[np.int32],
    numbers: NDArray[np.float64],
    codes: NDArray[np.int32],
    encoders: NDArray[np.void],
    edges: NDArray[np.float64],
) -> EncodedRecords:
    entry_offsets = np.zeros_like(record_offsets)
    entry_count = 0
    rows = np.empty(_MAX_ENTRIES_PER_CELL * codes.size, np.int32)
    values = np.empty(_MAX_ENTRIES_PER_CELL * codes.size)
    for record_index in range(record_offsets.size - 1):
        for cell_index in range(record_offsets[record_index], record_offsets[record_index + 1]):
            encoder = encoders[column_indices[cell_index]]
            number = numbers[cell_index]
            if codes[cell_index] >= 0:
                rows[entry_count] = codes[cell_index]
                values[entry_count] = 1.0
                entry_count += 1
            if codes[cell_index] != NUMERIC_CODE:
                continue
            z_score = (number - encoder.centre) / encoder.spread
            z_score = min(max(z_score, encoder.low), encoder.high)
            if encoder.normal_row >= 0:
                for power, value in enumerate((1.0, z_score, z_score * z_score)):
                    rows[entry_count] = encoder.normal_row + power
                    values[entry_count] = value
                    entry_count += 1
            if encoder.count_row >= 0 and z_score != 0:
                rows[entry_count] = encoder.count_row
                values[entry_count] = z_score
                entry_count += 1
            if encoder.bins_row >= 0:
                bin_index = 0
                # With so few edges, a branchless count is faster than a binary search.
                for edge_index in range(np.uint64(encoder.edge_count)):
                    bin_index += edges[np.uint64(encoder.edge_offset) + edge_index] < number
                rows[entry_count] = encoder.bins_row + bin_index
                values[entry_count] = 1.0
                entry_count += 1
        entry_offsets[record_index + 1] = entry_count
    return entry_offsets, rows[:entry_count], values[:entry_count]
