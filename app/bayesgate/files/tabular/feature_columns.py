"""Selects a table's feature columns and maps them to the model's features."""

from collections import Counter

from bayesgate.domain.inputs import InputSchema, to_match_key
from bayesgate.domain.text import format_quoted_list
from bayesgate.errors import InvalidError, SetOptionRemedy
from bayesgate.files.rows import build_option_remedy, build_schema_error
from bayesgate.files.tabular.column_aliases import is_derived_name, normalize_name
from bayesgate.files.tabular.role_inference import ColumnRoles
from bayesgate.files.tabular.table import Table

# Feature name to column index, in the model's order. The index is None if the file lacks it.
type FeatureMapping = dict[str, int | None]


def map_feature_columns(
    table: Table, roles: ColumnRoles, model_schema: InputSchema | None
) -> FeatureMapping:
    """Map each feature to its column in `table`. `model_schema` is None for a new model."""
    if model_schema is None or model_schema.sparse:
        inferred_indices = [] if roles.text_indices else _infer_feature_indices(table, roles)
        indices = _apply_feature_options(roles, inferred_indices)
        if not indices and not roles.text_indices:
            detail = f"No column contains text or features. {table.describe_columns()}"
            raise InvalidError("no_content_column", detail, SetOptionRemedy("text_column"))
        return _assign_feature_names(table, indices)
    if not model_schema.columns:
        if roles.explicit_feature_indices or roles.added_feature_indices:
            cause = "Select no feature columns, or upload to a new model."
            raise build_schema_error(model_schema, cause)
        return {}
    is_positional = model_schema.columns == tuple(map(str, range(len(model_schema.columns))))
    if is_positional or not table.has_header:
        indices = _apply_feature_options(roles, _infer_feature_indices(table, roles))
        return _match_columns_by_position(table, indices, model_schema)
    return _match_columns_by_name(table, roles, model_schema)


def _apply_feature_options(roles: ColumnRoles, inferred_indices: list[int]) -> list[int]:
    """Return the feature column indices after applying `feature_columns` and `add_features`."""
    if roles.explicit_feature_indices:
        return roles.explicit_feature_indices + roles.added_feature_indices
    return sorted(inferred_indices + roles.added_feature_indices)


def _infer_feature_indices(table: Table, roles: ColumnRoles) -> list[int]:
    """Return the unassigned columns, except identifiers and columns derived from the label."""
    label_name = "" if roles.label_index is None else table.column_names[roles.label_index]
    return [
        index
        for index in roles.unassigned_indices
        if not table.profiles[index].is_identifier
        and not is_derived_name(table.column_names[index], source_name=label_name)
    ]


def _assign_feature_names(table: Table, indices: list[int]) -> FeatureMapping:
    """Name the columns `indices` after the header, or "0", "1" and so on without one."""
    if not table.has_header:
        return {str(position): index for position, index in enumerate(indices)}
    key_counts = Counter(to_match_key(table.get_display_name(index)) for index in indices)
    if duplicate_keys := [key for key, count in key_counts.items() if count > 1]:
        detail = (
            f"Duplicate column names: {format_quoted_list(duplicate_keys)}. "
            "Rename or ignore all but one column of each name."
        )
        raise InvalidError("duplicate_column", detail)
    return {table.get_display_name(index): index for index in indices}


def _match_columns_by_position(
    table: Table, indices: list[int], model_schema: InputSchema
) -> FeatureMapping:
    if len(indices) != len(model_schema.columns):
        raise build_schema_error(
            model_schema,
            f"Expected {len(model_schema.columns)} feature columns, but the file has "
            f"{len(indices)}. {table.describe_columns()}",
            SetOptionRemedy("feature_columns"),
        )
    return dict(zip(model_schema.columns, indices, strict=True))


def _match_columns_by_name(
    table: Table, roles: ColumnRoles, model_schema: InputSchema
) -> FeatureMapping:
    candidate_indices = _apply_feature_options(roles, roles.unassigned_indices)
    unmatched_columns = _assign_feature_names(table, candidate_indices)
    mapping: FeatureMapping = dict.fromkeys(model_schema.columns)
    for to_key in (to_match_key, normalize_name):
        names_by_key = {to_key(name): name for name in unmatched_columns}
        for feature_name in model_schema.columns:
            key = to_key(feature_name)
            if mapping[feature_name] is None and key in names_by_key:
                mapping[feature_name] = unmatched_columns.pop(names_by_key.pop(key))
    missing_names = [name for name, index in mapping.items() if index is None]
    if len(missing_names) == len(mapping):
        cause = f"The file has none of these features. {table.describe_columns()}"
        raise build_schema_error(model_schema, cause)
    if roles.explicit_feature_indices:
        return mapping | unmatched_columns
    mapping |= {
        name: index
        for name, index in unmatched_columns.items()
        if index in roles.added_feature_indices
    }
    inferred_indices = set() if roles.text_indices else set(_infer_feature_indices(table, roles))
    new_columns = {
        name: index for name, index in unmatched_columns.items() if index in inferred_indices
    }
    if table.is_sparse:
        return mapping | new_columns
    if missing_names and new_columns:
        raise build_schema_error(
            model_schema,
            f"The file lacks {format_quoted_list(missing_names)} but has "
            f"{format_quoted_list(new_columns)}. Check the header for misspelled names.",
            SetOptionRemedy("feature_columns"),
            build_option_remedy("ignore_columns", [",".join(new_columns)]),
        )
    return mapping
