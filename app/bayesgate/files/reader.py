"""Streams samples from a file, counting the rows received and skipped."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from statistics import median
from typing import Any, BinaryIO

from bayesgate.domain.inputs import InputSchema, Sample, to_match_key
from bayesgate.domain.label_sets import split_labels
from bayesgate.domain.samples import attach_column_names
from bayesgate.domain.text import clean_text, format_quoted_list, quote_value
from bayesgate.errors import BayesgateError, InvalidError, SetOptionRemedy, UnavailableError
from bayesgate.files.formats.charsets import build_decode_error
from bayesgate.files.formats.detection import FileParser, RowSource
from bayesgate.files.options import ReadOptions
from bayesgate.files.records import RecordConverter
from bayesgate.files.rows import (
    NotASampleError,
    RowError,
    build_option_remedy,
    check_sample_identifiers,
)
from bayesgate.files.tabular.numbers import parse_any_number
from bayesgate.files.tabular.table import Table
from bayesgate.settings import Settings

_MAX_REPORTED_PROBLEMS = 100
_MAX_CACHED_LABELS = 10_000
# Ratings such as 3.5 stars are labels. A fractional column with more distinct values is a score.
_MAX_RATING_LEVELS = 20
_EXTRANEOUS_LABEL_CHARS = ".,;'\"\ufffd\u200b\ufeff"
_LAYOUT_OPTIONS = {"header", "delimiter", "encoding", "sheet", "part"}


def read_samples(
    file: BinaryIO,
    options: ReadOptions,
    settings: Settings,
    model_schema: InputSchema | None = None,
) -> SampleReader:
    """Detect the format and layout of the seekable `file`, and return a reader of its samples.

    If `model_schema` is given, the file's columns are mapped to that schema.
    """
    with ExitStack() as temporary_files, _translate_read_errors():
        source = FileParser(options, settings, temporary_files).open_source(file, model_schema)
        reader = SampleReader(source, options, settings)
        weakref.finalize(reader, temporary_files.pop_all().close)
        return reader


def read_inputs(
    file: BinaryIO, options: ReadOptions, settings: Settings, model_schema: InputSchema | None
) -> Iterator[tuple[int, dict[str, Any] | RowError]]:
    """Yield each row's number with its `/classify` item, or with its `RowError`.

    Rows need no label, and a malformed row does not stop the iteration.
    """
    with ExitStack() as temporary_files, _translate_read_errors():
        parser = FileParser(options, settings, temporary_files, labelled=False)
        source = parser.open_source(file, model_schema)
        converter = source.converter
        # A table's `id` column may be just a row number, and a review decision replaces the sample
        # with the same id. Table ids are therefore included only if `id_column` is set.
        include_ids = options.id_column is not None or isinstance(converter, RecordConverter)
        for row_number, row in source.rows:
            try:
                if isinstance(row, RowError):
                    raise row
                sample = converter.convert_row(row)
            except RowError as error:
                yield row_number, error
                continue
            item: Any = sample.input
            if converter.schema.columns:
                item = attach_column_names(item, converter.schema)
            if include_ids and sample.id:
                item["id"] = sample.id
            if sample.author:
                item["author"] = sample.author
            yield row_number, item


def read_column_names(file: BinaryIO, options: ReadOptions, settings: Settings) -> list[str]:
    """Return all column names in file order, or an empty list if `file` cannot be parsed."""
    layout_options = ReadOptions(**options.model_dump(include=_LAYOUT_OPTIONS))
    with ExitStack() as temporary_files, suppress(BayesgateError, UnicodeError):
        content = FileParser(layout_options, settings, temporary_files).parse_content(file)
        if isinstance(content, Table):
            return content.display_names
        keys = dict.fromkeys(key for record in content.head for key in record)
        return list(map(clean_text, keys))
    return []


@contextmanager
def _translate_read_errors() -> Iterator[None]:
    """Convert `UnicodeError` and `OSError` to the corresponding `BayesgateError`."""
    try:
        yield
    except UnicodeError as error:
        raise build_decode_error(getattr(error, "encoding", "that encoding")) from None
    except OSError as error:
        detail = "Cannot extract the file to the temporary directory. Free disk space in TMPDIR."
        raise UnavailableError("disk_full", detail) from error


class SampleReader:
    """A single-use iterable of a file's samples. Its attributes are final once it is exhausted."""

    def __init__(self, source: RowSource, options: ReadOptions, settings: Settings) -> None:
        self._source = source
        self._options = options
        self._settings = settings
        self._labels_by_key: dict[str, str] = {}
        self.multi_label = options.is_multi_label  # If true, each label encodes a set of labels.
        self.received_count = 0
        self.skipped_count = 0
        self.problems: list[dict[str, Any]] = []

    @property
    def schema(self) -> InputSchema:
        """The input schema. Later JSON records can add columns, which earlier samples lack."""
        return self._source.converter.schema

    @property
    def read_as(self) -> dict[str, Any]:
        """The detected format and column roles, for the `read_as` field of a receipt."""
        description = self._source.metadata | self._source.converter.describe_columns()
        return description | {"multi_label": True} if self.multi_label else description

    @property
    def warnings(self) -> list[str]:
        messages = [*self._source.warnings, *self._source.converter.get_warnings()]
        if self.skipped_count:
            first_problem = self.problems[0]
            messages.append(
                f"Rows skipped: {self.skipped_count:,} of {self.received_count:,}. "
                f"The first is row {first_problem['row']}: {first_problem['detail']}"
            )
        encoding = self._source.metadata.get("encoding", "utf-8")
        if self._options.encoding is None and not encoding.startswith("utf"):
            messages.append(
                f"The file is not UTF-8 and was decoded as {encoding}. If the text is garbled, "
                "undo the upload and send it again with its encoding specified."
            )
        if near_duplicates := self._find_near_duplicate_labels():
            messages.append(
                "These labels differ from another label only by leading or trailing punctuation "
                f"or invisible characters: {format_quoted_list(near_duplicates)}."
            )
        return messages

    def __iter__(self) -> Iterator[Sample]:
        convert_row = self._source.converter.convert_row
        validated_labels: set[str] = set()
        with _translate_read_errors():
            for row_number, row in self._source.rows:
                self.received_count += 1
                try:
                    if isinstance(row, RowError):
                        raise row
                    sample = convert_row(row)
                    if sample.id or sample.author or sample.label not in validated_labels:
                        check_sample_identifiers(sample, multi_label=self.multi_label)
                except RowError as error:
                    self._handle_row_error(row_number, error)
                    continue
                if sample.label not in validated_labels:
                    for label in split_labels(sample.label) if self.multi_label else [sample.label]:
                        self._register_label(label)
                    if len(validated_labels) < _MAX_CACHED_LABELS:
                        validated_labels.add(sample.label)
                yield sample
        self._check_labels_are_not_scores()

    def _get_label_column(self) -> str:
        return self.read_as["label_column"] or ",".join(self.read_as["label_columns"])

    def _find_near_duplicate_labels(self) -> list[str]:
        """Return the labels that equal another label once extraneous characters are stripped."""
        near_duplicates = []
        for key, label in self._labels_by_key.items():
            stripped_key = key.strip(_EXTRANEOUS_LABEL_CHARS)
            if stripped_key != key and stripped_key in self._labels_by_key:
                near_duplicates.append(label)
        return near_duplicates

    def _handle_row_error(self, row_number: int, error: RowError) -> None:
        """Record the row as skipped, or raise `InvalidError` if `on_error` rejects the file."""
        column = None if error.column is None else clean_text(error.column)
        if not isinstance(error, NotASampleError) and self._options.on_error != "skip":
            location = f"Row {row_number}"
            if column is not None:
                location += f", column {quote_value(column)}"
            remedies = (*error.remedies, SetOptionRemedy("on_error", ("skip",)))
            raise InvalidError(error.code, f"{location}: {error.detail}", *remedies) from None
        self.skipped_count += 1
        if len(self.problems) < _MAX_REPORTED_PROBLEMS:
            self.problems.append(
                {"row": row_number, "column": column, "code": error.code, "detail": error.detail}
            )

    def _check_labels_are_not_scores(self) -> None:
        """Raise `InvalidError` if the label column contains continuous scores."""
        labels_by_key = self._labels_by_key
        numbers = [number for number in map(parse_any_number, labels_by_key) if number is not None]
        is_numeric = len(numbers) >= max(3, 0.9 * len(labels_by_key))
        if not is_numeric or all(number == int(number) for number in numbers):
            return
        column = self._get_label_column()
        category_keys = to_match_key(",".join(self._options.category_columns)).split(",")
        if to_match_key(column) in category_keys:
            return
        is_unit_range = all(abs(number) <= 1 for number in numbers)
        if is_unit_range or len(numbers) > _MAX_RATING_LEVELS:
            suggested_cutoff = 0.5 if is_unit_range else median(numbers)
            raise InvalidError(
                "labels_are_scores",
                f"Column {quote_value(column)} contains scores "
                f"({format_quoted_list(labels_by_key.values(), 5)}), not labels. A cutoff "
                "converts scores at or above it to label 1, and lower scores to label 0.",
                SetOptionRemedy("cutoff", (f"{suggested_cutoff:g}",)),
                build_option_remedy("category_columns", [column]),
            )

    def _register_label(self, label: str) -> None:
        """Record `label`, and raise `InvalidError` if the label count exceeds `max_labels`."""
        self._labels_by_key.setdefault(to_match_key(label), label)
        if len(self._labels_by_key) > self._settings.max_labels:
            self._check_labels_are_not_scores()
            raise InvalidError(
                "too_many_labels",
                f"Column {quote_value(self._get_label_column())} exceeds the limit of "
                f"{self._settings.max_labels:,} labels, so it may not be the label column.",
                SetOptionRemedy("label_column"),
            )
