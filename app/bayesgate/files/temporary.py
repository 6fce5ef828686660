"""Temporary files for uploads and exports that are too large to keep in memory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from bayesgate.errors import UnavailableError


@contextmanager
def open_temporary_file() -> Iterator[BinaryIO]:
    """Open an unlinked temporary file, which the kernel reclaims even after a crash."""
    with translate_disk_errors():
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # close() retries the flush that failed on a full disk.
            file.close()


@contextmanager
def translate_disk_errors() -> Iterator[None]:
    """Re-raise an OSError from the block as UnavailableError with the code `disk_full`."""
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            "disk_full",
            "The server cannot write to its temporary directory. Free some space in TMPDIR.",
        ) from error
