"""Converts a table's rows to samples."""

from functools import partial
from itertools import batched, groupby
from typing import Any

from bayesgate.domain.inputs import FeatureValue, Input, InputSchema, Sample, to_match_key
from bayesgate.domain.label_sets import EMPTY_SET_LABEL
from bayesgate.domain.post_validation import check_post_length
from bayesgate.domain.text import format_quoted_list
from bayesgate.errors import TooLargeError
from bayesgate.files.options import ReadOptions
from bayesgate.files.rows import (
    Cells,
    NotASampleError,
    NumberedRows,
    RowError,
    build_no_content_error,
    build_no_label_error,
    build_row_width_error,
    check_column_count,
    filter_valid_rows,
    parse_sample_weight,
    to_row_error,
)
from bayesgate.files.tabular.cells import (
    ParseCache,
    build_feature_parser,
    collect_separator_votes,
    infer_decimal_separator,
    parse_category,
    parse_text,
)
from bayesgate.files.tabular.column_aliases import find_annotation_columns, has_row_per_annotation
from bayesgate.files.tabular.feature_columns import map_feature_columns
from bayesgate.files.tabular.indicator_columns import IndicatorParser, find_indicator_columns
from bayesgate.files.tabular.labels import (
    LabelResolver,
    join_cell_values,
    split_label_cell,
    split_multi_label_cell,
)
from bayesgate.files.tabular.profiles import MISSING_MARKERS
from bayesgate.files.tabular.role_inference import infer_roles
from bayesgate.files.tabular.table import Table, get_max_columns, get_trimmed_width
from bayesgate.settings import Settings

_MAX_CACHED_CELLS = 200_000
_MAX_ANNOTATIONS_PER_TASK = 100
_TOTALS_ROW_NAMES = frozenset({"total", "totals", "grand total", "合计", "合計", "总计", "總計"})


class TableConverter:
    """Infers a table's column roles, and converts each of its `rows` to a sample."""

    def __init__(
        self,
        table: Table,
        options: ReadOptions,
        settings: Settings,
        model_schema: InputSchema | None,
        *,
        labelled: bool,
    ) -> None:
        has_label_column = labelled and options.label is None
        self._indicator_indices = (
            find_indicator_columns(table, options, model_schema) if has_label_column else []
        )
        self._indicator_parser = None
        if self._indicator_indices:
            names = [table.get_display_name(index) for index in self._indicator_indices]
            profiles = (table.profiles[index] for index in self._indicator_indices)
            head_cells = (cell for profile in profiles for cell in profile.value_counts)
            self._indicator_parser = IndicatorParser(names, head_cells, options)
            options = options.model_copy(
                update={"ignore_columns": [*options.ignore_columns, *names]}
            )
            has_label_column = False
        roles = infer_roles(table, options, model_schema, labelled=has_label_column)
        self._roles = roles
        self._has_label_column = has_label_column
        self._feature_mapping = map_feature_columns(table, roles, model_schema)
        check_column_count(len(self._feature_mapping), get_max_columns(options, settings))
        is_sparse = bool(options.sparse and (model_schema or self._feature_mapping))
        columns = () if is_sparse else tuple(self._feature_mapping)
        self.schema = InputSchema(bool(roles.text_indices), columns, is_sparse)
        self._table = table
        self._column_names = table.display_names
        self._is_labelled = labelled
        self._file_label = options.label
        self._is_multi_label = options.is_multi_label
        self._label_index = min(self._indicator_indices, default=roles.label_index or 0)
        self._text_index = roles.text_indices[-1] if roles.text_indices else None
        self._max_post_chars = settings.max_post_chars
        label_profile = table.profiles[self._label_index]
        self._head_label_keys = set(map(to_match_key, label_profile.value_counts))
        self._label_resolver = LabelResolver(options, self._column_names[self._label_index])
        self._label_cache = ParseCache(self._parse_label, _MAX_CACHED_CELLS)
        self._feature_caches = _build_feature_caches(
            table, list(self._feature_mapping.values()), options, settings
        )
        self._weight_cache = None
        if roles.weight_index is not None:
            [self._weight_cache] = _build_feature_caches(
                table, [roles.weight_index], options, settings
            )
        self._is_blank_an_empty_set = self._is_multi_label and not (
            find_annotation_columns(table.column_names)
            or self._head_label_keys & {"[]", EMPTY_SET_LABEL}
        )
        self._blank_label_count = 0
        self._rejoined_row_count = 0
        has_numeric_columns = (
            not self.schema.posts or options.cutoff is not None or self._indicator_indices
        )
        self.rows = _mark_totals_row(table) if has_numeric_columns else table.rows
        if has_label_column and has_row_per_annotation(table.column_names):
            task_id_index = table.find_column("id")
            if task_id_index is not None:
                self.rows = _merge_annotation_rows(
                    self.rows, len(table.column_names), task_id_index, self._label_index
                )

    def convert_row(self, cells: Cells) -> Sample:
        """Return `cells` as a sample, or raise `RowError`."""
        if cells == self._table.header:
            raise NotASampleError("repeated_header", "This row repeats the header.")
        if len(cells) != len(self._column_names):
            cells = self._repair_row_width(cells)
        label = self._require_label(cells) if self._is_labelled else ""
        item: Input = {}
        has_content = False
        roles = self._roles
        if self._text_index is not None:
            text_column = self._column_names[self._text_index]
            text = cells[self._text_index]
            if len(roles.text_indices) > 1:
                text = "\n".join(
                    [cells[index] for index in roles.text_indices if cells[index].strip()]
                )
            text = parse_text(text, text_column)
            if len(text) > self._max_post_chars:  # Avoids a function call for each valid row.
                try:
                    check_post_length(len(text), self._max_post_chars)
                except TooLargeError as error:
                    raise to_row_error(error, text_column) from None
            item["text"] = text
            has_content = bool(text) and not text.isspace()
        if self.schema.has_features:
            values = [cache[cells[index]] for index, cache in self._feature_caches]
            item["features"] = self._drop_zeros(values) if self.schema.sparse else values
            has_content = has_content or values.count(None) < len(values)
        if not has_content and self._is_labelled:
            raise build_no_content_error()
        if roles.id_index is None and roles.author_index is None and roles.weight_index is None:
            return Sample(item, label)
        sample_id = self._parse_identifier(cells, roles.id_index)
        author = self._parse_identifier(cells, roles.author_index)
        return Sample(item, label, sample_id, False, author, self._parse_weight(cells))

    def describe_columns(self) -> dict[str, Any]:
        """Return the role of each column, for the `read_as` field of a receipt."""
        roles = self._roles
        names = self._column_names
        text_names = [names[index] for index in roles.text_indices]
        feature_indices = [index for index in self._feature_mapping.values() if index is not None]
        indices_by_role = {
            "label_column": roles.label_index if self._has_label_column else None,
            "id_column": roles.id_index,
            "author_column": roles.author_index,
        }
        if roles.weight_index is not None:
            indices_by_role["weight_column"] = roles.weight_index
        used_indices = {*roles.text_indices, *indices_by_role.values(), *feature_indices}
        used_indices.update(self._indicator_indices)
        description: dict[str, Any] = {
            "header": self._table.has_header,
            "text_column": ",".join(text_names) or None,
        }
        if len(text_names) > 1:
            description["joined_columns"] = text_names
        for role, index in indices_by_role.items():
            description[role] = None if index is None else names[index]
        description["feature_columns"] = [names[index] for index in feature_indices]
        description["ignored_columns"] = [
            name for index, name in enumerate(names) if index not in used_indices
        ]
        if self._indicator_parser:
            description["label_columns"] = self._indicator_parser.names
        if self.schema.sparse:
            description |= {"feature_columns": [], "sparse": True}
        return description

    def get_warnings(self) -> list[str]:
        warnings = []
        if self._table.title_row_count:
            warnings.append(f"Title rows skipped above the table: {self._table.title_row_count}.")
        if self._rejoined_row_count:
            warnings.append(
                "Rows whose text was split by an unquoted delimiter and rejoined: "
                f"{self._rejoined_row_count}."
            )
        if self._blank_label_count:
            warnings.append(
                "Rows with an empty label cell, read as samples to which no label applies: "
                f"{self._blank_label_count:,}."
            )
        missing_names = [name for name, index in self._feature_mapping.items() if index is None]
        if missing_names and not self._table.is_sparse:
            warnings.append(
                f"The file lacks the features {format_quoted_list(missing_names)}, "
                "so their values are treated as missing."
            )
        return warnings

    def _require_label(self, cells: Cells) -> str:
        if self._indicator_parser:
            indicator_cells = [cells[index] for index in self._indicator_indices]
            return self._indicator_parser.parse_label(indicator_cells)
        if label := self._file_label or self._label_cache[cells[self._label_index]]:
            return label
        if not self._is_blank_an_empty_set:
            raise build_no_label_error()
        self._blank_label_count += 1
        return EMPTY_SET_LABEL

    def _parse_label(self, cell: str) -> str:
        if cell.strip() in MISSING_MARKERS:
            return ""
        column = self._column_names[self._label_index]
        if self._is_multi_label:
            labels = split_multi_label_cell(cell, column)
        else:
            labels = split_label_cell(cell, column, self._head_label_keys)
        return self._label_resolver.resolve_label(labels)

    def _drop_zeros(self, values: list[FeatureValue]) -> dict[str, FeatureValue]:
        named_values = zip(self._feature_mapping, values, strict=True)
        return {name: value for name, value in named_values if value}

    def _parse_weight(self, cells: Cells) -> float | None:
        if self._weight_cache is None:
            return None
        index, cache = self._weight_cache
        return parse_sample_weight(cache[cells[index]], self._column_names[index])

    def _parse_identifier(self, cells: Cells, index: int | None) -> str | None:
        """Return the id or author in column `index`, or None if it is missing."""
        if index is None:
            return None
        identifier = parse_text(cells[index], self._column_names[index]).strip()
        return None if identifier in MISSING_MARKERS else identifier

    def _repair_row_width(self, cells: Cells) -> Cells:
        """Pad a short row, or rejoin text that unquoted delimiters split.

        Raise `RowError` if the row cannot be repaired unambiguously.
        """
        width = len(self._column_names)
        delimiter = self._table.delimiter
        text_index = self._text_index
        if len(cells) < width:
            # A workbook omits trailing empty cells, but in a delimited file the row is truncated.
            if delimiter and self._feature_caches and len(cells) > 1:
                raise build_row_width_error(len(cells), width)
            return cells + [""] * (width - len(cells))
        extra_count = get_trimmed_width(cells) - width
        if (
            text_index == width - 1
            and extra_count > 0
            and (delimiter or all(cells[width : width + extra_count]))
        ):
            return self._rejoin_text(cells, text_index, extra_count)
        if delimiter and text_index is not None and text_index < self._label_index:
            # The offset of a known label gives the number of extra text cells.
            for offset in range(max(extra_count, 0), len(cells) - width + 1):
                cell = cells[self._label_index + offset]
                if self._label_cache.get(cell) or to_match_key(cell) in self._head_label_keys:
                    return self._rejoin_text(cells, text_index, offset) if offset else cells
            if extra_count > 0 and self._is_text_continuation(cells, text_index, extra_count):
                return self._rejoin_text(cells, text_index, extra_count)
        if extra_count > 0 and delimiter:
            raise build_row_width_error(len(cells), width)
        return cells

    def _is_text_continuation(self, cells: Cells, text_index: int, extra_count: int) -> bool:
        """Return whether the extra cells start with a space, and the shifted label does not."""
        extra_cells = cells[text_index + 1 : text_index + extra_count + 1]
        label_cell = cells[self._label_index + extra_count]
        return all(cell.startswith(" ") for cell in extra_cells) and not label_cell.startswith(" ")

    def _rejoin_text(self, cells: Cells, text_index: int, extra_count: int) -> Cells:
        """Return `cells` with the `extra_count` cells after `text_index` joined to the text."""
        self._rejoined_row_count += 1
        end_index = text_index + extra_count + 1
        text = (self._table.delimiter or ",").join(cells[text_index:end_index])
        return [*cells[:text_index], text, *cells[end_index:]]


def _merge_annotation_rows(
    rows: NumberedRows, width: int, task_id_index: int, label_index: int
) -> NumberedRows:
    """Merge consecutive rows with equal task ids into one row that has all their labels."""

    def get_task_key(numbered_row: tuple[int, Cells | RowError]) -> str | int:
        row_number, row = numbered_row
        if isinstance(row, list) and len(row) == width:
            return row[task_id_index] or row_number
        return row_number

    for _, task_rows in groupby(rows, get_task_key):
        for batch in batched(task_rows, _MAX_ANNOTATIONS_PER_TASK, strict=False):
            row_number, row = batch[0]
            if isinstance(row, list) and len(batch) > 1:
                label_cells = (cells[label_index] for cells in filter_valid_rows(batch))
                label_cell = join_cell_values(list(filter(None, label_cells)))
                row = [*row[:label_index], label_cell, *row[label_index + 1 :]]
            yield row_number, row


def _mark_totals_row(table: Table) -> NumberedRows:
    """Yield the rows, replacing a final row that starts with "Total" with `NotASampleError`."""
    previous_row = next(table.rows, None)
    if previous_row is None:
        return
    for numbered_row in table.rows:
        yield previous_row
        previous_row = numbered_row
    row_number, row = previous_row
    first_cell = row[0].strip() if isinstance(row, list) else ""
    if first_cell.lower() in _TOTALS_ROW_NAMES and table.profiles[0].value_counts[first_cell] <= 1:
        row = NotASampleError("totals_row", "This row contains column totals.")
    yield row_number, row


def _build_feature_caches(
    table: Table, column_indices: list[int | None], options: ReadOptions, settings: Settings
) -> list[tuple[int, ParseCache[FeatureValue]]]:
    """Return a (column index, caching parser) pair for each feature.

    A feature whose index is None is absent from the file, and its parser always returns None.
    """
    category_indices = set(table.require_columns(options.category_columns))
    # Native numbers in a workbook or JSON are no evidence of how its string cells are formatted.
    table_separators = {
        separator
        for index in column_indices
        if index is not None and table.delimiter
        for separator in collect_separator_votes(table.profiles[index])
    }

    def build_cache(index: int | None) -> tuple[int, ParseCache[FeatureValue]]:
        if index is None:
            return 0, ParseCache(lambda _cell: None, 0)
        capacity = _MAX_CACHED_CELLS // len(column_indices)
        profile = table.profiles[index]
        name = table.get_display_name(index)
        category_parser = partial(parse_category, name, settings.max_post_chars)
        if index in category_indices:
            return index, ParseCache(category_parser, capacity)
        separator = options.decimal or infer_decimal_separator(
            profile, name, table_separators, table.delimiter
        )
        parser = build_feature_parser(profile, name, separator, category_parser)
        return index, ParseCache(parser, capacity)

    return list(map(build_cache, column_indices))
