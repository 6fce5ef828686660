"""Infers which columns contain the text, the label and the id. Ambiguity raises an error."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.text import format_quoted_list, quote_value
from bayesgate.errors import InvalidError, SetOptionRemedy
from bayesgate.files.options import ReadOptions
from bayesgate.files.rows import build_option_remedy, build_schema_error
from bayesgate.files.tabular.cells import parse_indicator
from bayesgate.files.tabular.column_aliases import (
    NameRank,
    find_annotation_columns,
    has_row_per_annotation,
    is_derived_name,
    is_index_name,
    is_metadata_name,
    is_moderation_name,
    is_prediction_name,
    is_standard_name,
    normalize_name,
    rank_label_name,
    rank_text_name,
)
from bayesgate.files.tabular.profiles import MIN_INFERENCE_ROWS, ColumnProfile
from bayesgate.files.tabular.table import Table

_WORKFLOW_STATUSES = frozenset(
    {"completed", "pending", "submitted", "validated", "default", "discarded", "edited"}
)
_MAX_CLASS_CODES = 10  # An integer column with more distinct values is not inferred as the label.


@dataclass(frozen=True, slots=True)
class ColumnRoles:
    text_indices: list[int]  # These columns are concatenated to form the post.
    label_index: int | None
    id_index: int | None
    author_index: int | None
    weight_index: int | None
    explicit_feature_indices: list[int]  # From `feature_columns`, which disables inference.
    added_feature_indices: list[int]  # From `add_features`.
    unassigned_indices: list[int]  # Columns with no other role, which are feature candidates.


@dataclass(frozen=True, slots=True)
class _CandidateColumns:
    """The indices of the columns that no option assigns or ignores."""

    all_indices: list[int]
    list_indices: set[int]  # Columns that contain JSON lists.
    model_feature_indices: set[int]  # Scalar columns named after a feature of the model.
    id_index: int | None  # The scalar column named `id`.
    available_indices: list[int]  # Scalar columns, except model features and row indices.


def infer_roles(
    table: Table, options: ReadOptions, model_schema: InputSchema | None, *, labelled: bool
) -> ColumnRoles:
    """Assign column roles from `options`, then from column names, then from cell values."""
    explicit_roles = _resolve_explicit_roles(table, options)
    candidates = _group_candidate_columns(table, explicit_roles.unassigned_indices, model_schema)
    available_indices = candidates.available_indices
    has_explicit_features = bool(explicit_roles.explicit_feature_indices)

    label_index = explicit_roles.label_index
    if label_index is None and labelled:
        label_index = _find_annotation_label(table, candidates)
    is_label_final = label_index is not None or not labelled
    if label_index is None:
        label_index = _find_label_by_name(table, candidates, labelled=labelled)

    text_indices = explicit_roles.text_indices
    if not text_indices and (model_schema is None or model_schema.posts):
        text_candidates = [index for index in available_indices if index != label_index]
        is_label_pending = label_index is None and labelled
        extra_column_count = len(text_candidates) - (2 if is_label_pending else 1)
        text_index = _find_text_by_name(table, text_candidates, extra_column_count)
        if text_index is None and (model_schema or not has_explicit_features):
            text_index = _find_text_by_values(table, text_candidates, extra_column_count)
        text_indices = [] if text_index is None else [text_index]
    if model_schema:
        _check_text_matches_schema(table, model_schema, has_text=bool(text_indices))
    available_indices = [index for index in available_indices if index not in text_indices]

    if label_index is None:
        # A headerless file to classify with one more column than the model must include a label.
        has_extra_column = (
            model_schema is not None
            and not table.has_header
            and 0 < len(model_schema.columns) == len(available_indices) - 1
        )
        if labelled or (has_extra_column and not has_explicit_features):
            if text_indices or candidates.model_feature_indices:
                label_index = _infer_label_by_elimination(table, available_indices)
            else:
                label_index = _infer_label_among_features(table, available_indices)
    elif (
        not is_label_final
        and rank_label_name(table.column_names[label_index]) is not NameRank.EXACT
    ):
        if text_indices:
            _check_label_is_not_topic(table, label_index, available_indices)
        elif not candidates.model_feature_indices and label_index in available_indices:
            _check_label_is_not_feature(table, label_index, available_indices)

    id_index = explicit_roles.id_index
    if (
        id_index is None
        and candidates.id_index is not None
        and _is_unique_per_sample(table, candidates.id_index, label_index)
    ):
        id_index = candidates.id_index
    unassigned_indices = {*available_indices, *candidates.model_feature_indices} - {label_index}
    return replace(
        explicit_roles,
        text_indices=text_indices,
        label_index=label_index,
        id_index=id_index,
        unassigned_indices=sorted(unassigned_indices),
    )


def is_indicator_column(profile: ColumnProfile) -> bool:
    """Return whether the column has only 0, 1 or their synonyms, apart from one total or typo."""
    invalid_count = sum(
        count for value, count in profile.value_counts.items() if parse_indicator(value) is None
    )
    return invalid_count <= 1 and 2 * invalid_count < profile.filled_count


def _resolve_explicit_roles(table: Table, options: ReadOptions) -> ColumnRoles:
    """Return the roles that `options` assign. Ignored and prediction columns are left out."""

    def resolve_column(name: str | None) -> int | None:
        return None if name is None else table.require_column(name)

    text_indices = table.require_columns([options.text_column] if options.text_column else [])
    label_index = resolve_column(options.label_column)
    id_index = resolve_column(options.id_column)
    author_index = resolve_column(options.author_column)
    weight_index = resolve_column(options.weight_column)
    feature_indices = table.require_columns(options.feature_columns)
    added_indices = [
        index
        for index in table.require_columns(options.add_features)
        if index not in feature_indices
    ]
    scalar_indices = [*text_indices, *feature_indices, *added_indices]
    scalar_indices += [
        index for index in (id_index, author_index, weight_index) if index is not None
    ]
    _validate_explicit_columns(table, scalar_indices, label_index)
    ignored_indices = table.require_columns(options.ignore_columns)
    excluded_indices = {*scalar_indices, label_index, *ignored_indices}
    return ColumnRoles(
        text_indices=text_indices,
        label_index=label_index,
        id_index=id_index,
        author_index=author_index,
        weight_index=weight_index,
        explicit_feature_indices=feature_indices,
        added_feature_indices=added_indices,
        unassigned_indices=[
            index
            for index, name in enumerate(table.column_names)
            if index not in excluded_indices and not is_prediction_name(name)
        ],
    )


def _validate_explicit_columns(
    table: Table, scalar_indices: list[int], label_index: int | None
) -> None:
    """Raise `InvalidError` if a column has two roles, or if a scalar column contains lists."""
    index_counts = Counter(scalar_indices)
    for index in scalar_indices:
        if index == label_index or index_counts[index] > 1:
            detail = f"Column {quote_value(table.get_display_name(index))} is assigned two roles."
            raise InvalidError("column_reused", detail)
    for index in scalar_indices:
        if table.profiles[index].is_nested:
            name = quote_value(table.get_display_name(index))
            raise InvalidError("nested_column", f"Column {name} contains lists, not scalar values.")


def _group_candidate_columns(
    table: Table, indices: list[int], model_schema: InputSchema | None
) -> _CandidateColumns:
    names = table.column_names
    list_indices = {
        index
        for index in indices
        if index in table.list_column_indices or table.profiles[index].is_nested
    }
    keys_by_index = {
        index: normalize_name(names[index]) for index in indices if index not in list_indices
    }
    model_keys = set(map(normalize_name, model_schema.columns if model_schema else ()))
    model_feature_indices = {
        index for index, key in keys_by_index.items() if names[index] and key in model_keys
    }
    return _CandidateColumns(
        all_indices=indices,
        list_indices=list_indices,
        model_feature_indices=model_feature_indices,
        id_index=next((index for index, key in keys_by_index.items() if key == "id"), None),
        available_indices=[
            index
            for index in keys_by_index
            if index not in model_feature_indices and not _is_index_column(table, index)
        ],
    )


def _check_text_matches_schema(table: Table, model_schema: InputSchema, *, has_text: bool) -> None:
    if model_schema.posts and not has_text:
        remedy = SetOptionRemedy("text_column")
        raise build_schema_error(model_schema, table.describe_columns(), remedy)
    if has_text and not model_schema.posts:
        raise build_schema_error(model_schema, "Select no text column, or upload to a new model.")


def _is_index_column(table: Table, index: int) -> bool:
    """Return whether the column contains ids or row numbers, or is unnamed and empty."""
    name = table.column_names[index]
    profile = table.profiles[index]
    if name:
        return is_index_name(name)
    if table.has_header:
        is_data = profile.has_repeated_values or profile.is_prose
        return not profile.filled_count or (index == 0 and not is_data)
    return index == 0 and len(table.column_names) > 2 and profile.is_serial


def _is_unique_per_sample(table: Table, id_index: int, label_index: int | None) -> bool:
    """Return whether rows with equal ids differ at most in their label.

    An id that different samples share identifies a thread or a user, not a sample.
    """
    rows = [row for row in table.head if id_index < len(row) and row[id_index].strip()]
    distinct_contents = {
        tuple(cell for index, cell in enumerate(row) if index != label_index) for row in rows
    }
    return len({row[id_index] for row in rows}) == len(distinct_contents)


def _select_best_ranked_columns(
    table: Table, indices: list[int], rank_name: Callable[[str], NameRank | None]
) -> list[int]:
    """Return the `indices` whose column names have the lowest rank."""
    ranks_by_index = {
        index: rank
        for index in indices
        if (rank := rank_name(table.column_names[index])) is not None
    }
    best_rank = min(ranks_by_index.values(), default=None)
    return [index for index, rank in ranks_by_index.items() if rank == best_rank]


def _find_annotation_label(table: Table, candidates: _CandidateColumns) -> int | None:
    """Return the annotation column of a labelling tool's export, or None for other files."""
    names = table.column_names
    profiles = table.profiles
    available_indices = candidates.available_indices
    annotation_names = find_annotation_columns(set(names))
    if has_row_per_annotation(names):
        candidate_names = (
            names[index]
            for index in candidates.all_indices
            if index in available_indices or index in table.list_column_indices
        )
        annotation_names = {
            name
            for name in candidate_names
            if rank_text_name(name) is None
            and not is_metadata_name(name)
            and normalize_name(name) not in ("annotator", "agreement")
        }
    matches = [index for index in candidates.all_indices if names[index] in annotation_names]
    if not matches:
        return None
    # Free-text and unanswered questions are candidates only if there are no others.
    categorical_matches = [
        index for index in matches if profiles[index].filled_count and not profiles[index].is_prose
    ]
    matches = categorical_matches or matches
    # A `label` column that was imported into the tool is an equally valid candidate.
    matches += [
        index for index in available_indices if names[index] == "label" and index not in matches
    ]
    if len(matches) > 1:
        raise _build_ambiguity_error(table, "label", matches)
    return matches[0]


def _find_label_by_name(
    table: Table, candidates: _CandidateColumns, *, labelled: bool
) -> int | None:
    """Return the column with the best label name. A weaker name requires plausible values."""

    def is_plausible_label(index: int) -> bool:
        profile = table.profiles[index]
        match rank_label_name(table.column_names[index]):
            case NameRank.EXACT:
                return True
            case NameRank.SYNONYM:
                return not profile.is_continuous
            case NameRank.WEAK:
                return profile.is_label_candidate
            case _:
                return False

    list_indices = [
        index for index in candidates.list_indices if is_standard_name(table.column_names[index])
    ]
    indices = list(filter(is_plausible_label, sorted(candidates.available_indices + list_indices)))
    matches = _select_best_ranked_columns(table, indices, rank_label_name)
    if len(matches) > 1 and labelled:
        raise _build_ambiguity_error(table, "label", matches)
    return next(iter(matches), None)


def _find_text_by_name(table: Table, indices: list[int], extra_column_count: int) -> int | None:
    """Return the column in `indices` with the best text name, or None.

    `extra_column_count` is the number of columns that would be unused if there is a text column.
    """
    profiles = table.profiles

    def has_exact_name(index: int) -> bool:
        return rank_text_name(table.column_names[index]) is NameRank.EXACT

    candidates = [
        index
        for index in indices
        if not profiles[index].is_numeric or extra_column_count <= 0 or has_exact_name(index)
    ]
    matches = _select_best_ranked_columns(table, candidates, rank_text_name)
    if len(matches) > 1:
        matches = [index for index in matches if profiles[index].is_prose] or matches
    if len(matches) > 1:
        raise _build_ambiguity_error(table, "text", matches)
    if not matches:
        return None
    # A feature table may have a sparse comment column, or a categorical column named "body".
    [text_index] = matches
    profile = profiles[text_index]
    is_free_text = profile.is_mostly_filled and (
        profile.mean_word_count >= 1.5 or not profile.has_repeated_values
    )
    if is_free_text or extra_column_count <= 1 or has_exact_name(text_index):
        return text_index
    if profile.is_prose:
        raise _build_ambiguity_error(table, "text", matches)
    return None


def _find_text_by_values(table: Table, indices: list[int], extra_column_count: int) -> int | None:
    """Return the column in `indices` whose values are natural-language text, or None."""
    profiles = table.profiles
    string_indices = [
        index
        for index in indices
        if not (profiles[index].is_numeric or is_metadata_name(table.column_names[index]))
    ]
    prose_indices = [index for index in string_indices if profiles[index].is_prose]
    if extra_column_count <= 0 and len(prose_indices) != 1:
        # If the only other column is the label, short or repeated text is also accepted.
        max_words = max((profiles[index].mean_word_count for index in string_indices), default=0)
        min_words = max(2 if len(indices) > 1 else 3, max_words / 2)
        prose_indices = [
            index
            for index in string_indices
            if profiles[index].is_identifier or profiles[index].mean_word_count >= min_words
        ]
    long_text_indices = [
        index
        for index in prose_indices
        if profiles[index].mean_word_count >= 6 and not profiles[index].has_repeated_values
    ]
    if len(long_text_indices) == 1 and profiles[long_text_indices[0]].is_mostly_filled:
        return long_text_indices[0]
    if len(prose_indices) == 1 and extra_column_count <= 1:
        return prose_indices[0]
    # In a short table, multi-word categories may not repeat, and so are misdetected as prose.
    has_enough_rows = len(table.head) >= MIN_INFERENCE_ROWS
    if prose_indices and (long_text_indices or extra_column_count <= 1 or has_enough_rows):
        raise _build_ambiguity_error(table, "text", prose_indices)
    return None


def _infer_label_among_features(table: Table, indices: list[int]) -> int:
    """Return the label column of a table whose other columns are features.

    The label is the only categorical string column if that is first or last, unless the column at
    the other end contains integer class codes.
    """
    profiles = table.profiles
    candidates = [index for index in indices if profiles[index].is_label_candidate]
    string_indices = [index for index in candidates if not profiles[index].is_numeric]
    code_indices = [
        index
        for index in candidates
        if profiles[index].is_numeric
        and profiles[index].has_repeated_values
        and not is_metadata_name(table.column_names[index])
    ]
    if len(string_indices) == 1 and indices[-1] not in code_indices:
        first_index = indices[0]
        has_binary_first_column = (
            first_index in code_indices
            and len(profiles[first_index].value_counts) == 2
            and len(table.head) > MIN_INFERENCE_ROWS
        )
        if string_indices[0] in (first_index, indices[-1]) and not has_binary_first_column:
            return string_indices[0]
    class_code_indices = [
        index for index in code_indices if len(profiles[index].value_counts) <= _MAX_CLASS_CODES
    ]
    is_only_last_column = bool(class_code_indices) and class_code_indices == indices[-1:]
    if not string_indices and is_only_last_column and len(table.head) >= MIN_INFERENCE_ROWS:
        return class_code_indices[0]
    trailing_code_indices = set(code_indices).intersection(indices[-1:])
    ambiguous_indices = {*string_indices, *class_code_indices, *trailing_code_indices}
    raise _build_ambiguity_error(table, "label", sorted(ambiguous_indices))


def _infer_label_by_elimination(table: Table, indices: list[int]) -> int:
    """Return the only label candidate in `indices`, which exclude the text and model features."""
    profiles = table.profiles
    names = table.column_names
    # A task's workflow status in a labelling tool is not a label.
    matches = [
        index
        for index in indices
        if profiles[index].is_label_candidate
        and not is_metadata_name(names[index])
        and not _WORKFLOW_STATUSES.issuperset(map(str.lower, profiles[index].value_counts))
    ]
    # A `target` or `is_spam` column of scores can also be the label, with the `cutoff` option.
    matches += [
        index
        for index in indices
        if profiles[index].is_continuous
        and (
            len(indices) == 1
            or rank_label_name(names[index]) is NameRank.SYNONYM
            or is_moderation_name(names[index])
        )
    ]
    if len(matches) != 1:
        raise _build_ambiguity_error(table, "label", matches)
    return matches[0]


def _check_label_is_not_topic(table: Table, label_index: int, indices: list[int]) -> None:
    """Raise `InvalidError` if a moderation column, such as `is_spam`, could also be the label.

    In a forum export, `category` is usually the board that contains the post.
    """
    moderation_indices = [
        index
        for index in indices
        if index != label_index
        and is_moderation_name(table.column_names[index])
        and table.profiles[index].is_label_candidate
    ]
    if moderation_indices:
        raise _build_ambiguity_error(table, "label", [label_index, *moderation_indices])


def _check_label_is_not_feature(table: Table, label_index: int, indices: list[int]) -> None:
    """Raise `InvalidError` if `label_index` is an inner column and the last could be the label.

    In the middle of a table, a column named `category` is often a feature.
    """
    last_index = indices[-1]
    if label_index in (indices[0], last_index):
        return
    if is_derived_name(table.column_names[last_index], source_name=table.column_names[label_index]):
        return
    profile = table.profiles[last_index]
    has_few_classes = len(profile.value_counts) <= _MAX_CLASS_CODES
    if profile.is_label_candidate and profile.has_repeated_values and has_few_classes:
        raise _build_ambiguity_error(table, "label", [label_index, last_index])


def _build_ambiguity_error(
    table: Table, role: Literal["text", "label"], candidate_indices: list[int]
) -> InvalidError:
    names = [table.get_display_name(index) for index in candidate_indices]
    cause = f"Candidates: {format_quoted_list(names)}." if names else "No column is a candidate."
    remedies = [build_option_remedy(f"{role}_column", names)]
    if role == "text":  # The table may contain only features.
        remedies.append(build_option_remedy("ignore_columns", [",".join(names)]))
        remedies.append(SetOptionRemedy("feature_columns"))
    elif not names:
        remedies.append(SetOptionRemedy("label"))
    elif len(names) > 1 and all(is_indicator_column(table.profiles[i]) for i in candidate_indices):
        cause += " If each is a label, select them all, which creates a `multi_label` model."
        remedies.append(build_option_remedy("label_columns", [",".join(names)]))
    detail = f"It is not clear which column is the {role}. {cause} {table.describe_columns()}"
    return InvalidError(f"ambiguous_{role}_column", detail, *remedies)
