"""The first pass: normalizes a post's characters, and records the source span of each."""

import numpy as np
from numpy.typing import NDArray

from bayesgate.features import hashing
from bayesgate.features.hash_table import NOT_FOUND, find_filtered
from bayesgate.features.hashing import Key, extend_hash
from bayesgate.features.tokenizer import char_kind
from bayesgate.features.tokenizer.unicode_tables import (
    CHANGES_DISPLAY,
    CODE_MASK,
    COMPOSES,
    EXPANDS,
    KIND_MASK,
    KIND_SHIFT,
    MAX_EXPANSION_LENGTH,
    UnicodeTables,
)
from bayesgate.jit import inline_kernel

# A normalized code point, its `char_kind`, and the code points of the post that produced it.
CHAR_DTYPE = np.dtype(
    [("code", "i4"), ("kind", "i4"), ("source_start", "i4"), ("source_stop", "i4")], align=True
)
type CharArray = NDArray[np.void]  # One-dimensional, of CHAR_DTYPE.

# Content flags summarize a post, so that later passes can be skipped. Bit `kind` is set for each
# `char_kind` present, bits 16 to 23 for markup delimiters, bit 24 for the Turkish pass, and the
# bits above it for span tagging.
HAS_IDEOGRAPH = 1 << char_kind.IDEOGRAPH
HAS_HANGUL = 1 << char_kind.HANGUL
HAS_MARKUP = 0xFF0000
HAS_INNER_CAPITAL_I = 1 << 24
HAS_DISPLAY_CHAR = CHANGES_DISPLAY
_HAS_SPAN_DELIMITER = 1 << 25
_HAS_LINE_BREAK = 1 << 26
_HAS_RULE_SYMBOL = 1 << 27
_DELIMITER_FLAGS = np.zeros(128, np.int64)
_DELIMITER_FLAGS[list(b"&<[*_~`|")] = 1 << np.arange(16, 24)
_DELIMITER_FLAGS[list(b"&<[~`>@/\t")] |= _HAS_SPAN_DELIMITER
_DELIMITER_FLAGS[list(b"\n")] |= _HAS_LINE_BREAK
_DELIMITER_FLAGS[list(b"-_")] |= _HAS_RULE_SYMBOL

SCHEME_SEPARATOR = tuple(b"://")

_MAX_NAME_LENGTH = 32


@inline_kernel
def compute_char_capacity(code_point_count: int) -> int:
    """Return a buffer size that fits the normalized form of any `code_point_count` code points."""
    return MAX_EXPANSION_LENGTH * code_point_count + 2


@inline_kernel
def normalize_text(
    code_points: NDArray[np.uint32], tables: UnicodeTables, chars: CharArray
) -> tuple[int, int]:
    """Fill `chars` from `code_points`; return the character count and the content flags."""
    char_count = 0
    content_flags = 0
    follows_space = True
    for index in range(code_points.size):
        entry = tables.folds[code_points[index]]
        kind = entry >> KIND_SHIFT
        code = entry & CODE_MASK
        if char_kind.INVISIBLE < kind < char_kind.ACCENT:  # The common case, which is branchless.
            is_space = kind == char_kind.SPACE
            _set_char(chars, char_count, ord(" ") if is_space else code, kind, index, index + 1)
            char_count += not (is_space & follows_space)
            is_inner_capital_i = (code_points[index] == ord("I")) & (not follows_space)
            content_flags |= HAS_INNER_CAPITAL_I * is_inner_capital_i
            follows_space = is_space
            content_flags |= 1 << kind | _DELIMITER_FLAGS[np.uint64(min(code, 127))]
        else:
            content_flags |= entry & HAS_DISPLAY_CHAR
            previous_count = char_count
            char_count = append_char(
                chars, char_count, code_points[index], index, index + 1, tables
            )
            follows_space = get_kind(chars, char_count - 1, char_count) == char_kind.SPACE
            for char_index in range(previous_count, char_count):
                content_flags |= 1 << chars[char_index].kind
    return char_count, content_flags


@inline_kernel
def has_delimiter(content_flags: int, delimiter: int) -> bool:
    """Return whether `content_flags` records the markup character `delimiter`."""
    return bool(content_flags & HAS_MARKUP & _DELIMITER_FLAGS[delimiter])


@inline_kernel
def may_have_spans(content_flags: int, removed_count: int) -> bool:
    """Return False if a post is all prose. Normalization removed `removed_count` code points."""
    signature_flags = _HAS_LINE_BREAK | _HAS_RULE_SYMBOL
    return (
        content_flags & (_HAS_SPAN_DELIMITER | HAS_DISPLAY_CHAR) != 0
        or content_flags & signature_flags == signature_flags
        or removed_count >= len("    ")  # The indent of a code block.
    )


@inline_kernel
def _set_char(
    chars: CharArray, index: int, code: int, kind: int, source_start: int, source_stop: int
) -> None:
    char = chars[np.uint64(index)]
    char.code = code
    char.kind = kind
    char.source_start = source_start
    char.source_stop = source_stop


@inline_kernel
def append_char(
    chars: CharArray,
    char_count: int,
    raw_code: int,
    source_start: int,
    source_stop: int,
    tables: UnicodeTables,
) -> int:
    """Append the normalized form of `raw_code` to `chars[:char_count]`; return the new count."""
    fold_entry = tables.folds[raw_code]
    is_expansion = (fold_entry >> KIND_SHIFT) & KIND_MASK == EXPANDS
    for column in range(MAX_EXPANSION_LENGTH if is_expansion else 1):
        entry = tables.expansions[fold_entry & CODE_MASK, column] if is_expansion else fold_entry
        kind = (entry >> KIND_SHIFT) & KIND_MASK
        code = entry & CODE_MASK
        composed_code = NOT_FOUND
        if char_count and entry & COMPOSES:
            base_key = extend_hash(hashing.COMPOSITION_SEED, chars[char_count - 1].code)
            composed_code = find_filtered(tables.symbols, extend_hash(base_key, code))
        if composed_code != NOT_FOUND:
            composed_entry = tables.folds[composed_code]
            if composed_entry >> KIND_SHIFT < char_kind.ACCENT:
                chars[char_count - 1].code = composed_entry & CODE_MASK
            chars[char_count - 1].source_stop = source_stop
        elif kind == char_kind.ACCENT and char_count:
            chars[char_count - 1].source_stop = source_stop
        elif kind == char_kind.SPACE:
            if char_count and chars[char_count - 1].kind != char_kind.SPACE:
                _set_char(chars, char_count, ord(" "), kind, source_start, source_stop)
                char_count += 1
        elif char_kind.INVISIBLE < kind < char_kind.ACCENT:
            _set_char(chars, char_count, code, kind, source_start, source_stop)
            char_count += 1
    return char_count


@inline_kernel
def erase_chars(chars: CharArray, start: int, stop: int, insert_space: bool) -> None:
    """Mark `chars[start:stop]` invisible. With `insert_space`, the first becomes a space."""
    for index in range(start, stop):
        chars[index].code = 0
        chars[index].kind = char_kind.INVISIBLE
    if insert_space and start < stop:
        chars[start].code = ord(" ")
        chars[start].kind = char_kind.SPACE


@inline_kernel
def compact_chars(chars: CharArray, char_count: int) -> int:
    """Remove the erased characters in place; return the new count."""
    output_count = 0
    for index in range(char_count):
        chars[output_count] = chars[index]
        output_count += chars[index].kind != char_kind.INVISIBLE
    return output_count


@inline_kernel
def get_code(chars: CharArray, index: int, limit: int) -> int:
    """Return the code point at `index`, or 0 if `index` is outside `range(limit)`."""
    return int(chars[index].code) if 0 <= index < limit else 0


@inline_kernel
def get_kind(chars: CharArray, index: int, limit: int) -> int:
    """Return the `char_kind` at `index`, or SPACE if `index` is outside `range(limit)`."""
    return int(chars[index].kind) if 0 <= index < limit else char_kind.SPACE


@inline_kernel
def is_alphanumeric(chars: CharArray, index: int, limit: int) -> bool:
    """Return whether `index` holds a letter, a digit, an ideograph or a combining mark."""
    return get_kind(chars, index, limit) >= char_kind.IDEOGRAPH


@inline_kernel
def has_sequence_at(chars: CharArray, index: int, limit: int, codes: tuple[int, ...]) -> bool:
    """Return whether `chars[index:limit]` starts with the code points `codes`."""
    for offset in range(len(codes)):
        if get_code(chars, index + offset, limit) != codes[offset]:
            return False
    return True


@inline_kernel
def hash_chars(chars: CharArray, start: int, stop: int, key: Key) -> Key:
    """Return `key` extended by the code points of `chars[start:stop]`."""
    for index in range(start, stop):
        key = extend_hash(key, chars[index].code)
    return key


@inline_kernel
def scan_name(chars: CharArray, index: int, limit: int, seed: Key) -> tuple[Key, int]:
    """Return the hash and the stop index of the Latin letters, digits and hyphens at `index`."""
    key = seed
    name_limit = min(limit, index + _MAX_NAME_LENGTH)
    while get_kind(chars, index, name_limit) in (char_kind.LATIN, char_kind.DIGIT) or (
        get_code(chars, index, name_limit) == ord("-")
    ):
        key = extend_hash(key, chars[index].code)
        index += 1
    return key, index
