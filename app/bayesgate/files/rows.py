"""Numbered rows, which every format parser produces, and row-level errors and validation."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from bayesgate.domain import feature_values
from bayesgate.domain.inputs import (
    MAX_NAME_LENGTH,
    MAX_SAMPLE_WEIGHT,
    MIN_SAMPLE_WEIGHT,
    FeatureValue,
    InputSchema,
    Sample,
)
from bayesgate.domain.label_sets import split_labels
from bayesgate.domain.text import clean_text, format_quoted_list, quote_value
from bayesgate.errors import BayesgateError, InvalidError, Remedy, SetOptionRemedy, TooLargeError

# Limits on the head: the leading rows from which a file's layout is inferred.
MAX_HEAD_ROWS = 2_000
_MAX_HEAD_CELLS = 200_000
_MAX_HEAD_CHARS = 8_000_000
_MAX_REMEDY_CHOICES = 30


class RowError(InvalidError):
    """A malformed row. Parsers yield it instead of the row, so that parsing can continue."""

    def __init__(
        self, code: str, detail: str, column: str | None = None, *remedies: Remedy
    ) -> None:
        super().__init__(code, detail, *remedies)
        self.column = column


class NotASampleError(RowError):
    """A row that contains no sample. It is skipped regardless of the `on_error` option."""


type Cells = list[str]
type NumberedRows = Iterator[tuple[int, Cells | RowError]]
type NumberedValues = Iterator[tuple[int, Any]]


def peek_head[T](
    rows: Iterator[tuple[int, T]],
) -> tuple[list[tuple[int, T]], Iterator[tuple[int, T]]]:
    """Return the leading rows, and an iterator over all rows including those."""
    head = []
    cell_count = 0
    char_count = 0
    for row_number, row in rows:
        head.append((row_number, row))
        cell_count += len(row) if isinstance(row, list | dict) else 1
        char_count += len(str(row))
        is_size_exceeded = cell_count > _MAX_HEAD_CELLS or char_count > _MAX_HEAD_CHARS
        if len(head) == MAX_HEAD_ROWS or is_size_exceeded:
            break
    return head, chain(head, rows)


def filter_valid_rows(rows: Iterable[tuple[int, Cells | RowError]]) -> list[Cells]:
    """Return the cells of the rows that are not errors."""
    return [row for _, row in rows if isinstance(row, list)]


def build_option_remedy(option: str, choices: Iterable[str]) -> SetOptionRemedy:
    """Return a remedy for `option`, limiting the count and length of untrusted `choices`."""
    short_choices = (clean_text(choice) for choice in choices if len(choice) <= MAX_NAME_LENGTH)
    return SetOptionRemedy(option, tuple(islice(short_choices, _MAX_REMEDY_CHOICES)))


def build_no_samples_error() -> InvalidError:
    return InvalidError("no_samples", "The file contains no sample rows.")


def build_no_label_error() -> NotASampleError:
    return NotASampleError("no_label", "The sample has no label.")


def build_no_content_error() -> NotASampleError:
    return NotASampleError("no_content", "The sample has no text and no feature values.")


def build_row_width_error(actual_width: int, expected_width: int) -> RowError:
    detail = (
        f"Expected {expected_width} cells, but the row has {actual_width}. "
        "Quote any cell that contains the delimiter."
    )
    return RowError("wrong_width", detail)


def build_schema_error(model_schema: InputSchema, cause: str, *remedies: Remedy) -> InvalidError:
    """Return the error for input that does not match `model_schema`, with `cause` appended."""
    expected_inputs = ["posts"] if model_schema.posts else []
    if model_schema.sparse:
        expected_inputs.append("sparse features")
    elif model_schema.columns:
        expected_inputs.append(f"the features {format_quoted_list(model_schema.columns)}")
    detail = f"This model expects {' and '.join(expected_inputs)}. {cause}"
    return InvalidError("wrong_shape", detail, *remedies)


def to_row_error(error: BayesgateError, column: str | None = None) -> RowError:
    """Return a `RowError` with the code and detail of `error`, so that the row can be skipped."""
    return RowError(error.code, error.detail, column)


def check_sample_identifiers(sample: Sample, *, multi_label: bool) -> None:
    """Raise `RowError` if the label, author or id of `sample` cannot be stored."""
    if len(sample.label) > MAX_NAME_LENGTH:
        for label in split_labels(sample.label) if multi_label else [sample.label]:
            if len(label) > MAX_NAME_LENGTH:
                raise _build_too_long_error("label", label)
    if sample.author is not None and len(sample.author) > MAX_NAME_LENGTH:
        raise _build_too_long_error("author", sample.author)
    if sample.id is not None:
        if len(sample.id) > MAX_NAME_LENGTH:
            raise _build_too_long_error("id", sample.id)
        if "\n" in sample.id or "\r" in sample.id:  # No URL route would match such an id.
            detail = f"The id {quote_value(sample.id)} contains a line break."
            raise RowError("malformed_id", detail)


def _build_too_long_error(field: str, value: str) -> RowError:
    detail = (
        f"The {field} {quote_value(value)} has {len(value):,} characters; "
        f"the limit is {MAX_NAME_LENGTH}."
    )
    return RowError(f"{field}_too_long", detail)


def parse_sample_weight(value: Any, column: str = "weight") -> float | None:
    """Return a number or numeric string as a sample weight, or None for null and "".

    Raise `RowError` for any other value, and for a number outside the supported range.
    """
    if value is None or value == "":
        return None
    if type(value) in (int, float, str):
        with suppress(ValueError, OverflowError):
            if MIN_SAMPLE_WEIGHT <= (weight := float(value)) <= MAX_SAMPLE_WEIGHT:
                return weight
    detail = (
        f"A sample weight must be a number from {MIN_SAMPLE_WEIGHT:g} to {MAX_SAMPLE_WEIGHT:g}; "
        f"received {quote_value(str(value))}."
    )
    raise RowError("malformed_weight", detail, column)


def clean_feature_value(value: Any, column: str, max_chars: int) -> FeatureValue:
    """Return `value` as a storable feature value, or raise a `RowError` that names `column`."""
    try:
        return feature_values.clean_feature_value(value, column, max_chars)
    except TooLargeError as error:
        raise to_row_error(error, column) from None
    except InvalidError as error:
        if isinstance(value, int | float):
            check_finite(value, column)
        raise RowError("malformed_value", error.detail, column) from None


def check_column_count(column_count: int, max_columns: int) -> None:
    if column_count > max_columns:
        detail = f"The number of feature columns exceeds the limit of {max_columns:,}."
        raise InvalidError("too_many_columns", detail, SetOptionRemedy("sparse", ("true",)))


def check_finite(number: float, column: str) -> None:
    """Raise `RowError` if `number` is NaN or outside the range of a float."""
    # `math.isfinite` would overflow on a large JSON integer.
    if not abs(number) <= sys.float_info.max:
        literal = "NaN" if number != number else "Infinity"
        detail = f"{literal} is not a finite number. Send null for a missing value."
        raise RowError("not_finite", detail, column)
