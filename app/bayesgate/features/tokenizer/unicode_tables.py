"""The character tables that the tokenizer reads, and their serialized form.

Unicode data changes between Python releases and a stored model's scores must not, so each model
stores the tables that it was trained with.
"""

import functools
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.features import hash_table, hashing
from bayesgate.features.hash_table import FilteredTable
from bayesgate.jit import inline_kernel

CODE_POINT_COUNT = 0x110000
MAX_EXPANSION_LENGTH = 4
ZERO_WIDTH_SPACE = 0x200B
RIGHT_TO_LEFT_OVERRIDE = 0x202E

# Bit fields of an entry of `folds` or `expansions`: a code point, its `char_kind`, and flags.
CODE_MASK = 0xFFFFFF
KIND_SHIFT = 24
KIND_MASK = 0xF
COMPOSES = 1 << 28  # The character can compose with the preceding one.
CHANGES_DISPLAY = 1 << 29  # A right-to-left override, or a rare imitation of a letter.
EXPANDS = 13  # In the kind field: the code field is a row index into `expansions`.

# Rows of `homoglyphs`. An entry is a code point, or 0 if there is none.
UNACCENTED_ROW = 0
LATIN_HOMOGLYPH_ROW = 1
CYRILLIC_HOMOGLYPH_ROW = 2
HOMOGLYPH_ROW_COUNT = 3
HOMOGLYPH_RANGE = 0x2000

# Bit flags that `symbols` holds for a tag name.
INLINE_TAG = 1
BLOCK_TAG = 2
HIDING_TAG = 4
VOID_TAG = 8  # Has no content, like <img>.

# Values that `symbols` holds for an attribute name.
LINK_ATTRIBUTE = 1
STYLING_ATTRIBUTE = 2
HIDING_ATTRIBUTE = 3

_MAX_DECOMPRESSED_BYTES = 8 << 20

type HomoglyphTable = NDArray[np.uint32]  # (HOMOGLYPH_ROW_COUNT, HOMOGLYPH_RANGE)


class UnicodeTables(NamedTuple):
    folds: NDArray[np.uint32]  # (CODE_POINT_COUNT,): the normalized form of each code point.
    expansions: NDArray[np.uint32]  # (expansion_count, MAX_EXPANSION_LENGTH)
    homoglyphs: HomoglyphTable
    symbols: FilteredTable  # Compositions, markup names, numerals and pinyin: see `table_builder`.


@inline_kernel
def has_markup_tables(tables: UnicodeTables) -> bool:
    """Return False for model file format 1, whose tables have only entities and plain tags."""
    return hash_table.has_filtered_key(tables.symbols, hashing.ATTRIBUTE_SEED)


@inline_kernel
def has_span_tables(tables: UnicodeTables) -> bool:
    """Return False for model file formats 1 and 2, which read every span as prose."""
    return bool(tables.folds[RIGHT_TO_LEFT_OVERRIDE] & CHANGES_DISPLAY)


def pack_tables(
    folds: NDArray[np.uint32],
    expansions: NDArray[np.integer],
    homoglyphs: NDArray[np.number],
    symbol_keys: NDArray[np.uint64],
    symbol_values: NDArray[np.integer],
) -> bytes:
    """Serialize the tables as zlib-compressed little-endian uint32 words."""
    # Most code points fold to themselves, so the XOR has long constant runs that compress well.
    fold_deltas = folds ^ np.arange(CODE_POINT_COUNT, dtype=np.uint32)
    header = np.array([len(expansions), len(symbol_keys)])
    key_words = symbol_keys.view(np.uint32)
    sections = [header, fold_deltas, homoglyphs, expansions, key_words, symbol_values]
    return zlib.compress(b"".join(section.astype("<u4").tobytes() for section in sections))


def build_blank_tables() -> bytes:
    """Return packed tables in which every character is invisible."""
    folds = np.arange(CODE_POINT_COUNT, dtype=np.uint32)
    homoglyphs = np.zeros(HOMOGLYPH_ROW_COUNT * HOMOGLYPH_RANGE)
    empty = np.empty(0, np.uint64)
    return pack_tables(folds, empty, homoglyphs, empty, empty)


@functools.lru_cache(maxsize=8)  # Usually one entry, shared by every model.
def unpack_tables(packed_tables: bytes) -> UnicodeTables:
    """Deserialize the output of `pack_tables`.

    Raise ValueError unless every entry is a valid index, because the kernels do not check bounds.
    """
    try:
        decompressed = zlib.decompressobj().decompress(packed_tables, _MAX_DECOMPRESSED_BYTES)
    except zlib.error as error:
        raise ValueError("the Unicode tables are not valid zlib data") from error
    words = np.frombuffer(decompressed, "<u4")
    header = words[:2]
    body = words[2:]
    expansion_count, symbol_count = map(int, header)
    section_sizes = [
        CODE_POINT_COUNT,
        HOMOGLYPH_ROW_COUNT * HOMOGLYPH_RANGE,
        expansion_count * MAX_EXPANSION_LENGTH,
        2 * symbol_count,
        symbol_count,
    ]
    if body.size != sum(section_sizes):
        raise ValueError(
            f"the Unicode tables have {body.size} 32-bit words, expected {sum(section_sizes)}"
        )
    fold_deltas, homoglyphs, expansions, key_words, symbol_values = np.split(
        body, np.cumsum(section_sizes[:-1])
    )
    folds = fold_deltas ^ np.arange(CODE_POINT_COUNT, dtype=np.uint32)
    _validate_fold_targets("folds", folds, expansion_count)
    _validate_fold_targets("expansions", expansions, 0)
    # These two replace markup in place, so an expansion would overwrite unread characters.
    if np.any(_is_expansion(folds[[ord(" "), ZERO_WIDTH_SPACE]])):
        raise ValueError("the Unicode tables expand U+0020 or U+200B, expected single characters")
    max_code = max(homoglyphs.max(), symbol_values.max(initial=0))
    if max_code >= CODE_POINT_COUNT:
        raise ValueError(
            f"the Unicode tables contain code point {max_code:#x}, "
            f"expected less than {CODE_POINT_COUNT:#x}"
        )
    symbol_keys = key_words.copy().view(np.uint64)
    symbols = hash_table.build_table(symbol_keys, symbol_values.astype(np.int32), 0)
    return UnicodeTables(
        folds=folds,
        expansions=expansions.reshape(expansion_count, MAX_EXPANSION_LENGTH).copy(),
        homoglyphs=homoglyphs.reshape(HOMOGLYPH_ROW_COUNT, HOMOGLYPH_RANGE).copy(),
        symbols=hash_table.add_bloom_filter(symbols),
    )


def _is_expansion(entries: NDArray[np.uint32]) -> NDArray[np.bool_]:
    return np.asarray((entries >> KIND_SHIFT) & KIND_MASK == EXPANDS)


def _validate_fold_targets(name: str, entries: NDArray[np.uint32], expansion_count: int) -> None:
    """Raise ValueError if an entry refers to a code point or expansion that does not exist."""
    targets = entries & CODE_MASK
    limits = np.where(_is_expansion(entries), np.uint32(expansion_count), CODE_POINT_COUNT)
    is_out_of_range = targets >= limits
    if is_out_of_range.any():
        index = is_out_of_range.argmax()
        raise ValueError(
            f"entry {index} of the Unicode table {name!r} folds to nothing: "
            f"its target is {targets[index]}, expected less than {limits[index]}"
        )
