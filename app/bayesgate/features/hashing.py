"""Incremental 64-bit string hashes. Model files store them, so no constant here may change."""

import numpy as np
from numpy.typing import NDArray

from bayesgate.jit import inline_kernel, kernel

type Key = np.uint64

# One seed for each namespace of keys, so that the n-gram "cat" differs from the word "cat".
WORD_SEED = np.uint64(0x243F6A8885A308D3)
CHAR_NGRAM_SEED = np.uint64(0x13198A2E03707344)
TOKEN_SEQUENCE_SEED = np.uint64(0xA4093822299F31D0)
ALIAS_SEED = np.uint64(0x082EFA98EC4E6C89)
ENTITY_SEED = np.uint64(0x452821E638D01377)
HTML_TAG_SEED = np.uint64(0xBE5466CF34E90C6C)
COMPOSITION_SEED = np.uint64(0xC0AC29B7C97C50DD)
FINGERPRINT_SEED = np.uint64(0x3F84D5B5B5470917)
BBCODE_TAG_SEED = np.uint64(0xD1310BA698DFB5AC)
ATTRIBUTE_SEED = np.uint64(0x2FFD72DBD01ADFB7)
STYLE_SEED = np.uint64(0xB8E1AFED6A267E96)
NUMERAL_SEED = np.uint64(0xBA7C9045F12C7F99)
KOREAN_SEPARATOR_SEED = np.uint64(0x24A19947B3916CF7)
COMPONENT_PAIR_SEED = np.uint64(0x0801F2E2858EFC16)
TURKISH_CASE_SEED = np.uint64(0xA458FEA3F4933D7E)
DOMAIN_SEED = np.uint64(0x0D95748F728EB658)
PINYIN_SEED = np.uint64(0x636920D871574E69)
STYLED_LETTER_SEED = np.uint64(0x9C30D5392AF26013)


@inline_kernel
def extend_hash(key: Key, value: int | Key) -> Key:
    """Return the hash of the sequence that `key` hashes, followed by `value`."""
    mixed = (key ^ np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(29))


@kernel
def hash_texts(
    seeds: NDArray[np.uint64], code_points: NDArray[np.uint32], offsets: NDArray[np.int64]
) -> NDArray[np.uint64]:
    """Return the hash of each encoded text, starting from its seed; shape (text_count,)."""
    keys = seeds.copy()
    for text_index in range(keys.size):
        for code in code_points[offsets[text_index] : offsets[text_index + 1]]:
            keys[text_index] = extend_hash(keys[text_index], code)
    return keys
