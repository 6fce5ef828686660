"""The read options that a user selects for a file. They alone determine the preview and upload.

An option that is not selected is absent, and the file reader infers it. Columns are identified by
index, because their names change with the `header` option.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, Self

from starlette.datastructures import QueryParams

from bayesgate.api.request_body import JsonBodyParser
from bayesgate.domain.text import clean_text
from bayesgate.errors import BayesgateError, InvalidError
from bayesgate.files import ReadOptions, read_column_names
from bayesgate.settings import Settings

_OPTIONS_PARSER = JsonBodyParser(ReadOptions)
# The options that affect the column names.
_LAYOUT_OPTIONS = ("header", "delimiter", "encoding", "sheet", "part")
# The options that have a form field of the same name.
_SCALAR_OPTIONS = (
    *_LAYOUT_OPTIONS,
    "decimal",
    "cutoff",
    "several_labels",
    "on_error",
    "label",
    "multi_label",
    "sparse",
)
_SINGLE_COLUMN_ROLES = {
    "label_column": "label",
    "id_column": "id",
    "author_column": "author",
    "weight_column": "weight",
}
_ROLES_BY_OPTION = _SINGLE_COLUMN_ROLES | {
    "text_column": "text",
    "feature_columns": "feature",
    "category_columns": "category",
    "ignore_columns": "ignore",
}
# The form shows both ends of a wide table, because the label column is usually first or last.
_LEADING_COLUMN_COUNT = 50
_TRAILING_COLUMN_COUNT = 10
_MAX_SUGGESTIONS = 12
_MAX_UNMAPPED_LABELS = 50


class ColumnField(NamedTuple):
    """The form field that selects the role of one column."""

    field_name: str
    column_name: str
    selected_role: str  # Empty if the user selected none.
    inferred_role: str  # Empty if reading failed before roles were assigned.


class SuggestedChange(NamedTuple):
    """A change to one form field that may resolve a read error."""

    field_name: str
    value: str | None  # None if the user must supply the value.
    column_name: str | None = None  # Set if the field selects a column's role.


@dataclass(frozen=True)
class UploadForm:
    fields: dict[str, str]
    column_names: list[str]

    @classmethod
    def from_query(cls, file: BinaryIO, query: QueryParams, settings: Settings) -> Self:
        """Parse the non-empty fields of `query`, read the column names, and rewind `file`."""
        fields = {clean_text(name): clean_text(value) for name, value in query.items() if value}
        layout = {name: fields[name] for name in _LAYOUT_OPTIONS if name in fields}
        column_names = read_column_names(file, _OPTIONS_PARSER.validate_data(layout), settings)
        file.seek(0)
        return cls(fields, column_names)

    @property
    def label_map(self) -> dict[str, str]:
        """The user's mapping from file labels to model labels."""
        return parse_label_map(self.fields)

    def list_file_labels(self, mapped_labels: Iterable[str]) -> list[str]:
        """Return the file's own labels in sorted order, given those that `label_map` produced."""
        known_labels = {*self.label_map, *self.label_map.values()}
        unmapped_labels = [label for label in mapped_labels if label not in known_labels]
        return sorted({*self.label_map, *unmapped_labels[:_MAX_UNMAPPED_LABELS]})

    def build_read_options(self) -> ReadOptions:
        options: dict[str, Any] = {
            name: self.fields[name] for name in _SCALAR_OPTIONS if name in self.fields
        }
        for option, role in _SINGLE_COLUMN_ROLES.items():
            columns = self._find_columns(role)
            if len(columns) > 1:
                raise InvalidError("role_reused", f"Only one column can be the {role}.")
            options[option] = columns[0] if columns else None
        options["text_column"] = ",".join(self._find_columns("text")) or None
        options["add_features"] = self._find_columns("feature", "category")
        options["category_columns"] = self._find_columns("category")
        options["ignore_columns"] = self._find_columns("ignore")
        options["label_map"] = [f"{source}:{target}" for source, target in self.label_map.items()]
        return _OPTIONS_PARSER.validate_data(options)

    def list_column_fields(self, read_as: dict[str, Any] | None) -> list[ColumnField]:
        """Return fields for the leading and trailing columns, and any with a selected role.

        `read_as` holds the options that the reader used, or is None if reading failed.
        """
        inferred_roles = _map_column_roles(read_as, self.column_names) if read_as else {}
        trailing_start = len(self.column_names) - _TRAILING_COLUMN_COUNT
        column_fields = []
        for index, name in enumerate(self.column_names):
            field_name = f"role:{index}"
            selected_role = self.fields.get(field_name, "")
            if index < _LEADING_COLUMN_COUNT or index >= trailing_start or selected_role:
                inferred_role = inferred_roles.get(name, "")
                column_fields.append(ColumnField(field_name, name, selected_role, inferred_role))
        return column_fields

    def suggest_changes(self, error: BayesgateError) -> list[SuggestedChange]:
        """Convert the option remedies of `error` to changes to form fields."""
        field_names = {
            column.column_name: column.field_name for column in self.list_column_fields(None)
        }
        suggestions = []
        for option, values in error.option_remedies:
            if option in _SCALAR_OPTIONS:
                suggestions += [SuggestedChange(option, value) for value in values or [None]]
            elif option in _ROLES_BY_OPTION:
                suggestions += [
                    SuggestedChange(field_names[column_name], _ROLES_BY_OPTION[option], column_name)
                    for column_name in values
                    if column_name in field_names
                ]
        return suggestions[:_MAX_SUGGESTIONS]

    def _find_columns(self, *roles: str) -> list[str]:
        """Return the columns with one of `roles`: by name, or by index if the name is repeated."""
        return [
            name if self.column_names.count(name) == 1 else str(index)
            for index, name in enumerate(self.column_names)
            if self.fields.get(f"role:{index}") in roles
        ]


def parse_label_map(fields: Mapping[str, str]) -> dict[str, str]:
    """Return the selections in the menus of `render_label_map`, by file label."""
    return {
        name.removeprefix("label:"): clean_text(model_label)
        for name, model_label in fields.items()
        if name.startswith("label:") and model_label
    }


def _map_column_roles(read_as: dict[str, Any], column_names: list[str]) -> dict[str, str]:
    """Return the role that the reader assigned to each column, by column name."""
    text_columns = read_as.get("joined_columns", [read_as["text_column"]])
    roles = dict.fromkeys(column_names, "ignore")
    roles |= dict.fromkeys(read_as["feature_columns"], "feature")
    roles |= dict.fromkeys(text_columns, "text")
    for option, role in _SINGLE_COLUMN_ROLES.items():
        if column_name := read_as.get(option):
            roles[column_name] = role
    return roles
