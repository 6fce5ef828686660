"""Streams the records of a Parquet file."""

import json
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, BinaryIO

lazy import pyarrow
lazy from pyarrow.parquet import ParquetFile

from bayesgate.errors import InvalidError

PARQUET_MAGIC = b"PAR1\x15"  # The file signature, plus the first byte of any page or footer.

_BATCH_ROWS = 200
_BUFFER_BYTES = 2**20


def check_pyarrow_installed() -> None:
    if find_spec("pyarrow") is None:
        detail = "Reading Parquet requires `pip install 'bayesgate[parquet]'`. Or export it as CSV."
        raise InvalidError("unsupported_format", detail)


def read_parquet(file: BinaryIO) -> Iterator[dict[str, Any]]:
    """Yield each row as a dict, with Hugging Face class indices replaced by class names."""
    try:
        table = ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        # Skip image and audio columns, which are structs of `bytes` and `path`, and pandas' index.
        columns = [
            field.name
            for field in table.schema_arrow
            if "bytes: binary" not in str(field.type) and not field.name.startswith("__index_level")
        ]
        class_names_by_column = {
            column: class_names
            for column, class_names in _parse_class_names(table.schema_arrow.metadata or {}).items()
            if column in columns and _has_class_indices(table, column, class_names)
        }
        for batch in table.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            schema = pyarrow.schema(map(_replace_temporal_types, batch.schema))
            for record in batch.cast(schema).to_pylist():
                for column, class_names in class_names_by_column.items():
                    record[column] = _decode_class_index(record[column], class_names)
                yield record
    except MemoryError, ImportError:
        raise
    except Exception as error:  # A corrupt file raises many unrelated exception types.
        detail = "The Parquet file is corrupt or truncated. Download it again, or export it as CSV."
        raise InvalidError("bad_parquet", detail) from error


def _replace_temporal_types(field: Any) -> Any:
    """Return the Arrow `field` with strings for times, whose nanoseconds `datetime` cannot hold."""
    data_type = field.type
    if pyarrow.types.is_temporal(data_type):
        return field.with_type(pyarrow.string())
    if pyarrow.types.is_struct(data_type):
        return field.with_type(pyarrow.struct(map(_replace_temporal_types, data_type)))
    if pyarrow.types.is_map(data_type):
        item_field = _replace_temporal_types(data_type.item_field)
        return field.with_type(pyarrow.map_(data_type.key_field, item_field))
    if hasattr(data_type, "value_field"):  # Any list type.
        return field.with_type(pyarrow.large_list(_replace_temporal_types(data_type.value_field)))
    return field


def _has_class_indices(table: Any, column: str, class_names: list[str]) -> bool:
    """Return whether all values of `column` index `class_names`.

    The metadata is stale otherwise: tools copy it unchanged when they rewrite a column.
    """
    try:
        for batch in table.iter_batches(_BATCH_ROWS, columns=[column], use_threads=False):
            _decode_class_index(batch.column(0).to_pylist(), class_names)
    except TypeError, LookupError:
        return False
    return True


def _parse_class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Return the class names of each Hugging Face `ClassLabel` column in the schema `metadata`."""
    class_names_by_column = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # Absent or malformed.
        for column, feature in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                class_names_by_column[column] = feature.get("names", [])
    return class_names_by_column


def _decode_class_index(index: Any, class_names: list[str]) -> Any:
    """Return the class name for `index`, or for each index in a list. -1 means unlabelled."""
    if isinstance(index, list):
        return [_decode_class_index(element, class_names) for element in index]
    return None if index is None or index < 0 else class_names[index]
