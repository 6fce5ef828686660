"""Applies structure-aware mutations to a model file, and recomputes its checksum."""

import struct
import zlib

import orjson

_PREFIX = struct.Struct("<10sHI")
_HEADER_VALUES = (
    *(
        None,
        True,
        "",
        "a",
        "\0",
        "normal",
        "count",
        "bins",
        "categories",
        [],
        {},
        [0],
        [3, 1],
        ["bins"],
    ),
    *(0, 1, 2, 3, -1, 2**31, 2**63, 0.5, 5e-324, 1e-300, 1e300, -1e308),
)
_PACKED_NUMBERS = (
    *(struct.pack("<i", number) for number in (0, 1, 2, 255, -1, -2, 2**31 - 1, -(2**31))),
    *(struct.pack("<f", number) for number in (1e29, -1e29, 1e-45, float("nan"))),
    *(struct.pack("<d", number) for number in (0, 1e29, -1e29, 1e-300, float("inf"))),
)
_MAX_MUTATIONS = 6


class DataProvider:
    """Derives choices from the fuzzer's bytes. Once they are exhausted, every choice is 0."""

    def __init__(self, data):
        self._data = data

    def __bool__(self):
        return bool(self._data)

    def consume_int(self, upper_bound):
        byte_count = ((upper_bound - 1).bit_length() + 7) // 8
        consumed_bytes = self._data[:byte_count]
        self._data = self._data[byte_count:]
        return int.from_bytes(consumed_bytes, "little") % upper_bound

    def pick_value(self, candidates):
        return candidates[self.consume_int(len(candidates))]

    def get_remaining_bytes(self):
        return self._data


def mutate_model_file(file, provider):
    magic, format_version, header_size = _PREFIX.unpack_from(file)
    header = orjson.loads(file[_PREFIX.size :][:header_size])
    arrays = _split_arrays(header, file[_PREFIX.size + header_size : -4])
    for _ in range(_MAX_MUTATIONS):
        if provider:
            provider.pick_value(_MUTATORS)(header, arrays, provider)
    header_json = orjson.dumps(header)
    padded_arrays = (bytes(array) + bytes(-len(array) % 8) for array in arrays.values())
    return append_checksum(
        b"".join(
            [_PREFIX.pack(magic, format_version, len(header_json)), header_json, *padded_arrays]
        )
    )


def append_checksum(body):
    return body + zlib.crc32(body).to_bytes(4, "little")


def _split_arrays(header, body):
    item_sizes = dict.fromkeys(
        ("labels", "alias_rows", "neutral_values", "probabilities", "lifts", "familiar"), 4
    )
    item_sizes |= {"sizes": 1, "fair": 1}
    item_sizes |= {
        "alphabet": 1,
        "post_weights": 4 if header["options"]["algorithm"] == "auto" else 8,
    }
    arrays = {}
    offset = 0
    for name, (row_count, *other_dimensions) in header["arrays"].items():
        byte_count = row_count * sum(other_dimensions or [1]) * item_sizes.get(name, 8)
        arrays[name] = bytearray(body[offset : offset + byte_count])
        offset += byte_count + -byte_count % 8
    assert offset == len(body), f"parsed {offset} bytes of arrays, expected {len(body)}"
    return arrays


def _mutate_header(header, _arrays, provider):
    node = header
    while isinstance(node, dict | list) and node:
        parent = node
        key = provider.pick_value(list(node) if isinstance(node, dict) else range(len(node)))
        node = parent[key] if provider.consume_int(8) else None
    if provider.consume_int(8):
        parent[key] = orjson.loads(orjson.dumps(provider.pick_value(_HEADER_VALUES)))
    else:
        del parent[key]


def _mutate_array(_header, arrays, provider):
    array = provider.pick_value(list(arrays.values()))
    packed_number = provider.pick_value(_PACKED_NUMBERS)
    if item_count := len(array) // len(packed_number):
        start_index = provider.consume_int(item_count)
        length = provider.pick_value((1, 1, 2, item_count))
        length = min(length, item_count - start_index)
        array[start_index * len(packed_number) : (start_index + length) * len(packed_number)] = (
            packed_number * length
        )


def _mutate_unicode_tables(header, arrays, provider):
    """Mutate one entry of the Unicode tables, which are compressed with their own checksum."""
    try:
        tables = bytearray(zlib.decompress(arrays["alphabet"]))
        shapes = header["arrays"] | {}
    except KeyError, TypeError, zlib.error:
        return  # The model has no tables, or an earlier mutation corrupted them.
    entry_count = len(tables) // 4
    boundary_index = provider.pick_value(
        (2 + provider.consume_int(128), entry_count - 1 - provider.consume_int(2**15))
    )
    entry_index = provider.pick_value(
        (boundary_index, boundary_index, provider.consume_int(entry_count))
    )
    code_point = provider.pick_value(
        (0, 1, 32, 0x1FFF, 0x2000, 0x10FFFF, 0x110000, provider.consume_int(256))
    )
    struct.pack_into("<I", tables, 4 * entry_index, code_point | provider.consume_int(32) << 24)
    arrays["alphabet"] = bytearray(zlib.compress(tables, 1))
    header["arrays"] = shapes | {"alphabet": [len(arrays["alphabet"])]}


_MUTATORS = (*[_mutate_header] * 8, *[_mutate_array] * 7, _mutate_unicode_tables)
