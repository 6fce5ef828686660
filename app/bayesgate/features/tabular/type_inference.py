"""Infers each column's encodings from the training records."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.arrays import compute_offsets
from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError
from bayesgate.features.tabular.cells import NUMBERS_BY_BOOLEAN, NUMERIC_CODE, CellCollector, Cells
from bayesgate.features.tabular.column_layout import (
    UNKNOWN_CATEGORY,
    Column,
    ColumnLayout,
    is_zero_padded,
    require_non_negative,
)
from bayesgate.features.tabular.dates import DateOrder, infer_date_order, parse_date

# A column with at most this many distinct numbers may hold identifiers rather than quantities.
_MAX_LOW_CARDINALITY = 32
# In such a column, strings up to this ratio to the numbers are placeholders, such as "n/a".
_MAX_PLACEHOLDER_RATIO = 0.1
_CLASSIC_BIN_COUNT = 10
_MAX_BIN_COUNT = 64
_MAX_CATEGORY_COUNT = 10_000
_MIN_SPREAD = 5e-324  # The smallest positive float.


class _CategoricalCells(NamedTuple):
    """Some cells of one column, interpreted as categories."""

    categories: list[str]  # The distinct match keys.
    cell_indices: NDArray[np.intp]  # (cell_count,)
    category_indices: NDArray[np.intp]  # (cell_count,): indices into `categories`.


def infer_column_types(
    collector: CellCollector, cells: Cells, options: TrainOptions, *, absent_is_zero: bool = False
) -> tuple[ColumnLayout, Cells]:
    """Return the inferred layout, and `cells` with each category recoded as its layout row."""
    column_names = collector.column_names
    if options.algorithm_spec.numeric_mode in ("counts", "presence"):
        require_non_negative(cells, column_names)
    categories_by_code = list(collector.category_codes)
    is_filled = np.zeros(len(column_names), np.bool_)
    if absent_is_zero:
        boolean_codes = [
            collector.category_codes.get(key, NUMERIC_CODE) for key in NUMBERS_BY_BOOLEAN
        ]
        is_filled[cells.column_indices[np.isin(cells.codes, [NUMERIC_CODE, *boolean_codes])]] = True
        cells = _fill_absent_cells(cells, is_filled)
    cells = cells._replace(numbers=cells.numbers.copy(), codes=cells.codes.copy())
    cell_order = np.argsort(cells.column_indices, kind="stable")
    boundaries = np.searchsorted(cells.column_indices[cell_order], np.arange(1, len(column_names)))
    columns = []
    groups_by_column = []
    for column_index, cell_indices in enumerate(np.split(cell_order, boundaries)):
        date_order = None
        if options.algorithm_spec.numeric_mode in ("normal", "bins", "best"):
            date_order = _convert_to_numbers(cells, cell_indices, categories_by_code)
        is_numeric = cells.codes[cell_indices] == NUMERIC_CODE
        numeric_indices = cell_indices[is_numeric]
        string_cells = _group_string_cells(cells, cell_indices[~is_numeric], categories_by_code)
        sorted_numbers = np.sort(cells.numbers[numeric_indices])
        column = Column(
            column_names[column_index],
            date_order=date_order,
            absent_is_zero=is_filled.item(column_index),
        )
        column = _infer_numeric_encodings(column, sorted_numbers, string_cells, options)
        groups = [string_cells]
        if not column.numeric:
            groups.append(_group_numeric_cells(cells, numeric_indices))
        columns.append(_add_categories(column, groups))
        groups_by_column.append(groups)

    layout = ColumnLayout(columns, is_sparse=collector.is_sparse)
    codes = cells.codes
    for category_rows, groups in zip(layout.category_rows, groups_by_column, strict=True):
        for group in groups:
            rows = [category_rows.get(category, UNKNOWN_CATEGORY) for category in group.categories]
            codes[group.cell_indices] = np.array(rows, np.int32)[group.category_indices]
    return layout, cells


def _fill_absent_cells(cells: Cells, is_filled: NDArray[np.bool_]) -> Cells:
    """Return `cells` with a 0 for each absent cell in the columns that `is_filled` marks."""
    record_count = cells.record_offsets.size - 1
    record_indices = np.repeat(np.arange(record_count), np.diff(cells.record_offsets))
    is_present = np.tile(is_filled, (record_count, 1))
    is_present[record_indices, cells.column_indices] = True
    numbers = np.zeros(is_present.shape)
    numbers[record_indices, cells.column_indices] = cells.numbers
    codes = np.full(is_present.shape, NUMERIC_CODE, np.int32)
    codes[record_indices, cells.column_indices] = cells.codes
    _, column_indices = is_present.nonzero()
    record_offsets = compute_offsets(is_present.sum(axis=1))
    return Cells(
        record_offsets, column_indices.astype(np.int32), numbers[is_present], codes[is_present]
    )


def _convert_to_numbers(
    cells: Cells, cell_indices: NDArray[np.intp], categories_by_code: list[str]
) -> DateOrder | None:
    """Convert one column's dates, or its booleans among numbers, to numbers in place.

    Return the date order if it is a column of dates.
    """
    string_indices = cell_indices[cells.codes[cell_indices] != NUMERIC_CODE]
    if not string_indices.size:
        return None
    categories, _, category_indices = _group_string_cells(cells, string_indices, categories_by_code)
    date_order = None
    category_numbers: list[float | None]
    if string_indices.size < cell_indices.size:
        category_numbers = list(map(NUMBERS_BY_BOOLEAN.get, categories))
    elif date_order := infer_date_order(categories, np.bincount(category_indices).tolist()):
        category_numbers = [parse_date(category, date_order) for category in categories]
    else:
        return None
    numbers = np.array(category_numbers, np.float64)[category_indices]  # None becomes NaN.
    is_converted = ~np.isnan(numbers)
    cells.numbers[string_indices[is_converted]] = numbers[is_converted]
    cells.codes[string_indices[is_converted]] = NUMERIC_CODE
    return date_order


def _group_string_cells(
    cells: Cells, cell_indices: NDArray[np.intp], categories_by_code: list[str]
) -> _CategoricalCells:
    codes, category_indices = np.unique(cells.codes[cell_indices], return_inverse=True)
    categories = [categories_by_code[code] for code in codes.tolist()]
    return _CategoricalCells(categories, cell_indices, category_indices)


def _group_numeric_cells(cells: Cells, cell_indices: NDArray[np.intp]) -> _CategoricalCells:
    numbers, category_indices = np.unique(cells.numbers[cell_indices], return_inverse=True)
    categories = [to_match_key(number) for number in numbers.tolist()]
    return _CategoricalCells(categories, cell_indices, category_indices)


def _add_categories(column: Column, groups: list[_CategoricalCells]) -> Column:
    """Return `column` with the most frequent categories of `groups`, if there are any."""
    counts = Counter[str]()
    for group in groups:
        group_counts = np.bincount(group.category_indices).tolist()
        for category, count in zip(group.categories, group_counts, strict=True):
            counts[category] += count
    if not counts:
        return column
    by_frequency = sorted(counts, key=lambda category: (-counts[category], category))
    categories = tuple(by_frequency[:_MAX_CATEGORY_COUNT])
    return replace(column, forms=(*column.forms, "categories"), categories=categories)


def _infer_numeric_encodings(
    column: Column,
    sorted_numbers: NDArray[np.float64],
    string_cells: _CategoricalCells,
    options: TrainOptions,
) -> Column:
    """Return `column` with encodings for its numbers; not `numeric` if they are categories."""
    numeric_mode = options.algorithm_spec.numeric_mode
    name = column.name
    column = replace(column, numeric=True)
    if string_cells.categories and not options.algorithm_spec.supports_categories:
        detail = (
            f"The {options.algorithm} algorithm takes numbers, but column {quote_value(name)} "
            f"contains {quote_value(min(string_cells.categories))}. Use auto, mixed or categorical."
        )
        raise InvalidError("wrong_algorithm", detail)
    if numeric_mode == "bits":
        return replace(column, forms=("bins",), edges=(0.0,))
    if numeric_mode == "counts":
        return replace(column, forms=("count",))
    if numeric_mode == "presence":
        return replace(column, forms=("count",), high=1.0)

    values, value_counts = np.unique(sorted_numbers, return_counts=True)
    is_low_cardinality = values.size <= _MAX_LOW_CARDINALITY
    max_string_count = sorted_numbers.size * (_MAX_PLACEHOLDER_RATIO if is_low_cardinality else 1)
    is_categorical = string_cells.cell_indices.size > max_string_count or any(
        map(is_zero_padded, string_cells.categories)
    )
    if not sorted_numbers.size or (is_categorical and not column.date_order):
        return replace(column, numeric=False)
    if values.size == 1:
        return column
    if numeric_mode == "bins":
        is_discrete = is_low_cardinality and np.all(values == np.rint(values))
        bin_count = _MAX_LOW_CARDINALITY if is_discrete else _CLASSIC_BIN_COUNT
        edges = compute_bin_edges(values, value_counts, bin_count)
        return replace(column, forms=("bins",), edges=edges)

    magnitude = float(np.abs(sorted_numbers).max())
    scaled_numbers = sorted_numbers / magnitude  # So that no square overflows.
    mean = magnitude * float(scaled_numbers.mean())
    spread = max(magnitude * float(scaled_numbers.std()), _MIN_SPREAD)
    column = replace(column, forms=("normal",), centre=mean, spread=spread)
    if numeric_mode == "normal":
        return column
    bin_count = min(_MAX_BIN_COUNT, max(2, round(math.sqrt(sorted_numbers.size) / 2)))
    # Clip to the training range: outside it, the Gaussian tails would dominate the score.
    return replace(
        column,
        forms=("normal", "bins"),
        edges=compute_bin_edges(values, value_counts, bin_count),
        low=float(values[0]) / spread - mean / spread,
        high=float(values[-1]) / spread - mean / spread,
    )


def compute_bin_edges(
    values: NDArray[np.float64], value_counts: NDArray[np.intp], bin_count: int
) -> tuple[float, ...]:
    """Return the edges of at most `bin_count` quantile bins over the sorted, distinct `values`.

    Counts are capped at one bin's size, so that a frequent value, such as 0, takes only one bin.
    """
    last_indices = np.arange(values.size - 1)  # Of the largest value in each bin but the last.
    if values.size > bin_count:
        weights = value_counts.astype(np.float64)
        for _ in range(5):
            weights = np.minimum(weights, weights.sum() / bin_count)
        bin_indices = np.floor((weights.cumsum() - weights / 2) * bin_count / weights.sum())
        last_indices = np.flatnonzero(np.diff(bin_indices))
    return tuple((values[last_indices] / 2 + values[last_indices + 1] / 2).tolist())
