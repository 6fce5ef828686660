"""Splits normalized characters into tokens: words, ideographs, emoji and punctuation."""

import numpy as np
from numpy.typing import NDArray

from bayesgate.features.hashing import WORD_SEED, Key, extend_hash
from bayesgate.features.tokenizer import char_kind
from bayesgate.features.tokenizer.normalization import (
    SCHEME_SEPARATOR,
    CharArray,
    get_code,
    get_kind,
    has_sequence_at,
    hash_chars,
)
from bayesgate.features.tokenizer.unicode_tables import (
    CYRILLIC_HOMOGLYPH_ROW,
    HOMOGLYPH_RANGE,
    LATIN_HOMOGLYPH_ROW,
    HomoglyphTable,
)
from bayesgate.jit import inline_kernel

TOKEN_DTYPE = np.dtype(
    [
        ("key", "u8"),
        ("start", "i4"),  # The token is chars[start:stop].
        ("stop", "i4"),
        ("kind", "i4"),  # WORD_TOKEN, GROUP_TOKEN or a `char_kind`.
        ("obfuscation_flags", "i2"),
        ("is_plain", "?"),  # No character can be a substitution, as in "hello" or an ideograph.
    ],
    align=True,
)
type TokenArray = NDArray[np.void]  # One-dimensional, of TOKEN_DTYPE.

WORD_TOKEN = char_kind.OTHER_LETTER
GROUP_TOKEN = 16  # The name of a group of people: see `phrase_filter`.

# Obfuscation flags: evidence that a word may be an obfuscated form of another.
ALTERED = 1  # Any of the below, or accents, homoglyphs, a doubled letter, digits or punctuation.
LETTER_SPACED = 2  # "s.t.u.p.i.d"
ELONGATED = 4  # "stuuuupid"

_WWW_PREFIX = tuple(b"www.")
_LATIN_BIT = 1 << char_kind.LATIN
_CYRILLIC_OR_GREEK_BITS = 1 << char_kind.CYRILLIC | 1 << char_kind.GREEK
_DIGIT_OR_PUNCTUATION_BITS = 1 << char_kind.DIGIT | 1 << char_kind.PUNCTUATION


@inline_kernel
def split_tokens(
    chars: CharArray, char_count: int, homoglyphs: HomoglyphTable, tokens: TokenArray
) -> int:
    """Fill `tokens` and return their count. Words are normalized in place in `chars`."""
    token_count = 0
    start = 0
    while start < char_count:
        kind = chars[start].kind
        stop = start + 1
        stride = 1
        spacing_flags = 0
        if kind == char_kind.SPACE:
            start = stop
            continue
        if kind >= char_kind.LATIN or (
            kind == char_kind.PUNCTUATION and _is_word_prefix(chars, start, char_count)
        ):
            kind = WORD_TOKEN
            if (
                has_sequence_at(chars, start, char_count, _WWW_PREFIX)
                and get_kind(chars, start + len(_WWW_PREFIX), char_count) >= char_kind.LATIN
            ):
                start += len(_WWW_PREFIX)
                stop = _find_host_stop(chars, start, char_count)
            elif has_sequence_at(
                chars, start - len(SCHEME_SEPARATOR), char_count, SCHEME_SEPARATOR
            ):
                stop = _find_host_stop(chars, start, char_count)
            elif _find_letter_spaced_stop(chars, start, char_count) > start + 1:
                stop = _find_letter_spaced_stop(chars, start, char_count)
                stride = 2
                spacing_flags = LETTER_SPACED | ALTERED
            else:
                stop = _find_word_stop(chars, start, char_count)
        elif kind == char_kind.IDEOGRAPH:
            while get_kind(chars, stop, char_count) == char_kind.COMBINING_MARK:
                stop += 1
        token = tokens[token_count]
        token.start = start
        token.stop = stop
        token.kind = kind
        token.obfuscation_flags = spacing_flags
        if kind == WORD_TOKEN:
            token.stop, token.key, word_flags, token.is_plain = _normalize_word(
                chars, start, stop, stride, homoglyphs
            )
            token.obfuscation_flags |= word_flags
        else:
            token.key = hash_chars(chars, start, stop, WORD_SEED)
            token.is_plain = (stop == start + 1) & (chars[start].code >= HOMOGLYPH_RANGE)
        token_count += 1
        start = stop
    return token_count


@inline_kernel
def split_verbatim_tokens(
    code_points: NDArray[np.uint32], chars: CharArray, tokens: TokenArray
) -> int:
    """Fill `chars` and `tokens` from NUL-prefixed tokens, unnormalized; return the token count."""
    token_count = 0
    for index in range(code_points.size):
        char = chars[index]
        char.code = code_points[index]
        char.kind = char_kind.OTHER_LETTER
        char.source_start = index
        char.source_stop = index + 1
        if code_points[index] == 0:
            continue
        if code_points[index - 1] == 0:
            token = tokens[token_count]
            token.key = WORD_SEED
            token.start = index
            token.kind = WORD_TOKEN
            token.obfuscation_flags = 0
            token_count += 1
        token = tokens[token_count - 1]
        token.key = extend_hash(token.key, code_points[index])
        token.stop = index + 1
    return token_count


@inline_kernel
def _is_word_prefix(chars: CharArray, index: int, char_count: int) -> bool:
    """Return whether the punctuation at `index` starts a word, as in "@name", "$hit" or "!diot"."""
    code = chars[index].code
    if code == ord("!"):
        return (
            get_kind(chars, index - 1, char_count) == char_kind.SPACE
            and get_kind(chars, index + 1, char_count) == char_kind.LATIN
        )
    is_prefix = code == ord("@") or code == ord("$")
    return is_prefix and get_kind(chars, index + 1, char_count) == char_kind.LATIN


@inline_kernel
def _find_word_stop(chars: CharArray, start: int, char_count: int) -> int:
    """Return the stop index of the word at `start`.

    The word includes punctuation that substitutes for letters, as in "a$$", "sh!t" and "f**k".
    """
    index = start + 1
    while index < char_count:
        code = chars[index].code
        if chars[index].kind < char_kind.LATIN:
            if chars[index].kind != char_kind.PUNCTUATION:
                break
            next_index = index + 1
            while (
                code == ord("*")
                and next_index < index + 4
                and get_code(chars, next_index, char_count) == code
            ):
                next_index += 1
            next_kind = get_kind(chars, next_index, char_count)
            is_inside_word = next_kind in (char_kind.LATIN, char_kind.CYRILLIC, char_kind.DIGIT)
            if code == ord("$") or code == ord("@"):
                if chars[index - 1].kind == char_kind.DIGIT and not is_inside_word:
                    break
            elif not (is_inside_word and code in (ord("!"), ord("*"), ord("|"))):
                break
        index += 1
    return index


@inline_kernel
def _find_host_stop(chars: CharArray, start: int, char_count: int) -> int:
    """Return the stop index of the host name at `start`."""
    index = start + 1
    while get_kind(chars, index, char_count) >= char_kind.LATIN or (
        get_code(chars, index, char_count) in (ord("."), ord("-"))
        and get_kind(chars, index + 1, char_count) >= char_kind.LATIN
    ):
        index += 1
    return index


@inline_kernel
def _find_letter_spaced_stop(chars: CharArray, start: int, char_count: int) -> int:
    """Return the stop index of a word such as "s.t.u.p.i.d" at `start`, or `start + 1` if none."""
    separator = get_code(chars, start + 1, char_count)
    stop = start + 1
    if (
        chars[start].kind in (char_kind.DIGIT, char_kind.PUNCTUATION)
        or get_kind(chars, start + 1, char_count) > char_kind.SYMBOL
    ):
        return stop
    while (
        get_code(chars, stop, char_count) == separator
        and get_kind(chars, stop + 1, char_count) >= char_kind.LATIN
        and get_kind(chars, stop + 2, char_count) < char_kind.LATIN
    ):
        stop += 2
    # Three consecutive one-letter words occur in normal text: "u r a".
    min_letter_count = 4 if separator == ord(" ") else 3
    return stop if (stop - start + 1) // 2 >= min_letter_count else start + 1


@inline_kernel
def _normalize_word(
    chars: CharArray, start: int, stop: int, stride: int, homoglyphs: HomoglyphTable
) -> tuple[int, Key, int, bool]:
    """Compact `chars[start:stop:stride]`, truncate repeats to two and replace homoglyphs, in place.

    Return the word's new stop index, its key, its obfuscation flags, and whether it is plain.
    """
    new_stop = start
    kind_bits = 0
    max_code = 0
    has_double_letter = False
    is_elongated = False
    index = start
    key = WORD_SEED
    previous_code = -1
    is_repeat = False
    while index < stop:
        char = chars[np.uint64(index)]
        kind_bits |= 1 << char.kind
        max_code = max(max_code, char.code)
        follows_repeat = is_repeat
        is_repeat = (char.code == previous_code) & (char.kind != char_kind.DIGIT)
        has_double_letter |= is_repeat
        previous_code = char.code
        if is_repeat & follows_repeat:
            chars[new_stop - 1].source_stop = char.source_stop
            is_elongated = True
        else:
            key = extend_hash(key, char.code)
            if new_stop != index:
                chars[new_stop] = char
            new_stop += 1
        index += stride
    if kind_bits & _LATIN_BIT and kind_bits & _CYRILLIC_OR_GREEK_BITS:
        to_latin = homoglyphs[LATIN_HOMOGLYPH_ROW]
        if not _convert_script(chars, start, new_stop, to_latin, char_kind.LATIN):
            to_cyrillic = homoglyphs[CYRILLIC_HOMOGLYPH_ROW]
            _convert_script(chars, start, new_stop, to_cyrillic, char_kind.CYRILLIC)
        key = hash_chars(chars, start, new_stop, WORD_SEED)
        return new_stop, key, ALTERED | ELONGATED * is_elongated, False
    is_alphabetic = kind_bits & (_LATIN_BIT | _CYRILLIC_OR_GREEK_BITS) != 0
    has_substitution = kind_bits & _DIGIT_OR_PUNCTUATION_BITS != 0
    has_double_letter &= new_stop - start > 4  # In a short word, it is the normal spelling.
    is_altered = (
        is_elongated
        or has_double_letter
        or (is_alphabetic and (has_substitution or max_code > 127))
    )
    is_plain = (kind_bits == _LATIN_BIT) & (max_code < 128) & (stride == 1) & (not is_elongated)
    return new_stop, key, ALTERED * is_altered | ELONGATED * is_elongated, is_plain


@inline_kernel
def _convert_script(
    chars: CharArray, start: int, stop: int, replacements: NDArray[np.uint32], script: int
) -> bool:
    """Convert a mixed-script word to `script`, if every other letter has a homoglyph there.

    `replacements` is a row of the homoglyph table. Return whether the word was converted.
    """
    for is_write_pass in (False, True):
        for index in range(start, stop):
            char = chars[index]
            if char.kind == script or not char_kind.LATIN <= char.kind <= char_kind.GREEK:
                continue
            if char.code >= replacements.size or not replacements[char.code]:
                return False
            if is_write_pass:
                char.code = replacements[char.code]
                char.kind = script
    return True
