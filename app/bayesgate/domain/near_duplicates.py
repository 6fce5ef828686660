"""Groups of near-identical texts, such as the variants of one spam post.

Texts are compared as sets of character shingles, ignoring case, whitespace and the value of
numbers. MinHash bands find candidates in linear time, and an exact comparison confirms them.
"""

import re
from collections import Counter
from collections.abc import Iterable
from hashlib import shake_128
from heapq import nlargest
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.fingerprints import INVISIBLE_CHARACTERS
from bayesgate.domain.inputs import to_match_key

_SHINGLE_LENGTH = 4
_MIN_JACCARD_SIMILARITY = 0.6
# About a sentence. Otherwise different replies that quote one long post would be grouped.
_MAX_DIFFERENT_SHINGLES = 80
_MAX_TEXT_LENGTH = 10_000  # A longer text is in a group of its own.
_BAND_COUNT = 16
_BAND_SIZE = 3  # Texts with the minimum similarity then share a band with probability 0.98.
_MAX_CANDIDATES = 3
_NUMBER = re.compile(r"\d+")


def _derive_odd_constants(seed: bytes, count: int) -> NDArray[np.uint32]:
    constants = np.frombuffer(shake_128(seed).digest(4 * count), "<u4")
    return np.asarray(constants | 1, np.uint32)


_SHINGLE_COEFFICIENTS = _derive_odd_constants(b"shingle", _SHINGLE_LENGTH)
_MINHASH_MULTIPLIERS = _derive_odd_constants(b"minhash", _BAND_COUNT * _BAND_SIZE)


def assign_groups(texts: Iterable[str]) -> list[int]:
    """Return, for each text, the index of the first text of its group.

    Every member is similar to that first text, so a group cannot drift through a chain of texts.
    """
    group_indices = []
    shingles_by_group: dict[int, NDArray[np.uint32]] = {}
    groups_by_band: dict[int, int] = {}
    for index, text in enumerate(texts):
        shingles = _hash_shingles(text)
        bands = _compute_bands(shingles)
        candidates = Counter(groups_by_band[band] for band in bands if band in groups_by_band)
        for candidate, _ in candidates.most_common(_MAX_CANDIDATES):
            if _is_similar(shingles, shingles_by_group[candidate]):
                group_indices.append(candidate)
                break
        else:
            group_indices.append(index)
            shingles_by_group[index] = shingles
            for band in bands:
                groups_by_band.setdefault(band, index)
    return group_indices


def select_outliers(texts: Iterable[str], count: int) -> list[int]:
    """Return the indices of the `count` texts with the most shingles that few other texts have."""
    shingle_lists = [_hash_shingles(text).tolist() for text in texts]
    text_counts = Counter(chain.from_iterable(shingle_lists))
    rarities = [sum(1 / text_counts[shingle] for shingle in shingles) for shingles in shingle_lists]
    return nlargest(count, range(len(rarities)), key=rarities.__getitem__)


def _hash_shingles(text: str) -> NDArray[np.uint32]:
    """Return the distinct shingle hashes, with shape (n_shingles,). It is empty if `text` is."""
    if len(text) > _MAX_TEXT_LENGTH:
        text = ""
    normalized_text = _NUMBER.sub("0", INVISIBLE_CHARACTERS.sub("", to_match_key(text)))
    if not normalized_text:
        return np.empty(0, np.uint32)
    code_points = np.frombuffer(normalized_text.ljust(_SHINGLE_LENGTH).encode("utf-32-le"), "<u4")
    hashes: NDArray[np.uint32] = np.correlate(code_points, _SHINGLE_COEFFICIENTS)
    return np.unique(hashes ^ (hashes >> 15))


def _compute_bands(shingles: NDArray[np.uint32]) -> list[int]:
    """Return one hash for each band of the MinHash signature, or none without `shingles`."""
    if not shingles.size:
        return []
    signature = np.multiply.outer(_MINHASH_MULTIPLIERS, shingles).min(axis=1)
    weighted_signature = signature.astype(np.uint64) * _MINHASH_MULTIPLIERS
    bands: list[int] = weighted_signature.reshape(_BAND_COUNT, _BAND_SIZE).sum(axis=1).tolist()
    return bands


def _is_similar(first: NDArray[np.uint32], second: NDArray[np.uint32]) -> bool:
    shared_count = np.intersect1d(first, second, assume_unique=True).size
    union_count = first.size + second.size - shared_count
    return (
        shared_count >= _MIN_JACCARD_SIMILARITY * union_count
        and union_count - shared_count <= _MAX_DIFFERENT_SHINGLES
    )
