"""Template-based JSON serialization of columnar data, without a Python object for each row."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from bayesgate.jit import kernel

# In a template, PLACEHOLDERS[n] stands for the next value of column n. Each is a single control
# byte, which valid JSON never contains.
PLACEHOLDERS = [orjson.Fragment(bytes([column_index])) for column_index in range(3)]
_PLACEHOLDER_COUNT = len(PLACEHOLDERS)

# With indentation, orjson writes one value on each line, so the kernel needs no JSON parser.
_COLUMN_OPTIONS = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY
_ARRAY_PREFIX_LENGTH = len(b"[\n")
_INDENT_WIDTH = np.uint64(2)


class SerializedObjects(NamedTuple):
    """Consecutive JSON objects, each followed by a comma."""

    data: bytes
    offsets: NDArray[np.int64]  # (object_count + 1,): the start of each object in `data`.

    def split_groups(self, group_offsets: NDArray[np.int64]) -> list[bytes]:
        """Return the comma-separated objects between consecutive indices in `group_offsets`."""
        byte_ranges = pairwise(self.offsets[group_offsets].tolist())
        # A group that is not empty drops its trailing comma.
        return [self.data[start : stop - (stop > start)] for start, stop in byte_ranges]


def serialize_objects(
    templates: Sequence[object],
    template_indices: NDArray[np.int64],
    *columns: NDArray[Any] | list[Any],
) -> SerializedObjects:
    """Serialize `templates[index]` for each of `template_indices`, filling in the placeholders.

    Each of `columns` is a flat sequence of scalars, with exactly one value for each use of its
    placeholder. The kernel does not check this.
    """
    template_bytes, template_offsets = _concatenate_buffers(
        [orjson.dumps(template) + b"," for template in templates]
    )
    column_bytes, column_offsets = _concatenate_buffers(
        [orjson.dumps(column, option=_COLUMN_OPTIONS) for column in columns]
    )
    output, object_offsets = _fill_templates(
        template_indices, template_bytes, template_offsets, column_bytes, column_offsets
    )
    return SerializedObjects(output.tobytes(), object_offsets)


def warm_up_kernel() -> None:
    """Compile the serialization kernel, or load it from the cache."""
    serialize_objects([PLACEHOLDERS[0]], np.zeros(1, np.int64), [0])


def _concatenate_buffers(buffers: list[bytes]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the concatenated bytes, and their offsets with shape (len(buffers) + 1,)."""
    offsets = np.array([0, *accumulate(map(len, buffers))])
    return np.frombuffer(b"".join(buffers), np.uint8), offsets


@kernel
def _fill_templates(
    template_indices: NDArray[np.int64],
    template_bytes: NDArray[np.uint8],
    template_offsets: NDArray[np.int64],
    column_bytes: NDArray[np.uint8],
    column_offsets: NDArray[np.int64],
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the output bytes, and the offset of each object in them."""
    template_sizes = template_offsets[template_indices + 1] - template_offsets[template_indices]
    output = np.empty(np.sum(template_sizes) + column_bytes.size, np.uint8)
    object_offsets = np.zeros(template_indices.size + 1, np.int64)
    # Offsets are unsigned, so that numba omits its check for negative indices.
    line_offsets = (column_offsets + _ARRAY_PREFIX_LENGTH).astype(np.uint64)
    write_offset = np.uint64(0)
    one = np.uint64(1)
    for object_index, template_index in enumerate(template_indices):
        template_start = template_offsets[template_index]
        template_stop = template_offsets[template_index + 1]
        for byte in template_bytes[template_start:template_stop]:
            if byte >= _PLACEHOLDER_COUNT:
                output[write_offset] = byte
                write_offset += one
                continue
            read_offset = line_offsets[byte] + _INDENT_WIDTH
            while column_bytes[read_offset] != ord("\n"):
                output[write_offset] = column_bytes[read_offset]
                write_offset += one
                read_offset += one
            write_offset -= np.uint64(column_bytes[read_offset - one] == ord(","))
            line_offsets[byte] = read_offset + one
        object_offsets[object_index + 1] = write_offset
    return output[:write_offset], object_offsets
