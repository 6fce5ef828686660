"""Converts records in the API's format to samples.

A record has the keys `text` or `tokens`, `features`, `label` or `labels`, `id`, `author` and
`weight`.
"""

from itertools import repeat
from typing import Any

from bayesgate.domain.inputs import (
    FeatureValue,
    Input,
    InputSchema,
    Sample,
    map_indices,
    to_match_key,
    to_string,
)
from bayesgate.domain.post_validation import (
    check_single_post_field,
    validate_post_text,
    validate_post_tokens,
)
from bayesgate.domain.sparse_features import clean_sparse_features, is_sparse_data
from bayesgate.domain.text import clean_text, format_quoted_list, quote_value
from bayesgate.errors import InvalidError, TooLargeError
from bayesgate.files.options import ReadOptions, split_names
from bayesgate.files.rows import (
    RowError,
    build_no_content_error,
    build_no_label_error,
    build_schema_error,
    check_column_count,
    check_finite,
    check_sample_identifiers,
    clean_feature_value,
    parse_sample_weight,
    to_row_error,
)
from bayesgate.files.tabular.cells import ParseCache
from bayesgate.files.tabular.column_aliases import find_annotation_columns, has_row_per_annotation
from bayesgate.files.tabular.indicator_columns import IndicatorParser
from bayesgate.files.tabular.labels import LabelResolver
from bayesgate.settings import Settings

_INPUT_KEYS = ("text", "tokens", "features")
_MAX_REPORTED_KEYS = 100


def get_label_keys(options: ReadOptions) -> list[str]:
    """Return the keys that may hold a record's label, in order of precedence."""
    if options.label_column:
        return [options.label_column]
    default_keys = ["labels", "label"] if options.is_multi_label else ["label", "labels"]
    return split_names(options.label_columns) or default_keys


def is_api_format(records: list[dict[str, Any]], options: ReadOptions, *, labelled: bool) -> bool:
    """Return whether `records` use the API's keys, so that no column roles need to be inferred."""
    keys = {key for record in records for key in record}
    role_keys = {options.label_column, options.id_column, options.author_column}
    required_keys = {*role_keys, options.weight_column, *split_names(options.label_columns)} - {
        None
    }
    if options.text_column not in (None, "text", "tokens") or not required_keys <= keys:
        return False
    if options.feature_columns or options.category_columns or options.add_features:
        return False
    has_input = any(_has_post(record) or _has_features(record) for record in records)
    if not labelled:
        return has_input
    if options.label_column is None and (
        find_annotation_columns(keys) or has_row_per_annotation(keys)
    ):
        return False
    label_keys = keys.intersection(get_label_keys(options))
    if any(_has_json_objects(record.get(key)) for record in records for key in label_keys):
        return False
    if not (options.is_multi_label or options.label_column) and "author" in keys:
        label_keys.discard("labels")  # Another program's format, whose authors are opt-in.
    return (has_input and bool(label_keys)) or keys <= {*_INPUT_KEYS, "label", "id", "author"}


def _has_json_objects(value: Any) -> bool:
    elements = value if isinstance(value, list) else [value]
    return any(isinstance(element, dict) for element in elements)


def _has_post(record: dict[str, Any]) -> bool:
    return record.get("text") is not None or isinstance(record.get("tokens"), list)


def _has_features(record: dict[str, Any]) -> bool:
    return isinstance(record.get("features"), list | dict) and bool(record["features"])


class RecordConverter:
    """Converts API records to samples, extending `schema` with each new feature name."""

    def __init__(
        self,
        head: list[dict[str, Any]],
        options: ReadOptions,
        settings: Settings,
        model_schema: InputSchema | None,
        *,
        labelled: bool = True,
    ) -> None:
        self._is_labelled = labelled
        self._settings = settings
        self._model_schema = model_schema
        self._label_keys = get_label_keys(options)
        self._label_key = next(
            (key for key in self._label_keys if any(key in record for record in head)), "label"
        )
        self._indicator_parser = None
        if options.label_columns:
            head_cells = (cell for record in head for cell in self._get_indicator_cells(record))
            self._indicator_parser = IndicatorParser(self._label_keys, head_cells, options)
        self._label_resolver = LabelResolver(options, self._label_key)
        self._label_cache = ParseCache(self._parse_label, settings.max_labels)
        self._file_label = options.label
        self._weight_key = options.weight_column or "weight"
        self._id_key = options.id_column or "id"
        self._ignored_keys = set(split_names(options.ignore_columns))
        self._columns = list(model_schema.columns) if model_schema else []
        self._column_indices = map_indices(self._columns)
        self._column_index_cache = ParseCache(self._get_or_add_column, 2 * settings.max_columns)
        self._seen_keys: dict[str, None] = {}  # An ordered set.
        head = [self._drop_ignored_keys(record) for record in head]
        # Records from other programs may have a user profile object under `author`.
        has_author_profiles = any(isinstance(record.get("author"), list | dict) for record in head)
        self._author_key = options.author_column or (None if has_author_profiles else "author")
        if model_schema:
            self._accepts_posts = model_schema.posts
            self._accepts_features = model_schema.has_features
            self._is_sparse = model_schema.sparse
            if not self._is_sparse:
                self._check_column_overlap(head, model_schema)
        else:
            self._accepts_posts, self._accepts_features = _infer_input_types(head)
            vectors = [record["features"] for record in head if record.get("features") is not None]
            self._is_sparse = self._accepts_features and (
                is_sparse_data(vectors, settings.max_columns)
                if options.sparse is None
                else options.sparse
            )
            if self._accepts_features and not self._is_sparse:
                self._initialize_columns(head)

    @property
    def schema(self) -> InputSchema:
        return InputSchema(self._accepts_posts, tuple(self._columns), self._is_sparse)

    def convert_row(self, record: Any) -> Sample:
        """Return `record` as a sample, or raise `RowError`."""
        if not isinstance(record, dict):
            raise RowError("malformed_row", "A sample must be a JSON object.")
        seen_keys = self._seen_keys
        if not record.keys() <= seen_keys.keys() and len(seen_keys) < _MAX_REPORTED_KEYS:
            seen_keys.update(dict.fromkeys(record))
        if self._ignored_keys:
            record = self._drop_ignored_keys(record)
        label = ""
        if self._is_labelled:
            label = self._file_label or self._require_label(record)
        item, has_content = self._parse_post(record)
        if has_content and not self._accepts_posts:
            raise self._build_input_type_error("a post")
        if self._is_sparse:
            features = self._parse_sparse_features(record.get("features"))
            item = {**item, "features": features} if self._accepts_posts else {"features": features}
            # An empty object is content: a vector of zeros.
            has_content = has_content or record.get("features") is not None
        elif self._accepts_features:
            values = self._parse_features(record.get("features"))
            item = {**item, "features": values} if self._accepts_posts else {"features": values}
            has_content = has_content or values.count(None) < len(values)
        elif "features" in record and _has_features(record):
            raise self._build_input_type_error("features")
        if not has_content and self._is_labelled:
            raise build_no_content_error()
        author = ""
        if self._author_key in record:
            author = _parse_scalar(record[self._author_key], "author")
        sample_id = _parse_scalar(record.get(self._id_key), "id")
        weight = parse_sample_weight(record.get(self._weight_key), self._weight_key)
        return Sample(item, label, sample_id or None, False, author or None, weight)

    def describe_columns(self) -> dict[str, Any]:
        """Return the role of each key, for the `read_as` field of a receipt."""
        label_key = None if self._file_label or self._indicator_parser else self._label_key
        label_keys = [] if self._file_label else self._label_keys
        known_keys = {*_INPUT_KEYS, *label_keys, self._id_key, self._author_key, self._weight_key}
        used_keys = (self._seen_keys.keys() & known_keys) - self._ignored_keys
        description: dict[str, Any] = {
            "text_column": next((key for key in ("text", "tokens") if key in used_keys), None),
            "label_column": label_key,
            "id_column": self._id_key if self._id_key in used_keys else None,
            "author_column": self._author_key if self._author_key in used_keys else None,
            "feature_columns": list(self._columns),
            "ignored_columns": [clean_text(key) for key in self._seen_keys if key not in used_keys],
        }
        if self._weight_key in used_keys:
            description["weight_column"] = self._weight_key
        if self._indicator_parser:
            description["label_columns"] = self._indicator_parser.names
        if self._is_sparse:
            description["sparse"] = True
        return description

    def get_warnings(self) -> list[str]:
        if self._model_schema and (new_columns := self._columns[len(self._model_schema.columns) :]):
            return [f"These features are new to the model: {format_quoted_list(new_columns)}."]
        return []

    def _get_indicator_cells(self, record: dict[str, Any]) -> list[str]:
        values = map(record.get, self._label_keys)
        return ["" if value is None else to_string(value) for value in values]

    def _require_label(self, record: dict[str, Any]) -> str:
        if self._indicator_parser:
            return self._indicator_parser.parse_label(self._get_indicator_cells(record))
        for key in self._label_keys:
            if (value := record.get(key)) is not None:
                break
        label = self._label_cache[value] if isinstance(value, str) else self._parse_label(value)
        if not label:
            raise build_no_label_error()
        return label

    def _parse_label(self, value: Any) -> str:
        elements = value if isinstance(value, list) else [value]
        labels = [label for element in elements if (label := _parse_scalar(element, "label"))]
        is_missing = not labels and not isinstance(value, list)
        return "" if is_missing else self._label_resolver.resolve_label(labels)

    def _drop_ignored_keys(self, record: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of `record` without ignored top-level keys and feature names."""
        record = {key: value for key, value in record.items() if key not in self._ignored_keys}
        if isinstance(features := record.get("features"), dict):
            record["features"] = {
                name: value for name, value in features.items() if name not in self._ignored_keys
            }
        return record

    def _initialize_columns(self, head: list[dict[str, Any]]) -> None:
        """Add a column for each feature name in `head`, or for each index if none is named."""
        vectors = [record["features"] for record in head if _has_features(record)]
        names = [name for vector in vectors if isinstance(vector, dict) for name in vector]
        for name in names or map(str, range(len(vectors[0]))):
            self._get_or_add_column(name)

    def _check_column_overlap(self, head: list[dict[str, Any]], model_schema: InputSchema) -> None:
        """Raise `InvalidError` if `head` has feature names and none is a column of the model."""
        names = dict.fromkeys(
            name
            for record in head
            if isinstance(record.get("features"), dict)
            for name in record["features"]
        )
        if names and self._column_indices.keys().isdisjoint(map(to_match_key, names)):
            cause = f"It received the features {format_quoted_list(names)}."
            raise build_schema_error(model_schema, cause)

    def _parse_post(self, record: dict[str, Any]) -> tuple[Input, bool]:
        """Return the `text` or `tokens` of `record` as an input, and whether it has content."""
        text = record.get("text")
        tokens = record.get("tokens")
        max_chars = self._settings.max_post_chars
        if isinstance(text, str) and (text or tokens is None):
            try:
                item: Input = {"text": validate_post_text(text, max_chars)}
            except TooLargeError as error:
                raise to_row_error(error, "text") from None
            return item, bool(text) and not text.isspace()
        if text not in (None, ""):
            raise RowError("malformed_value", "`text` must be a string.", "text")
        if tokens is None:
            return {"text": ""}, False
        if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
            raise RowError("malformed_value", "`tokens` must be a list of strings.", "tokens")
        try:
            return {"tokens": validate_post_tokens(tokens, max_chars)}, any(tokens)
        except TooLargeError as error:
            raise to_row_error(error, "tokens") from None

    def _parse_sparse_features(self, features: Any) -> dict[str, FeatureValue]:
        try:
            return clean_sparse_features(features, self._settings.max_post_chars)
        except (InvalidError, TooLargeError) as error:
            raise to_row_error(error, "features") from None

    def _parse_features(self, features: Any) -> list[FeatureValue]:
        """Return `features` as a list in column order, with None for missing values."""
        if features is None or features == []:
            return [None] * len(self._columns)
        max_chars = self._settings.max_post_chars
        if isinstance(features, dict):
            values_by_index = {
                self._column_index_cache[name]: clean_feature_value(value, name, max_chars)
                for name, value in features.items()
            }
            if len(values_by_index) < len(features):
                detail = "Two feature names differ only by case."
                raise RowError("duplicate_column", detail, "features")
            return list(map(values_by_index.get, range(len(self._columns))))
        if not isinstance(features, list):
            raise RowError("malformed_value", "`features` must be a list or an object.", "features")
        if len(features) != len(self._columns):
            detail = (
                f"Expected {len(self._columns)} values ({format_quoted_list(self._columns)}), "
                f"but received {len(features)}."
            )
            raise RowError("wrong_length", detail, "features")
        return list(
            map(clean_feature_value, features, self._columns, repeat(max_chars), strict=False)
        )

    def _get_or_add_column(self, name: str) -> int:
        """Return the index of the column `name`, appending the column if it is new."""
        name = clean_text(name).strip()
        index = self._column_indices.setdefault(to_match_key(name), len(self._columns))
        if index == len(self._columns):
            check_column_count(index + 1, self._settings.max_columns)
            self._columns.append(name)
        return index

    def _build_input_type_error(self, input_type: str) -> RowError:
        return to_row_error(build_schema_error(self.schema, f"This sample has {input_type}."))


def convert_record(
    record: dict[str, Any],
    settings: Settings,
    model_schema: InputSchema | None,
    *,
    multi_label: bool = False,
) -> Sample:
    """Convert a single API record to a sample, or raise `InvalidError`.

    Features are returned as a list in the column order of `model_schema`. If `model_schema` is
    None, named features are returned as a dict.
    """
    check_single_post_field(record.get("text"), record.get("tokens"), "malformed_value")
    options = ReadOptions(multi_label=multi_label)
    converter = RecordConverter([record], options, settings, model_schema)
    try:
        sample = converter.convert_row(record)
        check_sample_identifiers(sample, multi_label=multi_label)
    except RowError as error:
        location = "" if error.column is None else f"{quote_value(error.column)}: "
        raise InvalidError(error.code, location + error.detail) from None
    columns = converter.schema.columns
    if model_schema and (unknown_columns := columns[len(model_schema.columns) :]):
        detail = (
            f"Unknown features: {format_quoted_list(unknown_columns)}. "
            f"The model has {format_quoted_list(model_schema.columns)}."
        )
        raise InvalidError("unknown_column", detail)
    if model_schema is None and columns and isinstance(record["features"], dict):
        sample.input["features"] = dict(zip(columns, sample.input["features"], strict=True))
    return sample


def _infer_input_types(head: list[dict[str, Any]]) -> tuple[bool, bool]:
    """Return whether a new model accepts posts, and whether it accepts features.

    It accepts both if any record in `head` has both. Otherwise the first record with input decides.
    """
    input_types = [(_has_post(record), _has_features(record)) for record in head]
    if (True, True) in input_types:
        return True, True
    return next(filter(any, input_types), (True, False))


def _parse_scalar(value: Any, field: str) -> str:
    """Return the JSON scalar `value` as a trimmed string, or "" for null."""
    if isinstance(value, str):
        return clean_text(value).strip()
    if value is None:
        return ""
    if isinstance(value, list | dict):
        detail = f"A sample has one {field}, which must be a string or a number."
        raise RowError("malformed_value", detail, field)
    check_finite(value, field)
    return to_string(value)
