"""Extracts gzip and zip files, with a limit on the decompressed size."""

import errno
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import IO, BinaryIO

from bayesgate.domain.text import format_quoted_list, quote_value
from bayesgate.errors import InvalidError, TooLargeError
from bayesgate.files.rows import build_no_samples_error, build_option_remedy

GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = b"PK\x03\x04"

_BLOCK_BYTES = 2**20
_MAX_CENTRAL_DIRECTORY_BYTES = 2**22
_ENCRYPTED_FLAG = 1
# For other compression methods, `zipfile` does not limit the output size of a read.
_SUPPORTED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def decompress_gzip(file: BinaryIO, output_file: BinaryIO, max_bytes: int) -> None:
    with translate_archive_errors(), gzip.GzipFile(fileobj=file, mode="rb") as stream:
        write_blocks(iter(partial(stream.read, _BLOCK_BYTES), b""), output_file, max_bytes)


def list_zip_members(file: BinaryIO) -> list[zipfile.ZipInfo]:
    """Return the files in a zip archive, excluding dotfiles such as macOS metadata."""
    with translate_archive_errors(), zipfile.ZipFile(_ReadSizeLimiter(file)) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
    if any(
        member.compress_type not in _SUPPORTED_METHODS or member.flag_bits & _ENCRYPTED_FLAG
        for member in members
    ):
        detail = (
            "The zip archive is encrypted or uses a compression method other than deflate. "
            "Extract it first."
        )
        raise InvalidError("unsupported_format", detail)
    return [member for member in members if not PurePosixPath(member.filename).name.startswith(".")]


def select_zip_member(members: list[zipfile.ZipInfo], part: str | None) -> zipfile.ZipInfo:
    """Return the only member, or the member whose path, file name or stem equals `part`."""
    if not members:
        raise build_no_samples_error()
    if len(members) == 1:
        return members[0]
    matches = [member for member in members if part == member.filename]
    if not matches:
        matches = [member for member in members if _has_name_or_stem(member, part)]
    if len(matches) == 1:
        return matches[0]
    paths = [member.filename for member in members]
    remedy = build_option_remedy("part", paths)
    if part is None or matches:
        detail = f"The zip archive contains several files: {format_quoted_list(paths)}."
        raise InvalidError("ambiguous_part", detail, remedy)
    detail = (
        f"The zip archive has no file {quote_value(part)}. It contains {format_quoted_list(paths)}."
    )
    raise InvalidError("unknown_part", detail, remedy)


def extract_zip_member(
    file: BinaryIO, member: zipfile.ZipInfo, output_file: BinaryIO, max_bytes: int
) -> None:
    if member.file_size > max_bytes:
        raise build_size_limit_error(max_bytes)
    with (
        translate_archive_errors(),
        zipfile.ZipFile(file) as archive,
        archive.open(member) as stream,
    ):
        write_blocks(iter(partial(stream.read, _BLOCK_BYTES), b""), output_file, max_bytes)


def write_blocks(blocks: Iterator[bytes], output_file: IO[bytes], max_bytes: int) -> None:
    """Write `blocks` to `output_file`; raise `TooLargeError` once they exceed `max_bytes`."""
    byte_count = 0
    for block in blocks:
        byte_count += len(block)
        if byte_count > max_bytes:
            raise build_size_limit_error(max_bytes)
        output_file.write(block)


def build_size_limit_error(max_bytes: int) -> TooLargeError:
    detail = f"The decompressed file exceeds the limit of {max_bytes:,} bytes."
    return TooLargeError("upload_too_large", detail)


def _has_name_or_stem(member: zipfile.ZipInfo, name: str | None) -> bool:
    path = PurePosixPath(member.filename)
    return name in (path.name, path.stem)


@contextmanager
def translate_archive_errors() -> Iterator[None]:
    """Convert the exceptions that a corrupt archive causes to `InvalidError`."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError) as error:
        # A corrupt offset causes EINVAL. Any other errno is an I/O failure on this machine.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        detail = "The archive is corrupt or truncated. Save or download it again."
        raise InvalidError("bad_archive", detail) from error


class _ReadSizeLimiter(io.BytesIO):
    """A file wrapper that rejects large reads, to limit the size of a zip's central directory.

    `zipfile` reads the central directory in one call, and parsing it takes ten times its size.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = 0, /) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_CENTRAL_DIRECTORY_BYTES:
            detail = (
                "The zip archive contains too many files: its central directory exceeds "
                f"{_MAX_CENTRAL_DIRECTORY_BYTES:,} bytes."
            )
            raise TooLargeError("upload_too_large", detail)
        return self._file.read(-1 if size is None else size)
