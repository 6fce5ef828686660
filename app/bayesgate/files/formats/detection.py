"""Detects a file's format from its content, and selects the converter for its rows."""

import codecs
import csv
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import Any, BinaryIO
from zipfile import ZipInfo

import orjson

from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.text import clean_text
from bayesgate.errors import InvalidError, SetOptionRemedy, TooLargeError
from bayesgate.files.exports import detect_export_schema, parse_export_rows
from bayesgate.files.formats import (
    archives,
    delimited,
    fasttext,
    json_values,
    label_directories,
    labelling_tools,
    orange,
    parquet,
    plain_text,
    sparse_json,
    svmlight,
)
from bayesgate.files.formats.archives import GZIP_MAGIC, ZIP_MAGIC
from bayesgate.files.formats.charsets import detect_encoding, resolve_encoding
from bayesgate.files.formats.converter_process import (
    ValueReader,
    convert_in_subprocess,
    convert_to_jsonl,
)
from bayesgate.files.formats.json_table import build_table_from_objects, convert_arrays_to_rows
from bayesgate.files.formats.text_file import TextFile, is_binary
from bayesgate.files.formats.workbook import read_sheet
from bayesgate.files.options import ReadOptions
from bayesgate.files.records import RecordConverter, is_api_format
from bayesgate.files.rows import (
    NumberedRows,
    NumberedValues,
    RowError,
    build_no_samples_error,
    build_schema_error,
    filter_valid_rows,
    peek_head,
)
from bayesgate.files.tabular.column_aliases import has_row_per_annotation
from bayesgate.files.tabular.converter import TableConverter
from bayesgate.files.tabular.table import Table, build_table_from_rows, is_wide_sparse_table
from bayesgate.settings import Settings

_SNIFF_BYTES = 2**16
# A workbook within both limits cannot exhaust memory, and parses faster than a subprocess starts.
_MAX_IN_PROCESS_COMPRESSED_BYTES = 2**15
_MAX_IN_PROCESS_UNCOMPRESSED_BYTES = 2**19
# Every cell has a distinct address, which keeps real sheets far below this ratio.
_MAX_WORKBOOK_COMPRESSION_RATIO = 300
_UTF16_WITHOUT_BOM = rb"(?:[^\0]\0){8}|(?:\0[^\0]){8}"
_BINARY_FILE_MESSAGE = "Not a text or table file. Send CSV, JSON, xlsx, Parquet or plain text."
_UNSUPPORTED_FORMAT_MESSAGES = {
    rb"(?s)\x1f\x8b|PK\x03\x04|.{257}ustar[ \0]": (
        "The file is a tar archive or a nested archive. Extract it first."
    ),
    rb"BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!\x1a": (
        "The file is compressed in a format other than gzip or zip. Extract it first."
    ),
    rb"\xd0\xcf\x11\xe0": (
        "The file is a legacy or password-protected Excel workbook. Save it as xlsx or CSV."
    ),
    rb"ARROW1|\xff{4}|SQLite format": (
        "The file is in an unsupported binary format. Export it as CSV."
    ),
    rb"(?s)%PDF-|\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP": _BINARY_FILE_MESSAGE,
    rb"(?s)\s*<\?xml.*wordpress\.org/export": (
        "The file is a WordPress export (WXR), which is not supported. "
        "Send the comments table as CSV or JSON."
    ),
    rb"(?i)\s*<(!doctype html|html)": "The file is an HTML web page. Download the raw file.",
    rb"(?i)\s*<(!doctype|\?xml)": (
        "The file is XML, which is not supported. Convert it to CSV or JSON."
    ),
    rb"(?i)(%.*+|\s)*+@relation\s": "The file is in Weka's ARFF format. Save it as CSV.",
}


@dataclass(frozen=True, slots=True)
class ApiRecords:
    """Records in the API's format. `values` yields all of them, including those in `head`."""

    head: list[dict[str, Any]]
    values: NumberedValues


@dataclass(frozen=True, slots=True)
class RowSource:
    """A file's rows, the converter that turns them into samples, and the format metadata."""

    rows: NumberedValues
    converter: TableConverter | RecordConverter
    metadata: dict[str, Any]
    warnings: list[str]


def is_compressed(file: BinaryIO) -> bool:
    """Return whether `file` is gzip, zip (including xlsx) or Parquet."""
    return _read_prefix(file).startswith((GZIP_MAGIC, ZIP_MAGIC, parquet.PARQUET_MAGIC))


@dataclass(slots=True)
class FileParser:
    """Parses one file.

    `temporary_files` owns the extracted and converted files. `metadata` collects the detected
    format, encoding and similar entries for the `read_as` field of a receipt.
    """

    options: ReadOptions
    settings: Settings
    temporary_files: ExitStack
    labelled: bool = True
    metadata: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def _requires_label_column(self) -> bool:
        return self.labelled and self.options.label is None

    def open_source(self, file: BinaryIO, model_schema: InputSchema | None) -> RowSource:
        """Return the rows of `file`, with a converter that maps them to `model_schema`."""
        if model_schema:
            if self.options.sparse not in (None, model_schema.sparse):
                raise build_schema_error(model_schema, "`sparse` applies only to a new model.")
            self._update_options(sparse=model_schema.sparse)
        content = self.parse_content(file)
        if isinstance(content, ApiRecords):
            record_converter = RecordConverter(
                content.head, self.options, self.settings, model_schema, labelled=self.labelled
            )
            return RowSource(content.values, record_converter, self.metadata, self.warnings)
        table_converter = TableConverter(
            content, self.options, self.settings, model_schema, labelled=self.labelled
        )
        return RowSource(table_converter.rows, table_converter, self.metadata, self.warnings)

    def parse_content(self, file: BinaryIO) -> Table | ApiRecords:
        """Detect the format of `file`, and return its rows without assigning column roles."""
        if table := self._parse_label_directories(file):
            return table
        file = self._extract_archive(file)
        prefix = _read_prefix(file)
        if prefix.startswith(parquet.PARQUET_MAGIC):
            return self._parse_parquet(file)
        if prefix.startswith(ZIP_MAGIC):
            members = archives.list_zip_members(file)
            if _is_workbook(members):
                return self._parse_workbook(file, sum(member.file_size for member in members))
        if self.options.encoding is None:
            _reject_unsupported_format(prefix)
            encoding = detect_encoding(file)
        else:
            encoding = resolve_encoding(self.options.encoding)
        return self._parse_text_file(TextFile(file, encoding, self.settings.max_row_chars))

    def _parse_label_directories(self, file: BinaryIO) -> Table | None:
        """Return the posts of a zip archive with a directory for each label, or else None."""
        members = (
            archives.list_zip_members(file) if _read_prefix(file).startswith(ZIP_MAGIC) else []
        )
        if _is_workbook(members) or _is_office_document(members):
            return None
        root = label_directories.find_dataset_root(members, self.options.part)
        if root is None:
            return None
        encoding = resolve_encoding(self.options.encoding or "utf-8")
        self.metadata |= {"packed": "zip", "format": "directories", "encoding": encoding}
        return label_directories.read_directory_table(file, members, root, encoding, self.settings)

    def _extract_archive(self, file: BinaryIO) -> BinaryIO:
        """Return the content of a gzip or zip file, or `file` itself for any other format."""
        prefix = _read_prefix(file)
        max_bytes = self.settings.max_upload_bytes
        if prefix.startswith(GZIP_MAGIC):
            output_file = self._create_temporary_file()
            archives.decompress_gzip(file, output_file, max_bytes)
            self.metadata["packed"] = "gzip"
            return output_file
        if not prefix.startswith(ZIP_MAGIC):
            return file
        members = archives.list_zip_members(file)
        if _is_workbook(members):
            return file
        if _is_office_document(members):
            detail = "The file is an office document other than xlsx. Save it as xlsx or CSV."
            raise InvalidError("unsupported_format", detail)
        member = archives.select_zip_member(members, self.options.part)
        output_file = self._create_temporary_file()
        archives.extract_zip_member(file, member, output_file, max_bytes)
        self.metadata |= {"packed": "zip", "part": clean_text(member.filename)}
        if len(members) > 1 or self.options.part == member.filename:
            # `part` selected the member, so it must not also select a JSON key.
            self._update_options(part=None)
        return output_file

    def _update_options(self, **values: Any) -> None:
        self.options = self.options.model_copy(update=values)

    def _create_temporary_file(self) -> BinaryIO:
        return self.temporary_files.enter_context(TemporaryFile())

    def _convert_to_jsonl(
        self, read_values: ValueReader, file: BinaryIO, *, use_subprocess: bool
    ) -> TextFile:
        convert_file = convert_in_subprocess if use_subprocess else convert_to_jsonl
        output_file = self._create_temporary_file()
        convert_file(read_values, file, output_file, self.settings.max_upload_bytes)
        return TextFile(output_file, "utf-8", self.settings.max_row_chars)

    def _parse_parquet(self, file: BinaryIO) -> Table | ApiRecords:
        parquet.check_pyarrow_installed()
        self.metadata["format"] = "parquet"
        jsonl_file = self._convert_to_jsonl(parquet.read_parquet, file, use_subprocess=True)
        content = self._parse_json_values(partial(json_values.read_json_lines, jsonl_file))
        if isinstance(content, ApiRecords) and self.options.author_column is None:
            # As in other tabular formats, `author` may contain personal names, so it is opt-in.
            self._update_options(ignore_columns=[*self.options.ignore_columns, "author"])
        return content

    def _parse_workbook(self, file: BinaryIO, uncompressed_bytes: int) -> Table | ApiRecords:
        if uncompressed_bytes > self.settings.max_upload_bytes:
            raise archives.build_size_limit_error(self.settings.max_upload_bytes)
        compressed_bytes = file.seek(0, os.SEEK_END)
        excess_bytes = uncompressed_bytes - _MAX_IN_PROCESS_UNCOMPRESSED_BYTES
        if excess_bytes > _MAX_WORKBOOK_COMPRESSION_RATIO * compressed_bytes:
            detail = (
                "The workbook's compression ratio exceeds the limit of "
                f"{_MAX_WORKBOOK_COMPRESSION_RATIO}. Save it as CSV."
            )
            raise TooLargeError("upload_too_large", detail)
        jsonl_file = self._convert_to_jsonl(
            partial(read_sheet, sheet_name=self.options.sheet),
            file,
            use_subprocess=excess_bytes > 0 or compressed_bytes > _MAX_IN_PROCESS_COMPRESSED_BYTES,
        )
        values = map(orjson.loads, jsonl_file.iter_lines("strict"))
        self.metadata |= {"format": "xlsx", "sheet": next(values)}
        return self._parse_rows(values)

    def _parse_text_file(self, text_file: TextFile) -> Table | ApiRecords:
        # The field size limit is process-wide, so it must never be lowered.
        csv.field_size_limit(max(csv.field_size_limit(), text_file.max_line_chars))
        part = self.options.part
        if self.options.delimiter is None and json_values.is_json(text_file):
            if json_values.is_json_lines(text_file):
                self.metadata |= {"format": "jsonl", "encoding": text_file.encoding}
                return self._parse_json_values(partial(json_values.read_json_lines, text_file))
            self.metadata |= {"format": "json", "encoding": text_file.encoding}
            if part is not None:
                self.metadata["part"] = clean_text(part)
            return self._parse_json_values(partial(json_values.read_json_document, text_file, part))
        if self.options.delimiter is None and fasttext.is_fasttext(text_file):
            self.metadata |= {"format": "fasttext", "encoding": text_file.encoding}
            return fasttext.read_fasttext_table(text_file)
        if self.options.delimiter is None and svmlight.is_svmlight(text_file):
            self.metadata |= {"format": "svmlight", "encoding": text_file.encoding}
            return self._parse_sparse_records(svmlight.read_svmlight_records(text_file))
        dialect = delimited.detect_dialect(text_file, self.options.delimiter)
        if self.labelled and plain_text.is_plain_text(text_file, dialect, self.options):
            if self._requires_label_column:
                raise plain_text.build_unlabelled_text_error(text_file)
            self.metadata |= {"format": "text", "encoding": text_file.encoding}
            return plain_text.read_plain_text_table(text_file, dialect)
        self.metadata |= {
            "format": "tsv" if dialect.delimiter == "\t" else "csv",
            "encoding": text_file.encoding,
            "delimiter": dialect.delimiter,
        }
        return self._parse_rows(delimited.read_rows(text_file, dialect))

    def _parse_sparse_records(self, values: NumberedValues) -> ApiRecords:
        if self.options.sparse is False:
            detail = "The file has sparse features. Upload it to a new model or a sparse one."
            raise InvalidError("wrong_shape", detail)
        self._update_options(sparse=True)
        head, values = peek_head(values)
        return ApiRecords([value for _, value in head if isinstance(value, dict)], values)

    def _parse_json_values(self, open_values: Callable[[], NumberedValues]) -> Table | ApiRecords:
        head, values = _peek_non_empty_values(open_values())
        if not head:
            raise build_no_samples_error()
        records = [value for _, value in head if isinstance(value, dict)]
        if not records:
            if not any(isinstance(value, list | RowError) for _, value in head):
                detail = 'A sample must be a JSON object, such as {"text": "…", "label": "…"}.'
                raise InvalidError("malformed_row", detail)
            return self._parse_rows(convert_arrays_to_rows(values))
        if sparse_json.is_flat_sparse_data(records, self.options, self.settings.max_columns):
            return self._parse_sparse_records(sparse_json.convert_to_records(values, self.options))
        if self._requires_label_column and (
            open_labelled_values := labelling_tools.resolve_tool_labels(
                open_values, records, self.options
            )
        ):
            open_values = open_labelled_values
            head, values = _peek_non_empty_values(open_values())
            records = [value for _, value in head if isinstance(value, dict)]
        if is_api_format(records, self.options, labelled=self._requires_label_column):
            return ApiRecords(records, values)
        return build_table_from_objects(open_values, self.settings.max_columns)

    def _parse_rows(self, rows: NumberedRows) -> Table | ApiRecords:
        """Return `rows` as API records if they are a bayesgate export, and otherwise as a table."""
        head, rows = peek_head(rows)
        _, header = head[0] if len(head) > 1 else (None, None)
        if isinstance(header, list) and (schema := detect_export_schema(header)):
            # Parse only the head at first: column options can still force the table path.
            head_values = parse_export_rows(iter(head[1:]), header, schema)
            records = [value for _, value in head_values if isinstance(value, dict)]
            if is_api_format(records, self.options, labelled=self._requires_label_column):
                self.metadata["header"] = True
                return ApiRecords(records, parse_export_rows(islice(rows, 1, None), header, schema))
        valid_head = filter_valid_rows(head)
        delimiter = self.metadata.get("delimiter")
        if delimiter and isinstance(header, list) and has_row_per_annotation(header):
            rows = labelling_tools.unescape_formulas(rows)
        elif declarations := orange.parse_declarations(valid_head, self.options):
            self.options = declarations.options
            rows = chain(islice(rows, 1), islice(rows, declarations.row_count, None))
            self.warnings.append(
                f"Rows of types and flags skipped under the header: {declarations.row_count}."
            )
        if self.options.sparse is None and is_wide_sparse_table(valid_head, self.settings):
            self._update_options(sparse=True)
        return build_table_from_rows(
            rows, self.options, self.settings, delimiter, labelled=self._requires_label_column
        )


def _peek_non_empty_values(values: NumberedValues) -> tuple[list[tuple[int, Any]], NumberedValues]:
    return peek_head((row_number, value) for row_number, value in values if value != {})


def _read_prefix(file: BinaryIO) -> bytes:
    """Return the first `_SNIFF_BYTES` of `file`, and rewind it."""
    file.seek(0)
    prefix = file.read(_SNIFF_BYTES)
    file.seek(0)
    return prefix


def _is_workbook(members: list[ZipInfo]) -> bool:
    return any(member.filename.startswith("xl/") for member in members)


def _is_office_document(members: list[ZipInfo]) -> bool:
    return any(member.filename in ("mimetype", "[Content_Types].xml") for member in members)


def _reject_unsupported_format(prefix: bytes) -> None:
    """Raise `InvalidError` if `prefix` has the signature of a known unsupported format."""
    if re.match(_UTF16_WITHOUT_BOM, prefix):
        detail = "The file appears to be UTF-16 without a byte-order mark."
        remedy = SetOptionRemedy("encoding", ("utf-16-le", "utf-16-be"))
        raise InvalidError("unsupported_format", detail, remedy)
    for signature, message in _UNSUPPORTED_FORMAT_MESSAGES.items():
        if re.match(signature, prefix.removeprefix(codecs.BOM_UTF8)):
            raise InvalidError("unsupported_format", message)
    if is_binary(prefix):
        raise InvalidError("unsupported_format", _BINARY_FILE_MESSAGE)
