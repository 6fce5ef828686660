"""Converts flat JSON objects such as `{"free": 1, "win": 2, "label": "spam"}` to sparse records."""

from collections.abc import Collection
from typing import Any

from bayesgate.domain.sparse_features import is_sparse_data
from bayesgate.files.options import ReadOptions, split_names
from bayesgate.files.records import get_label_keys
from bayesgate.files.rows import NumberedValues


def is_flat_sparse_data(head: list[dict[str, Any]], options: ReadOptions, max_columns: int) -> bool:
    """Return whether the records in `head` are labelled numeric features, and sparse."""
    has_column_roles = options.text_column or options.feature_columns or options.category_columns
    if options.sparse is False or has_column_roles:
        return False
    label_keys = get_label_keys(options)
    if options.label is None and all(record.keys().isdisjoint(label_keys) for record in head):
        return False
    role_keys = _get_role_keys(options)
    vectors = [_nest_features(record, role_keys)["features"] for record in head]
    if not all(isinstance(value, int | float) for vector in vectors for value in vector.values()):
        return False
    return options.sparse or is_sparse_data(vectors, max_columns)


def convert_to_records(values: NumberedValues, options: ReadOptions) -> NumberedValues:
    """Yield each object in `values` with the keys that have no role moved under `features`."""
    role_keys = _get_role_keys(options)
    for row_number, value in values:
        yield row_number, _nest_features(value, role_keys) if isinstance(value, dict) else value


def _get_role_keys(options: ReadOptions) -> set[str]:
    optional_keys = filter(None, (options.author_column, options.weight_column))
    ignored_keys = split_names(options.ignore_columns)
    return {*get_label_keys(options), options.id_column or "id", *optional_keys, *ignored_keys}


def _nest_features(flat_record: dict[str, Any], role_keys: Collection[str]) -> dict[str, Any]:
    features = dict(flat_record)
    record = {key: features.pop(key) for key in role_keys if key in features}
    return record | {"features": features}
