"""Scoring of posts that have more than one variant: the most severe variant counts.

A variant is a selection of a post's spans, as in `span_kind`. Because the maximum is used, adding
hidden text, a quotation or code cannot dilute the rest of a post.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import Input
from bayesgate.features.tokenizer.span_kind import (
    HIDDEN,
    LINK,
    OWN_VARIANT,
    QUOTATION,
    REQUIRED_SHIFT,
    STRUCTURED,
    WHOLE_VARIANT,
)
from bayesgate.ml.scoring.source import RawScores, ScoringOptions

# These are subtracted from the flagged log odds of a variant that includes such spans, which so
# need stronger evidence than prose. A word in code rarely has its usual meaning: "kill -9".
STRUCTURED_PENALTY = 3.0
# This is for starters, which have seen none of a site's links. It does not apply to a bare link.
STARTER_LINK_PENALTY = 0.75

type _ScoreFunction = Callable[[Sequence[Input], ScoringOptions], RawScores]


class _Alternative(NamedTuple):
    variant: int
    required_kinds: int  # It applies to the posts that have all of these span kinds.


# Here STRUCTURED stands for every kind that has a penalty.
_SOURCE_ALTERNATIVES = [
    _Alternative(OWN_VARIANT, 0),
    _Alternative(OWN_VARIANT | STRUCTURED, STRUCTURED),
    _Alternative(WHOLE_VARIANT, QUOTATION),
    _Alternative(WHOLE_VARIANT | STRUCTURED | QUOTATION << REQUIRED_SHIFT, QUOTATION),
]
# The first is omitted, because every post has been scored with it.
_ALTERNATIVES = _SOURCE_ALTERNATIVES[1:] + [
    _Alternative(variant | HIDDEN, required_kinds | HIDDEN)
    for variant, required_kinds in _SOURCE_ALTERNATIVES
]
_VARIANTS, _REQUIRED_KINDS = np.array(_ALTERNATIVES).T


class VariantScorer(NamedTuple):
    """Scores the variants of a batch for one classifier."""

    compute_scores: _ScoreFunction
    is_flagged: NDArray[np.bool_]  # (label_count,)
    is_competitor: NDArray[np.bool_]  # (label_count,): the flagged log odds are against these.
    link_penalty: float

    def select_worst_variants(
        self, inputs: Sequence[Input], options: ScoringOptions, own_scores: RawScores
    ) -> RawScores:
        """Return the scores of each post's variant with the highest log odds of a flagged label.

        `own_scores` has the scores of `OWN_VARIANT`, and is updated in place.
        """
        rows, variants = self._list_alternatives(own_scores.span_kinds, options)
        if not rows.size:
            return own_scores
        variant_options = options._replace(variants=variants, lookup_cache=None)
        scores = self.compute_scores([inputs[row] for row in rows.tolist()], variant_options)
        has_prose = np.zeros(len(inputs), np.bool_)
        has_prose[rows[(variants & LINK != 0) & (scores.text_lengths > 0)]] = True
        own_scores = self._apply_penalties(own_scores, np.full(len(inputs), OWN_VARIANT), has_prose)
        scores = self._apply_penalties(scores, variants, has_prose[rows])

        own_log_odds = self._compute_log_odds(own_scores)
        own_log_odds[~own_scores.has_evidence & (own_scores.span_kinds & QUOTATION != 0)] = -np.inf
        log_odds = np.where(scores.has_evidence, self._compute_log_odds(scores), -np.inf)
        worst_indices = _find_max_indices(rows, log_odds)
        worst_indices = worst_indices[log_odds[worst_indices] > own_log_odds[rows[worst_indices]]]
        _merge_in_vocabulary_ratios(own_scores, scores, rows)
        _merge_rule_matches(own_scores, scores, rows)
        own_scores.copy_scores(rows[worst_indices], scores, worst_indices)
        return own_scores

    def _list_alternatives(
        self, span_kinds: NDArray[np.uint16], options: ScoringOptions
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the row and the variant of each alternative, in ascending order of row."""
        penalized_kinds = STRUCTURED | LINK if self.link_penalty else STRUCTURED
        kinds = span_kinds | STRUCTURED * (span_kinds & penalized_kinds != 0)
        if not options.includes_quotations:
            kinds &= ~QUOTATION
        rows, indices = np.nonzero(kinds[:, None] & _REQUIRED_KINDS == _REQUIRED_KINDS)
        variants = _VARIANTS[indices]
        return rows, variants | penalized_kinds * (variants & STRUCTURED != 0)

    def _apply_penalties(
        self, raw_scores: RawScores, variants: NDArray[np.int64], has_prose: NDArray[np.bool_]
    ) -> RawScores:
        """Return `raw_scores` with `variants`, and with their penalties subtracted."""
        included_kinds = raw_scores.span_kinds & ~variants
        penalties = np.maximum(
            STRUCTURED_PENALTY * (included_kinds & STRUCTURED != 0),
            self.link_penalty * (included_kinds & LINK != 0) * has_prose,
        )
        label_penalties = np.outer(penalties * raw_scores.has_evidence, self.is_flagged)
        scores = raw_scores.scores - label_penalties
        return raw_scores._replace(scores=scores, variants=variants, penalties=label_penalties)

    def _compute_log_odds(self, raw_scores: RawScores) -> NDArray[np.float64]:
        """Return the log odds, of shape (input_count,), that each input has a flagged label."""
        scores = raw_scores.scores + raw_scores.window_excess
        flagged_total = np.logaddexp.reduce(np.where(self.is_flagged, scores, -np.inf), axis=1)
        unflagged_total = np.logaddexp.reduce(np.where(self.is_competitor, scores, -np.inf), axis=1)
        return np.asarray(flagged_total - unflagged_total)


def has_alternatives(raw_scores: RawScores, link_penalty: float) -> bool:
    """Return whether any post may have a variant other than `OWN_VARIANT`."""
    if not np.count_nonzero(raw_scores.span_kinds):
        return False
    trigger_kinds = HIDDEN | QUOTATION | STRUCTURED | (LINK if link_penalty else 0)
    return bool(np.count_nonzero(raw_scores.span_kinds & trigger_kinds))


def _find_max_indices(rows: NDArray[np.int64], values: NDArray[np.number]) -> NDArray[np.int64]:
    """Return the index of the first maximum of `values` for each distinct element of `rows`."""
    order = np.lexsort((-values, rows))
    return np.asarray(order[np.diff(rows[order], prepend=-1) != 0])


def _merge_in_vocabulary_ratios(
    own_scores: RawScores, scores: RawScores, rows: NDArray[np.int64]
) -> None:
    """Keep the highest ratio of the own text, so that code or hidden text is not `unfamiliar`.

    A post that is only a quotation takes the ratio of that.
    """
    is_own_text = scores.variants & QUOTATION != 0
    ratios = scores.in_vocabulary_ratios * (scores.has_evidence & is_own_text)
    np.maximum.at(own_scores.in_vocabulary_ratios, rows, ratios)
    is_only_text = (scores.variants == WHOLE_VARIANT) & (own_scores.text_lengths[rows] == 0)
    own_scores.in_vocabulary_ratios[rows[is_only_text]] = scores.in_vocabulary_ratios[is_only_text]


def _merge_rule_matches(own_scores: RawScores, scores: RawScores, rows: NDArray[np.int64]) -> None:
    """Keep the most severe rule that matches any variant."""
    indices = _find_max_indices(rows, scores.rule_indices)
    indices = indices[scores.rule_indices[indices] > own_scores.rule_indices[rows[indices]]]
    own_scores.rule_indices[rows[indices]] = scores.rule_indices[indices]
    own_scores.rule_spans[rows[indices]] = scores.rule_spans[indices]
