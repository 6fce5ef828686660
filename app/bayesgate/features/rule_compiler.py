"""Compiles moderation rules into the tables that `rule_matcher` reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.rule_patterns import list_domain_spellings, parse_word_pattern
from bayesgate.features import hash_table
from bayesgate.features.hash_table import FilteredTable
from bayesgate.features.text_encoding import encode_texts
from bayesgate.features.tokenizer import (
    language_specific,
    markup,
    normalization,
    rule_matcher,
    segmentation,
)
from bayesgate.features.tokenizer.rule_matcher import EntryArray, LetterArray
from bayesgate.features.tokenizer.unicode_tables import UnicodeTables, unpack_tables
from bayesgate.jit import kernel

_ACTION_CODES = {
    "ignore": rule_matcher.IGNORE,
    "review": rule_matcher.REVIEW,
    "block": rule_matcher.BLOCK,
}
_INVISIBLE_LETTERS = "\u0640\u115f\u1160\u3164\uffa0"
_NO_RULE = -1

# A pattern is one spelling of a rule.
_PATTERN_DTYPE = np.dtype(
    [("rule_index", "i4"), ("is_domain", "i4"), ("action", "i4"), ("wildcard_flags", "i4")],
    align=True,
)


class RuleTables(NamedTuple):
    """Records are viewed as int32, as numba takes microseconds to infer a record array's type."""

    key_index: FilteredTable
    entries: NDArray[np.int32]  # A view of an `EntryArray`.
    rule_letters: NDArray[np.int32]  # A view of a `LetterArray`.


EMPTY_RULE_TABLES = RuleTables(
    key_index=hash_table.EMPTY_FILTERED_TABLE,
    entries=np.array([(_NO_RULE, rule_matcher.IGNORE, 0, 0, 0, 0)], rule_matcher.ENTRY_DTYPE).view(
        np.int32
    ),
    rule_letters=np.empty(0, np.int32),
)


class CompiledRules:
    """Rules compiled for every version that has the same `packed_tables`.

    Each of `rules` is `(text, is_domain, action)`, where `text` is a word, a phrase or a domain.
    A rule that normalizes to no letters never matches.
    """

    def __init__(self, packed_tables: bytes, rules: Sequence[tuple[str, bool, str]]) -> None:
        pattern_texts = []
        patterns = []
        for rule_index, (text, is_domain, action) in enumerate(rules):
            if is_domain:
                spellings = list_domain_spellings(text)
                wildcard_flags = 0
            else:
                word = parse_word_pattern(text)
                spellings = [word.literal]
                wildcard_flags = rule_matcher.LEADING_WILDCARD * word.has_leading_wildcard
                wildcard_flags |= rule_matcher.TRAILING_WILDCARD * word.has_trailing_wildcard
            for spelling in spellings:
                pattern_texts.append(spelling)
                patterns.append((rule_index, is_domain, _ACTION_CODES[action], wildcard_flags))
        code_points, offsets = encode_texts(pattern_texts)
        key_index, entries, rule_letters = _compile_patterns(
            code_points, offsets, np.array(patterns, _PATTERN_DTYPE), unpack_tables(packed_tables)
        )
        self.tables = RuleTables(key_index, entries.view(np.int32), rule_letters.view(np.int32))

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.tables)


def is_matchable(word: str) -> bool:
    """Return False if `word` consists only of punctuation, markup or invisible characters."""
    if word[:1].isalnum() and word[0] not in _INVISIBLE_LETTERS:
        return True  # The common case, which avoids the second that building the tables takes.
    # A serving process reads its tables from the model file. Importing this inside the function,
    # unlike a `lazy import`, also keeps it out of the cache checksum of the kernels below.
    from bayesgate.features.tokenizer.table_builder import build_unicode_tables

    compiled_rules = CompiledRules(build_unicode_tables(), [(word, False, "block")])
    return bool(compiled_rules.tables.rule_letters.size)


@kernel
def _compile_patterns(
    code_points: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    patterns: NDArray[np.void],
    tables: UnicodeTables,
) -> tuple[FilteredTable, EntryArray, LetterArray]:
    """Return the key index, entries and letters for the encoded texts of `patterns`."""
    capacity = normalization.compute_char_capacity(code_points.size)
    chars = np.empty(capacity, normalization.CHAR_DTYPE)
    tokens = np.empty(capacity, segmentation.TOKEN_DTYPE)
    letters = np.empty(2 * capacity, rule_matcher.LETTER_DTYPE)
    keys = np.empty(4 * (capacity + patterns.size), np.uint64)
    entries = np.zeros(2 * patterns.size + 1, rule_matcher.ENTRY_DTYPE)
    entries[0].rule_index = _NO_RULE
    entry_keys = np.empty(entries.size, np.uint64)
    homoglyphs = tables.homoglyphs
    entry_count = 1
    letter_count = 0
    key_count = 0
    for pattern_index in range(patterns.size):
        pattern = patterns[pattern_index]
        text = code_points[offsets[pattern_index] : offsets[pattern_index + 1]]
        # Only `auto` applies `normalize_cjk` to posts, so a CJK word gets an entry for each form.
        for with_cjk_normalization in (False, True):
            char_count, content_flags = markup.normalize_and_strip(text, tables, chars)
            if with_cjk_normalization:
                has_cjk = content_flags & (normalization.HAS_IDEOGRAPH | normalization.HAS_HANGUL)
                if pattern.is_domain or not has_cjk:
                    break
                char_count = language_specific.normalize_cjk(
                    chars, char_count, content_flags, tables.symbols
                )
            if pattern.is_domain:
                pattern_length = 0
                added_key_count = rule_matcher.write_domain_keys(
                    chars[:char_count], keys[key_count:]
                )
            else:
                token_count = segmentation.split_tokens(chars, char_count, homoglyphs, tokens)
                pattern_length = rule_matcher.write_letters(
                    chars, tokens[:token_count], homoglyphs, letters[letter_count:]
                )
                pattern_letters = letters[letter_count : letter_count + pattern_length]
                key_count += rule_matcher.write_prefilter_keys(
                    pattern_letters, homoglyphs, keys[key_count:]
                )
                added_key_count = rule_matcher.write_word_keys(pattern_letters, keys[key_count:])
            if added_key_count:
                key_count += added_key_count
                entry_keys[entry_count] = keys[key_count - 1]
                entry = entries[entry_count]
                entry.rule_index = pattern.rule_index
                entry.action = pattern.action
                entry.wildcard_flags = pattern.wildcard_flags
                entries[0].wildcard_flags |= pattern.wildcard_flags
                entry.start = letter_count
                entry.stop = letter_count + pattern_length
                entry_count += 1
                letter_count += pattern_length
    key_index = _build_key_index(entries[:entry_count], entry_keys, keys[:key_count])
    return key_index, entries[:entry_count].copy(), letters[:letter_count].copy()


@kernel
def _build_key_index(
    entries: EntryArray, entry_keys: NDArray[np.uint64], prefix_keys: NDArray[np.uint64]
) -> FilteredTable:
    """Link the entries that share a key; return a table of list heads, with 0 for a prefix."""
    table = np.zeros(hash_table.compute_slot_count(prefix_keys.size), np.uint64)
    for entry_index in range(1, entries.size):
        head_index = hash_table.find_or_insert(table, entry_keys[entry_index], entry_index)
        if head_index != entry_index:
            entries[entry_index].next_entry = entries[head_index].next_entry
            entries[head_index].next_entry = entry_index
    for key in prefix_keys:
        hash_table.find_or_insert(table, key, 0)
    return hash_table.add_bloom_filter(table)
