"""The binary container format: a JSON header followed by arrays.

    "bayesgate" 00 | format (u16) | header size (u32) | JSON header | arrays | CRC-32 of all before

Numbers are little-endian, and each array is aligned to 8 bytes.
"""

import math
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple

import numpy as np
import orjson
import pydantic
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError

# Increment this whenever the file layout or the tokenizer's output changes.
FORMAT_VERSION = 3

_MAGIC = b"bayesgate\0"
_PREFIX = struct.Struct("<10sHI")
_ALIGNMENT = 8
_CHECKSUM_SIZE = 4


class Header(pydantic.BaseModel, allow_inf_nan=False):
    """The header field that every container has: the shape of each array, in file order."""

    arrays: dict[str, Annotated[list[NonNegativeInt], Field(max_length=2)]]


class ContainerSections(NamedTuple):
    header_json: bytes
    array_data: memoryview


def pack_container(header_fields: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Serialize `header_fields` and `arrays` as a container."""
    shapes = {name: array.shape for name, array in arrays.items()}
    header_json = orjson.dumps({**header_fields, "arrays": shapes})
    header_json += b" " * (-len(header_json) % _ALIGNMENT)
    buffers: list[Any] = [_PREFIX.pack(_MAGIC, FORMAT_VERSION, len(header_json)), header_json]
    for array in arrays.values():
        buffers.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        buffers.append(bytes(-array.nbytes % _ALIGNMENT))
    checksum = 0
    for buffer in buffers:
        checksum = zlib.crc32(buffer, checksum)
    return b"".join([*buffers, checksum.to_bytes(_CHECKSUM_SIZE, "little")])


def unpack_container(data: bytes) -> ContainerSections:
    """Verify the magic bytes, format version and checksum of `data`, and split it."""
    if not data.startswith(_MAGIC) or len(data) < _PREFIX.size + _CHECKSUM_SIZE:
        detail = "This is not a bayesgate model file. Send an exported version, unmodified."
        raise InvalidError("bad_model_file", detail)
    _, format_version, header_size = _PREFIX.unpack_from(data)
    if format_version > FORMAT_VERSION:
        detail = (
            f"This model file has format {format_version}, from a newer release; this release "
            f"reads up to format {FORMAT_VERSION}. Upgrade bayesgate."
        )
        raise InvalidError("newer_model_file", detail)
    content = memoryview(data)[:-_CHECKSUM_SIZE]
    actual_checksum = zlib.crc32(content)
    expected_checksum = int.from_bytes(data[-_CHECKSUM_SIZE:], "little")
    require_valid(
        actual_checksum == expected_checksum,
        f"the checksum is {actual_checksum:08x}, expected {expected_checksum:08x}",
    )
    header_end = _PREFIX.size + header_size
    return ContainerSections(data[_PREFIX.size : header_end], content[header_end:])


def read_arrays(
    header: Header, array_data: memoryview, get_dtype: Callable[[str], str]
) -> dict[str, NDArray[Any]]:
    """Return the arrays that `header` lists, by name, as read-only views of `array_data`."""
    arrays = {}
    offset = 0
    for name, shape in header.arrays.items():
        dtype = np.dtype(get_dtype(name))
        byte_count = math.prod(shape) * dtype.itemsize
        array_bytes = array_data[offset : offset + byte_count]
        require_valid(
            offset + byte_count <= len(array_data),
            f"array {quote_value(name)} is truncated: it has {len(array_bytes):,} bytes, "
            f"expected {byte_count:,}",
        )
        arrays[name] = np.frombuffer(array_bytes, dtype).reshape(shape)
        offset += byte_count + -byte_count % _ALIGNMENT
    return arrays


def require_valid(condition: object, message: str) -> None:
    """Raise `ValueError(message)` unless `condition` is true."""
    if not condition:
        raise ValueError(message)


@contextmanager
def translate_format_errors() -> Iterator[None]:
    """Convert the errors from parsing a container to `InvalidError` with code `bad_model_file`."""
    try:
        yield
    except pydantic.ValidationError as error:
        location = ".".join(map(str, error.errors()[0]["loc"]))
        subject = f"header field {quote_value(location)}" if location else "the header"
        raise build_format_error(f"{subject} is malformed") from error
    except KeyError as error:
        raise build_format_error(f"the header refers to unknown key {error}") from error
    except ValueError as error:
        raise build_format_error(str(error)) from error


def build_format_error(message: str) -> InvalidError:
    """Return the `bad_model_file` error for a failed check that `message` describes."""
    return InvalidError("bad_model_file", f"Invalid model file: {message}.")
