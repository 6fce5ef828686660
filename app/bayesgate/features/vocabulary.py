"""A trained model's vocabulary: maps posts to rows of its weight table."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayesgate.arrays import ensure_capacity
from bayesgate.domain.inputs import Input
from bayesgate.features import hash_table
from bayesgate.features.hash_table import NOT_FOUND, FilteredTable, HashTable
from bayesgate.features.rule_compiler import EMPTY_RULE_TABLES, CompiledRules
from bayesgate.features.text_encoding import EncodedTexts, TextBatch, encode_texts
from bayesgate.features.tokenizer import (
    display,
    phrase_filter,
    rule_matcher,
    span_kind,
    term_extraction,
)
from bayesgate.features.tokenizer.normalization import CHAR_DTYPE, CharArray
from bayesgate.features.tokenizer.rule_matcher import RuleMatcher
from bayesgate.features.tokenizer.segmentation import TOKEN_DTYPE, TokenArray
from bayesgate.features.tokenizer.term_extraction import CONTEXT_MODE, TokenizerConfig, Workspace
from bayesgate.features.tokenizer.unicode_tables import HomoglyphTable, UnicodeTables, unpack_tables
from bayesgate.jit import inline_kernel, kernel

MIN_WORDS_FOR_RATIO = 4  # In a shorter post, unknown words do not indicate another language.

_MAX_WIDTH = 255  # Widths are stored as uint8.
_EMPTY_KEYS = np.empty(0, np.uint64)
_EMPTY_VALUES = np.empty(0, np.int32)

type _ArrayTuple = tuple[NDArray[Any], ...]


class LookupResult(NamedTuple):
    """The weight table rows of a batch. Post `i` has `rows[post_offsets[i] : post_offsets[i + 1]]`.

    Widths are in the units of `TERM_WIDTHS`, and saturate at 255. `spans` and `unknown_word_ends`
    are empty without `with_spans`; their offsets count code points from the start of the batch.
    """

    post_offsets: NDArray[np.int64]  # (post_count + 1,)
    rows: NDArray[np.int32]  # (entry_count,)
    widths: NDArray[np.uint8]  # (entry_count,): the text width since the post's previous row.
    is_known: NDArray[np.bool_]  # (post_count,): whether the post has in-vocabulary evidence.
    post_widths: NDArray[np.uint8]  # (post_count,)
    in_vocabulary_ratios: NDArray[np.float64]  # (post_count,): the fraction of known words.
    spans: NDArray[np.int64]  # (entry_count,): start << 32 | stop.
    # (code_point_count,): the stop of the out-of-vocabulary word that starts there, or 0.
    unknown_word_ends: NDArray[np.int32]
    span_kinds: NDArray[np.uint16]  # (post_count,): the union of the post's `span_kind` flags.
    rule_indices: NDArray[np.int32]  # (post_count,): the top `block` or `review` match, or -1.
    rule_spans: NDArray[np.int32]  # (post_count, 2): that match's start and stop in the post.


class _RowBuffers(NamedTuple):
    """Output buffers for the fields of `LookupResult` that depend on the vocabulary."""

    post_offsets: NDArray[np.int64]
    rows: NDArray[np.int32]
    widths: NDArray[np.uint8]
    is_known: NDArray[np.bool_]
    post_widths: NDArray[np.uint8]
    in_vocabulary_ratios: NDArray[np.float64]
    spans: NDArray[np.int64]
    unknown_word_ends: NDArray[np.int32]


class _SharedBuffers(NamedTuple):
    """Output buffers for the fields of `LookupResult` that are the same for both vocabularies."""

    span_kinds: NDArray[np.uint16]
    rule_indices: NDArray[np.int32]
    rule_spans: NDArray[np.int32]


@dataclass(frozen=True)
class Vocabulary:
    """A model's terms, most frequent first. A term's index is its row in the weight table.

    The names of the array fields are keys of the model file.
    """

    packed_tables: bytes
    term_mode: int
    keys: NDArray[np.uint64]  # (term_count,)
    alias_keys: NDArray[np.uint64]  # (alias_count,)
    alias_rows: NDArray[np.int32]  # (alias_count,)
    neutral_keys: NDArray[np.uint64]  # (phrase_entry_count,): the keys of the phrase index.
    neutral_values: NDArray[np.int32]  # (phrase_entry_count,): their roles.
    _tables: UnicodeTables = field(init=False)
    _config: TokenizerConfig = field(init=False)
    _tokenizer_digest: bytes = field(init=False)

    def __post_init__(self) -> None:
        config = build_tokenizer_config(self.term_mode, self.neutral_keys, self.neutral_values)
        rows = np.concatenate([np.arange(self.keys.size, dtype=np.int32), self.alias_rows])
        term_index = hash_table.build_table(np.concatenate([self.keys, self.alias_keys]), rows, 0)
        config = config._replace(term_index=term_index, term_keys=self.keys)
        settings = bytes([self.term_mode]) + self.packed_tables + config.phrase_index.tobytes()
        object.__setattr__(self, "_tables", unpack_tables(self.packed_tables))
        object.__setattr__(self, "_config", config)
        object.__setattr__(self, "_tokenizer_digest", hashlib.sha256(settings).digest())

    @classmethod
    def create_empty(cls, packed_tables: bytes, term_mode: int) -> Self:
        """Return a vocabulary with no terms, aliases or phrases."""
        return cls(
            packed_tables,
            term_mode,
            keys=_EMPTY_KEYS,
            alias_keys=_EMPTY_KEYS,
            alias_rows=_EMPTY_VALUES,
            neutral_keys=_EMPTY_KEYS,
            neutral_values=_EMPTY_VALUES,
        )

    @property
    def nbytes(self) -> int:
        arrays = (
            self.keys,
            self.alias_keys,
            self.alias_rows,
            self.neutral_keys,
            self.neutral_values,
            self._config.term_index,
        )
        return len(self.packed_tables) + sum(array.nbytes for array in arrays)

    def add_neutral_entries(self, keys: NDArray[np.uint64], values: NDArray[np.int32]) -> Self:
        """Return a copy whose phrase index also has these entries, which take precedence."""
        return replace(
            self,
            neutral_keys=np.append(keys, self.neutral_keys),
            neutral_values=np.append(values, self.neutral_values),
        )

    def look_up_terms(
        self,
        inputs: Sequence[Input],
        *,
        with_spans: bool = False,
        variants: NDArray[np.int64] = span_kind.DEFAULT_VARIANTS,
        rules: CompiledRules | None = None,
    ) -> LookupResult:
        """Tokenize `inputs`, match `rules`, and return the rows of their in-vocabulary terms.

        `with_spans` adds the offsets of each term and each unknown word. `variants`, of shape
        (len(inputs),), selects the spans of each post: see `span_kind`. A rule can match only the
        displayed form of a post, or only its source.
        """
        (result,) = self._run_lookup(None, inputs, with_spans, variants, rules)
        return result

    def look_up_terms_jointly(
        self,
        other: Vocabulary,
        inputs: Sequence[Input],
        *,
        with_spans: bool = False,
        variants: NDArray[np.int64] = span_kind.DEFAULT_VARIANTS,
        rules: CompiledRules | None = None,
    ) -> tuple[LookupResult, LookupResult]:
        """Return `look_up_terms` for this vocabulary and for `other`, tokenizing only once.

        `self.has_same_tokenizer(other)` must be true.
        """
        result, other_result = self._run_lookup(other, inputs, with_spans, variants, rules)
        return result, other_result

    def has_same_tokenizer(self, other: Vocabulary) -> bool:
        """Return whether `other` differs only in its terms and aliases. Takes constant time."""
        return self._tokenizer_digest == other._tokenizer_digest

    def _run_lookup(
        self,
        other: Vocabulary | None,
        inputs: Sequence[Input],
        with_spans: bool,
        variants: NDArray[np.int64],
        rules: CompiledRules | None,
    ) -> list[LookupResult]:
        code_points, offsets = encode_inputs(inputs, self.term_mode)
        other_config = (other or self)._config
        rule_tables = rules.tables if rules else EMPTY_RULE_TABLES
        vocabulary_fields, shared_fields = _look_up_batch(
            code_points,
            offsets,
            *self._tables,
            *self._config,
            other_config.term_index,
            other_config.term_keys,
            *rule_tables,
            other is not None,
            with_spans,
            variants,
        )
        return [LookupResult._make(fields + shared_fields) for fields in vocabulary_fields]


def build_tokenizer_config(
    term_mode: int, phrase_keys: NDArray[np.uint64], phrase_roles: NDArray[np.int32]
) -> TokenizerConfig:
    """Return a configuration with the given phrase entries and an empty vocabulary."""
    role_bytes = phrase_roles.astype(np.int32).tobytes()
    phrase_index = _build_phrase_index(phrase_keys.tobytes(), role_bytes)
    return TokenizerConfig(term_mode, phrase_index, hash_table.EMPTY_TABLE, _EMPTY_KEYS)


@functools.lru_cache(maxsize=4)  # Usually one entry, shared by every model.
def _build_phrase_index(key_bytes: bytes, role_bytes: bytes) -> FilteredTable:
    entries = phrase_filter.PhraseEntries(
        keys=np.frombuffer(key_bytes, np.uint64), roles=np.frombuffer(role_bytes, np.int32)
    )
    keys, roles = phrase_filter.deduplicate_entries(entries)
    return hash_table.add_bloom_filter(hash_table.build_table(keys, roles, keys.size))


def get_post_text(item: Input, term_mode: int) -> str:
    """Return the string to tokenize for `item`. A NUL prefix marks each verbatim token."""
    tokens = item.get("tokens")
    if tokens is None:
        text = item.get("text") or ""
        return text if term_mode == CONTEXT_MODE else text.replace("\0", " ")
    if term_mode == CONTEXT_MODE:
        return " ".join(tokens)
    return "".join(["\0" + token.replace("\0", "\ufffd") for token in tokens])


def encode_inputs(inputs: Sequence[Input], term_mode: int) -> EncodedTexts:
    """Return the code points and offsets of the posts in `inputs`."""
    if isinstance(inputs, TextBatch):
        return inputs.encoded
    return encode_texts([get_post_text(item, term_mode) for item in inputs])


@kernel
def _look_up_batch(
    code_points: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    folds: NDArray[np.uint32],
    expansions: NDArray[np.uint32],
    homoglyphs: HomoglyphTable,
    symbols: FilteredTable,
    term_mode: int,
    phrase_index: FilteredTable,
    term_index: HashTable,
    term_keys: NDArray[np.uint64],
    other_term_index: HashTable,
    other_term_keys: NDArray[np.uint64],
    rule_key_index: FilteredTable,
    rule_entries: NDArray[np.int32],
    rule_letters: NDArray[np.int32],
    is_joint: bool,
    with_spans: bool,
    variants: NDArray[np.int64],
) -> tuple[list[_ArrayTuple], _ArrayTuple]:
    """Return the fields of `_RowBuffers` for each vocabulary, and those of `_SharedBuffers`.

    Arguments and results are flat because numba takes microseconds to box or unbox a named tuple.
    """
    tables = UnicodeTables(folds, expansions, homoglyphs, symbols)
    post_count = offsets.size - 1
    configs = (
        TokenizerConfig(term_mode, phrase_index, term_index, term_keys),
        TokenizerConfig(term_mode, phrase_index, other_term_index, other_term_keys),
    )
    workspace = term_extraction.allocate_workspace(offsets, (term_index, other_term_index))
    char_capacity = workspace.chars.size
    fork_chars = np.empty(char_capacity * is_joint, CHAR_DTYPE)
    fork_tokens = np.empty(char_capacity * is_joint, TOKEN_DTYPE)
    matcher = rule_matcher.create_matcher(rule_key_index, rule_entries, rule_letters, char_capacity)
    shared = _SharedBuffers(
        np.empty(post_count, np.uint16),
        np.empty(post_count, np.int32),
        np.empty((post_count, 2), np.int32),
    )
    row_capacity = 5 * (code_points.size + char_capacity)  # Rarely needs to grow.
    buffers = _allocate_buffers(offsets, row_capacity, with_spans)
    other_buffers = _allocate_buffers(offsets, row_capacity, with_spans) if is_joint else buffers
    # This is 0. For a literal 0, numba would compile `_look_up_posts` twice.
    next_post = int(buffers.post_offsets[0])
    while next_post < post_count:
        next_post, required_capacity = _look_up_posts(
            next_post,
            code_points,
            offsets,
            tables,
            configs,
            is_joint,
            variants,
            matcher,
            workspace,
            fork_chars,
            fork_tokens,
            buffers,
            other_buffers,
            shared,
        )
        if next_post < post_count:
            buffers = _grow_buffers(buffers, required_capacity)
            other_buffers = _grow_buffers(other_buffers, required_capacity) if is_joint else buffers
    vocabulary_fields = [_trim_buffers(buffers)]
    if is_joint:
        vocabulary_fields.append(_trim_buffers(other_buffers))
    return vocabulary_fields, (shared.span_kinds, shared.rule_indices, shared.rule_spans)


@kernel
def _allocate_buffers(
    offsets: NDArray[np.int64], row_capacity: int, with_spans: bool
) -> _RowBuffers:
    post_count = offsets.size - 1
    return _RowBuffers(
        post_offsets=np.zeros(post_count + 1, np.int64),
        rows=np.empty(row_capacity, np.int32),
        widths=np.empty(row_capacity, np.uint8),
        is_known=np.empty(post_count, np.bool_),
        post_widths=np.empty(post_count, np.uint8),
        in_vocabulary_ratios=np.empty(post_count),
        spans=np.empty(row_capacity * with_spans, np.int64),
        unknown_word_ends=np.zeros(offsets[-1] * with_spans, np.int32),
    )


@kernel
def _grow_buffers(buffers: _RowBuffers, row_capacity: int) -> _RowBuffers:
    return _RowBuffers(
        post_offsets=buffers.post_offsets,
        rows=ensure_capacity(buffers.rows, row_capacity),
        widths=ensure_capacity(buffers.widths, row_capacity),
        is_known=buffers.is_known,
        post_widths=buffers.post_widths,
        in_vocabulary_ratios=buffers.in_vocabulary_ratios,
        spans=ensure_capacity(buffers.spans, row_capacity if buffers.spans.size else 0),
        unknown_word_ends=buffers.unknown_word_ends,
    )


@kernel
def _trim_buffers(buffers: _RowBuffers) -> _ArrayTuple:
    """Return the fields of `buffers` as a plain tuple, without their unused capacity."""
    entry_count = buffers.post_offsets[-1]
    return (
        buffers.post_offsets,
        buffers.rows[:entry_count],
        buffers.widths[:entry_count],
        buffers.is_known,
        buffers.post_widths,
        buffers.in_vocabulary_ratios,
        buffers.spans[:entry_count],
        buffers.unknown_word_ends,
    )


@inline_kernel
def _look_up_posts(
    first_post: int,
    code_points: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    tables: UnicodeTables,
    configs: tuple[TokenizerConfig, TokenizerConfig],
    is_joint: bool,
    variants: NDArray[np.int64],
    matcher: RuleMatcher,
    workspace: Workspace,
    fork_chars: CharArray,
    fork_tokens: TokenArray,
    buffers: _RowBuffers,
    other_buffers: _RowBuffers,
    shared: _SharedBuffers,
) -> tuple[int, int]:
    """Look up posts from `first_post` until one might overflow the buffers.

    Return that post's index and the row capacity that it requires, or `(post_count, 0)`.
    """
    config, other_config = configs
    homoglyphs = tables.homoglyphs
    for post_index in range(first_post, offsets.size - 1):
        text_offset = offsets[post_index]
        text = code_points[text_offset : offsets[post_index + 1]]
        variant = variants[post_index] if variants.size else span_kind.OWN_VARIANT
        token_count, content_flags, span_kinds = term_extraction.tokenize_post(
            text, tables, config.term_mode, workspace, variant, matcher
        )
        best_match = matcher.best_match[0]
        shared.span_kinds[post_index] = span_kinds
        shared.rule_indices[post_index] = matcher.entries[best_match.entry_index].rule_index
        rule_span = shared.rule_spans[post_index]
        rule_span[0], rule_span[1] = display.order_source_range(
            best_match.source_start, best_match.source_stop
        )

        entry_count = max(buffers.post_offsets[post_index], other_buffers.post_offsets[post_index])
        required_capacity = entry_count + term_extraction.compute_max_row_count(
            token_count, workspace
        )
        if required_capacity > buffers.rows.size:
            return post_index, required_capacity

        fork = workspace
        fork_token_count = token_count
        if is_joint:
            fork = term_extraction.fork_workspace(
                token_count, content_flags, workspace, fork_chars, fork_tokens
            )
            fork_token_count = term_extraction.deobfuscate_tokens(
                text, token_count, content_flags, tables, other_config, fork
            )
        token_count = term_extraction.deobfuscate_tokens(
            text, token_count, content_flags, tables, config, workspace
        )
        # Both vocabularies usually deobfuscate to the same tokens, and then share the terms.
        has_diverged = is_joint and not _has_same_tokens(
            workspace.tokens[:token_count], fork.tokens[:fork_token_count]
        )
        term_count = term_extraction.extract_terms(
            token_count, content_flags, tables.symbols, config, workspace
        )
        _append_rows(post_index, text_offset, term_count, homoglyphs, config, workspace, buffers)
        if has_diverged:
            term_count = term_extraction.extract_terms(
                fork_token_count, content_flags, tables.symbols, config, fork
            )
        if is_joint:
            _append_rows(
                post_index,
                text_offset,
                term_count,
                homoglyphs,
                other_config,
                fork if has_diverged else workspace,
                other_buffers,
            )
    return offsets.size - 1, 0


@inline_kernel
def _has_same_tokens(tokens: TokenArray, other_tokens: TokenArray) -> bool:
    is_equal = tokens.size == other_tokens.size
    for index in range(tokens.size if is_equal else 0):
        left = tokens[index]
        right = other_tokens[index]
        is_equal &= (left.key == right.key) & (left.kind == right.kind) & (left.stop == right.stop)
    return is_equal


@inline_kernel
def _append_rows(
    post_index: int,
    text_offset: int,
    term_count: int,
    homoglyphs: HomoglyphTable,
    config: TokenizerConfig,
    workspace: Workspace,
    buffers: _RowBuffers,
) -> None:
    """Append the rows of `workspace.terms[:term_count]` to `buffers`, and fill the post's fields.

    Punctuation and a few matching character n-grams do not set `is_known`.
    """
    rows = buffers.rows
    widths = buffers.widths
    spans = buffers.spans
    entry_count = buffers.post_offsets[post_index]
    is_post_known = False
    post_width = 0
    assigned_width = 0  # The part of `post_width` that is already in `widths`.
    word_count = 0
    known_word_count = 0
    for term in workspace.terms[:term_count]:
        first_entry = entry_count
        row = hash_table.find_value(config.term_index, term.key)
        is_known = row != NOT_FOUND
        is_word = term.kind <= term_extraction.LOGOGRAM
        post_width += term_extraction.TERM_WIDTHS[np.uint64(term.kind)]
        word_count += is_word
        known_word_count += is_word & is_known
        is_post_known |= is_known & (term.kind != term_extraction.PUNCTUATION)
        # Branchless: the entry is reused if the term is out of vocabulary.
        rows[np.uint64(entry_count)] = row
        widths[np.uint64(entry_count)] = min(post_width - assigned_width, _MAX_WIDTH)
        assigned_width = post_width if is_known else assigned_width
        entry_count += is_known
        # An in-vocabulary word's row already includes the weights of its character n-grams.
        is_unknown_word = (not is_known) & (term.kind == term_extraction.WORD)
        if is_unknown_word & (config.term_mode == CONTEXT_MODE):
            token = workspace.tokens[term.first_token]
            ngram_count = term_extraction.write_char_ngrams(
                workspace.chars, token.start, token.stop, homoglyphs, workspace.ngram_keys
            )
            match_count = _look_up_ngrams(
                workspace.ngram_keys[:ngram_count], config.term_index, rows[entry_count:]
            )
            is_post_known |= 2 * match_count >= ngram_count > 0
            # Any word matches a few n-grams by chance, and many such words would shift the score.
            if 4 * match_count >= ngram_count > 0:
                widths[entry_count : entry_count + match_count] = 0
                widths[entry_count] = min(post_width - assigned_width, _MAX_WIDTH)
                assigned_width = post_width
                entry_count += match_count
        if spans.size:
            first_char = workspace.chars[workspace.tokens[term.first_token].start]
            last_char = workspace.chars[workspace.tokens[term.last_token].stop - 1]
            start, stop = display.order_source_range(first_char.source_start, last_char.source_stop)
            span_start = text_offset + start
            span_stop = text_offset + stop
            spans[first_entry:entry_count] = span_start << 32 | span_stop
            if is_word and not is_known:
                buffers.unknown_word_ends[span_start] = span_stop
    buffers.post_offsets[post_index + 1] = entry_count
    buffers.is_known[post_index] = is_post_known
    buffers.post_widths[post_index] = min(post_width, _MAX_WIDTH)
    buffers.in_vocabulary_ratios[post_index] = (
        known_word_count / word_count if word_count >= MIN_WORDS_FOR_RATIO else 1.0
    )


@inline_kernel
def _look_up_ngrams(
    ngram_keys: NDArray[np.uint64], term_index: HashTable, rows: NDArray[np.int32]
) -> int:
    """Fill `rows` with the rows of the in-vocabulary `ngram_keys`; return their count."""
    match_count = 0
    for key in ngram_keys:
        hash_table.prefetch_bucket(term_index, key)
    for key in ngram_keys:
        row = hash_table.find_value(term_index, key)
        rows[np.uint64(match_count)] = row
        match_count += row != NOT_FOUND
    return match_count
