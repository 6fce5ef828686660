"""Detects the dialect of CSV, TSV and other delimited files, and parses their rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple

from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError
from bayesgate.files.exports import detect_export_schema
from bayesgate.files.formats.text_file import TextFile
from bayesgate.files.rows import MAX_HEAD_ROWS, Cells, NumberedRows, RowError, filter_valid_rows
from bayesgate.files.tabular.column_aliases import is_standard_name
from bayesgate.files.tabular.numbers import parse_any_number

_FULLWIDTH_COMMA = "，"
# In priority order. Commas come last because they also occur in text and in decimal numbers.
_CANDIDATE_DELIMITERS = "\t;|," + _FULLWIDTH_COMMA
_DELIMITER_ALIASES = {
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
}
_EXCEL_SEP_DIRECTIVE = re.compile(r'"?sep=([,;|:\t])"?[\r\n]', re.IGNORECASE)
_R_TABLE_HEADER = re.compile(r'"[^"]+"( "[^"]+")+[\r\n]')  # As written by R's `write.table`.
_SNIFF_CHARS = 2**19
# The score of a delimiter that yields standard column names. Row widths alone score at most 1.
_STANDARD_HEADER_SCORE = 2.0


@dataclass(frozen=True, slots=True)
class Dialect:
    delimiter: str
    quoting: Literal["doubled", "backslash", "none"] = "doubled"
    skip_initial_space: bool = False
    quote_char: str = '"'


class _DialectCost(NamedTuple):
    """A sort key in which lower is better. Ties favor the dialect that merges fewer lines."""

    irregular_row_count: int
    negated_regular_row_count: int


def detect_dialect(text_file: TextFile, delimiter: str | None) -> Dialect:
    """Infer the dialect of `text_file`, using `delimiter` if it is given."""
    prefix = text_file.read_prefix(_SNIFF_CHARS)
    lines = list(islice(io.StringIO(prefix, newline=""), MAX_HEAD_ROWS))
    if delimiter is not None:
        delimiter = _resolve_delimiter(delimiter)
    elif directive := _EXCEL_SEP_DIRECTIVE.match(prefix):
        delimiter = directive[1]
    elif _R_TABLE_HEADER.match(prefix):
        delimiter = " "
    elif _has_export_header(lines, Dialect(",")):
        delimiter = ","  # Feature names and text in an export can contain other delimiters.
    else:
        delimiter = _infer_delimiter(lines)
    skip_initial_space = delimiter == " " or _has_space_after_delimiter(lines, delimiter)
    dialect = Dialect(delimiter, skip_initial_space=skip_initial_space)
    if _is_single_quoted(lines, delimiter) and not _has_export_header(lines, dialect):
        dialect = replace(dialect, quote_char="'")
    if "\\" + dialect.quote_char in prefix:
        backslash_dialect = replace(dialect, quoting="backslash")
        if 2 * _count_row_errors(lines, backslash_dialect) < _count_row_errors(lines, dialect):
            dialect = backslash_dialect
    if delimiter in "\t|" and dialect.quote_char == '"' and not _is_quoted(text_file, dialect):
        return replace(dialect, quoting="none")
    return dialect


def read_rows(text_file: TextFile, dialect: Dialect) -> NumberedRows:
    """Return the non-blank rows. Undecodable bytes become surrogate escapes."""
    return _parse_lines(text_file.iter_lines("surrogateescape"), dialect)


def _parse_lines(lines: Iterable[str], dialect: Dialect) -> NumberedRows:
    """Yield the non-blank rows, with the row numbers that a spreadsheet would show."""
    if dialect.delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(
        lines,
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_NONE if dialect.quoting == "none" else csv.QUOTE_MINIMAL,
        quotechar=dialect.quote_char,
        escapechar="\\" if dialect.quoting == "backslash" else None,
        skipinitialspace=dialect.skip_initial_space,
        strict=True,  # Otherwise an unmatched quote silently merges the following rows.
    )
    row_number = 0
    while True:
        try:
            for cells in reader:
                row_number += 1
                if cells and (cells[0].strip() or "".join(cells).strip()):
                    yield row_number, cells
            return
        except csv.Error:
            row_number += 1
            detail = (
                f"A quoted cell is unterminated or malformed at line {reader.line_num}. "
                'Quote the whole cell, and escape each quote inside it as "".'
            )
            yield row_number, RowError("bad_quotes", detail)


def _resolve_delimiter(name: str) -> str:
    """Return the character for the `delimiter` option value `name`, or raise `InvalidError`."""
    delimiter = _DELIMITER_ALIASES.get(name.lower(), name)
    if len(delimiter) != 1 or delimiter in '"\\\r\n\0':
        detail = f"Invalid delimiter {quote_value(name)}. Expected one character, tab or space."
        raise InvalidError("bad_delimiter", detail)
    return delimiter


def _infer_delimiter(lines: list[str]) -> str:
    """Return the highest-priority delimiter that scores within 10% of the best score."""
    scores = {
        delimiter: max(
            _score_rows(filter_valid_rows(_parse_lines(lines, dialect)))
            for dialect in _iter_candidate_dialects(delimiter)
        )
        for delimiter in _CANDIDATE_DELIMITERS
    }
    # The fullwidth comma is common in Chinese text, so it qualifies only with a standard header.
    if scores[_FULLWIDTH_COMMA] < _STANDARD_HEADER_SCORE:
        del scores[_FULLWIDTH_COMMA]
    best_score = max(scores.values())
    if best_score < 0.5:
        cells = [cell for line in lines[:50] for cell in line.split()[:50]]
        numeric_count = sum(parse_any_number(cell) is not None for cell in cells)
        if 2 * numeric_count > len(cells):
            return " "
    if not best_score:
        return ","
    return next(delimiter for delimiter, score in scores.items() if score >= 0.9 * best_score)


def _iter_candidate_dialects(delimiter: str) -> Iterator[Dialect]:
    yield Dialect(delimiter, skip_initial_space=True)
    if delimiter in "\t|":
        yield Dialect(delimiter, quoting="none")


def _score_rows(rows: list[Cells]) -> float:
    """Return the consistency of row widths in [0, 1], or `_STANDARD_HEADER_SCORE`."""
    width_counts = Counter(len(row) for row in rows if len(row) > 1)
    if not width_counts:
        return 0
    if any(sum(map(is_standard_name, row[:50])) >= 2 for row in rows[:10]):
        return _STANDARD_HEADER_SCORE
    if 2 * width_counts.total() < len(rows):
        return 0
    # Unquoted delimiters in text vary the row width, so any row that splits counts for half.
    consistency = (max(width_counts.values()) + width_counts.total()) / (2 * len(rows))
    # A character in every row except the header, such as ";" in user agents, is cell content.
    return consistency if all(len(row) > 1 for row in rows[:10]) else 0.85 * consistency


def _count_row_errors(lines: list[str], dialect: Dialect) -> int:
    return sum(isinstance(row, RowError) for _, row in _parse_lines(lines, dialect))


def _has_space_after_delimiter(lines: list[str], delimiter: str) -> bool:
    valid_rows = filter_valid_rows(_parse_lines(lines, Dialect(delimiter)))
    rows = [row for row in valid_rows if len(row) > 1]
    # Commas inside text are also followed by spaces, so the last cell must confirm the padding.
    padded_count = sum(
        row[1].startswith(" ") and (row[-1][:1] in ("", " ") or '"' in row[-1]) for row in rows
    )
    return padded_count > 0.9 * len(rows)


def _is_single_quoted(lines: list[str], delimiter: str) -> bool:
    """Return whether most `lines` have a single-quoted cell, as Weka and SQL tools write them.

    A majority is required because an unquoted post can start with an apostrophe.
    """
    escaped_delimiter = re.escape(delimiter)
    opening_quote = re.compile(rf"(?:^|{escaped_delimiter}) ?(['\"])")
    closing_quote = re.compile(rf"'(?:{escaped_delimiter}|\r|$)")
    quote_chars = [
        match[1]
        for line in lines
        if (match := opening_quote.search(line)) and closing_quote.search(line)
    ]
    return 2 * quote_chars.count("'") > len(lines) > 2


def _has_export_header(lines: list[str], dialect: Dialect) -> bool:
    """Return whether `lines` are a bayesgate export, in which apostrophes are escapes."""
    _, header = next(_parse_lines(lines, dialect), (0, None))
    return isinstance(header, list) and detect_export_schema(header) is not None


def _is_quoted(text_file: TextFile, dialect: Dialect) -> bool:
    """Return whether double quotes enclose cells in `text_file`, rather than being literal.

    Quotes are literal in most tab-separated files, but not in those saved by spreadsheets. The
    first quote can be on any line, so the whole file is parsed both ways.
    """
    quoted_cell_start = dialect.delimiter + '"'
    lines = text_file.iter_lines("replace")
    if not any(line[0] == '"' or quoted_cell_start in line for line in lines):
        return False
    quoted_cost = _compute_dialect_cost(text_file, dialect)
    unquoted_cost = _compute_dialect_cost(text_file, replace(dialect, quoting="none"))
    return quoted_cost <= unquoted_cost


def _compute_dialect_cost(text_file: TextFile, dialect: Dialect) -> _DialectCost:
    """Parse the whole file, and count the rows with and without the most common width."""
    rows = read_rows(text_file, dialect)
    width_counts = Counter(len(row) if isinstance(row, list) else 0 for _, row in rows)
    regular_count = max((count for width, count in width_counts.items() if width > 1), default=0)
    return _DialectCost(width_counts.total() - regular_count, -regular_count)
