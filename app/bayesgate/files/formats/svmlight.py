"""Parses the svmlight (LIBSVM) format: `LABEL INDEX:VALUE INDEX:VALUE ... # comment`."""

import re
from typing import Any

from bayesgate.files.formats.text_file import TextFile
from bayesgate.files.rows import NumberedValues, RowError
from bayesgate.files.tabular.cells import parse_label

_SNIFF_CHARS = 2**16
_NUMBER = r"[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+"
_LINE = re.compile(
    r"(?:(?P<labels>[^\s:]++)(?!\S))?+(?:\s*+qid:[0-9]++)?+"
    rf"(?P<pairs>(?:\s*+[0-9]++:{_NUMBER}(?!\S))*+)"
)


def is_svmlight(text_file: TextFile) -> bool:
    """Return whether at least 80% of the leading lines are in the format, and some have values."""
    prefix = text_file.read_prefix(_SNIFF_CHARS)
    if len(prefix) == _SNIFF_CHARS:
        prefix = prefix.rpartition(" ")[0]  # The last pair may be truncated.
    lines = list(filter(None, map(_strip_comment, prefix.splitlines())))
    matches = list(filter(None, map(_LINE.fullmatch, lines)))
    pair_line_count = sum(bool(match["pairs"]) for match in matches)
    # The start of a comma-separated row that ends with a time, such as "a,b 10:30", also matches.
    has_features = any(match["pairs"].count(":") > 1 for match in matches) or not any(
        "," in line for line in lines
    )
    return has_features and len(matches) >= 0.8 * len(lines) and 4 * pair_line_count > len(matches)


def read_svmlight_records(text_file: TextFile) -> NumberedValues:
    """Yield each line as an API record whose feature names are the indices, or as a `RowError`."""
    for line_number, line in enumerate(text_file.iter_lines("surrogateescape"), 1):
        if content := _strip_comment(line):
            try:
                yield line_number, _parse_line(content)
            except RowError as error:
                yield line_number, error


def _strip_comment(line: str) -> str:
    return line.partition("#")[0].strip()


def _parse_line(line: str) -> dict[str, Any]:
    match = _LINE.fullmatch(line)
    if match is None:
        detail = "Expected an svmlight line: a label, then INDEX:VALUE pairs such as 3:0.5."
        raise RowError("malformed_row", detail)
    fields = match["pairs"].replace(":", " ").split()
    features = dict(zip(fields[::2], map(float, fields[1::2]), strict=True))
    if 2 * len(features) < len(fields):
        raise RowError("duplicate_column", "The line has two values for one index.")
    labels = [parse_label(label, "label") for label in (match["labels"] or "").split(",")]
    return {"label": labels[0] if len(labels) == 1 and labels[0] else labels, "features": features}
