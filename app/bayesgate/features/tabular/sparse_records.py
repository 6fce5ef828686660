"""Converts sparse records to arrays, in time and memory that are linear in their values.

A feature is identified by the 64-bit hash of its exact name, so a model stores no names. A string
value is the indicator feature `name=value`.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.arrays import compute_offsets
from bayesgate.domain.inputs import Input, to_match_key
from bayesgate.domain.sparse_features import require_feature_object
from bayesgate.features.hashing import WORD_SEED, hash_texts
from bayesgate.features.tabular.cells import (
    NUMERIC_CODE,
    CellCollector,
    Cells,
    estimate_record_probabilities,
    parse_finite_number,
    sum_by_record,
)
from bayesgate.features.text_encoding import encode_texts


class SparseRecords(NamedTuple):
    """Record `i` has the values `record_offsets[i]` to `record_offsets[i + 1] - 1`."""

    record_offsets: NDArray[np.int64]  # (record_count + 1,)
    names: list[str]  # (value_count,)
    numbers: NDArray[np.float64]  # (value_count,): 0 for a string.
    categories: dict[int, str]  # The match key of each string, by its index in `names`.


def flatten_records(inputs: Sequence[Input]) -> SparseRecords:
    """Return the non-null features of `inputs`. Raise InvalidError for a non-finite number."""
    records = [require_feature_object(item.get("features")) for item in inputs]
    values = list(chain.from_iterable(map(dict.values, records)))
    value_types = set(map(type, values))
    if type(None) in value_types:
        records = [
            {name: value for name, value in record.items() if value is not None}
            for record in records
        ]
        values = [value for value in values if value is not None]
    names = list(chain.from_iterable(records))
    categories = {}
    if str in value_types:
        for index, value in enumerate(values):
            if isinstance(value, str):
                categories[index] = to_match_key(value)
                values[index] = 0
    numbers = np.array(values, np.float64)
    for index in np.flatnonzero(~np.isfinite(numbers)).tolist():
        parse_finite_number(numbers.item(index), names[index])
    record_offsets = compute_offsets(np.fromiter(map(len, records), np.int64, len(records)))
    return SparseRecords(record_offsets, names, numbers, categories)


def hash_feature_names(names: Sequence[str]) -> NDArray[np.uint64]:
    """Return the key of each name; shape (len(names),)."""
    return hash_texts(np.full(len(names), WORD_SEED), *encode_texts(names))


def format_indicator_name(name: str, category: str) -> str:
    return f"{name}={category}"


class SparseCellCollector(CellCollector):
    """Accumulates sparse training records. `pop_cells` sets `column_names`, in sorted order."""

    is_sparse = True

    def __init__(self) -> None:
        super().__init__((), booleans_as_numbers=True)
        self._indices_by_name = defaultdict[str, int](count().__next__)
        self._batches: list[Cells] = []

    def add_inputs(self, inputs: Sequence[Input]) -> NDArray[np.uint64]:
        """Add `inputs`; return a fingerprint for each, equal for equal records."""
        record_offsets, names, numbers, categories = flatten_records(inputs)
        column_indices = np.fromiter(map(self._indices_by_name.__getitem__, names), np.int32)
        codes = np.full(numbers.size, NUMERIC_CODE, np.int32)
        codes[list(categories)] = list(map(self._intern_category, categories.values()))
        self._batches.append(Cells(record_offsets, column_indices, numbers, codes))
        cell_hashes = self._hash_cells(hash_feature_names(names), numbers, codes)
        return sum_by_record(cell_hashes, record_offsets)

    def pop_cells(self) -> tuple[Cells, NDArray[np.float64]]:
        """Remove and return all cells, and the probability of each record's set of names."""
        # Sorting makes the column indices independent of the order of the records.
        self.column_names = sorted(self._indices_by_name)
        old_indices = np.fromiter(map(self._indices_by_name.pop, self.column_names), np.int32)
        new_indices = np.argsort(old_indices).astype(np.int32)
        offsets, column_indices, numbers, codes = zip(*self._batches, strict=True)
        self._batches = []
        cells = Cells(
            compute_offsets(np.concatenate([np.diff(batch_offsets) for batch_offsets in offsets])),
            np.concatenate([new_indices[batch_indices] for batch_indices in column_indices]),
            np.concatenate(numbers),
            np.concatenate(codes),
        )
        return cells, estimate_record_probabilities(cells.column_indices, cells.record_offsets)
