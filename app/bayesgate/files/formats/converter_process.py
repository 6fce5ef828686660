"""Converts a workbook or a Parquet file to JSON Lines in a subprocess with a memory limit.

A few kilobytes of either format can expand to gigabytes, in too many ways to validate in advance,
and their libraries allocate whatever the file declares.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import orjson

from bayesgate.errors import TooLargeError
from bayesgate.files.formats.archives import write_blocks
from bayesgate.files.subprocess_runner import SubprocessCrashError, call_in_subprocess

type ValueReader = Callable[[BinaryIO], Iterator[Any]]

_MEMORY_LIMIT_BYTES = 400 * 2**20
# By default, Arrow and OpenBLAS reserve more than the limit for pools that conversion never uses.
_LOW_MEMORY_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}


def convert_to_jsonl(
    read_values: ValueReader, file: BinaryIO, output_file: BinaryIO, max_bytes: int
) -> None:
    """Write each value of `read_values(file)` as a line of `output_file`, in this process."""
    lines = (
        orjson.dumps(value, default=_serialize_as_string, option=orjson.OPT_APPEND_NEWLINE)
        for value in read_values(file)
    )
    write_blocks(lines, output_file, max_bytes)


def convert_in_subprocess(
    read_values: ValueReader, file: BinaryIO, output_file: BinaryIO, max_bytes: int
) -> None:
    """Run `convert_to_jsonl` in a subprocess. `output_file` must have a file descriptor."""
    with TemporaryFile() as input_file:  # `file` may be in memory, with no descriptor.
        file.seek(0)
        shutil.copyfileobj(file, input_file)
        input_file.flush()
        descriptors = (input_file.fileno(), output_file.fileno())
        try:
            call_in_subprocess(
                partial(_convert_with_memory_limit, read_values, *descriptors, max_bytes),
                file_descriptors=descriptors,
                extra_environment=_LOW_MEMORY_ENVIRONMENT,
                discard_stderr=True,
            )
        except SubprocessCrashError as error:
            detail = (
                "The file could not be parsed within the memory limit of "
                f"{_MEMORY_LIMIT_BYTES >> 20} MB. Save it as CSV."
            )
            raise TooLargeError("upload_too_large", detail) from error


def _convert_with_memory_limit(
    read_values: ValueReader, input_descriptor: int, output_descriptor: int, max_bytes: int
) -> None:
    import resource  # Unavailable on Windows, where the other formats must remain readable.

    with suppress(ValueError):  # A lower limit is already set, or the system does not support it.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT_BYTES, _MEMORY_LIMIT_BYTES))
    with (
        os.fdopen(input_descriptor, "rb") as input_file,
        os.fdopen(output_descriptor, "wb") as output_file,
    ):
        convert_to_jsonl(read_values, input_file, output_file, max_bytes)


def _serialize_as_string(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
