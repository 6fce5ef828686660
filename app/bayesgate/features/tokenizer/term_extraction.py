"""Converts a post to terms: `tokenize_post`, then `deobfuscate_tokens`, then `extract_terms`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.features import hash_table, hashing
from bayesgate.features.hash_table import NOT_FOUND, FilteredTable, HashTable
from bayesgate.features.hashing import Key, extend_hash
from bayesgate.features.tokenizer import (
    char_kind,
    deobfuscation,
    display,
    language_specific,
    markup,
    normalization,
    phrase_filter,
    rule_matcher,
    segmentation,
    span_filter,
    span_kind,
    span_tagging,
    unicode_tables,
)
from bayesgate.features.tokenizer.deobfuscation import LatticeArray
from bayesgate.features.tokenizer.language_specific import SyllableArray
from bayesgate.features.tokenizer.normalization import (
    HAS_HANGUL,
    HAS_IDEOGRAPH,
    CharArray,
    hash_chars,
)
from bayesgate.features.tokenizer.rule_matcher import RuleMatcher
from bayesgate.features.tokenizer.segmentation import TokenArray
from bayesgate.features.tokenizer.unicode_tables import HomoglyphTable, UnicodeTables
from bayesgate.jit import inline_kernel, kernel

# Term modes, which model files store. The classic algorithms use the first two. `auto` uses
# CONTEXT_MODE, which adds punctuation, bigrams and n-grams to the distinct words.
ALL_WORDS_MODE, DISTINCT_WORDS_MODE, CONTEXT_MODE = range(3)

# Term kinds. Callers compare them by order.
WORD = 0
LOGOGRAM = 1  # An ideograph or an emoji.
PUNCTUATION = 2
CJK_NGRAM = 3  # Two or three consecutive ideographs.
BIGRAM = 4
GROUP = 5  # The name of any group of people.
PINYIN_NGRAM = 6  # One to three toneless syllables.
CHAR_NGRAM = 7

GROUP_KEY = phrase_filter.GROUP_KEY

# By term kind: the text length that a term accounts for, in half words.
TERM_WIDTHS = np.array(
    [{WORD: 2, LOGOGRAM: 1}.get(kind, 0) for kind in range(CHAR_NGRAM + 1)], np.uint8
)

# A term spans tokens[first_token : last_token + 1].
TERM_DTYPE = np.dtype(
    [("key", "u8"), ("first_token", "i4"), ("last_token", "i4"), ("kind", "i4")], align=True
)

MAX_NGRAMS_PER_CHAR = 4
_MAX_TERMS_PER_TOKEN = 3
_MAX_PINYIN_NGRAM_LENGTH = 3  # Also the number of pinyin n-grams that end at one syllable.
_MAX_TERMS_PER_CHAR = _MAX_TERMS_PER_TOKEN + _MAX_PINYIN_NGRAM_LENGTH
_WORD_BOUNDARY_CODE = 1
_MAX_NGRAM_WORD_LENGTH = 32  # Bounds the n-gram count of a word such as "spamspamspam…".


class TokenizerConfig(NamedTuple):
    """The model data that determines a post's terms. In training, the vocabulary is empty."""

    term_mode: int
    phrase_index: FilteredTable
    term_index: HashTable  # Maps a term key or an alias key to a row.
    term_keys: NDArray[np.uint64]  # (term_count,): the key of each row.


class Workspace(NamedTuple):
    """One-dimensional buffers that are reused for each post of a batch."""

    chars: CharArray
    tokens: TokenArray
    terms: NDArray[np.void]  # Of TERM_DTYPE.
    term_set: HashTable  # For deduplicating the terms of one post.
    lattice: LatticeArray
    ngram_keys: NDArray[np.uint64]
    syllables: SyllableArray
    span_flags: span_tagging.SpanFlags
    prefetch_tables: tuple[HashTable, HashTable]  # The tables that the terms are looked up in.


@kernel
def allocate_workspace(
    offsets: NDArray[np.int64], prefetch_tables: tuple[HashTable, HashTable]
) -> Workspace:
    """Allocate for the worst case of the longest post. Untouched pages use no physical memory."""
    max_length = 0
    for post_index in range(offsets.size - 1):
        max_length = max(max_length, offsets[post_index + 1] - offsets[post_index])
    capacity = normalization.compute_char_capacity(max_length)
    return Workspace(
        np.empty(capacity, normalization.CHAR_DTYPE),
        np.empty(capacity, segmentation.TOKEN_DTYPE),
        np.empty(_MAX_TERMS_PER_CHAR * capacity, TERM_DTYPE),
        np.empty(hash_table.compute_slot_count(_MAX_TERMS_PER_CHAR * capacity), np.uint64),
        np.empty(capacity, deobfuscation.LATTICE_DTYPE),
        np.empty(MAX_NGRAMS_PER_CHAR * capacity, np.uint64),
        np.empty(capacity, language_specific.SYLLABLE_DTYPE),
        np.empty(max_length, np.uint16),
        prefetch_tables,
    )


@inline_kernel
def tokenize_post(
    code_points: NDArray[np.uint32],
    tables: UnicodeTables,
    term_mode: int,
    workspace: Workspace,
    variant: int,
    matcher: RuleMatcher,
) -> tuple[int, int, int]:
    """Fill `workspace.tokens` and match the rules. Neither depends on a vocabulary.

    `variant` selects the tokens, but rules match in every span. Return the token count, the
    content flags, and the union of the post's `span_kind` flags.
    """
    chars = workspace.chars
    tokens = workspace.tokens
    is_verbatim = _is_verbatim(code_points, term_mode)
    has_rules = rule_matcher.has_rules(matcher)
    token_count = 0
    content_flags = 0
    span_kinds = 0
    if has_rules or not is_verbatim:
        token_count, content_flags, span_kinds = _tokenize_text(
            code_points, tables, term_mode, variant, matcher, workspace
        )
    if is_verbatim:
        token_count = segmentation.split_verbatim_tokens(code_points, chars, tokens)
        content_flags = 0
        span_kinds = 0
    if has_rules:
        token_count = rule_matcher.remove_ignored_tokens(
            chars, tokens, token_count, matcher.ignore_mask
        )
    if span_kinds & ~span_kind.HIDDEN:
        span_flags = workspace.span_flags[: code_points.size]
        token_count = span_filter.select_tokens(chars, tokens, token_count, span_flags, variant)
    if content_flags & HAS_IDEOGRAPH:
        token_count = _remove_ideograph_separators(chars, tokens, token_count)
    return token_count, content_flags, span_kinds


@inline_kernel
def _is_verbatim(code_points: NDArray[np.uint32], term_mode: int) -> bool:
    """Return whether the post is a list of NUL-prefixed tokens that must not be normalized."""
    return bool(term_mode != CONTEXT_MODE and code_points.size and code_points[0] == 0)


@inline_kernel
def _tokenize_text(
    code_points: NDArray[np.uint32],
    tables: UnicodeTables,
    term_mode: int,
    variant: int,
    matcher: RuleMatcher,
    workspace: Workspace,
) -> tuple[int, int, int]:
    """Run the passes up to rule matching; return the same as `tokenize_post`."""
    chars = workspace.chars
    tokens = workspace.tokens
    has_rules = rule_matcher.has_rules(matcher)
    char_count, content_flags = normalization.normalize_text(code_points, tables, chars)
    span_kinds = 0
    removed_count = code_points.size - char_count
    has_span_tables = unicode_tables.has_span_tables(tables)
    if normalization.may_have_spans(content_flags, removed_count) and has_span_tables:
        span_kinds = span_tagging.tag_spans(code_points, workspace.span_flags[: code_points.size])
    if has_rules:
        rule_matcher.reset_matcher(matcher, code_points.size)
        if content_flags & normalization.HAS_MARKUP:  # Any attribute or style can contain a URL.
            rule_matcher.match_domains(chars, char_count, matcher, False)
    is_displayed_variant = variant & span_kind.HIDDEN != 0
    char_count, content_flags, has_hidden_text = markup.strip_markup(
        chars, char_count, content_flags, tables, not is_displayed_variant
    )
    if span_kinds & span_kind.REVERSED:
        has_hidden_text = True
        if is_displayed_variant:
            display.reverse_overridden_chars(chars, char_count, workspace.span_flags)
    if display.may_have_styled_letters(content_flags) and has_span_tables:
        has_hidden_text |= display.decode_styled_words(
            code_points, chars, char_count, tables.symbols, is_displayed_variant
        )
    if has_rules:
        rule_matcher.match_domains(chars, char_count, matcher, True)
    if term_mode == CONTEXT_MODE:
        char_count = language_specific.normalize_cjk(
            chars, char_count, content_flags, tables.symbols
        )
    token_count = segmentation.split_tokens(chars, char_count, tables.homoglyphs, tokens)
    for token in tokens[:token_count]:
        _prefetch_term(workspace, token.key)
    if has_rules:
        rule_matcher.match_words(chars, tokens[:token_count], tables.homoglyphs, matcher)
    return token_count, content_flags, span_kinds | span_kind.HIDDEN * has_hidden_text


@inline_kernel
def compute_max_row_count(token_count: int, workspace: Workspace) -> int:
    """Return an upper bound on the tokens' terms and character n-grams, after deobfuscation."""
    char_count = workspace.tokens[token_count - 1].stop if token_count else 0
    return (_MAX_TERMS_PER_CHAR + 2 * MAX_NGRAMS_PER_CHAR) * char_count + 1


@inline_kernel
def fork_workspace(
    token_count: int, content_flags: int, workspace: Workspace, chars: CharArray, tokens: TokenArray
) -> Workspace:
    """Return a workspace for a second vocabulary, sharing the buffers that it will not mutate.

    What `deobfuscate_tokens` mutates is copied into `chars` and `tokens`.
    """
    for index in range(token_count):
        tokens[index] = workspace.tokens[index]
    if token_count and content_flags & HAS_IDEOGRAPH:
        for index in range(tokens[token_count - 1].stop):
            chars[index] = workspace.chars[index]
    else:
        chars = workspace.chars
    return Workspace(
        chars,
        tokens,
        workspace.terms,
        workspace.term_set,
        workspace.lattice,
        workspace.ngram_keys,
        workspace.syllables,
        workspace.span_flags,
        workspace.prefetch_tables,
    )


@inline_kernel
def deobfuscate_tokens(
    code_points: NDArray[np.uint32],
    token_count: int,
    content_flags: int,
    tables: UnicodeTables,
    config: TokenizerConfig,
    workspace: Workspace,
) -> int:
    """Map out-of-vocabulary tokens to the words that they imitate; return the new token count."""
    chars = workspace.chars
    tokens = workspace.tokens
    is_context_mode = config.term_mode == CONTEXT_MODE
    is_classic_text = not is_context_mode and not _is_verbatim(code_points, config.term_mode)
    if is_classic_text or content_flags & HAS_HANGUL:
        _resolve_aliases(tokens[:token_count], config)
    if not is_context_mode or not config.term_keys.size:
        return token_count
    if content_flags & normalization.HAS_INNER_CAPITAL_I:
        language_specific.resolve_turkish_capitals(
            code_points, chars, tokens[:token_count], tables.symbols, config.term_index
        )
    phrase_filter.unflag_listed_words(tokens[:token_count], config.phrase_index)
    unresolved_flags = deobfuscation.resolve_obfuscated_words(
        chars, tokens, token_count, tables, config.term_index, config.term_keys
    )
    if unresolved_flags & segmentation.LETTER_SPACED:
        token_count = deobfuscation.segment_letter_spaced_tokens(
            chars, tokens, token_count, config.term_index, workspace.lattice
        )
    if unresolved_flags:
        phrase_filter.mark_obfuscated_group_names(
            chars, tokens[:token_count], tables.homoglyphs, config.phrase_index
        )
    if content_flags & HAS_IDEOGRAPH:
        token_count = language_specific.compose_split_ideographs(
            chars, tokens, token_count, tables.symbols, config.term_index
        )
    return token_count


@inline_kernel
def _resolve_aliases(tokens: TokenArray, config: TokenizerConfig) -> None:
    """Map out-of-vocabulary aliases to their terms: "free" to "Free", or "ㅂ보" to "바보"."""
    for token in tokens:
        if hash_table.find_value(config.term_index, token.key) == NOT_FOUND:
            row = hash_table.find_value(config.term_index, token.key ^ hashing.ALIAS_SEED)
            if row != NOT_FOUND:
                token.key = config.term_keys[row]


@inline_kernel
def _remove_ideograph_separators(chars: CharArray, tokens: TokenArray, token_count: int) -> int:
    """Remove punctuation between ideographs, as in "兼.职#刷"; return the new token count."""
    output_count = 0
    for index in range(token_count):
        is_separator = (
            tokens[index].kind == char_kind.PUNCTUATION
            and output_count > 0
            and index + 1 < token_count
            and tokens[output_count - 1].kind == tokens[index + 1].kind == char_kind.IDEOGRAPH
            and chars[tokens[index].start].code not in (ord(","), ord("!"), ord("?"))
        )
        if not is_separator:
            tokens[output_count] = tokens[index]
            output_count += 1
    return output_count


@inline_kernel
def extract_terms(
    token_count: int,
    content_flags: int,
    symbols: FilteredTable,
    config: TokenizerConfig,
    workspace: Workspace,
) -> int:
    """Apply the phrase filter, and fill `workspace.terms`; return the term count."""
    if config.phrase_index.size > hash_table.EMPTY_FILTERED_TABLE.size:
        token_count = phrase_filter.filter_phrases(
            workspace.tokens, token_count, config.phrase_index
        )
    with_pinyin = config.term_mode == CONTEXT_MODE and content_flags & HAS_IDEOGRAPH != 0
    return _write_terms(token_count, config.term_mode, with_pinyin, symbols, workspace)


@inline_kernel
def _write_terms(
    token_count: int,
    term_mode: int,
    with_pinyin: bool,
    symbols: FilteredTable,
    workspace: Workspace,
) -> int:
    """Fill `workspace.terms` from the first `token_count` tokens; return the term count."""
    chars = workspace.chars
    tokens = workspace.tokens
    syllables = workspace.syllables
    max_syllable_count = tokens[token_count - 1].stop if token_count and with_pinyin else 0
    max_term_count = (
        _MAX_TERMS_PER_TOKEN * token_count + _MAX_PINYIN_NGRAM_LENGTH * max_syllable_count
    )
    term_set = workspace.term_set[: hash_table.compute_slot_count(max_term_count)]
    term_set[:] = 0
    output = _TermOutput(workspace, term_set, term_mode == ALL_WORDS_MODE)
    is_context_mode = term_mode == CONTEXT_MODE
    term_count = 0
    novel_term_count = 0  # The term count after the last token that was not a repeat.
    previous_index = -1  # The first token of the next bigram.
    ideograph_count = 0  # Consecutive ideographs that end at this token.
    syllable_count = 0  # Consecutive syllables that end at this token.
    cjk_bigram_key = hashing.WORD_SEED
    for index in range(token_count):
        token = tokens[index]
        previous_count = term_count
        if token.kind == char_kind.PUNCTUATION:
            if is_context_mode:
                term_count = _append_term(output, term_count, token.key, index, index, PUNCTUATION)
                novel_term_count = term_count if term_count > previous_count else novel_term_count
            ideograph_count = 0
            syllable_count = 0
            continue
        if token.kind == segmentation.GROUP_TOKEN:
            term_count = _append_term(output, term_count, token.key, index, index, GROUP)
            novel_term_count = term_count if term_count > previous_count else novel_term_count
            previous_index = -1
            ideograph_count = 0
            syllable_count = 0
            continue
        kind = WORD if token.kind == segmentation.WORD_TOKEN else LOGOGRAM
        term_count = _append_term(output, term_count, token.key, index, index, kind)
        is_novel = term_count > previous_count
        if with_pinyin:
            added_count = language_specific.write_syllables(
                chars, token.start, token.stop, symbols, syllables[syllable_count:]
            )
            for syllable_index in range(syllable_count, syllable_count + added_count):
                syllables[syllable_index].token_index = index
                term_count = _append_pinyin_ngrams(output, term_count, syllable_index)
            syllable_count = syllable_count + added_count if added_count else 0
        ideograph_count = ideograph_count + 1 if token.kind == char_kind.IDEOGRAPH else 0
        if ideograph_count > 1:
            # A CJK n-gram is hashed like a word, so the verbatim token "垃圾" is the same term.
            # A trigram is omitted if it has a pinyin trigram, to which it adds no information.
            has_pinyin_trigram = syllable_count >= _MAX_PINYIN_NGRAM_LENGTH
            if ideograph_count > 2 and is_context_mode and not has_pinyin_trigram:
                key = hash_chars(chars, token.start, token.stop, cjk_bigram_key)
                term_count = _append_term(output, term_count, key, index - 2, index, CJK_NGRAM)
            cjk_bigram_key = hash_chars(chars, token.start, token.stop, tokens[index - 1].key)
            term_count = _append_term(
                output, term_count, cjk_bigram_key, index - 1, index, CJK_NGRAM
            )
        elif previous_index >= 0 and is_context_mode:
            key = extend_hash(hashing.TOKEN_SEQUENCE_SEED, tokens[previous_index].key)
            key = extend_hash(key, token.key)
            term_count = _append_term(output, term_count, key, previous_index, index, BIGRAM)
        previous_index = index
        novel_term_count = term_count if is_novel else novel_term_count
    # Trailing repeated tokens add no bigrams, so that a repeated text scores the same as one copy.
    return novel_term_count if is_context_mode else term_count


class _TermOutput(NamedTuple):
    """The destination of one post's terms."""

    workspace: Workspace
    term_set: HashTable  # The prefix of `workspace.term_set` that was cleared for this post.
    allows_duplicates: bool


@inline_kernel
def _append_pinyin_ngrams(output: _TermOutput, term_count: int, syllable_index: int) -> int:
    """Append the pinyin n-grams that end at `syllable_index`; return the new term count."""
    syllables = output.workspace.syllables
    key = hashing.PINYIN_SEED
    last_token = syllables[syllable_index].token_index
    for distance in range(_MAX_PINYIN_NGRAM_LENGTH):
        if distance <= syllable_index:
            syllable = syllables[np.uint64(syllable_index - distance)]
            key = extend_hash(key, syllable.syllable_id)
            term_count = _append_term(
                output, term_count, key, syllable.token_index, last_token, PINYIN_NGRAM
            )
    return term_count


@inline_kernel
def _append_term(
    output: _TermOutput, term_count: int, key: Key, first_token: int, last_token: int, kind: int
) -> int:
    """Append a term unless it is a disallowed duplicate; return the new term count."""
    if (
        not output.allows_duplicates
        and hash_table.find_or_insert(output.term_set, key, term_count) != term_count
    ):
        return term_count
    _prefetch_term(output.workspace, key)
    term = output.workspace.terms[np.uint64(term_count)]
    term.key = key
    term.first_token = first_token
    term.last_token = last_token
    term.kind = kind
    return term_count + 1


@inline_kernel
def _prefetch_term(workspace: Workspace, key: Key) -> None:
    """Prefetch the buckets of `key` as soon as it is known: cache misses dominate a lookup."""
    first_table, second_table = workspace.prefetch_tables
    hash_table.prefetch_bucket(first_table, key)
    hash_table.prefetch_bucket(second_table, key)


@inline_kernel
def write_char_ngrams(
    chars: CharArray,
    start: int,
    stop: int,
    homoglyphs: HomoglyphTable,
    ngram_keys: NDArray[np.uint64],
) -> int:
    """Fill `ngram_keys` with a word's character 2- to 5-grams; return their count.

    The word boundaries count as characters. A Korean word has 1- to 3-grams instead.
    """
    if chars[start].code == ord("@"):  # A mention's many n-grams would absorb any correction.
        return 0
    stop = min(stop, start + _MAX_NGRAM_WORD_LENGTH)
    letter_count = 0
    is_korean = False
    for index in range(start, stop):
        letter_count += char_kind.LATIN <= chars[index].kind <= char_kind.GREEK
        is_korean |= chars[index].kind == char_kind.HANGUL
    decode_leetspeak = 2 * letter_count > stop - start  # "sh1t" is a word; "150p" is a price.
    ngram_count = 0
    # The keys of the n-grams that end at the current character.
    unigram = extend_hash(hashing.CHAR_NGRAM_SEED, _WORD_BOUNDARY_CODE)
    bigram = trigram = fourgram = unigram
    for index in range(start, stop + 1):
        code = _WORD_BOUNDARY_CODE
        if index < stop:
            code = deobfuscation.get_base_letter(chars[index].code, homoglyphs, decode_leetspeak)
        fivegram = extend_hash(fourgram, code)
        fourgram = extend_hash(trigram, code)
        trigram = extend_hash(bigram, code)
        bigram = extend_hash(unigram, code)
        unigram = extend_hash(hashing.CHAR_NGRAM_SEED, code)
        prefix_length = index - start + 2
        has_fourgram = prefix_length >= 4 and not is_korean
        has_fivegram = prefix_length >= 5 and not is_korean
        ngram_count = _append_ngram_if(ngram_keys, ngram_count, unigram, is_korean)
        ngram_count = _append_ngram_if(ngram_keys, ngram_count, bigram, True)
        ngram_count = _append_ngram_if(ngram_keys, ngram_count, trigram, prefix_length >= 3)
        ngram_count = _append_ngram_if(ngram_keys, ngram_count, fourgram, has_fourgram)
        ngram_count = _append_ngram_if(ngram_keys, ngram_count, fivegram, has_fivegram)
    return ngram_count


@inline_kernel
def _append_ngram_if(
    ngram_keys: NDArray[np.uint64], ngram_count: int, key: Key, condition: bool
) -> int:
    # Branchless: the slot is reused if `condition` is false.
    ngram_keys[np.uint64(ngram_count)] = key
    return ngram_count + condition
