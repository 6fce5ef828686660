"""Removes a model's neutral terms, and replaces each name of a group of people with one token.

A version stores both in its phrase index, so editing `groups.toml` changes no stored version.
"""

import functools
import re
import tomllib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.features.hash_table import NOT_FOUND, FilteredTable, find_filtered, has_filtered_key
from bayesgate.features.hashing import TOKEN_SEQUENCE_SEED, extend_hash
from bayesgate.features.text_encoding import encode_texts
from bayesgate.features.tokenizer.deobfuscation import hash_skeleton
from bayesgate.features.tokenizer.markup import normalize_and_strip
from bayesgate.features.tokenizer.normalization import CHAR_DTYPE, CharArray, compute_char_capacity
from bayesgate.features.tokenizer.segmentation import (
    GROUP_TOKEN,
    TOKEN_DTYPE,
    TokenArray,
    split_tokens,
)
from bayesgate.features.tokenizer.unicode_tables import HomoglyphTable, UnicodeTables, unpack_tables
from bayesgate.jit import inline_kernel, kernel

# Roles: the values of the phrase index. Model files store them.
PHRASE_PREFIX, NEUTRAL_TERM, GROUP_NAME, BEFORE_NAME, AFTER_NAME, UNRELATED = range(6)
_ROLES_BY_SECTION = {
    "names": GROUP_NAME,
    "before": BEFORE_NAME,
    "after": AFTER_NAME,
    "unrelated": UNRELATED,
}

GROUP_KEY = np.uint64(0x9216D5D98979FB1B)
_MIN_SKELETON_LENGTH = 3


class PhraseEntries(NamedTuple):
    """The contents of a phrase index."""

    keys: NDArray[np.uint64]  # (entry_count,)
    roles: NDArray[np.int32]  # (entry_count,)


def build_phrase_entries(
    packed_tables: bytes, neutral_terms: Sequence[str], merge_group_names: bool
) -> PhraseEntries:
    """Return the entries for `neutral_terms`, then for `groups.toml` if `merge_group_names`."""
    entries = _compile_phrases(packed_tables, [(term, NEUTRAL_TERM) for term in neutral_terms])
    if not merge_group_names:
        return entries
    group_entries = _build_group_entries(packed_tables)
    return PhraseEntries(
        keys=np.concatenate([entries.keys, group_entries.keys]),
        roles=np.concatenate([entries.roles, group_entries.roles]),
    )


def deduplicate_entries(entries: PhraseEntries) -> PhraseEntries:
    """Return one entry for each key, sorted by key.

    A complete phrase takes precedence over a prefix. Otherwise the first entry does, so neutral
    terms override `groups.toml`.
    """
    order = np.argsort(entries.roles == PHRASE_PREFIX, kind="stable")
    keys, first_indices = np.unique(entries.keys[order], return_index=True)
    return PhraseEntries(keys, entries.roles[order][first_indices])


@functools.lru_cache(maxsize=1)
def _build_group_entries(packed_tables: bytes) -> PhraseEntries:
    return deduplicate_entries(_compile_phrases(packed_tables, list(_read_group_phrases())))


def _read_group_phrases() -> Iterator[tuple[str, int]]:
    """Yield each phrase of `groups.toml` with its role, expanding prefixes and suffixes."""
    document = tomllib.loads(files(__package__).joinpath("groups.toml").read_text("utf-8"))
    for section, role in _ROLES_BY_SECTION.items():
        for table in document[section]:
            words = re.split(r", |\n", table["words"].strip())
            prefixes = ["", *table.get("prefixes", [])]
            suffixes = table.get("suffixes", [])
            if table.get("alone", True):
                suffixes = ["", *suffixes]
            for phrase in map("".join, product(prefixes, words, suffixes)):
                yield phrase, role
                if role == GROUP_NAME:
                    yield re.sub("[ -]", "", phrase), role  # The hashtag form.


def _compile_phrases(packed_tables: bytes, phrases: Sequence[tuple[str, int]]) -> PhraseEntries:
    code_points, offsets = encode_texts([phrase for phrase, _ in phrases])
    roles = np.array([role for _, role in phrases], np.int32)
    return _hash_phrases(code_points, offsets, roles, unpack_tables(packed_tables))


@kernel
def _hash_phrases(
    code_points: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    phrase_roles: NDArray[np.int32],
    tables: UnicodeTables,
) -> PhraseEntries:
    """Tokenize each encoded phrase, and return an entry for it and for each of its prefixes."""
    capacity = compute_char_capacity(code_points.size)
    chars = np.empty(capacity, CHAR_DTYPE)
    tokens = np.empty(capacity, TOKEN_DTYPE)
    keys = np.empty(3 * capacity, np.uint64)
    roles = np.full(3 * capacity, PHRASE_PREFIX, np.int32)
    entry_count = 0
    for index, role in enumerate(phrase_roles):
        phrase = code_points[offsets[index] : offsets[index + 1]]
        char_count, _ = normalize_and_strip(phrase, tables, chars)
        token_count = split_tokens(chars, char_count, tables.homoglyphs, tokens)
        prefix_key = TOKEN_SEQUENCE_SEED
        for token_index, token in enumerate(tokens[:token_count]):
            prefix_key = extend_hash(prefix_key, token.key)
            keys[entry_count] = prefix_key
            roles[entry_count] = role if token_index == token_count - 1 else PHRASE_PREFIX
            entry_count += 1
            if role != NEUTRAL_TERM and token.obfuscation_flags:  # For `unflag_listed_words`.
                keys[entry_count] = token.key
                entry_count += 1
            is_one_word_name = role == GROUP_NAME and token_count == 1
            if is_one_word_name and token.stop - token.start >= _MIN_SKELETON_LENGTH:
                keys[entry_count] = hash_skeleton(chars, token.start, token.stop, tables.homoglyphs)
                roles[entry_count] = GROUP_NAME
                entry_count += 1
    return PhraseEntries(keys[:entry_count].copy(), roles[:entry_count].copy())


@inline_kernel
def unflag_listed_words(tokens: TokenArray, phrase_index: FilteredTable) -> None:
    """Clear the obfuscation flags of the words in `groups.toml`.

    "immigrants" is in no vocabulary and has a doubled letter, but must not be deobfuscated.
    """
    for token in tokens:
        if token.obfuscation_flags and has_filtered_key(phrase_index, token.key):
            token.obfuscation_flags = 0


@inline_kernel
def mark_obfuscated_group_names(
    chars: CharArray, tokens: TokenArray, homoglyphs: HomoglyphTable, phrase_index: FilteredTable
) -> None:
    """Set the kind of unresolved tokens such as "mus1ims" to `GROUP_TOKEN`."""
    for token in tokens:
        if token.obfuscation_flags:
            skeleton_key = hash_skeleton(chars, token.start, token.stop, homoglyphs)
            if find_filtered(phrase_index, skeleton_key) == GROUP_NAME:
                token.kind = GROUP_TOKEN


@inline_kernel
def filter_phrases(tokens: TokenArray, token_count: int, phrase_index: FilteredTable) -> int:
    """Remove neutral terms and merge group names, in place; return the new token count."""
    output_count = 0
    neutral_stop = 0
    has_group_name = False
    for start in range(token_count):
        key = TOKEN_SEQUENCE_SEED
        has_group_name |= tokens[start].kind == GROUP_TOKEN
        for index in range(start, token_count):
            key = extend_hash(key, tokens[index].key)
            role = find_filtered(phrase_index, key)
            if role == NOT_FOUND:
                break
            has_group_name |= role == GROUP_NAME
            if role == NEUTRAL_TERM:
                neutral_stop = max(neutral_stop, index + 1)
        if start >= neutral_stop:
            if output_count != start:
                tokens[output_count] = tokens[start]
            output_count += 1
    if has_group_name:
        return _merge_group_names(tokens, output_count, phrase_index)
    return output_count


@inline_kernel
def _merge_group_names(tokens: TokenArray, token_count: int, phrase_index: FilteredTable) -> int:
    """Merge each phrase such as "a black trans person" into one token; return the new count."""
    output_count = 0
    start = 0
    pending_count = 0  # Trailing output tokens that become part of a name if one follows.
    while start < token_count:
        role, stop = _find_longest_phrase(tokens, start, token_count, phrase_index)
        if role == GROUP_NAME:
            name_start = tokens[output_count - pending_count if pending_count else start].start
            output_count -= pending_count
            if not (output_count and tokens[output_count - 1].kind == GROUP_TOKEN):
                name_token = tokens[output_count]
                name_token.key = GROUP_KEY
                name_token.start = name_start
                name_token.kind = GROUP_TOKEN
                name_token.obfuscation_flags = 0
                output_count += 1
        if (
            role in (GROUP_NAME, AFTER_NAME)
            and output_count
            and tokens[output_count - 1].kind == GROUP_TOKEN
        ):
            tokens[output_count - 1].stop = tokens[stop - 1].stop
        else:
            for index in range(start, stop):
                tokens[output_count] = tokens[index]
                output_count += 1
        pending_count = pending_count + stop - start if role == BEFORE_NAME else 0
        start = stop
    return output_count


@inline_kernel
def _find_longest_phrase(
    tokens: TokenArray, start: int, token_count: int, phrase_index: FilteredTable
) -> tuple[int, int]:
    """Return the role and the stop index of the longest `groups.toml` phrase at `start`."""
    longest_role = GROUP_NAME if tokens[start].kind == GROUP_TOKEN else PHRASE_PREFIX
    stop = start + 1
    key = TOKEN_SEQUENCE_SEED
    for index in range(start, token_count):
        key = extend_hash(key, tokens[index].key)
        role = find_filtered(phrase_index, key)
        if role == NOT_FOUND or tokens[index].kind == GROUP_TOKEN:
            break
        if role >= GROUP_NAME:
            longest_role = role
            stop = index + 1
    return longest_role, stop
