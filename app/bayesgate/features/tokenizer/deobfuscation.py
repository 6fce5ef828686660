"""Maps obfuscated out-of-vocabulary words to the in-vocabulary words that they imitate.

Only out-of-vocabulary words with an obfuscation flag are mapped, so accents and digits keep their
meaning in every word that occurred in the training samples.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bayesgate.features.hash_table import NOT_FOUND, HashTable, find_value, prefetch_bucket
from bayesgate.features.hashing import ALIAS_SEED, WORD_SEED, Key, extend_hash
from bayesgate.features.tokenizer.normalization import CharArray, hash_chars
from bayesgate.features.tokenizer.segmentation import LETTER_SPACED, WORD_TOKEN, TokenArray
from bayesgate.features.tokenizer.unicode_tables import (
    HOMOGLYPH_RANGE,
    LATIN_HOMOGLYPH_ROW,
    UNACCENTED_ROW,
    HomoglyphTable,
    UnicodeTables,
    has_markup_tables,
    has_span_tables,
)
from bayesgate.jit import inline_kernel

_LEETSPEAK_LETTERS = np.arange(128, dtype=np.int32)
_LEETSPEAK_LETTERS[list(b"01345789@$!|")] = list(b"oieastbgasil")
_GREEK_BLOCK_START = 0x370

# Node n of a Viterbi lattice: the minimum cost of segmenting the first n letters into words, and
# the start of the last of those words.
LATTICE_DTYPE = np.dtype([("cost", "f4"), ("word_start", "i4")], align=True)
type LatticeArray = NDArray[np.void]  # One-dimensional, of LATTICE_DTYPE.

_MAX_WORD_LENGTH = 20
_MIN_EMPHASIZED_LENGTH = 4  # In a shorter word, such as "a**s", asterisks replace letters.
# An in-vocabulary word costs the log of its rank (Zipf's law); an unknown word costs more than a
# rare one.
_UNKNOWN_WORD_COST = 10.0
_UNKNOWN_LETTER_COST = 1.5


@inline_kernel
def get_base_letter(code: int, homoglyphs: HomoglyphTable, decode_leetspeak: bool) -> int:
    """Return `code` without accents. With `decode_leetspeak`, also map "4" to "a" and so on."""
    if code < 128:
        return int(_LEETSPEAK_LETTERS[code]) if decode_leetspeak else code
    if code >= HOMOGLYPH_RANGE:
        return code
    homoglyph = homoglyphs[LATIN_HOMOGLYPH_ROW, code] if code < _GREEK_BLOCK_START else 0
    return int(homoglyph if 0 < homoglyph < 128 else homoglyphs[UNACCENTED_ROW, code] or code)


@inline_kernel
def hash_skeleton(chars: CharArray, start: int, stop: int, homoglyphs: HomoglyphTable) -> Key:
    """Return the hash of a word's skeleton, which is the same for all its obfuscated forms.

    The skeleton consists of base letters, with repeats collapsed and "l" mapped to "i".
    """
    key = ALIAS_SEED
    previous_letter = 0
    for index in range(start, stop):
        letter = get_base_letter(chars[index].code, homoglyphs, True)
        if chars[index].code == ord("0"):  # "00" substitutes for "u", as in "st00pid".
            if index + 1 < stop and chars[index + 1].code == ord("0"):
                letter = ord("u")
            elif index > start and chars[index - 1].code == ord("0"):
                continue
        if letter == ord("l"):
            letter = ord("i")
        if letter != previous_letter:
            key = extend_hash(key, letter)
        previous_letter = letter
    return key


@inline_kernel
def resolve_obfuscated_words(
    chars: CharArray,
    tokens: TokenArray,
    token_count: int,
    tables: UnicodeTables,
    term_index: HashTable,
    term_keys: NDArray[np.uint64],
) -> int:
    """Give each obfuscated token the key of the word that it imitates, and clear its flags.

    Return the union of the obfuscation flags of the tokens that remain out of vocabulary.
    """
    unresolved_flags = 0
    homoglyphs = tables.homoglyphs
    for token_index in range(token_count):
        token = tokens[token_index]
        if not token.obfuscation_flags:
            continue
        if chars[token.start].code == ord("@") and has_span_tables(tables):
            row = _find_handle_word(chars, token.start, token.stop, term_index)
            token.key = token.key if row == NOT_FOUND else term_keys[row]
        if find_value(term_index, token.key) != NOT_FOUND:
            token.obfuscation_flags = 0
            continue
        base_key = WORD_SEED
        has_asterisk = False
        for char in chars[token.start : token.stop]:
            base_key = extend_hash(base_key, get_base_letter(char.code, homoglyphs, True))
            has_asterisk |= char.code == ord("*")
        prefetch_bucket(term_index, base_key)
        skeleton_key = hash_skeleton(chars, token.start, token.stop, homoglyphs)
        prefetch_bucket(term_index, skeleton_key)
        row = find_value(term_index, base_key)
        if row == NOT_FOUND:
            row = find_value(term_index, skeleton_key)
        if row == NOT_FOUND and has_asterisk:
            row = _find_wildcard_match(chars, token.start, token.stop, term_index)
        if row == NOT_FOUND and has_asterisk and has_markup_tables(tables):
            row = _find_without_asterisks(chars, token.start, token.stop, term_index)
        if row != NOT_FOUND:
            token.key = term_keys[row]
            token.obfuscation_flags = 0
        unresolved_flags |= token.obfuscation_flags
    return unresolved_flags


@inline_kernel
def _find_handle_word(chars: CharArray, start: int, stop: int, term_index: HashTable) -> int:
    """Return the row of the most frequent of "@name", "name" and "aname", or `NOT_FOUND`."""
    leetspeak_key = extend_hash(WORD_SEED, ord("a"))
    best_row = NOT_FOUND
    for prefix_key in (extend_hash(WORD_SEED, ord("@")), WORD_SEED, leetspeak_key):
        row = find_value(term_index, hash_chars(chars, start + 1, stop, prefix_key))
        best_row = _select_more_frequent(best_row, row)
    return best_row


@inline_kernel
def _select_more_frequent(row: int, other_row: int) -> int:
    """Return the lower of two rows, either of which can be `NOT_FOUND`."""
    return other_row if other_row != NOT_FOUND and (row == NOT_FOUND or other_row < row) else row


@inline_kernel
def _find_wildcard_match(chars: CharArray, start: int, stop: int, term_index: HashTable) -> int:
    """Return the row of the most frequent word that matches "st*pid", or `NOT_FOUND`."""
    wildcard_index = start
    best_row = NOT_FOUND
    while wildcard_index < stop and chars[wildcard_index].code != ord("*"):
        wildcard_index += 1
    if wildcard_index < stop and stop - start <= _MAX_WORD_LENGTH:
        prefix_key = hash_chars(chars, start, wildcard_index, WORD_SEED)
        for letter in range(ord("a"), ord("z") + 1):
            key = hash_chars(chars, wildcard_index + 1, stop, extend_hash(prefix_key, letter))
            best_row = _select_more_frequent(best_row, find_value(term_index, key))
    return best_row


@inline_kernel
def _find_without_asterisks(chars: CharArray, start: int, stop: int, term_index: HashTable) -> int:
    """Return the row of the word with its asterisks removed, or `NOT_FOUND`.

    This resolves "stu**pid" when the closing emphasis delimiter is in another word.
    """
    key = WORD_SEED
    letter_count = 0
    for index in range(start, stop):
        if chars[index].code != ord("*"):
            key = extend_hash(key, chars[index].code)
            letter_count += 1
    if _MIN_EMPHASIZED_LENGTH <= letter_count < stop - start:
        return find_value(term_index, key)
    return NOT_FOUND


@inline_kernel
def segment_letter_spaced_tokens(
    chars: CharArray,
    tokens: TokenArray,
    token_count: int,
    term_index: HashTable,
    lattice: LatticeArray,
) -> int:
    """Split tokens such as "y o u i d i o t" into words, in place; return the new token count."""
    # The output grows backwards from the end of the buffer, so it never overwrites unread tokens.
    output_start = tokens.size
    for token_index in range(token_count - 1, -1, -1):
        start = tokens[token_index].start
        stop = tokens[token_index].stop
        if not tokens[token_index].obfuscation_flags & LETTER_SPACED:
            output_start -= 1
            tokens[output_start] = tokens[token_index]
            continue
        _fill_lattice(chars, start, stop, term_index, lattice)
        while stop > start:
            word_start = start + lattice[stop - start].word_start
            output_start -= 1
            word = tokens[output_start]
            word.start = word_start
            word.stop = stop
            word.kind = WORD_TOKEN
            word.obfuscation_flags = 0
            word.key = hash_chars(chars, word_start, stop, WORD_SEED)
            stop = word_start
    for token_index in range(output_start, tokens.size):
        tokens[token_index - output_start] = tokens[token_index]
    return tokens.size - output_start


@inline_kernel
def _fill_lattice(
    chars: CharArray, start: int, stop: int, term_index: HashTable, lattice: LatticeArray
) -> None:
    """Fill `lattice` with the minimum-cost segmentation of each prefix of `chars[start:stop]`."""
    length = stop - start
    for word_stop in range(length + 1):
        lattice[word_stop].cost = np.inf if word_stop else 0.0
    for word_start in range(length):
        key = WORD_SEED
        for word_stop in range(word_start + 1, min(length, word_start + _MAX_WORD_LENGTH) + 1):
            key = extend_hash(key, chars[start + word_stop - 1].code)
            row = find_value(term_index, key)
            word_cost = _UNKNOWN_WORD_COST + _UNKNOWN_LETTER_COST * (word_stop - word_start)
            if row != NOT_FOUND:
                word_cost = min(word_cost, math.log(row + 10))
            path_cost = lattice[word_start].cost + word_cost
            if path_cost < lattice[word_stop].cost:
                lattice[word_stop].cost = path_cost
                lattice[word_stop].word_start = word_start
