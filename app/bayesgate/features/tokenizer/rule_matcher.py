"""Matches moderation rules: domain rules against characters, and word rules against tokens.

A word rule is looked up by its canonical letters, which a word shares with all its obfuscated forms
and with some other words, and is then verified letter by letter. The vocabulary is not consulted,
so a rule matches the same posts whatever the training samples were.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.features.hash_table import NOT_FOUND, FilteredTable, find_filtered, has_filtered_key
from bayesgate.features.hashing import DOMAIN_SEED, WORD_SEED, Key, extend_hash
from bayesgate.features.tokenizer import char_kind, segmentation
from bayesgate.features.tokenizer.deobfuscation import get_base_letter
from bayesgate.features.tokenizer.normalization import (
    SCHEME_SEPARATOR,
    CharArray,
    get_code,
    get_kind,
    has_sequence_at,
)
from bayesgate.features.tokenizer.segmentation import TokenArray
from bayesgate.features.tokenizer.unicode_tables import HomoglyphTable
from bayesgate.jit import inline_kernel, kernel

IGNORE, REVIEW, BLOCK = range(3)  # Actions, in increasing priority.

LEADING_WILDCARD, TRAILING_WILDCARD = 1, 2  # A match may start, or end, inside a word.

# Entries with the same key form a linked list. Entry 0 ends each list, and means "no match".
ENTRY_DTYPE = np.dtype(
    [
        ("rule_index", "i4"),
        ("action", "i4"),
        ("start", "i4"),  # A word rule's pattern is rule_letters[start:stop].
        ("stop", "i4"),
        ("next_entry", "i4"),
        ("wildcard_flags", "i4"),  # In entry 0, the union over all entries.
    ],
    align=True,
)
LETTER_DTYPE = np.dtype(
    [
        ("code", "i4"),
        ("canonical_code", "i4"),
        ("flags", "i4"),
        ("source_start", "i4"),
        ("source_stop", "i4"),
    ],
    align=True,
)
_MATCH_DTYPE = np.dtype(
    [("entry_index", "i4"), ("source_start", "i4"), ("source_stop", "i4")], align=True
)
_ENTRY_BYTES = ENTRY_DTYPE.itemsize

type EntryArray = NDArray[np.void]  # One-dimensional, of ENTRY_DTYPE.
type LetterArray = NDArray[np.void]  # One-dimensional, of LETTER_DTYPE.

# Letter flags that describe the letter's position.
_WORD_START = 1
_CAN_START_MATCH = 2
_CAN_END_MATCH = 4
_SEPARATOR = 8  # Punctuation between words.
_SENTENCE_END = 16
# Letter flags that describe the whole token.
_LETTER_SPACED = 32
_ELONGATED = 64
_ALLOWS_LEETSPEAK = 128

# Script classes, for the boundaries of a host name.
_NO_SCRIPT, _ALPHABETIC_SCRIPT, _CJK_SCRIPT = range(3)

# Salts that are XORed into a key to give it a namespace.
_WORD_END_SALT = np.uint64(0xD1310BA698DFB5AC)  # A rule's canonical letters up to a word's end.
_FIRST_WORD_SALT = np.uint64(0x718BCD5882154AEE)  # The plain token key of a rule's first word.
_ONLY_WORD_SALT = np.uint64(0x7B54A41DC25A59B5)  # The same, if the rule has no other word.

_MAX_REPEAT_COUNT = 8
_SHORT_WORD_LENGTH = 4  # Up to this length, one accent makes a different word: "año", "sık".
_MAX_DOMAIN_LENGTH = 253
_MAX_LABEL_LENGTH = 63
_MAX_CJK_TLD_LENGTH = 8
_ASTERISK, _DOT, _HYPHEN = b"*.-"
_NO_LETTER = 0  # As an asterisk's value: asterisks are skipped.
_ONE_LETTER_WORDS = tuple(b"aiu")
_SENTENCE_TERMINATORS = tuple(b".!?")
_CJK_CLAUSE_TERMINATORS = tuple(b",!?")
_I_OR_L_SUBSTITUTES = tuple(b"1!|")
_USERINFO_PUNCTUATION = tuple(b":.-_%")


class RuleMatcher(NamedTuple):
    """The compiled rules, and the matching state of the current post."""

    key_index: FilteredTable  # Maps a key to its first entry, or to 0 if it is only a prefix.
    entries: EntryArray
    rule_letters: LetterArray
    post_letters: LetterArray
    # For each code point, whether an `ignore` rule covers it. The last element is their union.
    ignore_mask: NDArray[np.bool_]
    best_match: NDArray[np.void]  # (1,), of _MATCH_DTYPE: the match with the highest priority.


@kernel
def create_matcher(
    key_index: FilteredTable,
    entries: NDArray[np.int32],
    rule_letters: NDArray[np.int32],
    char_capacity: int,
) -> RuleMatcher:
    """Return a matcher for posts of up to `char_capacity` characters, from `RuleTables` fields."""
    buffer_size = char_capacity * (entries.nbytes > _ENTRY_BYTES)  # No buffers without rules.
    return RuleMatcher(
        key_index,
        entries.view(ENTRY_DTYPE),
        rule_letters.view(LETTER_DTYPE),
        np.empty(buffer_size, LETTER_DTYPE),
        np.empty(buffer_size, np.bool_),
        np.zeros(1, _MATCH_DTYPE),
    )


@inline_kernel
def has_rules(matcher: RuleMatcher) -> bool:
    return matcher.entries.size > 1


@inline_kernel
def reset_matcher(matcher: RuleMatcher, post_length: int) -> None:
    """Clear the previous post's matches, before a post of `post_length` code points."""
    matcher.ignore_mask[:post_length] = False
    matcher.ignore_mask[-1] = False
    _set_best_match(matcher, 0, 0, 0)


@inline_kernel
def _set_best_match(
    matcher: RuleMatcher, entry_index: int, source_start: int, source_stop: int
) -> None:
    best_match = matcher.best_match[0]
    best_match.entry_index = entry_index
    best_match.source_start = source_start
    best_match.source_stop = source_stop


@inline_kernel
def _record_match(
    matcher: RuleMatcher, entry_index: int, source_start: int, source_stop: int
) -> None:
    action = matcher.entries[entry_index].action
    if action == IGNORE:
        matcher.ignore_mask[source_start:source_stop] = True
        matcher.ignore_mask[-1] = True
    elif action > matcher.entries[matcher.best_match[0].entry_index].action:
        _set_best_match(matcher, entry_index, source_start, source_stop)


@inline_kernel
def remove_ignored_tokens(
    chars: CharArray, tokens: TokenArray, token_count: int, ignore_mask: NDArray[np.bool_]
) -> int:
    """Remove the tokens that overlap a match of an `ignore` rule; return the new token count."""
    if not ignore_mask[-1]:
        return token_count
    output_count = 0
    for token_index in range(token_count):
        is_retained = True
        for char_index in range(tokens[token_index].start, tokens[token_index].stop):
            is_retained &= not ignore_mask[chars[char_index].source_start]
        tokens[output_count] = tokens[token_index]
        output_count += is_retained
    return output_count


@inline_kernel
def write_domain_keys(chars: CharArray, keys: NDArray[np.uint64]) -> int:
    """Fill `keys` with each suffix hash that `match_domains` looks up; return their count."""
    key = DOMAIN_SEED
    for index in range(chars.size):
        key = extend_hash(key, _get_domain_code(chars, chars.size - 1 - index, chars.size))
        keys[index] = key
    return chars.size


@inline_kernel
def match_domains(
    chars: CharArray, char_count: int, matcher: RuleMatcher, apply_ignore_rules: bool
) -> None:
    """Record the matches of domain rules."""
    for dot_index in range(1, char_count - 1):
        if chars[dot_index].code != _DOT:
            continue
        max_stop = _find_host_stop(chars, dot_index, char_count)
        min_stop = max_stop
        if _get_script(chars, dot_index + 1, char_count) == _CJK_SCRIPT:
            # Text can follow a CJK top-level domain without a space, so each length is tried.
            min_stop = dot_index + 2
            max_stop = min(max_stop, dot_index + 1 + _MAX_CJK_TLD_LENGTH)
        for stop in range(min_stop, max_stop + 1):
            _match_domains_at(chars, char_count, stop, matcher, apply_ignore_rules)


@inline_kernel
def _match_domains_at(
    chars: CharArray, char_count: int, stop: int, matcher: RuleMatcher, apply_ignore_rules: bool
) -> None:
    """Record the domain rules that match the host name that ends at `stop`.

    The name is hashed from right to left, so that a domain precedes its subdomains.
    """
    key = DOMAIN_SEED
    for start in range(stop - 1, max(stop - 1 - _MAX_DOMAIN_LENGTH, -1), -1):
        key = extend_hash(key, _get_domain_code(chars, start, char_count))
        entry_index = find_filtered(matcher.key_index, key)
        if entry_index == NOT_FOUND:
            break
        while (
            entry_index
            and not _is_inside_label(chars, start, char_count)
            and not _is_userinfo(chars, stop, char_count)
        ):
            source_stop = chars[stop - 1].source_stop
            if matcher.entries[entry_index].action != IGNORE:
                _record_match(matcher, entry_index, chars[start].source_start, source_stop)
            elif apply_ignore_rules:
                url_start = _find_url_start(chars, start, char_count)
                _record_match(matcher, entry_index, chars[url_start].source_start, source_stop)
            entry_index = matcher.entries[entry_index].next_entry


@inline_kernel
def _get_domain_code(chars: CharArray, index: int, char_count: int) -> int:
    """Return the code at `index`, or "ß" for each half of the "ss" that it was folded to.

    Under UTS 46, "straße" and "strasse" are different labels.
    """
    char = chars[index]
    if char.code == ord("s"):
        for neighbor_index in (index - 1, index + 1):
            if (
                get_code(chars, neighbor_index, char_count) == ord("s")
                and chars[neighbor_index].source_start == char.source_start
            ):
                return ord("ß")
    return int(np.int64(char.code))


@inline_kernel
def _is_inside_label(chars: CharArray, index: int, char_count: int) -> bool:
    """Return whether no host name can start at `index`, because it continues a DNS label.

    CJK text has no spaces, so there the start of a label is known only after a URL scheme.
    """
    if not _is_label_continuation(chars, index, char_count):
        return False
    if _is_alphabetic(chars, index, char_count):
        return True
    min_start = index - _MAX_LABEL_LENGTH
    while index > min_start and _get_script(chars, index - 1, char_count) == _CJK_SCRIPT:
        index -= 1
    return has_sequence_at(chars, index - len(SCHEME_SEPARATOR), char_count, SCHEME_SEPARATOR)


@inline_kernel
def _get_script(chars: CharArray, index: int, limit: int) -> int:
    """Return the script class at `index`. CJK is separate, as it puts no spaces around a host."""
    kind = get_kind(chars, index, limit)
    if kind in (char_kind.IDEOGRAPH, char_kind.HANGUL):
        return _CJK_SCRIPT
    return _ALPHABETIC_SCRIPT if kind >= char_kind.LATIN else _NO_SCRIPT


@inline_kernel
def _is_alphabetic(chars: CharArray, index: int, limit: int) -> bool:
    return _get_script(chars, index, limit) == _ALPHABETIC_SCRIPT


@inline_kernel
def _is_label_continuation(chars: CharArray, index: int, char_count: int) -> bool:
    """Return whether the letter at `index` continues a DNS label, as "s" does in "not-scam"."""
    previous_index = _skip_hyphens(chars, index - 1, char_count, -1)
    previous_script = _get_script(chars, previous_index, char_count)
    return previous_script == _get_script(chars, index, char_count) != _NO_SCRIPT


@inline_kernel
def _skip_hyphens(chars: CharArray, index: int, char_count: int, direction: int) -> int:
    """Return `index` advanced past at most two hyphens; `direction` is 1 or -1."""
    for _ in range(len("--")):
        index += direction * (get_code(chars, index, char_count) == _HYPHEN)
    return index


@inline_kernel
def _find_host_stop(chars: CharArray, dot_index: int, char_count: int) -> int:
    """Return the stop index of the host name whose last dot is at `dot_index`, or 0 if none."""
    if _get_script(chars, dot_index + 1, char_count) == _NO_SCRIPT:
        return 0
    stop = dot_index + 2
    while _is_label_continuation(chars, _skip_hyphens(chars, stop, char_count, 1), char_count):
        stop += 1
    if get_code(chars, stop, char_count) == _DOT and _is_alphabetic(chars, stop + 1, char_count):
        return 0
    return stop


@inline_kernel
def _is_userinfo(chars: CharArray, index: int, char_count: int) -> bool:
    """Return whether "@host" or ":password@host" is at `index`, so that the real host follows."""
    limit = min(char_count, index + _MAX_DOMAIN_LENGTH)
    while (
        _is_alphabetic(chars, index, limit)
        or get_code(chars, index, limit) in _USERINFO_PUNCTUATION
    ):
        index += 1
    is_at_sign = get_code(chars, index, char_count) == ord("@")
    return is_at_sign and _is_alphabetic(chars, index + 1, char_count)


@inline_kernel
def _find_url_start(chars: CharArray, start: int, char_count: int) -> int:
    """Return the start index of the scheme and subdomains that precede the domain at `start`."""
    min_start = max(start - _MAX_DOMAIN_LENGTH, 0)
    while start > min_start and (
        _is_inside_label(chars, start, char_count)
        or (
            chars[start - 1].code in (_DOT, _HYPHEN)
            and _is_alphabetic(chars, start - 2, char_count)
        )
        or chars[start].code in (_DOT, _HYPHEN)
    ):
        start -= 1
    if has_sequence_at(chars, start - len(SCHEME_SEPARATOR), char_count, SCHEME_SEPARATOR):
        start -= len(SCHEME_SEPARATOR)
        min_start = max(start - len("https"), 0)
        while start > min_start and chars[start - 1].kind == char_kind.LATIN:
            start -= 1
    return start


@inline_kernel
def write_letters(
    chars: CharArray, tokens: TokenArray, homoglyphs: HomoglyphTable, letters: LetterArray
) -> int:
    """Fill `letters` with one record for each character of `tokens`; return their count."""
    letter_count = 0
    for token in tokens:
        start = token.start
        stop = token.stop
        token_flags = _ALLOWS_LEETSPEAK * _is_leetspeak_candidate(chars, start, stop)
        token_flags |= _LETTER_SPACED * (token.obfuscation_flags & segmentation.LETTER_SPACED != 0)
        token_flags |= _ELONGATED * (token.obfuscation_flags & segmentation.ELONGATED != 0)
        follows_separator = True
        for index in range(start, stop):
            char = chars[index]
            letter = letters[letter_count + index - start]
            letter.code = char.code
            letter.source_start = char.source_start
            letter.source_stop = char.source_stop
            letter.canonical_code = _get_canonical_code(char.code, homoglyphs)
            letter.flags = token_flags | (_WORD_START | _CAN_START_MATCH) * follows_separator
            is_separator = token.kind == char_kind.PUNCTUATION or char.code in (_DOT, _HYPHEN)
            if is_separator:
                is_sentence_end = _is_sentence_end(chars, index, tokens[-1].stop)
                letter.flags = _SEPARATOR | _SENTENCE_END * is_sentence_end
            elif index == stop - 1 or chars[index + 1].code in (_DOT, _HYPHEN):
                letter.flags |= _CAN_END_MATCH
            follows_separator = is_separator
        if token.obfuscation_flags:
            _mark_inner_boundaries(chars, start, stop, token_flags, letters[letter_count:])
        letter_count += stop - start
    return letter_count


@inline_kernel
def _is_leetspeak_candidate(chars: CharArray, start: int, stop: int) -> bool:
    """Return whether a token has enough letters to be a word: "a55", but not "455" or "45s"."""
    letter_count = 0
    for index in range(start, stop):
        letter_count += char_kind.LATIN <= chars[index].kind <= char_kind.GREEK
    return bool(letter_count > (chars[start].kind == char_kind.DIGIT))


@inline_kernel
def _get_canonical_code(code: int, homoglyphs: HomoglyphTable) -> int:
    """Return the base letter of `code`, with "l" mapped to "i" and "u" to "o"."""
    letter = get_base_letter(code, homoglyphs, True)
    return ord("i") if letter == ord("l") else ord("o") if letter == ord("u") else letter


@inline_kernel
def _is_sentence_end(chars: CharArray, index: int, limit: int) -> bool:
    next_kind = get_kind(chars, index + 1, limit)
    if next_kind == char_kind.IDEOGRAPH:
        return chars[index].code in _CJK_CLAUSE_TERMINATORS
    return chars[index].code in _SENTENCE_TERMINATORS and next_kind == char_kind.SPACE


@inline_kernel
def _mark_inner_boundaries(
    chars: CharArray, start: int, stop: int, token_flags: int, letters: LetterArray
) -> None:
    """Allow a match to exclude a token's prefix or suffix: "@casino!now", "a c a s i n o"."""
    for index in range(start, stop):
        prefix_length = index - start
        suffix_length = stop - index - 1
        edge_distance = min(prefix_length, suffix_length)
        if token_flags & _LETTER_SPACED:
            is_boundary = chars[index].code in _ONE_LETTER_WORDS and edge_distance == 0
        else:
            is_boundary = chars[index].kind == char_kind.PUNCTUATION and edge_distance not in (1, 2)
        if is_boundary and prefix_length >= _SHORT_WORD_LENGTH:
            letters[prefix_length - 1].flags |= _CAN_END_MATCH
        if is_boundary and suffix_length >= _SHORT_WORD_LENGTH:
            letters[prefix_length + 1].flags |= _CAN_START_MATCH


class _CanonicalHash(NamedTuple):
    """An incremental hash of canonical codes that collapses consecutive repeats."""

    key: Key
    last_code: int
    repeat_count: int


@inline_kernel
def _create_canonical_hash() -> _CanonicalHash:
    return _CanonicalHash(WORD_SEED, -1, 0)


@inline_kernel
def _extend_canonical_hash(state: _CanonicalHash, code: int) -> _CanonicalHash:
    """Append `code`. Only every `_MAX_REPEAT_COUNT`-th consecutive repeat changes the key."""
    repeat_count = (state.repeat_count + 1) % _MAX_REPEAT_COUNT if code == state.last_code else 0
    key = state.key if repeat_count else extend_hash(state.key, code)
    return _CanonicalHash(key, int(np.int64(code)), repeat_count)


@inline_kernel
def write_word_keys(letters: LetterArray, keys: NDArray[np.uint64]) -> int:
    """Fill `keys` with each prefix hash that `match_words` looks up; return their count."""
    key_count = 0
    prefix_hash = _create_canonical_hash()
    for letter in letters:
        if not letter.flags & _SEPARATOR:
            prefix_hash = _extend_canonical_hash(prefix_hash, letter.canonical_code)
            if letter.flags & _CAN_END_MATCH:
                keys[key_count] = prefix_hash.key ^ _WORD_END_SALT
                key_count += 1
            keys[key_count] = prefix_hash.key
            key_count += 1
    return key_count


@inline_kernel
def write_prefilter_keys(
    letters: LetterArray, homoglyphs: HomoglyphTable, keys: NDArray[np.uint64]
) -> int:
    """Fill `keys` with what `_has_candidate_match` looks up for plain tokens; return the count."""
    word_count = 0
    first_word_key = WORD_SEED
    second_word_key = WORD_SEED
    for letter in letters:
        word_count += letter.flags & _WORD_START != 0
        if not letter.flags & _SEPARATOR:
            code = _strip_accents(letter.code, homoglyphs)
            if word_count == 1:
                first_word_key = extend_hash(first_word_key, code)
            elif word_count == 2:
                second_word_key = extend_hash(second_word_key, code)
    keys[0] = first_word_key ^ _FIRST_WORD_SALT
    if word_count == 1:
        keys[1] = first_word_key ^ _ONLY_WORD_SALT
    else:
        keys[1] = extend_hash(first_word_key, second_word_key)
    return 2


@inline_kernel
def _has_candidate_first_word(
    chars: CharArray, token: Any, homoglyphs: HomoglyphTable, key_index: FilteredTable
) -> bool:
    """Return whether any word in `token` may have the canonical form of a rule's first word."""
    if token.obfuscation_flags & segmentation.LETTER_SPACED:
        return True
    # The first character of "@name" or "$hit" can be a substituted letter or a prefix: try both.
    has_prefix = chars[token.start].kind == char_kind.PUNCTUATION
    for start in range(token.start, token.start + 1 + has_prefix):
        word_hash = _create_canonical_hash()
        for index in range(start, token.stop):
            char = chars[np.uint64(index)]
            if char.kind == char_kind.PUNCTUATION and index > token.start:
                if char.code not in (_DOT, _HYPHEN):
                    return True
                if has_filtered_key(key_index, word_hash.key ^ _WORD_END_SALT):
                    return True
                word_hash = _create_canonical_hash()
            else:
                canonical_code = _get_canonical_code(char.code, homoglyphs)
                word_hash = _extend_canonical_hash(word_hash, canonical_code)
        if has_filtered_key(key_index, word_hash.key ^ _WORD_END_SALT):
            return True
    return False


@inline_kernel
def _has_candidate_match(
    chars: CharArray, tokens: TokenArray, homoglyphs: HomoglyphTable, key_index: FilteredTable
) -> bool:
    """Return False if no word rule can match. This rejects most posts with one lookup per word."""
    follows_first_word = False
    previous_key = WORD_SEED
    for token in tokens:
        if token.kind == char_kind.PUNCTUATION:
            continue
        if not token.is_plain:
            if follows_first_word or _has_candidate_first_word(chars, token, homoglyphs, key_index):
                return True
            continue
        if follows_first_word and has_filtered_key(key_index, extend_hash(previous_key, token.key)):
            return True
        is_first_word = has_filtered_key(key_index, token.key ^ _FIRST_WORD_SALT)
        if is_first_word and has_filtered_key(key_index, token.key ^ _ONLY_WORD_SALT):
            return True
        follows_first_word = is_first_word
        previous_key = token.key
    return False


@inline_kernel
def match_words(
    chars: CharArray, tokens: TokenArray, homoglyphs: HomoglyphTable, matcher: RuleMatcher
) -> None:
    """Record the matches of word and phrase rules."""
    wildcard_flags = matcher.entries[0].wildcard_flags
    # The prefilter looks up whole words, so it cannot exclude a rule with a wildcard.
    if not (wildcard_flags or _has_candidate_match(chars, tokens, homoglyphs, matcher.key_index)):
        return
    letter_count = write_letters(chars, tokens, homoglyphs, matcher.post_letters)
    letters = matcher.post_letters[:letter_count]
    for start in range(letters.size):
        flags = letters[start].flags
        is_inner_start = wildcard_flags & LEADING_WILDCARD and not flags & _SEPARATOR
        if not (flags & _CAN_START_MATCH or is_inner_start):
            continue
        has_asterisk = _match_rules_at(letters, start, _ASTERISK, homoglyphs, matcher)
        if has_asterisk:
            _match_rules_at(letters, start, _NO_LETTER, homoglyphs, matcher)
            for asterisk_value in range(ord("a"), ord("z") + 1):
                _match_rules_at(letters, start, asterisk_value, homoglyphs, matcher)


@inline_kernel
def _match_rules_at(
    letters: LetterArray,
    start: int,
    asterisk_value: int,
    homoglyphs: HomoglyphTable,
    matcher: RuleMatcher,
) -> bool:
    """Record the rules that match from `start`, with `asterisk_value` substituted for each "*".

    Return whether the scan reached an asterisk.
    """
    prefix_hash = _create_canonical_hash()
    skipped_count = 0
    has_asterisk = False
    for index in range(start, letters.size):
        letter = letters[index]
        is_asterisk = letter.code == _ASTERISK and not letter.flags & _SEPARATOR
        has_asterisk |= is_asterisk
        if letter.flags & _SEPARATOR or (is_asterisk and asterisk_value == _NO_LETTER):
            skipped_count += 1
            if skipped_count > _MAX_REPEAT_COUNT:
                break
            continue
        skipped_count = 0
        canonical_code = (
            _get_canonical_code(asterisk_value, homoglyphs)
            if is_asterisk
            else letter.canonical_code
        )
        prefix_hash = _extend_canonical_hash(prefix_hash, canonical_code)
        entry_index = find_filtered(matcher.key_index, prefix_hash.key)
        if entry_index == NOT_FOUND:
            break
        required_flags = LEADING_WILDCARD * (not letters[start].flags & _CAN_START_MATCH)
        required_flags |= TRAILING_WILDCARD * (not letter.flags & _CAN_END_MATCH)
        while entry_index:
            entry = matcher.entries[entry_index]
            if entry.wildcard_flags & required_flags == required_flags:
                pattern = matcher.rule_letters[entry.start : entry.stop]
                match_start, match_stop = _verify_match(
                    letters, start, index + 1, pattern, asterisk_value, homoglyphs
                )
                if match_start < match_stop:
                    source_start = letters[match_start].source_start
                    source_stop = letters[match_stop - 1].source_stop
                    _record_match(matcher, entry_index, source_start, source_stop)
            entry_index = entry.next_entry
    return has_asterisk


@inline_kernel
def _verify_match(
    letters: LetterArray,
    start: int,
    stop: int,
    pattern: LetterArray,
    asterisk_value: int,
    homoglyphs: HomoglyphTable,
) -> tuple[int, int]:
    """Compare `letters[start:stop]` with `pattern`; return the matched range, or an empty one.

    The range includes the pattern's leading and trailing punctuation, as in "c++".
    """
    core_start = 0
    core_stop = pattern.size
    while pattern[core_start].flags & _SEPARATOR:
        core_start += 1
    while pattern[core_stop - 1].flags & _SEPARATOR:
        core_stop -= 1
    match_start = start - core_start
    match_stop = stop + pattern.size - core_stop
    if match_start < 0 or match_stop > letters.size:
        return 0, 0
    for index in range(pattern.size):
        letter_index = match_start + index if index < core_start else stop + index - core_stop
        is_in_core = core_start <= index < core_stop
        if not is_in_core and pattern[index].code != letters[letter_index].code:
            return 0, 0
    core = pattern[core_start:core_stop]
    if _is_pattern_variant(letters[start:stop], core, asterisk_value, homoglyphs):
        return match_start, match_stop
    return 0, 0


@inline_kernel
def _is_pattern_variant(
    letters: LetterArray, pattern: LetterArray, asterisk_value: int, homoglyphs: HomoglyphTable
) -> bool:
    """Return whether `letters` equals `pattern` or is an obfuscated form of it."""
    index = 0
    accent_mismatch_count = 0
    asterisk_count = 0
    for pattern_index in range(pattern.size):
        expected = pattern[pattern_index]
        if expected.flags & _SEPARATOR:
            continue
        allows_sentence_end = (
            pattern_index > 0 and pattern[pattern_index - 1].flags & _SEPARATOR != 0
        )
        while index < letters.size and _is_skippable(
            letters, index, expected.code, asterisk_value, allows_sentence_end
        ):
            index += 1
        if index == letters.size:
            return False
        code = letters[index].code
        flags = letters[index].flags
        if flags & _SEPARATOR:
            return False
        if index and (flags ^ expected.flags) & _WORD_START and not flags & _LETTER_SPACED:
            return False
        if code == expected.code:
            pass
        elif code == _ASTERISK:
            asterisk_count += 1
        elif _strip_accents(code, homoglyphs) == _strip_accents(expected.code, homoglyphs):
            accent_mismatch_count += 1
        elif not flags & _ALLOWS_LEETSPEAK:
            return False
        elif expected.code == ord("u") and _is_double_zero(letters, index):
            index += 1
        elif not _is_substitute(code, _strip_accents(expected.code, homoglyphs), homoglyphs):
            return False
        index += 1
    while index < letters.size and _is_skippable(letters, index, 0, asterisk_value, False):
        index += 1
    is_different_word = (pattern.size <= _SHORT_WORD_LENGTH and accent_mismatch_count == 1) or (
        asterisk_value == _NO_LETTER and pattern.size < _SHORT_WORD_LENGTH
    )
    return bool(index == letters.size and asterisk_count <= 1 and not is_different_word)


@inline_kernel
def _is_skippable(
    letters: LetterArray,
    index: int,
    expected_code: int,
    asterisk_value: int,
    allows_sentence_end: bool,
) -> bool:
    """Return whether `letters[index]` is a separator, a skipped asterisk or an extra repeat."""
    code = letters[index].code
    flags = letters[index].flags
    if flags & _SEPARATOR:
        return allows_sentence_end or not flags & _SENTENCE_END
    if code == _ASTERISK:
        return asterisk_value == _NO_LETTER
    return bool(flags & _ELONGATED and index and code == letters[index - 1].code != expected_code)


@inline_kernel
def _strip_accents(code: int, homoglyphs: HomoglyphTable) -> int:
    return get_base_letter(code, homoglyphs, False)


@inline_kernel
def _is_double_zero(letters: LetterArray, index: int) -> bool:
    return bool(
        index + 1 < letters.size and letters[index].code == letters[index + 1].code == ord("0")
    )


@inline_kernel
def _is_substitute(code: int, letter: int, homoglyphs: HomoglyphTable) -> bool:
    """Return whether `code` is a leetspeak substitute for `letter`."""
    is_i_or_l = code in _I_OR_L_SUBSTITUTES and letter in (ord("i"), ord("l"))
    return is_i_or_l or get_base_letter(code, homoglyphs, True) == letter
