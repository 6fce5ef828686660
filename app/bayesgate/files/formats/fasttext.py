"""Parses the fastText format: one post per line, with labels as `__label__NAME` tokens.

doccano writes each record as a CSV cell, quoted if necessary, and appends `__comment__` notes.
"""

import csv
import re
from collections.abc import Iterator
from itertools import chain

from bayesgate.files.formats.text_file import TextFile
from bayesgate.files.rows import NumberedRows, RowError, filter_valid_rows, peek_head
from bayesgate.files.tabular.labels import join_cell_values
from bayesgate.files.tabular.table import Table

_LABEL_TOKEN = re.compile(r"(?<!\S)__label__([^\s,;|]+)(?!\S)[ \t]*")
_QUOTED_RECORD_START = re.compile(r'"__label__[^\s",;|]+ ')
_COMMENTS = re.compile(r"(?s)(?<!\S)__comment__.*")
_SNIFF_CHARS = 2**16


def is_fasttext(text_file: TextFile) -> bool:
    """Return whether at least 20% of the leading lines have a label token, with no header."""
    lines = [line for line in text_file.read_prefix(_SNIFF_CHARS).split("\n") if line.strip()]
    labelled_lines = [
        line for line in lines if _QUOTED_RECORD_START.match(line) or _LABEL_TOKEN.search(line)
    ]
    if not labelled_lines or 5 * len(labelled_lines) < len(lines):
        return False
    # A delimited file with a header may also have the `__label__` prefix in its label column.
    return labelled_lines[0] == lines[0] or not re.search(r"\t|\w[,;|]\w", lines[0])


def read_fasttext_table(text_file: TextFile) -> Table:
    """Return the file as a table with the columns `text` and `label`."""
    head, rows = peek_head(_iter_rows(text_file))
    return Table(["text", "label"], has_header=True, head=filter_valid_rows(head), rows=rows)


def _iter_rows(text_file: TextFile) -> NumberedRows:
    lines = text_file.iter_lines("surrogateescape")
    for row_number, record in enumerate(lines, 1):
        try:
            if _QUOTED_RECORD_START.match(record):
                record = _read_quoted_record(record, lines)
        except csv.Error, ValueError:
            yield row_number, RowError("bad_quotes", "A quoted line is unterminated or malformed.")
            continue
        if "__comment__" in record:
            record = _COMMENTS.sub("", record)
        if record.strip():
            text = _LABEL_TOKEN.sub("", record).strip()
            yield row_number, [text, join_cell_values(_LABEL_TOKEN.findall(record))]


def _read_quoted_record(first_line: str, next_lines: Iterator[str]) -> str:
    """Return the CSV cell that starts in `first_line`, consuming the lines that continue it."""
    [record] = next(csv.reader(chain([first_line], next_lines), strict=True))
    return record
