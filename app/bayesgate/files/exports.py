"""Exports samples as CSV or JSON Lines, and parses exported CSV back into records.

The CSV columns are the API's sample fields, flattened:

    id,label,text,tokens,features.NAME,author,weight

A sparse model has the column `sparse_features`, a JSON object, instead of `features.NAME`.
A multi-label model has `labels`, a JSON array, instead of `label`.
The header identifies a file as an export, in which a leading apostrophe escapes a literal string.
"""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any, NamedTuple

import orjson

from bayesgate.domain.inputs import FeatureValue, InputSchema, Sample, to_string
from bayesgate.domain.label_sets import split_labels
from bayesgate.domain.text import parse_json
from bayesgate.errors import InvalidError
from bayesgate.files.rows import (
    Cells,
    NumberedRows,
    NumberedValues,
    RowError,
    build_row_width_error,
    to_row_error,
)
from bayesgate.files.tabular.cells import BOOLEANS, parse_text
from bayesgate.files.tabular.numbers import parse_any_number

_FEATURE_PREFIX = "features."
_SPARSE_COLUMN = "sparse_features"
_ESCAPED_PREFIXES = tuple("=+-@'＝＋－＠")
# A spreadsheet that expects semicolons or tabs starts a new cell after each, even inside quotes,
# so a formula after one of these separators must be escaped too.
_AFTER_SEPARATOR = r"(?<=[;\t\r\n])"
_BEFORE_FORMULA = r"""(?=(?:["']|[^\S\t\r\n])*+[-=+@＝＋－＠])"""
_EMBEDDED_FORMULA = re.compile(_AFTER_SEPARATOR + _BEFORE_FORMULA)
_EMBEDDED_ESCAPE = re.compile(f"{_AFTER_SEPARATOR}'{_BEFORE_FORMULA}")
_BATCH_SIZE = 500


class _Layout(NamedTuple):
    """What determines the columns of a CSV export."""

    schema: InputSchema
    multi_label: bool
    has_authors: bool
    has_weights: bool


def write_jsonl(
    samples: Iterable[Sample], schema: InputSchema, *, multi_label: bool = False
) -> Iterator[bytes]:
    """Yield `samples` as JSON Lines, one block for each batch."""
    for batch in batched(samples, _BATCH_SIZE, strict=False):
        yield b"".join(
            orjson.dumps(
                _build_record(sample, schema, multi_label), option=orjson.OPT_APPEND_NEWLINE
            )
            for sample in batch
        )


def write_csv(
    samples: Iterable[Sample],
    schema: InputSchema,
    *,
    include_authors: bool = False,
    include_weights: bool = False,
    multi_label: bool = False,
) -> Iterator[bytes]:
    """Yield `samples` as CSV: the header, then one block for each batch."""
    layout = _Layout(schema, multi_label, include_authors, include_weights)
    # Without the byte-order mark, Excel decodes the file with the local code page.
    yield codecs.BOM_UTF8 + _encode_csv([_build_header(layout)])
    for batch in batched(samples, _BATCH_SIZE, strict=False):
        yield _encode_csv(_build_row(sample, layout) for sample in batch)


def detect_export_schema(header: Cells) -> InputSchema | None:
    """Return the input schema that an exported CSV `header` describes, or None for other files."""
    header = [_EMBEDDED_ESCAPE.sub("", name) for name in header]
    columns = tuple(
        name.removeprefix(_FEATURE_PREFIX) for name in header if name.startswith(_FEATURE_PREFIX)
    )
    schema = InputSchema("tokens" in header, columns, _SPARSE_COLUMN in header and not columns)
    layout = _Layout(schema, "labels" in header, "author" in header, "weight" in header)
    is_export = header == _build_header(layout)
    return schema if is_export and (schema.posts or schema.has_features) else None


def parse_export_rows(rows: NumberedRows, header: Cells, schema: InputSchema) -> NumberedValues:
    """Yield each row of an exported CSV file as an API record, or as a `RowError`."""
    for row_number, row in rows:
        try:
            yield row_number, row if isinstance(row, RowError) else _parse_row(row, header, schema)
        except RowError as error:
            yield row_number, error


def _build_header(layout: _Layout) -> Cells:
    schema = layout.schema
    header = ["id", "labels" if layout.multi_label else "label"]
    if schema.posts:
        header += ["text", "tokens"]
    header += [_FEATURE_PREFIX + name for name in schema.columns]
    if schema.sparse:
        header.append(_SPARSE_COLUMN)
    if layout.has_authors:
        header.append("author")
    if layout.has_weights:
        header.append("weight")
    return header


def _get_features_by_name(sample: Sample, schema: InputSchema) -> dict[str, FeatureValue]:
    features = sample.input.get("features", {})
    if isinstance(features, list):
        # The list is shorter than `schema.columns` if columns were added after it was stored.
        features = dict(zip(schema.columns, features, strict=False))
    return {name: features.get(name) for name in schema.columns}


def _build_record(sample: Sample, schema: InputSchema, multi_label: bool) -> dict[str, Any]:
    record: dict[str, Any] = {} if sample.id is None else {"id": sample.id}
    record |= {"labels": split_labels(sample.label)} if multi_label else {"label": sample.label}
    record |= sample.input
    if schema.columns:
        record["features"] = _get_features_by_name(sample, schema)
    if sample.author is not None:
        record["author"] = sample.author
    if sample.weight is not None:
        record["weight"] = sample.weight
    return record


def _encode_csv(rows: Iterable[Cells]) -> bytes:
    buffer = io.StringIO()
    escaped_rows = ([_EMBEDDED_FORMULA.sub("'", cell) for cell in row] for row in rows)
    csv.writer(buffer).writerows(escaped_rows)
    return buffer.getvalue().encode()


def _build_row(sample: Sample, layout: _Layout) -> Cells:
    schema = layout.schema
    label = (
        orjson.dumps(split_labels(sample.label)).decode() if layout.multi_label else sample.label
    )
    cells = [_escape_formula(sample.id or ""), _escape_formula(label)]
    if schema.posts:
        tokens = sample.input.get("tokens")
        cells.append(_escape_formula(sample.input.get("text", "")))
        cells.append("" if tokens is None else orjson.dumps(tokens).decode())
    if schema.sparse:
        cells.append(orjson.dumps(sample.input.get("features", {})).decode())
    else:
        cells += map(_format_feature_cell, _get_features_by_name(sample, schema).values())
    if layout.has_authors:
        cells.append(_escape_formula(sample.author or ""))
    if layout.has_weights:
        cells.append(to_string(sample.weight or 1))
    return cells


def _escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet could evaluate it as a formula."""
    is_unsafe = text.lstrip().startswith(_ESCAPED_PREFIXES) or text.startswith(("\t", "\r"))
    return "'" + text if is_unsafe else text


def _format_feature_cell(value: FeatureValue) -> str:
    """Return the cell that `_parse_feature_cell` parses back to `value`."""
    if isinstance(value, str):
        return _escape_formula(value) if _parse_feature_cell(value) == value else "'" + value
    if isinstance(value, float):
        return repr(value)
    return "" if value is None else to_string(value)


def _parse_feature_cell(cell: str) -> FeatureValue:
    if cell.startswith("'"):
        return cell[1:]
    if cell.removeprefix("-").isdecimal() and len(cell) <= 20:
        return int(cell)  # Parsing as a float would lose precision above 2**53.
    number = parse_any_number(cell)
    return BOOLEANS.get(cell.lower(), cell or None) if number is None else number


def _parse_row(cells: Cells, header: Cells, schema: InputSchema) -> dict[str, Any]:
    if len(cells) != len(header):
        raise build_row_width_error(len(cells), len(header))
    cells = [_EMBEDDED_ESCAPE.sub("", cell) for cell in map(parse_text, cells, header, strict=True)]
    sample_id, label, *input_cells = cells
    record: dict[str, Any] = {"id": sample_id.removeprefix("'")}
    if header[1] == "labels":
        record["labels"] = _parse_json_cell(label, "labels") if label else None
    else:
        record["label"] = label.removeprefix("'")
    if header[-1] == "weight":
        record["weight"] = input_cells.pop()
    if "author" in header[-2:]:
        record["author"] = input_cells.pop().removeprefix("'")
    if schema.posts:
        text, tokens = input_cells[:2]
        record["text"] = text.removeprefix("'")
        if tokens and not text:
            record["tokens"] = _parse_json_cell(tokens, "tokens")
    if schema.sparse:
        record["features"] = _parse_json_cell(input_cells[-1], _SPARSE_COLUMN)
    elif schema.columns:
        values = map(_parse_feature_cell, input_cells[-len(schema.columns) :])
        record["features"] = dict(zip(schema.columns, values, strict=True))
    return record


def _parse_json_cell(cell: str, column: str) -> Any:
    try:
        return parse_json(cell.encode())
    except InvalidError as error:
        raise to_row_error(error, column) from None
