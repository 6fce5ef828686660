"""Parses text files that have one post per line and no columns."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice, pairwise

from bayesgate.domain.text import format_quoted_list
from bayesgate.errors import InvalidError, SetOptionRemedy
from bayesgate.files.formats.delimited import Dialect, read_rows
from bayesgate.files.formats.text_file import TextFile
from bayesgate.files.options import ReadOptions
from bayesgate.files.rows import Cells, NumberedRows, filter_valid_rows, peek_head
from bayesgate.files.tabular.column_aliases import is_standard_name, is_text_identifier
from bayesgate.files.tabular.profiles import ColumnProfile, count_words
from bayesgate.files.tabular.table import Table

_SNIFF_LINES = 200
_MAX_HEADER_INDEX = 30
_MAX_CELLS = 1_000  # A wider row is from a table.
_MAX_LEADING_LABELS = 20
_THOUSANDS_GROUP = re.compile(r"\d{3}(?:\.\d+)?\W?(?: |$)")


def is_plain_text(text_file: TextFile, dialect: Dialect, options: ReadOptions) -> bool:
    """Return whether the file is prose, in which the delimiter of `dialect` is punctuation."""
    has_column_options = options.label_columns or options.get_text_and_label_columns()
    if options.delimiter or options.header or has_column_options:
        return False
    if dialect.delimiter != " ":
        dialect = replace(dialect, skip_initial_space=False)  # That space marks punctuation.
    rows = filter_valid_rows(islice(read_rows(text_file, dialect), _SNIFF_LINES))
    if not rows or len(rows[0]) > _MAX_CELLS or _has_header(rows):
        return False
    if ColumnProfile(" ".join(row) for row in rows).mean_word_count < 2:
        return False
    edge_counts = Counter(cell for row in rows if len(row) > 1 for cell in {row[0], row[-1]})
    width_counts = Counter(
        len(row) for row in rows if _has_columns(row, dialect.delimiter, edge_counts)
    )
    if options.label is None:
        return 2 * width_counts.total() < len(rows)
    # Without a label column, only a constant width distinguishes columns from punctuation.
    return max(width_counts.values(), default=0) < 0.8 * len(rows)


def read_plain_text_table(text_file: TextFile, dialect: Dialect) -> Table:
    """Return the file as a table with the column `text`."""
    head, rows = peek_head(read_rows(text_file, dialect))
    is_one_column = all(isinstance(row, list) and len(row) == 1 for _, row in head)
    # A CSV writer quotes a post that contains a delimiter, a quote or a line break.
    quoted_chars = re.compile(f'["\n{re.escape(dialect.delimiter)}]')
    if not (is_one_column and any(quoted_chars.search(row[0]) for row in filter_valid_rows(head))):
        head, rows = peek_head(_iter_line_rows(text_file))
    valid_head = filter_valid_rows(head)
    return Table(["text"], has_header=True, head=valid_head, rows=rows, delimiter=dialect.delimiter)


def build_unlabelled_text_error(text_file: TextFile) -> InvalidError:
    """Return the error for plain text that is uploaded without the `label` option."""
    lines = filter_valid_rows(islice(_iter_line_rows(text_file), _SNIFF_LINES))
    first_words = ColumnProfile(line.split()[0] for [line] in lines)
    detail = "The file has one post per line and no label column."
    if first_words.has_repeated_values and 1 < len(first_words.value_counts) <= _MAX_LEADING_LABELS:
        detail = (
            f"Each line appears to be a label ({format_quoted_list(first_words.value_counts, 5)}), "
            "a space and a post. Replace that space with a tab, or prefix the label with __label__."
        )
    detail += " `label` gives every post in the file the same label."
    return InvalidError(
        "one_column", detail, SetOptionRemedy("label"), SetOptionRemedy("delimiter")
    )


def _iter_line_rows(text_file: TextFile) -> NumberedRows:
    for line_number, line in enumerate(text_file.iter_lines("surrogateescape"), 1):
        if line.strip():
            yield line_number, [line.rstrip("\r\n")]


def _has_header(rows: list[Cells]) -> bool:
    """Return whether the first row names a column, or a row under a title names two."""
    name_counts = [
        sum(is_standard_name(cell) or is_text_identifier(cell) for cell in map(str.strip, row))
        for row in rows[:_MAX_HEADER_INDEX]
    ]
    return name_counts[0] > 0 or max(name_counts) > 1


def _has_columns(row: Cells, delimiter: str, edge_counts: Counter[str]) -> bool:
    """Return whether a delimiter in `row` separates columns, unlike those in "$4,200, ask me".

    `edge_counts` counts the first and last cells of all rows, among which labels repeat.
    """
    if len(row) == 1:
        return False
    if delimiter in "\t| ":
        return True
    if any(edge_counts[cell] > 1 and count_words(cell) <= 2 for cell in (row[0], row[-1])):
        return True
    return not all(
        right.startswith(" ") or (left[-1:].isdigit() and _THOUSANDS_GROUP.match(right))
        for left, right in pairwise(row)
    )
