"""Scoring of the terms of a post.

A span is packed in one int64 as `start << 32 | end`, in code points from the start of the batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.auto.length_normalization import (
    accumulate_post_scores,
    compute_length_scale,
    find_max_windows,
)
from bayesgate.bayes.sparse import IMPLICIT_ONES, SparseMatrix
from bayesgate.domain.inputs import Input, InputSchema
from bayesgate.domain.text import clean_text
from bayesgate.features.text_encoding import encode_texts
from bayesgate.features.tokenizer import span_kind, span_tagging
from bayesgate.features.tokenizer.term_extraction import CONTEXT_MODE
from bayesgate.features.vocabulary import LookupResult, Vocabulary, get_post_text
from bayesgate.jit import kernel
from bayesgate.ml.explanations import Contributions, EvidenceEntry, PostSpans, SpanTable
from bayesgate.ml.scoring.source import RawScores, ScoringOptions

_SPAN_START_SHIFT = 32
_SPAN_END_MASK = 0xFFFFFFFF


class _BatchText(NamedTuple):
    """The concatenated posts of a batch, to which spans refer."""

    text: str
    post_offsets: NDArray[np.int64]  # (post_count + 1,)
    has_bounds: NDArray[np.bool_]  # (post_count,): False for tokens, which have no text offsets.
    span_flags: span_tagging.SpanFlags  # (len(text),)


class _MaxWindows(NamedTuple):
    """The highest-scoring token window of each post. Both fields are 0 for a post without one."""

    spans: NDArray[np.int64]  # (post_count,)
    excess: NDArray[np.float64]  # (post_count,)


class _CachedLookups(NamedTuple):
    inputs: Sequence[Input]
    variants: NDArray[np.int64]
    lookups: list[LookupResult]


@dataclass(frozen=True, eq=False)
class TextSource:
    """The `EvidenceSource` for `text` and `tokens`."""

    vocabulary: Vocabulary
    # (term_count, label_count) of float64. For `auto` it is float32 and has one more column: the
    # number of known features that each term represents, for length normalization.
    weights: NDArray[np.floating]
    window_factors: NDArray[np.float64]  # (label_count,): the multiplier of the window excess.
    attribution_key: str | None = None
    secondary_sources: tuple[TextSource, ...] = ()  # Scored in the same pass over each post.
    # Whether the words of `secondary_sources` count towards the in-vocabulary ratio.
    includes_secondary_vocabulary: bool = False
    _window_factor_cache: dict[tuple[int, ...], list[NDArray[np.float64]]] = field(
        default_factory=dict, init=False
    )

    @property
    def input_schema(self) -> InputSchema:
        return InputSchema(posts=True)

    @property
    def nbytes(self) -> int:
        return self.vocabulary.nbytes + self.weights.nbytes

    def compute_scores(self, inputs: Sequence[Input], options: ScoringOptions) -> RawScores:
        """Return the summed term weights of each post, over this and the secondary sources."""
        lookups = self._look_up_terms(inputs, options, with_spans=False)
        window_factors = self._get_flagged_window_factors(options)
        totals = np.zeros((2, len(inputs), self.window_factors.size))
        scores = totals[0]
        window_excess = totals[1]
        for source, lookup, factors in zip(self._all_sources, lookups, window_factors, strict=True):
            if source.vocabulary.term_mode == CONTEXT_MODE:
                accumulate_post_scores(
                    lookup.post_offsets, lookup.rows, lookup.widths, source.weights, factors, totals
                )
            else:
                post_terms = SparseMatrix(lookup.post_offsets, lookup.rows, IMPLICIT_ONES, 0)
                scores += post_terms.sum_weights(source.weights)
        primary_lookup, *secondary_lookups = lookups
        has_evidence = primary_lookup.is_known
        in_vocabulary_ratios = primary_lookup.in_vocabulary_ratios
        for lookup in secondary_lookups:
            has_evidence = has_evidence | lookup.is_known
            if self.includes_secondary_vocabulary:
                in_vocabulary_ratios = np.maximum(in_vocabulary_ratios, lookup.in_vocabulary_ratios)
        return RawScores(
            scores,
            window_excess,
            has_evidence,
            primary_lookup.post_widths,
            in_vocabulary_ratios,
            primary_lookup.span_kinds,
            primary_lookup.rule_indices,
            primary_lookup.rule_spans,
        )

    def compute_contributions(
        self,
        inputs: Sequence[Input],
        top_labels: NDArray[np.int64],
        runner_up_labels: NDArray[np.int64],
        options: ScoringOptions,
    ) -> list[Contributions]:
        """Return the weighted spans, unknown words and highest-scoring window of each post."""
        posts = [get_post_text(item, self.vocabulary.term_mode) for item in inputs]
        lookups = self._look_up_terms(inputs, options, with_spans=True)
        batch = _BatchText(
            text=clean_text("".join(posts)),
            post_offsets=np.cumsum([0, *map(len, posts)]),
            has_bounds=np.array(["tokens" not in item for item in inputs]),
            span_flags=span_tagging.tag_batch(*encode_texts(posts), lookups[0].span_kinds),
        )
        evidence = self._build_evidence_table(batch, lookups, top_labels, runner_up_labels)
        unknown_words = _find_unknown_words(batch, lookups)
        max_windows = self._build_max_window_entries(batch, lookups, options)
        return [
            Contributions(PostSpans(evidence, post_index), words, max_windows.get(post_index))
            for post_index, words in enumerate(unknown_words)
        ]

    def map_labels(
        self, label_mapping: NDArray[np.float64], attribution_key: str | None = None
    ) -> Self:
        """Return a source with `label_mapping` applied to the label columns of `weights`."""
        label_count, new_label_count = label_mapping.shape
        column_count = self.weights.shape[1]
        length_column_count = column_count - label_count
        transform = np.zeros(
            (column_count, new_label_count + length_column_count), self.weights.dtype
        )
        transform[:label_count, :new_label_count] = label_mapping
        transform[label_count:, new_label_count:] = 1
        return replace(
            self,
            weights=self.weights @ transform,
            window_factors=(self.window_factors[:, None] * (label_mapping > 0)).max(axis=0),
            attribution_key=attribution_key,
        )

    @property
    def _all_sources(self) -> tuple[TextSource, ...]:
        return (self, *self.secondary_sources)

    def _look_up_terms(
        self, inputs: Sequence[Input], options: ScoringOptions, *, with_spans: bool
    ) -> list[LookupResult]:
        """Return one lookup for each of `_all_sources`, from `options.lookup_cache` if present."""
        cache = options.lookup_cache
        cached: _CachedLookups | None = cache.get(self) if cache else None
        if cached and cached.inputs is inputs and cached.variants is options.variants:
            return cached.lookups
        lookup_options: dict[str, Any] = {
            "with_spans": with_spans or cache is not None,
            "variants": options.variants,
            "rules": options.rules,
        }
        lookups: list[LookupResult] = []
        if self.secondary_sources:
            other_vocabulary = self.secondary_sources[0].vocabulary
            if self.vocabulary.has_same_tokenizer(other_vocabulary):
                lookups += self.vocabulary.look_up_terms_jointly(
                    other_vocabulary, inputs, **lookup_options
                )
        for source in self._all_sources[len(lookups) :]:
            lookups.append(source.vocabulary.look_up_terms(inputs, **lookup_options))
        if cache is not None:
            cache[self] = _CachedLookups(inputs, options.variants, lookups)
        return lookups

    def _get_flagged_window_factors(self, options: ScoringOptions) -> list[NDArray[np.float64]]:
        """Return the window factors of each source, set to 0 for labels that are not flagged."""
        flagged_indices = tuple(options.flagged_label_indices)
        if flagged_indices not in self._window_factor_cache:
            is_flagged = np.isin(np.arange(self.window_factors.size), flagged_indices)
            self._window_factor_cache[flagged_indices] = [
                source.window_factors * is_flagged for source in self._all_sources
            ]
        return self._window_factor_cache[flagged_indices]

    def _build_evidence_table(
        self,
        batch: _BatchText,
        lookups: Sequence[LookupResult],
        top_labels: NDArray[np.int64],
        runner_up_labels: NDArray[np.int64],
    ) -> SpanTable:
        """Sum the log odds of the terms by span.

        Terms share a span if they are n-grams of one unknown word, or are in several sources.
        """
        log_odds_by_source = [
            source._compute_term_log_odds(lookup, top_labels, runner_up_labels)
            for source, lookup in zip(self._all_sources, lookups, strict=True)
        ]
        log_odds = np.concatenate(log_odds_by_source)
        term_spans = np.concatenate([lookup.spans for lookup in lookups])
        spans, span_indices = np.unique(term_spans, return_inverse=True)
        weights = {"weight": np.bincount(span_indices, log_odds, spans.size)}
        if attribution_key := self._all_sources[-1].attribution_key:
            if not self.attribution_key:  # The primary source is not part of the base model.
                log_odds[: log_odds_by_source[0].size] = 0
            weights[attribution_key] = np.bincount(span_indices, log_odds, spans.size)
        return _build_span_table(batch, spans, weights)

    def _compute_term_log_odds(
        self,
        lookup: LookupResult,
        top_labels: NDArray[np.int64],
        runner_up_labels: NDArray[np.int64],
    ) -> NDArray[np.float64]:
        """Return the length-normalized log odds of each term in `lookup.rows`."""
        post_count = top_labels.size
        post_indices = np.repeat(np.arange(post_count), np.diff(lookup.post_offsets))
        flat_offsets = lookup.rows * np.int64(self.weights.shape[1])
        log_odds = self.weights.take(flat_offsets + top_labels[post_indices]).astype(np.float64)
        log_odds -= self.weights.take(flat_offsets + runner_up_labels[post_indices])
        if self.vocabulary.term_mode == CONTEXT_MODE:
            post_lengths = np.bincount(post_indices, self.weights[lookup.rows, -1], post_count)
            log_odds *= compute_length_scale(post_lengths)[post_indices]
        return log_odds

    def _build_max_window_entries(
        self, batch: _BatchText, lookups: Sequence[LookupResult], options: ScoringOptions
    ) -> dict[int, EvidenceEntry]:
        """Return the highest-scoring window, by post index, of each post with window excess.

        The span comes from the source with the largest excess; the weight sums all sources.
        """
        window_factors = self._get_flagged_window_factors(options)
        windows_by_source = [
            source._find_max_windows(lookup, factors)
            for source, lookup, factors in zip(
                self._all_sources, lookups, window_factors, strict=True
            )
        ]
        excess = np.array([windows.excess for windows in windows_by_source])
        spans = np.choose(excess.argmax(axis=0), [windows.spans for windows in windows_by_source])
        post_indices = np.flatnonzero(excess.any(axis=0))
        rows = zip(
            post_indices.tolist(),
            _extract_words(batch.text, spans[post_indices]),
            _compute_bounds(batch, spans[post_indices], post_indices).tolist(),
            batch.has_bounds[post_indices].tolist(),
            excess.sum(axis=0)[post_indices].tolist(),
            strict=True,
        )
        return {
            post_index: {"word": word, "start": start, "end": end, "weight": weight}
            if has_bounds
            else {"word": word, "weight": weight}
            for post_index, word, (start, end), has_bounds, weight in rows
        }

    def _find_max_windows(self, lookup: LookupResult, factors: NDArray[np.float64]) -> _MaxWindows:
        """Return the window with the largest excess, scaled by `factors`, over all labels."""
        post_count = lookup.post_offsets.size - 1
        post_indices = np.arange(post_count)
        windows = _MaxWindows(spans=np.zeros(post_count, np.int64), excess=np.zeros(post_count))
        for label_index in np.flatnonzero(factors).tolist():
            excess, term_bounds = find_max_windows(
                lookup.post_offsets,
                lookup.rows,
                lookup.widths,
                post_indices,
                self.weights,
                label_index,
            )
            scaled_excess = factors[label_index] * excess
            is_larger = scaled_excess > windows.excess
            first_spans = lookup.spans[term_bounds[is_larger, 0]]
            last_spans = lookup.spans[term_bounds[is_larger, 1] - 1]
            # The last term precedes the first in text that is displayed from right to left.
            starts = np.minimum(first_spans, last_spans) & ~_SPAN_END_MASK
            ends = np.maximum(first_spans & _SPAN_END_MASK, last_spans & _SPAN_END_MASK)
            windows.spans[is_larger] = starts | ends
            windows.excess[is_larger] = scaled_excess[is_larger]
        return windows


def _find_unknown_words(batch: _BatchText, lookups: Sequence[LookupResult]) -> list[list[str]]:
    """Return the distinct words of each post that are in none of the vocabularies."""
    word_ends = lookups[0].unknown_word_ends
    word_starts = np.flatnonzero(word_ends)
    for lookup in lookups[1:]:
        word_starts = word_starts[lookup.unknown_word_ends[word_starts] == word_ends[word_starts]]
    words = _extract_words(batch.text, word_starts << _SPAN_START_SHIFT | word_ends[word_starts])
    word_offsets = np.searchsorted(word_starts, batch.post_offsets).tolist()
    return [list(dict.fromkeys(words[start:stop])) for start, stop in pairwise(word_offsets)]


def _build_span_table(
    batch: _BatchText, spans: NDArray[np.int64], weights: dict[str, NDArray[Any]]
) -> SpanTable:
    """Group the ascending `spans` by post, and sort each group by absolute `weights["weight"]`."""
    span_offsets = np.searchsorted(spans >> _SPAN_START_SHIFT, batch.post_offsets)
    post_indices = np.repeat(np.arange(batch.has_bounds.size), np.diff(span_offsets))
    order = np.arange(spans.size)
    _argsort_segments(span_offsets, -np.abs(weights["weight"]), order)
    sorted_spans = spans[order]
    return SpanTable(
        post_offsets=span_offsets,
        words=_extract_words(batch.text, sorted_spans),
        bounds=_compute_bounds(batch, sorted_spans, post_indices),
        has_bounds=batch.has_bounds[post_indices],
        kind_indices=span_kind.NAME_INDICES[batch.span_flags[sorted_spans >> _SPAN_START_SHIFT]],
        weight_keys=tuple(weights),
        weights=np.column_stack([column[order] for column in weights.values()]),
    )


def _extract_words(text: str, spans: NDArray[np.int64]) -> list[str]:
    """Return the substring of `text` for each packed span."""
    starts = (spans >> _SPAN_START_SHIFT).tolist()
    ends = (spans & _SPAN_END_MASK).tolist()
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _compute_bounds(
    batch: _BatchText, spans: NDArray[np.int64], post_indices: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return the start and end of each span relative to its post, with shape (span_count, 2)."""
    batch_bounds = np.column_stack([spans >> _SPAN_START_SHIFT, spans & _SPAN_END_MASK])
    return batch_bounds - batch.post_offsets[post_indices, None]


@kernel
def _argsort_segments(
    segment_offsets: NDArray[np.int64], sort_keys: NDArray[np.float64], order: NDArray[np.int64]
) -> None:
    """Write to `order` the indices that stably sort each segment of `sort_keys`."""
    for segment in range(segment_offsets.size - 1):
        start = segment_offsets[segment]
        stop = segment_offsets[segment + 1]
        for rank, index in enumerate(np.argsort(sort_keys[start:stop], kind="mergesort")):
            order[start + rank] = start + index
