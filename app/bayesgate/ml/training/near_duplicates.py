"""Grouping of near-duplicate posts, by MinHash with locality-sensitive hashing."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bayesgate.features.tabular.cells import mix_bits

_SHINGLE_LENGTH = 4
_MAX_TEXT_LENGTH = 400
_DIGITS = re.compile(r"\d+")
# Two posts share a band with a probability of 88% at a Jaccard similarity of 0.75, and 2% at 0.3.
_BAND_COUNT = 8
_HASHES_PER_BAND = 5
_MIN_BUCKET_SIZE = 5  # Smaller buckets would chain unrelated posts into one group.


def compute_band_keys(texts: Sequence[str]) -> NDArray[np.uint64]:
    """Return the keys, of shape (len(texts), _BAND_COUNT), that similar texts tend to share."""
    if not texts:
        return np.zeros((0, _BAND_COUNT), np.uint64)
    normalized_texts = [
        _DIGITS.sub("0", text[:_MAX_TEXT_LENGTH].casefold()).ljust(_SHINGLE_LENGTH)
        for text in texts
    ]
    encoded_text = "".join(normalized_texts).encode("utf-32-le", "surrogatepass")
    code_points = np.frombuffer(encoded_text, np.uint32).astype(np.uint64)
    shingles = np.zeros_like(code_points)
    for shift in range(_SHINGLE_LENGTH):
        shingles = mix_bits(shingles ^ np.roll(code_points, -shift))
    offsets = np.cumsum([0, *map(len, normalized_texts)])
    # Even segments are the shingles within a text. Odd ones span two texts, and are discarded.
    bounds = np.column_stack([offsets[:-1], offsets[1:] - _SHINGLE_LENGTH + 1]).ravel()

    band_keys = np.zeros((len(texts), _BAND_COUNT), np.uint64)
    seeds = np.arange(1, _BAND_COUNT * _HASHES_PER_BAND + 1, dtype=np.uint64)
    for index, multiplier in enumerate(mix_bits(seeds) | np.uint64(1)):
        min_hashes = np.minimum.reduceat(shingles * multiplier, bounds)[::2]
        band = index % _BAND_COUNT
        band_keys[:, band] = mix_bits(band_keys[:, band] ^ min_hashes)
    return band_keys


def assign_group_keys(
    band_keys: NDArray[np.uint64], fingerprints: NDArray[np.uint64]
) -> NDArray[np.uint64]:
    """Return, for each post, the lowest of the `fingerprints` in its group of near-duplicates."""
    group_keys = fingerprints.copy()
    buckets_by_band = [np.unique_all(keys) for keys in band_keys.T]
    while True:
        previous_keys = group_keys.copy()
        for buckets in buckets_by_band:
            min_keys = np.full(buckets.counts.size, np.iinfo(np.uint64).max, np.uint64)
            np.minimum.at(min_keys, buckets.inverse_indices, group_keys)
            is_grouped = buckets.counts[buckets.inverse_indices] >= _MIN_BUCKET_SIZE
            group_keys[is_grouped] = min_keys[buckets.inverse_indices[is_grouped]]
        if np.array_equal(group_keys, previous_keys):
            return group_keys
