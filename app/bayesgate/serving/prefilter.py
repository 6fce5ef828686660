"""A fast hash that is equal for all posts with the same `compute_post_key` value.

The hash is the sum of one random weight per character. A character's weight is the sum of the
weights of the characters that it folds to, so the hash is invariant under case folding, Unicode
normalization, reordering and the insertion of invisible characters.
"""

import functools
import sys
from collections.abc import Sequence

import numpy as np
import regex
from numpy.typing import NDArray

from bayesgate.domain.fingerprints import INVISIBLE_CHARACTERS, get_post_text
from bayesgate.domain.inputs import Input, normalize_unicode
from bayesgate.domain.text import clean_text
from bayesgate.features.text_encoding import TextBatch, encode_texts
from bayesgate.jit import kernel

_FOLDABLE_CHARACTER = regex.compile(r"[\p{NFKD_QC=N}\p{Changes_When_Casefolded}\0\p{Cs}]")


def compute_prefilter_hashes(items: Sequence[Input]) -> list[int]:
    """Return the 32-bit prefilter hash of each item's post."""
    if isinstance(items, TextBatch):
        code_points, offsets = items.encoded
    else:
        code_points, offsets = encode_texts(list(map(get_post_text, items)))
    hashes: list[int] = _sum_weights(code_points, offsets, _build_weight_table()).tolist()
    return hashes


@kernel
def _sum_weights(
    code_points: NDArray[np.uint32], offsets: NDArray[np.int64], weights: NDArray[np.uint32]
) -> NDArray[np.uint32]:
    """Return each post's sum of `weights` modulo 2**32, with shape (n_posts,).

    `offsets` has shape (n_posts + 1,) and delimits the posts in `code_points`.
    """
    sums = np.empty(offsets.size - 1, np.uint32)
    for post_index in range(sums.size):
        total = 0
        for code_point in code_points[offsets[post_index] : offsets[post_index + 1]]:
            total += weights[code_point]
        sums[post_index] = total
    return sums


@functools.cache
def _build_weight_table() -> NDArray[np.uint32]:
    """Return the weight of every code point, with shape (sys.maxunicode + 1,)."""
    code_points = np.arange(sys.maxunicode + 1, dtype="<u4")
    all_characters = code_points.tobytes().decode("utf-32-le", "surrogatepass")
    base_weights = np.random.default_rng(0).integers(2**32, size=code_points.size, dtype=np.uint32)
    for match in INVISIBLE_CHARACTERS.finditer(all_characters):
        base_weights[match.start() : match.end()] = 0
    foldable_characters = _FOLDABLE_CHARACTER.findall(all_characters)
    folded_code_points, offsets = encode_texts(list(map(_fold_character, foldable_characters)))
    folded_weights = _sum_weights(folded_code_points, offsets, base_weights)
    weights = base_weights.copy()
    weights[list(map(ord, foldable_characters))] = folded_weights
    return weights


def _fold_character(character: str) -> str:
    """Return the case-folded compatibility decomposition of `character`."""
    return normalize_unicode("NFKD", normalize_unicode("NFKD", clean_text(character)).casefold())
