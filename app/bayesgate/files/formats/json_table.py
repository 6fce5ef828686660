"""Flattens JSON records that are not in the API's format into table rows.

A column name is a path through nested objects and lists: `annotations.label` contains the label of
every annotation.
"""

from collections.abc import Callable, Iterator
from typing import Any

from bayesgate.domain.inputs import MAX_NAME_LENGTH, to_string
from bayesgate.domain.text import clean_text
from bayesgate.files.rows import (
    Cells,
    NumberedRows,
    NumberedValues,
    RowError,
    check_column_count,
    filter_valid_rows,
    peek_head,
)
from bayesgate.files.tabular.labels import join_cell_values
from bayesgate.files.tabular.table import MAX_NON_FEATURE_COLUMNS, Table

# (path, scalar value, whether the path passes through a list). A plain tuple, because one is
# created for every cell.
type _Leaf = tuple[str, Any, bool]

_MAX_DEPTH = 8
_UNSUBMITTED_STATUSES = ("discarded", "draft", "Discarded")


def build_table_from_objects(open_values: Callable[[], NumberedValues], max_columns: int) -> Table:
    """Return a table with one column for each path in the records.

    `open_values` is called twice: the first pass collects the paths, because a key may first occur
    in the last record.
    """
    indices_by_path: dict[str, int] = {}
    list_column_indices = set()
    for _, record in open_values():
        if isinstance(record, dict):
            for path, _, is_in_list in _iter_object_leaves(record):
                index = indices_by_path.setdefault(path, len(indices_by_path))
                if is_in_list:
                    list_column_indices.add(index)
            check_column_count(len(indices_by_path) - MAX_NON_FEATURE_COLUMNS, max_columns)
    head, rows = peek_head(
        _convert_values(open_values(), lambda record: _flatten_object(record, indices_by_path))
    )
    return Table(
        column_names=[clean_text(path).strip() for path in indices_by_path],
        has_header=True,
        head=filter_valid_rows(head),
        rows=rows,
        is_sparse=True,
        list_column_indices=frozenset(list_column_indices),
    )


def convert_arrays_to_rows(values: NumberedValues) -> NumberedRows:
    """Return one row for each JSON array in `values`."""
    return _convert_values(values, _flatten_array)


def _convert_values(values: NumberedValues, flatten_record: Callable[[Any], Cells]) -> NumberedRows:
    """Yield the cells or the `RowError` of each value, skipping blank rows."""
    for row_number, value in values:
        try:
            row = value if isinstance(value, RowError) else flatten_record(value)
        except RowError as error:
            row = error
        if isinstance(row, RowError) or "".join(row).strip():
            yield row_number, row


def _flatten_object(record: Any, indices_by_path: dict[str, int]) -> Cells:
    if not isinstance(record, dict):
        raise RowError("malformed_row", "A record must be a JSON object.")
    cells = [""] * len(indices_by_path)
    list_values_by_path: dict[str, list[str]] = {}
    for path, value, is_in_list in _iter_object_leaves(record):
        if not is_in_list:
            cells[indices_by_path[path]] = _format_cell(value)
        elif value is not None and value == value:
            list_values_by_path.setdefault(path, []).append(clean_text(to_string(value)))
    for path, values in list_values_by_path.items():
        cells[indices_by_path[path]] = join_cell_values(values)
    return cells


def _flatten_array(record: Any) -> Cells:
    if not isinstance(record, list):
        raise RowError("malformed_row", "Expected a JSON array, like the first record.")
    return list(map(_format_cell, record))


def _iter_object_leaves(
    record: dict[str, Any], path_prefix: str = "", is_in_list: bool = False, depth: int = 0
) -> Iterator[_Leaf]:
    """Yield every scalar in `record`, depth first."""
    for key, value in _drop_unsubmitted_annotations(record, is_in_list).items():
        if isinstance(value, list | dict):
            yield from _iter_value_leaves(value, path_prefix + key, is_in_list, depth + 1)
        else:
            yield path_prefix + key, value, is_in_list


def _iter_value_leaves(value: Any, path: str, is_in_list: bool, depth: int) -> Iterator[_Leaf]:
    if isinstance(value, dict) and value.keys() == {"choices"}:  # Label Studio's wrapper object.
        value = value["choices"]
    if not isinstance(value, list | dict):
        yield path, value, is_in_list
    elif value == [] or depth > _MAX_DEPTH or len(path) > MAX_NAME_LENGTH:
        yield path, None, True
    elif isinstance(value, dict):
        yield from _iter_object_leaves(value, path + ".", is_in_list, depth)
    else:
        for element in value:
            yield from _iter_value_leaves(element, path, True, depth + 1)


def _drop_unsubmitted_annotations(record: dict[str, Any], is_in_list: bool) -> dict[str, Any]:
    """Return `record` without the values of skipped, discarded or draft annotations."""
    if is_in_list and "from_name" in record:  # Label Studio's name for the annotation's question.
        return {str(record["from_name"]): record.get("value")}
    is_unsubmitted = record.get("status") in _UNSUBMITTED_STATUSES
    if is_in_list and (is_unsubmitted or record.get("was_cancelled") or record.get("skipped")):
        return dict.fromkeys(record)
    if is_unsubmitted and "annotation_agent" in record:  # Argilla 1.
        return record | {"annotation": None}
    if "_server_id" in record:  # Flattened Argilla 2 records have a parallel list of statuses.
        return {
            key: _filter_submitted_values(value, record.get(f"{key}.status"))
            for key, value in record.items()
        }
    return record


def _filter_submitted_values(values: Any, statuses: Any) -> Any:
    if isinstance(values, list) and isinstance(statuses, list) and len(values) == len(statuses):
        return [
            value
            for value, status in zip(values, statuses, strict=True)
            if status not in _UNSUBMITTED_STATUSES
        ]
    return values


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return clean_text(value)
    if value is None or value != value:  # Python and pandas write a missing value as NaN.
        return ""
    if isinstance(value, list | dict):
        scalars = [scalar for _, scalar, _ in _iter_object_leaves({"": value})]
        return join_cell_values(
            [clean_text(to_string(scalar)) for scalar in scalars if scalar is not None]
        )
    return to_string(value)
