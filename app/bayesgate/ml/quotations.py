"""Limits the action for a quotation: it can hold a post for review, but never block it."""

from collections.abc import Sequence

import numpy as np

from bayesgate.domain.inputs import Input
from bayesgate.features.tokenizer.span_kind import QUOTATION
from bayesgate.ml.scoring import RawScores
from bayesgate.ml.thresholds import ALLOW_CODE, QUOTED_CODE, ActionArrays, Thresholds


def limit_quoted_actions(
    thresholds: Thresholds, inputs: Sequence[Input], raw_scores: RawScores, actions: ActionArrays
) -> None:
    """Update `raw_scores` and `actions` in place for the posts that a quotation scored highest in.

    If the author's own text is held or blocked, its scores and its action are used. Otherwise the
    quotation's scores are kept, and any action but `allow` becomes `review` with reason `quoted`.
    """
    rows = np.flatnonzero(raw_scores.variants & QUOTATION == 0)
    if not rows.size:
        return
    options = thresholds.scoring_options._replace(includes_quotations=False)
    quoting_inputs = [inputs[row] for row in rows.tolist()]
    own_scores = thresholds.classifier.compute_scores(quoting_inputs, options)
    own_actions = thresholds.select_actions(thresholds.classifier.normalize_scores(own_scores))
    actions.block_scores[rows] = own_actions.block_scores
    actions.action_codes[rows[actions.action_codes[rows] != ALLOW_CODE]] = QUOTED_CODE

    own_rows = np.flatnonzero((own_actions.action_codes != ALLOW_CODE) & own_scores.has_evidence)
    replaced_rows = rows[own_rows]
    actions.scores[replaced_rows] = own_actions.scores[own_rows]
    actions.action_codes[replaced_rows] = own_actions.action_codes[own_rows]
    raw_scores.copy_scores(replaced_rows, own_scores, own_rows)
