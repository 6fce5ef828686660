"""An open-addressing hash table from 64-bit keys to small non-negative integers.

A table is one uint64 array of slots. A slot holds a key's top 36 bits and its value plus one, or 0
if it is empty. The key's low bits select a bucket of slots, which is compared without branches:
that is faster than a mispredicted branch for each slot.
"""

import numpy as np
from numpy.typing import NDArray

from bayesgate.features.hashing import Key
from bayesgate.jit import inline_kernel, kernel, prefetch

type HashTable = NDArray[np.uint64]
type FilteredTable = NDArray[np.uint64]  # The words of a Bloom filter, then a `HashTable`.

NOT_FOUND = -1

_VALUE_MASK = np.uint64((1 << 28) - 1)
_BUCKET_SIZE = np.uint64(4)
_SLOTS_PER_FILTER_WORD = 16

EMPTY_TABLE = np.zeros(_BUCKET_SIZE, np.uint64)
EMPTY_FILTERED_TABLE = np.zeros(int(_BUCKET_SIZE) + 1, np.uint64)


@inline_kernel
def _get_bucket_start(table: HashTable, key: Key) -> np.uint64:
    return key & (np.uint64(table.size) - _BUCKET_SIZE)


@inline_kernel
def _probe_buckets(table: HashTable, key: Key) -> tuple[int, np.uint64]:
    """Return the value of `key` or `NOT_FOUND`, and the index of the first empty slot."""
    bucket_start = _get_bucket_start(table, key)
    while True:
        matching_slot = np.uint64(0)
        occupied_count = np.uint64(0)
        for offset in range(_BUCKET_SIZE):
            slot = table[bucket_start + offset]
            matching_slot |= slot * np.uint64((slot ^ key) <= _VALUE_MASK)
            occupied_count += np.uint64(slot != 0)
        has_empty_slot = table[bucket_start + _BUCKET_SIZE - np.uint64(1)] == 0
        if matching_slot | np.uint64(has_empty_slot):
            return int(np.int64(matching_slot & _VALUE_MASK)) - 1, bucket_start + occupied_count
        bucket_start = _get_bucket_start(table, bucket_start + _BUCKET_SIZE)


@inline_kernel
def find_value(table: HashTable, key: Key) -> int:
    """Return the value of `key`, or `NOT_FOUND`."""
    value, _ = _probe_buckets(table, key)
    return value


@inline_kernel
def prefetch_bucket(table: HashTable, key: Key) -> None:
    """Prefetch the bucket that a lookup of `key` reads first."""
    prefetch(table, _get_bucket_start(table, key))


@inline_kernel
def find_or_insert(table: HashTable, key: Key, value: int) -> int:
    """Return the existing value of `key`; if it has none, insert `value` and return that."""
    existing_value, empty_index = _probe_buckets(table, key)
    if existing_value != NOT_FOUND:
        return existing_value
    table[empty_index] = (key & ~_VALUE_MASK) | np.uint64(value + 1)
    return value


@inline_kernel
def compute_slot_count(key_count: int) -> int:
    """Return a power of two that keeps the load factor below 0.5, so that probes stay short."""
    slot_count = np.int64(_BUCKET_SIZE)
    while slot_count < 2 * key_count + 1:
        slot_count *= 2
    return int(slot_count)


@kernel
def build_table(
    keys: NDArray[np.uint64], values: NDArray[np.int32], extra_capacity: int
) -> HashTable:
    """Return a table that fits `extra_capacity` more keys. A repeated key keeps its first value."""
    table = np.zeros(compute_slot_count(keys.size + extra_capacity), np.uint64)
    for index in range(keys.size):
        find_or_insert(table, keys[index], values[index])
    return table


@kernel
def add_bloom_filter(table: HashTable) -> FilteredTable:
    """Return `table` prefixed with a Bloom filter that is small enough to stay in the CPU cache."""
    word_count = max(table.size // _SLOTS_PER_FILTER_WORD, 1)
    filtered_table = np.zeros(word_count + table.size, np.uint64)
    for slot_index, slot in enumerate(table):
        word_index, bits = _compute_filter_bits(word_count, slot)
        filtered_table[word_index] |= bits * np.uint64(slot != 0)
        filtered_table[word_count + slot_index] = slot
    return filtered_table


@inline_kernel
def find_filtered(table: FilteredTable, key: Key) -> int:
    """Return the value of `key`, or `NOT_FOUND`. Faster than `find_value` if most lookups miss."""
    word_count = max(table.size // (_SLOTS_PER_FILTER_WORD + 1), 1)
    word_index, bits = _compute_filter_bits(word_count, key)
    return find_value(table[word_count:], key) if table[word_index] & bits == bits else NOT_FOUND


@inline_kernel
def has_filtered_key(table: FilteredTable, key: Key) -> bool:
    return find_filtered(table, key) != NOT_FOUND


@inline_kernel
def _compute_filter_bits(word_count: int, key: Key) -> tuple[np.uint64, np.uint64]:
    """Return the index of the Bloom filter word for `key`, and a mask of its two bits there."""
    first_bit = np.uint64(1) << (key >> np.uint64(58))
    second_bit = np.uint64(1) << (key >> np.uint64(52) & np.uint64(63))
    return key >> np.uint64(28) & np.uint64(word_count - 1), first_bit | second_bit
