"""A format-independent table of named columns and streamed rows."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.text import clean_text, format_quoted_list, quote_value
from bayesgate.errors import InvalidError, SetOptionRemedy
from bayesgate.files.options import ReadOptions
from bayesgate.files.rows import (
    Cells,
    NumberedRows,
    RowError,
    build_no_samples_error,
    check_column_count,
    filter_valid_rows,
    peek_head,
)
from bayesgate.files.tabular.column_aliases import normalize_name
from bayesgate.files.tabular.header import find_table_start
from bayesgate.files.tabular.profiles import ColumnProfile, profile_column
from bayesgate.settings import Settings

MAX_NON_FEATURE_COLUMNS = 10  # Label, text and id columns allowed in addition to `max_columns`.
_MAX_SPARSE_COLUMNS = 100_000  # Each column of a table has a profile and a parser in memory.


@dataclass(frozen=True)
class Table:
    column_names: list[str]  # "" for an unnamed column.
    has_header: bool
    head: list[Cells]  # The leading data rows, which `rows` also yields.
    rows: NumberedRows
    header: Cells = field(default_factory=list)  # The unmodified header row.
    delimiter: str | None = None
    title_row_count: int = 0
    is_sparse: bool = False  # True for JSON objects, which omit the keys of missing values.
    list_column_indices: frozenset[int] = frozenset()  # Columns whose values were in JSON lists.

    @cached_property
    def profiles(self) -> list[ColumnProfile]:
        """The profile of each column, computed from the rows of `head` that are not too wide."""
        width = len(self.column_names)
        rows = [row for row in self.head if get_trimmed_width(row) <= width] or self.head
        return [profile_column(rows, index) for index in range(width)]

    @cached_property
    def display_names(self) -> list[str]:
        return [self.get_display_name(index) for index in range(len(self.column_names))]

    def get_display_name(self, index: int) -> str:
        """Return the column's name for receipts and messages, or its index if it is unnamed."""
        return self.column_names[index] or str(index)

    def describe_columns(self) -> str:
        """Return a description of the columns for error messages."""
        if self.has_header:
            return f"The columns are {format_quoted_list(self.display_names)}."
        return (
            f"The file has no header. The first row of columns 0 to {len(self.column_names) - 1} "
            f"is {format_quoted_list(self.head[0])}."
        )

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`, which may also be an index in decimal form."""
        for to_key in (str.strip, to_match_key, normalize_name):  # From strictest to loosest.
            key = to_key(name)
            for index, column_name in enumerate(self.column_names):
                if column_name and to_key(column_name) == key:
                    return index
        indices_by_text = {str(index): index for index in range(len(self.column_names))}
        return indices_by_text.get(name.strip())

    def require_column(self, name: str) -> int:
        """Return the index of the column `name`, or raise `InvalidError`."""
        index = self.find_column(name)
        if index is None:
            detail = f"The file has no column {quote_value(name)}. {self.describe_columns()}"
            raise InvalidError("unknown_column", detail)
        return index

    def require_columns(self, entries: list[str]) -> list[int]:
        """Return the distinct indices for `entries`, each a name or a comma-separated list."""
        indices: list[int] = []
        for entry in entries:
            names = [entry] if self.find_column(entry) is not None else entry.split(",")
            indices.extend(self.require_column(name) for name in names if name.strip())
        return list(dict.fromkeys(indices))


def get_max_columns(options: ReadOptions, settings: Settings) -> int:
    """Return the limit on a table's feature columns, which is higher if zeros are not stored."""
    return max(settings.max_columns, _MAX_SPARSE_COLUMNS if options.sparse else 0)


def is_wide_sparse_table(head: list[Cells], settings: Settings) -> bool:
    """Return whether the rows `head` exceed `max_columns`, and most of their cells are zero."""
    cell_count = sum(map(len, head[1:]))
    is_wide = bool(head) and len(head[0]) > settings.max_columns + 1
    return is_wide and 2 * sum(row.count("0") + row.count("0.0") for row in head[1:]) > cell_count


def get_trimmed_width(cells: Cells) -> int:
    """Return the number of `cells`, excluding trailing blank ones."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def build_table_from_rows(
    rows: NumberedRows,
    options: ReadOptions,
    settings: Settings,
    delimiter: str | None,
    *,
    labelled: bool,
) -> Table:
    """Detect the title rows, header and width of `rows`, and return the data rows as a table."""
    numbered_head, rows = peek_head(rows)
    head = filter_valid_rows(numbered_head)
    errors = [row for _, row in numbered_head if isinstance(row, RowError)]
    if len(head) < 2 and errors:
        raise InvalidError(errors[0].code, errors[0].detail)
    if not head:
        raise build_no_samples_error()
    max_columns = get_max_columns(options, settings)
    check_column_count(get_trimmed_width(head[0]) - MAX_NON_FEATURE_COLUMNS, max_columns)
    if labelled and max(map(len, head)) < 2:
        raise InvalidError(
            "one_column",
            "The file has one column, but a sample requires an input and a label. "
            "`label` gives every row the same label. Its delimiter may also be undetected.",
            SetOptionRemedy("label"),
            SetOptionRemedy("delimiter"),
        )
    start_index, has_header = find_table_start(head, options, labelled=labelled)
    header = head[start_index] if has_header else []
    body = head[start_index + has_header :]
    if not body:
        raise build_no_samples_error()
    column_names = _parse_header(header, body) if has_header else [""] * _infer_width(body)
    if not labelled and min(map(get_trimmed_width, [header] if has_header else body)) == 1:
        # The file has only text, so further cells come from unquoted delimiters in that text.
        column_names = column_names[:1]
    check_column_count(len(column_names) - MAX_NON_FEATURE_COLUMNS, max_columns)
    # Malformed leading rows are skipped with a header or title. Otherwise they count as samples.
    skipped_row_count = 0
    if has_header or start_index:
        valid_row_indices = [
            index for index, (_, row) in enumerate(numbered_head) if isinstance(row, list)
        ]
        skipped_row_count = valid_row_indices[start_index] + has_header
    return Table(
        column_names=column_names,
        has_header=has_header,
        head=body,
        rows=islice(rows, skipped_row_count, None),
        header=header,
        delimiter=delimiter,
        title_row_count=start_index,
    )


def _parse_header(header: Cells, body: list[Cells]) -> list[str]:
    """Return the column names, with "" for each unnamed column."""
    if _has_implicit_index_column(header, body):
        header = ["", *header]
    width = max(2, get_trimmed_width(header))
    # An unnamed trailing column is kept if every row fills it. Otherwise it is text overflow.
    while width < len(header) and len(body) >= 10:
        profile = profile_column(body, width)
        is_filled = profile.filled_count == len(body)
        if not (is_filled and (profile.has_repeated_values or profile.is_numeric)):
            break
        width += 1
    return [clean_text(name).strip() for name in [*header, ""][:width]]


def _has_implicit_index_column(header: Cells, body: list[Cells]) -> bool:
    """Return whether `body` starts with a column of row names that `header` omits, as R writes."""
    return (
        all(get_trimmed_width(row) == len(header) + 1 and row[0].isdigit() for row in body)
        and len({row[0] for row in body}) == len(body) > 2
    )


def _infer_width(body: list[Cells]) -> int:
    """Return the column count of a table without a header.

    This is the typical row width, or the smallest common width if text has unquoted delimiters.
    """
    width_counts = Counter(map(get_trimmed_width, body))
    common_widths = [
        width for width, count in width_counts.items() if width > 1 and 10 * count >= len(body)
    ]
    min_width = min(common_widths, default=0)
    narrow_rows = [row for row in body if get_trimmed_width(row) == min_width]
    if narrow_rows and any(
        ColumnProfile(row[index] for row in narrow_rows).is_prose for index in (0, min_width - 1)
    ):
        is_rectangular = len({len(row) for row in body}) == 1
        if not (is_rectangular and 2 * len(narrow_rows) < len(body)):
            return min_width
    [(modal_length, _)] = Counter(map(len, body)).most_common(1)
    return max(2, min(modal_length, max(width_counts)), *common_widths)
