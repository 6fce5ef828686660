"""The playground's input form: its feature fields, and parsing of the submitted values."""

from typing import NamedTuple

from starlette.datastructures import QueryParams

from bayesgate.domain.feature_values import (
    parse_feature_row,
    parse_feature_value,
    split_feature_row,
)
from bayesgate.domain.inputs import Features, FeatureValue, Input
from bayesgate.files.tabular.profiles import MISSING_MARKERS, NUMERIC_MISSING_MARKERS
from bayesgate.ml import Classifier

_MAX_FIELDS = 40
_MAX_SUGGESTIONS = 50


class FeatureField(NamedTuple):
    name: str
    is_numeric: bool
    is_date: bool
    suggestions: tuple[str, ...]


def list_feature_fields(classifier: Classifier) -> list[FeatureField]:
    """Return a field for each of the first `_MAX_FIELDS` columns. A wider row must be pasted."""
    if classifier.input_schema.sparse:
        return []
    return [
        FeatureField(
            column.name,
            column.numeric,
            bool(column.date_order),
            column.categories[:_MAX_SUGGESTIONS],
        )
        for column in classifier.columns[:_MAX_FIELDS]
    ]


def parse_input(form: QueryParams, classifier: Classifier) -> Input:
    """Build an input from `text`, and either the pasted `row` or one `cell` per feature field."""
    item: Input = {}
    if classifier.input_schema.posts:
        item["text"] = form.get("text", "")
    if "row" in form:  # The page submits only the controls of the selected input mode.
        item["features"] = _parse_row(form["row"].strip("\r\n "), classifier)
    elif fields := list_feature_fields(classifier):
        values = {
            field.name: _parse_cell(text, is_numeric=field.is_numeric)
            for field, text in zip(fields, form.getlist("cell"), strict=False)
        }
        item["features"] = {name: value for name, value in values.items() if value is not None}
    return item


def _parse_row(row: str, classifier: Classifier) -> Features:
    """Parse `row` as JSON, or as delimited cells in the order of the classifier's columns."""
    if classifier.input_schema.sparse or row.startswith(("[", "{")):
        return parse_feature_row(row)
    numeric_indices = {index for index, column in enumerate(classifier.columns) if column.numeric}
    return [
        _parse_cell(cell, is_numeric=index in numeric_indices)
        for index, cell in enumerate(split_feature_row(row))
    ]


def _parse_cell(text: str, *, is_numeric: bool) -> FeatureValue:
    """Parse `text`, with the same markers for a missing value as in an uploaded file."""
    text = text.strip()
    is_missing = text.lower() in NUMERIC_MISSING_MARKERS if is_numeric else text in MISSING_MARKERS
    return None if is_missing else parse_feature_value(text, numeric=is_numeric)
