"""Deobfuscation and phonetic features that are specific to Chinese, Korean or Turkish.

Each pass is driven by entries in a version's own Unicode tables, and is a no-op without them.
"""

import numpy as np
from numpy.typing import NDArray

from bayesgate.features import hashing
from bayesgate.features.hash_table import (
    NOT_FOUND,
    FilteredTable,
    HashTable,
    find_filtered,
    find_value,
)
from bayesgate.features.hashing import Key, extend_hash
from bayesgate.features.tokenizer import char_kind
from bayesgate.features.tokenizer.normalization import (
    HAS_HANGUL,
    HAS_IDEOGRAPH,
    CharArray,
    compact_chars,
    erase_chars,
    get_code,
    get_kind,
    hash_chars,
)
from bayesgate.features.tokenizer.segmentation import TokenArray
from bayesgate.jit import inline_kernel

# A toneless pinyin syllable, and the token that it comes from.
SYLLABLE_DTYPE = np.dtype([("syllable_id", "i4"), ("token_index", "i4")], align=True)
type SyllableArray = NDArray[np.void]  # One-dimensional, of SYLLABLE_DTYPE.

MAX_KOREAN_ALIASES = 3

_MIN_NUMBER_LENGTH = 5  # Idioms such as "三三两两" have four numerals.
_MAX_SEPARATOR_LENGTH = 3
_MAX_SYLLABLE_LENGTH = 6
_MAX_PINYIN_WORD_LENGTH = 30
_HANGUL_SYLLABLE_BASE = 0xAC00
_HANGUL_SYLLABLE_COUNT = 11172
_HANGUL_INITIAL_BASE = 0x1100
_SYLLABLES_PER_INITIAL = 588
_MAX_TURKISH_RANK_RATIO = 10  # "IN" stays English if "ın" ranks this many times lower than "in".


@inline_kernel
def _find_symbol(symbols: FilteredTable, prefix_key: Key, code: int) -> int:
    return find_filtered(symbols, extend_hash(prefix_key, code))


@inline_kernel
def _has_term(term_index: HashTable, prefix_key: Key, code: int) -> bool:
    return find_value(term_index, extend_hash(prefix_key, code)) != NOT_FOUND


@inline_kernel
def normalize_cjk(
    chars: CharArray, char_count: int, content_flags: int, symbols: FilteredTable
) -> int:
    """Undo the obfuscations that would split a CJK token; return the new character count."""
    if content_flags & HAS_IDEOGRAPH:
        _convert_numerals(chars, char_count, symbols)
    if content_flags & HAS_HANGUL:
        return _remove_korean_separators(chars, char_count, symbols)
    return char_count


@inline_kernel
def _convert_numerals(chars: CharArray, char_count: int, symbols: FilteredTable) -> None:
    """Convert numbers such as "五五5零一二三四" to ASCII digits, in place."""
    stop = 0
    # Every number of at least `_MIN_NUMBER_LENGTH` digits includes one of these indices.
    for probe_index in range(_MIN_NUMBER_LENGTH - 1, char_count, _MIN_NUMBER_LENGTH):
        if probe_index < stop or _get_digit(chars, probe_index, char_count, symbols) == NOT_FOUND:
            continue
        start = probe_index
        stop = probe_index + 1
        while _get_digit(chars, start - 1, char_count, symbols) != NOT_FOUND:
            start -= 1
        while _get_digit(chars, stop, char_count, symbols) != NOT_FOUND:
            stop += 1
        if stop - start >= _MIN_NUMBER_LENGTH:
            for index in range(start, stop):
                chars[index].code = _get_digit(chars, index, char_count, symbols)
                chars[index].kind = char_kind.DIGIT


@inline_kernel
def _get_digit(chars: CharArray, index: int, char_count: int, symbols: FilteredTable) -> int:
    """Return the digit code point for the digit or Chinese numeral at `index`, or `NOT_FOUND`."""
    kind = get_kind(chars, index, char_count)
    if kind == char_kind.IDEOGRAPH:
        return _find_symbol(symbols, hashing.NUMERAL_SEED, chars[index].code)
    return int(chars[index].code) if kind == char_kind.DIGIT else NOT_FOUND


@inline_kernel
def _remove_korean_separators(chars: CharArray, char_count: int, symbols: FilteredTable) -> int:
    """Join words such as "바~보"; return the new character count.

    A separator with two or more syllables on each side replaces a space, and is kept.
    """
    for start in range(1, char_count - 1):
        if chars[start - 1].kind != char_kind.HANGUL or chars[start].kind == char_kind.HANGUL:
            continue
        stop = start
        limit = min(char_count, start + _MAX_SEPARATOR_LENGTH)
        while (
            stop < limit
            and _find_symbol(symbols, hashing.KOREAN_SEPARATOR_SEED, chars[stop].code) != NOT_FOUND
        ):
            stop += 1
        left_kind = get_kind(chars, start - 2, char_count)
        right_kind = get_kind(chars, stop + 1, char_count)
        is_between_words = left_kind == right_kind == char_kind.HANGUL
        if get_kind(chars, stop, char_count) == char_kind.HANGUL and not is_between_words:
            erase_chars(chars, start, stop, False)
    return compact_chars(chars, char_count)


@inline_kernel
def write_korean_aliases(chars: CharArray, start: int, stop: int, keys: NDArray[np.uint64]) -> int:
    """Fill `keys` with the alias keys of a short Korean word; return their count.

    Each alias reduces one syllable to its initial consonant: "바보" has "ㅂ보" and "바ㅂ".
    """
    if not 1 < stop - start <= MAX_KOREAN_ALIASES:
        return 0
    alias_count = 0
    for index in range(start, stop):
        syllable = chars[index].code - _HANGUL_SYLLABLE_BASE
        if 0 <= syllable < _HANGUL_SYLLABLE_COUNT:
            key = hash_chars(chars, start, index, hashing.WORD_SEED)
            key = extend_hash(key, _HANGUL_INITIAL_BASE + syllable // _SYLLABLES_PER_INITIAL)
            keys[alias_count] = hash_chars(chars, index + 1, stop, key) ^ hashing.ALIAS_SEED
            alias_count += 1
    return alias_count


@inline_kernel
def resolve_turkish_capitals(
    code_points: NDArray[np.uint32],
    chars: CharArray,
    tokens: TokenArray,
    symbols: FilteredTable,
    term_index: HashTable,
) -> None:
    """Give a token such as "SINIR" the key of "sınır", if that word is in the vocabulary."""
    dotless_i = _find_symbol(symbols, hashing.TURKISH_CASE_SEED, ord("I"))
    capital_index = -1  # The index in `code_points` of the next "I".
    for token in tokens:
        while capital_index < chars[token.start].source_start or (
            capital_index < code_points.size and code_points[np.uint64(capital_index)] != ord("I")
        ):
            capital_index += 1
        if capital_index >= chars[token.stop - 1].source_stop or token.stop - token.start < 2:
            continue
        dotless_key = hashing.WORD_SEED
        for char in chars[token.start : token.stop]:
            is_capital_i = code_points[char.source_start] == ord("I")
            dotless_key = extend_hash(dotless_key, dotless_i if is_capital_i else char.code)
        dotless_row = find_value(term_index, dotless_key) if dotless_key != token.key else NOT_FOUND
        if dotless_row != NOT_FOUND:
            dotted_row = find_value(term_index, token.key)
            row_limit = _MAX_TURKISH_RANK_RATIO * (dotted_row + _MAX_TURKISH_RANK_RATIO)
            if dotted_row == NOT_FOUND or dotless_row < row_limit:
                token.key = dotless_key


@inline_kernel
def compose_split_ideographs(
    chars: CharArray,
    tokens: TokenArray,
    token_count: int,
    symbols: FilteredTable,
    term_index: HashTable,
) -> int:
    """Compose ideographs written as two components: "土立土及" becomes "垃圾".

    The result must form an in-vocabulary bigram with a neighbor. Return the new token count.
    """
    output_count = 0
    index = 0
    while index < token_count:
        composed_code = _find_composition(chars, tokens, index, token_count, symbols, term_index)
        if composed_code != NOT_FOUND:
            composed_key = extend_hash(hashing.WORD_SEED, composed_code)
            has_known_bigram = False
            if output_count and tokens[output_count - 1].kind == char_kind.IDEOGRAPH:
                previous_key = tokens[output_count - 1].key
                has_known_bigram = _has_term(term_index, previous_key, composed_code)
            if index + 2 < token_count:
                for next_code in (
                    get_code(chars, tokens[index + 2].start, chars.size),
                    _find_composition(chars, tokens, index + 2, token_count, symbols, term_index),
                ):
                    has_known_bigram |= _has_term(term_index, composed_key, next_code)
            if has_known_bigram:
                source_start = chars[tokens[index].start].source_start
                index += 1
                char = chars[tokens[index].start]
                char.code = composed_code
                char.source_start = source_start
                tokens[index].key = composed_key
        tokens[output_count] = tokens[index]
        output_count += 1
        index += 1
    return output_count


@inline_kernel
def _find_composition(
    chars: CharArray,
    tokens: TokenArray,
    index: int,
    token_count: int,
    symbols: FilteredTable,
    term_index: HashTable,
) -> int:
    """Return the ideograph whose components are the tokens at `index` and `index + 1`.

    Return `NOT_FOUND` if there is none, or if the two tokens are an in-vocabulary bigram.
    """
    if index + 1 >= token_count:
        return NOT_FOUND
    if not tokens[index].kind == tokens[index + 1].kind == char_kind.IDEOGRAPH:
        return NOT_FOUND
    left_code = chars[tokens[index].start].code
    right_code = chars[tokens[index + 1].start].code
    left_key = extend_hash(hashing.COMPONENT_PAIR_SEED, left_code)
    composed_code = _find_symbol(symbols, left_key, right_code)
    if composed_code == NOT_FOUND or _has_term(term_index, tokens[index].key, right_code):
        return NOT_FOUND
    return composed_code


@inline_kernel
def write_syllables(
    chars: CharArray, start: int, stop: int, symbols: FilteredTable, syllables: SyllableArray
) -> int:
    """Fill `syllables` from an ideograph or a pinyin word; return their count, or 0 if neither."""
    if chars[start].kind == char_kind.IDEOGRAPH:
        syllable_id = _find_symbol(symbols, hashing.PINYIN_SEED, chars[start].code)
        syllables[0].syllable_id = syllable_id
        return int(syllable_id != NOT_FOUND)
    return _segment_pinyin(chars, start, stop, symbols, syllables)


@inline_kernel
def _segment_pinyin(
    chars: CharArray, start: int, stop: int, symbols: FilteredTable, syllables: SyllableArray
) -> int:
    """Split a word into pinyin syllables; return their count, or 0 if it is not valid pinyin."""
    if chars[start].kind != char_kind.LATIN or stop - start > _MAX_PINYIN_WORD_LENGTH:
        return 0
    # Bit n is set if chars[start + n : stop] is a sequence of complete syllables.
    suffix_mask = 1 << (stop - start)
    for index in range(stop - 1, start - 1, -1):
        length_mask = suffix_mask >> (index - start)
        syllable_stop, _ = _find_longest_syllable(chars, index, stop, length_mask, symbols)
        if syllable_stop > index:
            suffix_mask |= 1 << (index - start)
    syllable_count = 0
    index = start
    while suffix_mask & 1 and index < stop:
        length_mask = suffix_mask >> (index - start)
        index, syllable_id = _find_longest_syllable(chars, index, stop, length_mask, symbols)
        syllables[syllable_count].syllable_id = syllable_id
        syllable_count += 1
    return syllable_count


@inline_kernel
def _find_longest_syllable(
    chars: CharArray, start: int, limit: int, length_mask: int, symbols: FilteredTable
) -> tuple[int, int]:
    """Return the stop index and id of the longest syllable at `start`, or `(start, 0)` if none.

    A syllable of length n is considered only if bit n of `length_mask` is set.
    """
    key = hashing.PINYIN_SEED
    longest_stop = start
    longest_id = 0
    for stop in range(start + 1, min(limit, start + _MAX_SYLLABLE_LENGTH) + 1):
        key = extend_hash(key, chars[stop - 1].code)
        if length_mask >> (stop - start) & 1:
            syllable_id = find_filtered(symbols, key)
            if syllable_id != NOT_FOUND:
                longest_stop = stop
                longest_id = syllable_id
    return longest_stop, longest_id
