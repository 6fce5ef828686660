"""Rewrites normalized characters as a person reads them: in display order, and as plain letters."""

import numpy as np
from numpy.typing import NDArray

from bayesgate.features import hashing
from bayesgate.features.hash_table import NOT_FOUND, FilteredTable, find_filtered
from bayesgate.features.tokenizer import char_kind, span_kind
from bayesgate.features.tokenizer.normalization import HAS_DISPLAY_CHAR, CharArray
from bayesgate.features.tokenizer.span_tagging import SpanFlags
from bayesgate.jit import inline_kernel

_GREEK_AND_CYRILLIC = 1 << char_kind.GREEK | 1 << char_kind.CYRILLIC
_MIN_STYLED_LETTER_COUNT = 3  # A flag emoji is two regional indicators.


@inline_kernel
def reverse_overridden_chars(chars: CharArray, char_count: int, span_flags: SpanFlags) -> None:
    """Reverse each sequence of REVERSED characters in place. `chars[char_count]` is overwritten."""
    start = 0
    for stop in range(char_count + 1):
        if stop < char_count and span_flags[chars[stop].source_start] & span_kind.REVERSED:
            continue
        for offset in range((stop - start) // 2):
            chars[char_count] = chars[start + offset]
            chars[start + offset] = chars[stop - 1 - offset]
            chars[stop - 1 - offset] = chars[char_count]
        start = stop + 1


@inline_kernel
def order_source_range(source_start: int, source_stop: int) -> tuple[int, int]:
    """Return the source range of a term or a match, whose characters may have been reversed."""
    if source_stop <= source_start and source_stop:
        return source_stop - 1, source_start + 1
    return source_start, source_stop


@inline_kernel
def may_have_styled_letters(content_flags: int) -> bool:
    """Return False for ordinary text in any one script, which needs no `decode_styled_words`."""
    mixes_scripts = content_flags & _GREEK_AND_CYRILLIC == _GREEK_AND_CYRILLIC
    return mixes_scripts or content_flags & HAS_DISPLAY_CHAR != 0


@inline_kernel
def decode_styled_words(
    code_points: NDArray[np.uint32],
    chars: CharArray,
    char_count: int,
    symbols: FilteredTable,
    is_write_pass: bool,
) -> bool:
    """Return whether the post has words such as "ѕтυρι∂"; with `is_write_pass`, convert them.

    A word is converted only if each of its characters is ASCII or imitates an ASCII letter.
    """
    styled_count = 0
    start = 0
    while start < char_count:
        stop = start
        word_styled_count = 0
        is_convertible = True
        while stop < char_count:
            is_styled = _find_plain_letter(code_points, chars, stop, symbols) != NOT_FOUND
            if not is_styled and chars[stop].kind < char_kind.IDEOGRAPH:
                break
            word_styled_count += is_styled
            is_convertible &= is_styled or chars[stop].code < 128
            stop += 1
        styled_count += word_styled_count * is_convertible
        for index in range(start, stop if is_convertible and is_write_pass else start):
            letter = _find_plain_letter(code_points, chars, index, symbols)
            if letter != NOT_FOUND:
                chars[index].code = letter
                chars[index].kind = char_kind.LATIN
        start = stop + 1
    return styled_count >= _MIN_STYLED_LETTER_COUNT


@inline_kernel
def _find_plain_letter(
    code_points: NDArray[np.uint32], chars: CharArray, index: int, symbols: FilteredTable
) -> int:
    """Return the ASCII letter that `chars[index]` imitates, or `NOT_FOUND`."""
    if chars[index].code < 128:
        return NOT_FOUND
    # The source has the case, which matters: "Σ" imitates "e", and "σ" imitates "o".
    source_code = code_points[chars[index].source_start]
    return find_filtered(symbols, hashing.extend_hash(hashing.STYLED_LETTER_SEED, source_code))
