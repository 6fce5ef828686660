"""Read the inputs to classify from a file, as a stream of rows."""

import gzip
import io
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.text import parse_json
from bayesgate.errors import BayesgateError, InvalidError, SetOptionRemedy
lazy from bayesgate.files import ReadOptions, read_inputs
lazy from bayesgate.settings import read_settings

type Item = dict[str, Any]
# A one-based row number, and the row's item or parse error. One is allocated per input, so it is
# a plain tuple, which is cheaper than a named one.
type Row = tuple[int, Item | BayesgateError]

_TABLE_EXTENSIONS = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".parquet", ".zip"}
_ITEM_FIELDS = ("text", "tokens", "features", "id", "author")
_MAX_BATCH_CHARS = 2**20


def has_table_extension(file_name: str) -> bool:
    return Path(file_name.lower().removesuffix(".gz")).suffix in _TABLE_EXTENSIONS


def read_lines(file: BinaryIO, file_name: str, encoding: str | None) -> Iterator[Row]:
    """Yield one post per line. Blank lines are kept, so the output aligns with the input."""
    stream: Any = gzip.GzipFile(fileobj=file) if file_name.lower().endswith(".gz") else file
    try:
        with io.TextIOWrapper(stream, encoding or "utf-8-sig") as lines:
            for row_number, line in enumerate(lines, 1):
                yield row_number, {"text": line.removesuffix("\n")}
    except (UnicodeError, LookupError, EOFError) as error:
        detail = f"Cannot decode the input as {encoding or 'utf-8'} ({error})."
        raise InvalidError("invalid_encoding", detail, SetOptionRemedy("encoding")) from None


def stream_json_lines(file: BinaryIO) -> Iterator[Row]:
    """Yield each JSON Lines record on arrival, whereas `read_table` first reads a pipe to EOF."""
    for row_number, line in enumerate(file, 1):
        try:
            if line.strip():
                record = parse_json(line)
                yield row_number, {name: record[name] for name in record.keys() & _ITEM_FIELDS}
        except InvalidError, AttributeError:
            yield row_number, InvalidError("invalid_json", "Expected one JSON object on the line.")


def read_table(
    file: BinaryIO, options: dict[str, Any], schema: InputSchema | None
) -> Iterator[Row]:
    """Yield the rows of `file`, parsed by the reader that the server uses for uploads."""
    column_lists = {name: [value] for name, value in options.items() if name.endswith("_columns")}
    read_options = ReadOptions(**options | column_lists)
    settings = read_settings(max_upload_bytes=2**40)  # Only a server needs the upload size limit.
    with ExitStack() as stack:
        if not file.seekable():
            seekable_copy = stack.enter_context(TemporaryFile())
            shutil.copyfileobj(file, seekable_copy)
            file = seekable_copy
        yield from read_inputs(file, read_options, settings, schema)


def batch_rows(rows: Iterable[Row], batch_size: int) -> Iterator[list[Row]]:
    """Yield batches of at most `batch_size` rows.

    A batch ends early once its text exceeds _MAX_BATCH_CHARS, to fit the server's body size limit.
    """
    batch: list[Row] = []
    character_count = 0
    for row in rows:
        batch.append(row)
        _, item = row
        if isinstance(item, dict):
            character_count += len(item.get("text", ""))
        if len(batch) == batch_size or character_count > _MAX_BATCH_CHARS:
            yield batch
            batch = []
            character_count = 0
    if batch:
        yield batch
