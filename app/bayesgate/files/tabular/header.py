"""Detects the first row of a table, and whether that row is a header."""

from collections import Counter
from typing import NamedTuple

from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.text import format_quoted_list
from bayesgate.errors import InvalidError, SetOptionRemedy
from bayesgate.files.options import ReadOptions
from bayesgate.files.rows import Cells
from bayesgate.files.tabular.column_aliases import (
    NameRank,
    is_index_name,
    is_standard_label_name,
    is_standard_name,
    is_standard_text_name,
    is_text_identifier,
    normalize_name,
    rank_label_name,
)
from bayesgate.files.tabular.numbers import parse_any_number
from bayesgate.files.tabular.profiles import (
    MISSING_MARKERS,
    ColumnProfile,
    count_words,
    profile_column,
)

_MAX_TITLE_ROWS = 30
_MAX_SCORED_COLUMNS = 200


class TableStart(NamedTuple):
    row_index: int  # The index of the first row after any title rows.
    has_header: bool


def find_table_start(rows: list[Cells], options: ReadOptions, *, labelled: bool) -> TableStart:
    """Locate the table in `rows`; raise `InvalidError` if its first row is ambiguous."""
    start_index = _count_title_rows(rows)
    if not labelled:
        single_cell_row_count = sum(len(row) == 1 for row in rows)
        if is_standard_name(rows[0][0]) or 4 * single_cell_row_count > len(rows):
            start_index = 0  # In a single-column file, a row with one cell is not a title.
    if options.header is False:
        return TableStart(start_index, has_header=False)
    requested_keys = {
        normalize_name(name) for name in options.get_text_and_label_columns() if not name.isdigit()
    }
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if sum(map(bool, row)) > 1 and _has_role_names(row, rows[index + 1 :], requested_keys):
            return TableStart(index, has_header=True)
    has_header = options.header or _is_header(rows[start_index], rows[start_index + 1 :])
    return TableStart(start_index, has_header)


def _has_role_names(row: Cells, following_rows: list[Cells], requested_keys: set[str]) -> bool:
    """Return whether `row` names the text or label column, which makes it the header."""
    indices_by_key = {
        normalize_name(cell): index for index, cell in enumerate(row) if len(cell) < 200
    }
    has_text_name = any(map(is_standard_text_name, indices_by_key))
    if has_text_name and any(map(is_standard_label_name, indices_by_key)):
        return True
    # A single matching cell could be a post or a label, so the column's values must confirm it.
    for key, index in indices_by_key.items():
        if key in requested_keys or rank_label_name(key) is NameRank.EXACT:
            profile = profile_column(following_rows, index)
            is_column_value = row[index].strip() in profile.value_counts
            if not is_column_value and (key in requested_keys or profile.mean_word_count < 2):
                return True
    return "text" in indices_by_key and all(
        _score_header_cell(cell.strip(), profile_column(following_rows, index)) > 0
        for index, cell in enumerate(row[:_MAX_SCORED_COLUMNS])
    )


def _count_title_rows(rows: list[Cells]) -> int:
    """Return the number of leading titles, comments and group headings.

    These have far fewer non-empty cells than the table's rows.
    """
    filled_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    quantile_index = len(rows) // 4 if len(rows) > 8 else len(rows) // 2
    typical_count = sorted(filled_counts)[quantile_index]
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        is_comment = row[0].startswith("# ") and len(row) != len(rows[-1])
        is_dense = filled_counts[index] > max(1, typical_count / 2)
        is_sparse_sample = filled_counts[index] > 1 and _is_data_row(row, rows[index + 1 :])
        if (is_dense or is_sparse_sample) and not is_comment:
            return index
    return 0


def _is_data_row(row: Cells, following_rows: list[Cells]) -> bool:
    """Return whether `row` is a sample with missing values, not a title such as "Rows,344"."""
    has_repeated_last_cell = any(
        len(other_row) == len(row) and other_row[-1] == row[-1] for other_row in following_rows
    )
    has_numbers = any(parse_any_number(cell.strip()) is not None for cell in row[2:])
    return has_numbers or (has_repeated_last_cell and bool(row[-1]))


def _is_header(first_row: Cells, body: list[Cells]) -> bool:
    cells = [cell.strip() for cell in first_row]
    names = cells if cells[0] else cells[1:]  # pandas leaves its index column unnamed.
    has_pandas_default_names = names == [str(index) for index in range(len(names))]
    if has_pandas_default_names and first_row not in body:
        return len(cells) > 3 or _score_header_row(cells, body) > 0
    score = _score_header_row(cells, body)
    if score == 0:
        raise InvalidError(
            "ambiguous_header",
            f"The first row ({format_quoted_list(cells)}) could be a header or a sample.",
            SetOptionRemedy("header", ("true", "false")),
        )
    return score > 0


def _score_header_row(cells: Cells, body: list[Cells]) -> int:
    return sum(
        _score_header_cell(cell, profile_column(body, index, pad_short_rows=False))
        for index, cell in enumerate(cells[:_MAX_SCORED_COLUMNS])
        if cell not in MISSING_MARKERS
    )


def _score_header_cell(cell: str, profile: ColumnProfile) -> int:
    """Return a positive score if `cell` resembles a name, or a negative one if a column value."""
    key_counts = Counter(map(to_match_key, profile.value_counts.elements()))
    if key_counts[to_match_key(cell)] > (1 if is_standard_name(cell) else 0):
        return -3
    if is_standard_name(cell) or is_index_name(cell) or is_text_identifier(cell):
        return 5
    if profile.is_numeric:
        return 3 if parse_any_number(cell.removesuffix(profile.unit).strip()) is None else -2
    if count_words(cell) >= 3 and (profile.is_prose or not profile.cells):
        return -2
    if " " in cell and profile.is_prose and profile.filled_count < 5:
        return -1
    # If almost no value occurs only once, an unseen value is unlikely to be data.
    singleton_count = sum(count == 1 for count in key_counts.values())
    return 1 if profile.has_repeated_values and 10 * singleton_count < profile.filled_count else 0
