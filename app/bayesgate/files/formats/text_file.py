"""Decodes a binary file as a text stream."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from bayesgate.errors import TooLargeError

_BUFFER_BYTES = 2**16
_NON_CONTROL_BYTES = b"\t\n\v\f\r\x1b" + bytes(range(32, 256))


def is_binary(content: bytes) -> bool:
    """Return whether `content` has more control bytes, of more values, than any text file has."""
    control_bytes = content.translate(None, _NON_CONTROL_BYTES)
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return len(set(control_bytes)) > 2 and 20 * len(control_bytes) > len(content) and not is_utf16


@dataclass(frozen=True, slots=True)
class TextFile:
    """A binary file and its encoding. Each method reads independently from offset 0."""

    file: BinaryIO
    encoding: str
    max_line_chars: int

    def open_stream(self, errors: str) -> io.TextIOWrapper:
        """Return a new text stream that uses the codec error handler `errors`."""
        # "utf-8-sig" also decodes a file that has no byte-order mark.
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        buffer = io.BufferedReader(_IndependentReader(self.file), _BUFFER_BYTES)
        return io.TextIOWrapper(buffer, encoding, errors, newline="")

    def read_prefix(self, char_count: int) -> str:
        """Return the first `char_count` characters, replacing undecodable bytes."""
        return self.open_stream("replace").read(char_count)

    def iter_lines(self, errors: str) -> Iterator[str]:
        """Yield the lines; raise `TooLargeError` if one reaches `max_line_chars`."""
        read_line = self.open_stream(errors).readline
        max_chars = self.max_line_chars
        while line := read_line(max_chars):
            if len(line) == max_chars:
                detail = f"A line exceeds the limit of {max_chars:,} characters."
                raise TooLargeError("row_too_large", detail)
            yield line


class _IndependentReader(io.RawIOBase):
    """A reader with its own offset into a shared file. Closing it does not close the file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offset = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._offset)
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
