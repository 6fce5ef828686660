"""Builds a vocabulary from a stream of training posts, assigning an id to each distinct term."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.arrays import ensure_capacity, select_ragged_rows
from bayesgate.domain.inputs import Input
from bayesgate.features import hash_table, hashing
from bayesgate.features.hash_table import HashTable
from bayesgate.features.rule_compiler import EMPTY_RULE_TABLES, RuleTables
from bayesgate.features.tokenizer import (
    deobfuscation,
    language_specific,
    phrase_filter,
    rule_matcher,
    span_kind,
    term_extraction,
    unicode_tables,
)
from bayesgate.features.tokenizer.normalization import CHAR_DTYPE, CharArray
from bayesgate.features.tokenizer.term_extraction import TokenizerConfig
from bayesgate.features.tokenizer.unicode_tables import HomoglyphTable, UnicodeTables
from bayesgate.features.vocabulary import build_tokenizer_config, encode_inputs
from bayesgate.jit import kernel


class TermTable(NamedTuple):
    """Terms by id, in order of first occurrence. The arrays can have unused capacity.

    The spelling of term `i` is `chars[spelling_offsets[i] : spelling_offsets[i + 1]]`.
    """

    term_index: HashTable  # Maps a key to a term id.
    keys: NDArray[np.uint64]
    kinds: NDArray[np.uint8]
    spelling_offsets: NDArray[np.int64]
    chars: CharArray
    term_count: int


class PostTerms(NamedTuple):
    """A ragged array with one row of term ids for each post."""

    offsets: NDArray[np.int64]  # (post_count + 1,)
    term_ids: NDArray[np.int32]  # (entry_count,)


class TermFeatures(NamedTuple):
    """A ragged array with one row for each term: its own feature, then its character n-grams.

    The terms are features 0 to `term_count - 1`, and the n-grams follow.
    """

    offsets: NDArray[np.int64]  # (term_count + 1,)
    feature_indices: NDArray[np.int32]  # (entry_count,)
    ngram_keys: NDArray[np.uint64]  # (ngram_count,)


class Aliases(NamedTuple):
    """Additional lookup keys for words, and the vocabulary row of each."""

    keys: NDArray[np.uint64]  # (alias_count,)
    rows: NDArray[np.int32]  # (alias_count,)


class VocabularyBuilder:
    """Accumulates posts as rows of term ids. It does not retain their text."""

    def __init__(
        self,
        packed_tables: bytes,
        term_mode: int,
        neutral_terms: Sequence[str],
        merge_group_names: bool,
    ) -> None:
        self.packed_tables = packed_tables
        self.term_mode = term_mode
        self._tables = unicode_tables.unpack_tables(packed_tables)
        self.neutral_keys, self.neutral_values = phrase_filter.build_phrase_entries(
            packed_tables, neutral_terms, merge_group_names
        )
        self._config = build_tokenizer_config(term_mode, self.neutral_keys, self.neutral_values)
        self._terms = TermTable(
            term_index=hash_table.EMPTY_TABLE.copy(),
            keys=np.empty(0, np.uint64),
            kinds=np.empty(0, np.uint8),
            spelling_offsets=np.zeros(1, np.int64),
            chars=np.empty(0, CHAR_DTYPE),
            term_count=0,
        )
        self._post_length_chunks: list[NDArray[np.int64]] = []
        self._term_id_chunks: list[NDArray[np.int32]] = []

    @property
    def keys(self) -> NDArray[np.uint64]:
        """The hash of each term; shape (term_count,)."""
        return self._terms.keys[: self._terms.term_count]

    @property
    def kinds(self) -> NDArray[np.uint8]:
        """The kind of each term, such as `term_extraction.WORD`; shape (term_count,)."""
        return self._terms.kinds[: self._terms.term_count]

    def add_inputs(self, inputs: Sequence[Input]) -> NDArray[np.uint64]:
        """Add `inputs`; return a fingerprint for each, equal for posts with the same terms."""
        code_points, offsets = encode_inputs(inputs, self.term_mode)
        self._terms, post_lengths, term_ids, fingerprints = _assign_term_ids(
            code_points, offsets, self._tables, self._config, EMPTY_RULE_TABLES, self._terms
        )
        self._post_length_chunks.append(post_lengths)
        self._term_id_chunks.append(term_ids)
        return fingerprints

    def pop_posts(self) -> PostTerms:
        """Remove and return all posts. This frees the term index, so no more can be added."""
        self._terms = self._terms._replace(term_index=hash_table.EMPTY_TABLE.copy())
        offsets = np.concatenate([[0], *self._post_length_chunks]).cumsum()
        term_ids = np.concatenate(self._term_id_chunks)
        self._post_length_chunks = []
        self._term_id_chunks = []
        return PostTerms(offsets, term_ids)

    def prune_terms(self, term_ids: NDArray[np.integer]) -> NDArray[np.int64]:
        """Free all terms except `term_ids`, usually a small minority; return their new ids."""
        terms = self._terms
        spelling_offsets, chars = select_ragged_rows(terms.spelling_offsets, terms.chars, term_ids)
        self._terms = terms._replace(
            keys=terms.keys[term_ids],
            kinds=terms.kinds[term_ids],
            spelling_offsets=spelling_offsets,
            chars=chars,
            term_count=term_ids.size,
        )
        return np.arange(term_ids.size)

    def build_term_features(self, term_ids: NDArray[np.integer]) -> TermFeatures:
        """Return the features of each of `term_ids`, which are renumbered by their index there."""
        return _assign_feature_ids(self._terms, term_ids, self._tables.homoglyphs)

    def build_aliases(self, term_ids: NDArray[np.integer]) -> Aliases:
        """Return the aliases of the words among `term_ids`; a row is an index into `term_ids`."""
        word_rows = np.flatnonzero(self.kinds[term_ids] == term_extraction.WORD).astype(np.int32)
        word_ids = term_ids[word_rows]
        if self.term_mode == term_extraction.CONTEXT_MODE:
            keys, indices = _hash_obfuscated_forms(self._terms, word_ids, self._tables.homoglyphs)
            return Aliases(keys, word_rows[indices])
        folded_keys = _hash_folded_forms(self._terms, word_ids, self._tables.folds)
        is_changed = folded_keys != self.keys[word_ids]
        return Aliases(folded_keys[is_changed] ^ hashing.ALIAS_SEED, word_rows[is_changed])

    def has_spelling(self, term_ids: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Return, for each of `term_ids`, whether it has a spelling and is not punctuation."""
        offsets = self._terms.spelling_offsets
        has_chars = offsets[term_ids + 1] > offsets[term_ids]
        return np.asarray(has_chars & (self.kinds[term_ids] != term_extraction.PUNCTUATION))

    def get_spelling(self, term_id: int) -> str:
        """Return the normalized text of a term, or "" if none is stored."""
        start, stop = self._terms.spelling_offsets[term_id : term_id + 2]
        return "".join(map(chr, self._terms.chars["code"][start:stop]))


@kernel
def _build_id_table(keys: NDArray[np.uint64], extra_capacity: int) -> HashTable:
    """Return a table that maps each of `keys` to its index."""
    return hash_table.build_table(keys, np.arange(keys.size).astype(np.int32), extra_capacity)


@kernel
def _assign_term_ids(
    code_points: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    tables: UnicodeTables,
    config: TokenizerConfig,
    empty_rule_tables: RuleTables,
    terms: TermTable,
) -> tuple[TermTable, NDArray[np.int64], NDArray[np.int32], NDArray[np.uint64]]:
    """Tokenize the encoded posts, and add their new terms to `terms`.

    Return the updated table, each post's term count, all term ids, and each post's fingerprint.
    """
    term_index, keys, kinds, spelling_offsets, chars, term_count = terms
    workspace = term_extraction.allocate_workspace(offsets, (term_index, term_index))
    key_index, entries, rule_letters = empty_rule_tables
    matcher = rule_matcher.create_matcher(key_index, entries, rule_letters, 0)
    post_lengths = np.empty(offsets.size - 1, np.int64)
    fingerprints = np.empty(post_lengths.size, np.uint64)
    term_ids = np.empty(code_points.size, np.int32)
    entry_count = 0
    for post_index in range(post_lengths.size):
        text = code_points[offsets[post_index] : offsets[post_index + 1]]
        # A label describes the author's own text. A quotation is used only if there is none.
        for variant in (span_kind.OWN_VARIANT, span_kind.WHOLE_VARIANT):
            token_count, content_flags, span_kinds = term_extraction.tokenize_post(
                text, tables, config.term_mode, workspace, variant, matcher
            )
            if token_count or not span_kinds & span_kind.QUOTATION:
                break
        post_length = term_extraction.extract_terms(
            token_count, content_flags, tables.symbols, config, workspace
        )

        term_ids = ensure_capacity(term_ids, entry_count + post_length)
        max_term_count = term_count + post_length
        if max_term_count > keys.size or 2 * max_term_count >= term_index.size:
            keys = ensure_capacity(keys, max_term_count)
            kinds = ensure_capacity(kinds, keys.size)
            spelling_offsets = ensure_capacity(spelling_offsets, keys.size + 1)
            term_index = _build_id_table(keys[:term_count], max_term_count)
        # A character is in at most three stored spellings: its token's and two CJK bigrams'.
        max_new_chars = 3 * unicode_tables.MAX_EXPANSION_LENGTH * text.size
        chars = ensure_capacity(chars, spelling_offsets[term_count] + max_new_chars)

        fingerprint = hashing.FINGERPRINT_SEED
        for term in workspace.terms[:post_length]:
            fingerprint = hashing.extend_hash(fingerprint, term.key)
            term_id = hash_table.find_or_insert(term_index, term.key, term_count)
            if term_id == term_count:
                keys[term_id] = term.key
                kinds[term_id] = term.kind
                char_count = spelling_offsets[term_id]
                # Bigrams and trigrams are most of the terms, and reports never display them.
                if term.kind < term_extraction.BIGRAM and term.last_token - term.first_token < 2:
                    for token in workspace.tokens[term.first_token : term.last_token + 1]:
                        for char_index in range(token.start, token.stop):
                            chars[char_count] = workspace.chars[char_index]
                            char_count += 1
                spelling_offsets[term_id + 1] = char_count
                term_count += 1
            term_ids[entry_count] = term_id
            entry_count += 1
        post_lengths[post_index] = post_length
        fingerprints[post_index] = fingerprint
    updated_terms = TermTable(term_index, keys, kinds, spelling_offsets, chars, term_count)
    return updated_terms, post_lengths, term_ids[:entry_count].copy(), fingerprints


@kernel
def _assign_feature_ids(
    terms: TermTable, term_ids: NDArray[np.integer], homoglyphs: HomoglyphTable
) -> TermFeatures:
    """Extract the character n-grams of each word in `term_ids`, and number the distinct ones."""
    spelling_offsets = terms.spelling_offsets
    ngram_capacity = 0
    for term_id in term_ids:
        if terms.kinds[term_id] == term_extraction.WORD:
            word_length = spelling_offsets[term_id + 1] - spelling_offsets[term_id]
            ngram_capacity += term_extraction.MAX_NGRAMS_PER_CHAR * (word_length + 1)
    ngram_index = np.zeros(hash_table.compute_slot_count(ngram_capacity // 4), np.uint64)
    ngram_keys = np.empty(ngram_capacity, np.uint64)
    offsets = np.zeros(term_ids.size + 1, np.int64)
    feature_indices = np.empty(term_ids.size + ngram_capacity, np.int32)
    ngram_count = 0
    entry_count = 0
    for row, term_id in enumerate(term_ids):
        feature_indices[entry_count] = row
        entry_count += 1
        if terms.kinds[term_id] == term_extraction.WORD:
            # The word's n-grams are written after the distinct ones, then deduplicated in place.
            start = spelling_offsets[term_id]
            stop = spelling_offsets[term_id + 1]
            written_stop = ngram_count + term_extraction.write_char_ngrams(
                terms.chars, start, stop, homoglyphs, ngram_keys[ngram_count:]
            )
            if 2 * written_stop >= ngram_index.size:
                ngram_index = _build_id_table(ngram_keys[:ngram_count], written_stop)
            for index in range(ngram_count, written_stop):
                ngram_id = hash_table.find_or_insert(ngram_index, ngram_keys[index], ngram_count)
                if ngram_id == ngram_count:
                    ngram_keys[ngram_count] = ngram_keys[index]
                    ngram_count += 1
                feature_indices[entry_count] = term_ids.size + ngram_id
                entry_count += 1
        offsets[row + 1] = entry_count
    return TermFeatures(
        offsets, feature_indices[:entry_count].copy(), ngram_keys[:ngram_count].copy()
    )


@kernel
def _hash_obfuscated_forms(
    terms: TermTable, word_ids: NDArray[np.integer], homoglyphs: HomoglyphTable
) -> tuple[NDArray[np.uint64], NDArray[np.int32]]:
    """Return the skeleton and Korean alias keys of the words, and each key's `word_ids` index."""
    keys = np.empty((1 + language_specific.MAX_KOREAN_ALIASES) * word_ids.size, np.uint64)
    word_indices = np.empty(keys.size, np.int32)
    key_count = 0
    for word_index, word_id in enumerate(word_ids):
        start = terms.spelling_offsets[word_id]
        stop = terms.spelling_offsets[word_id + 1]
        keys[key_count] = deobfuscation.hash_skeleton(terms.chars, start, stop, homoglyphs)
        added_count = 1 + language_specific.write_korean_aliases(
            terms.chars, start, stop, keys[key_count + 1 :]
        )
        word_indices[key_count : key_count + added_count] = word_index
        key_count += added_count
    return keys[:key_count].copy(), word_indices[:key_count]


@kernel
def _hash_folded_forms(
    terms: TermTable, word_ids: NDArray[np.integer], folds: NDArray[np.uint32]
) -> NDArray[np.uint64]:
    """Return each word's key after case folding, which differs for the verbatim token "Free"."""
    offsets = terms.spelling_offsets
    keys = np.full(word_ids.size, hashing.WORD_SEED)
    for index, word_id in enumerate(word_ids):
        for char in terms.chars[offsets[word_id] : offsets[word_id + 1]]:
            folded_code = folds[char.code] & unicode_tables.CODE_MASK
            keys[index] = hashing.extend_hash(keys[index], folded_code)
    return keys
