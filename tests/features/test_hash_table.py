"""Hash table lookups, with and without the Bloom filter and bucket collisions."""

import numba
import numpy as np
import pytest

from bayesgate.features import hash_table


@numba.njit
def find_values(table, filtered_table, keys):
    return [
        (hash_table.find_value(table, key), hash_table.find_filtered(filtered_table, key))
        for key in keys
    ]


@pytest.mark.parametrize("key_count", [0, 1, 2, 3, 7, 8, 15, 16, 100, 3000])
@pytest.mark.parametrize("force_collisions", [False, True])
def test_lookup_returns_first_inserted_value_or_not_found(key_count, force_collisions):
    rng = np.random.default_rng(key_count)
    keys = rng.integers(2**64, size=2 * key_count + 5, dtype=np.uint64)
    if force_collisions:
        keys |= np.uint64(0xFFFFF)  # Every key maps to the last bucket, so probing wraps around.
    inserted_keys = np.concatenate([keys[:key_count], keys[: key_count // 2]])
    table = hash_table.build_table(inserted_keys, np.arange(inserted_keys.size, dtype=np.int32), 0)

    actual = find_values(table, hash_table.add_bloom_filter(table), keys)

    expected = [*range(key_count), *[hash_table.NOT_FOUND] * (key_count + 5)]
    assert actual == [(value, value) for value in expected]
