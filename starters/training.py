"""Train all starters as one weight table, with a shared vocabulary and one column each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.auto.calibration import fit_calibration
from bayesgate.bayes.auto.reweighting import BinaryTask
from bayesgate.domain.options import TrainOptions
from bayesgate.features.tokenizer import term_extraction
from bayesgate.ml import Classifier
from bayesgate.ml.evaluation.report import build_report
from bayesgate.ml.predictions import AbstentionThresholds, HeldOutPredictions
from bayesgate.ml.scoring import TextSource
from bayesgate.ml.training.base_model import HeldOutScoreIndex, truncate_fingerprints
from bayesgate.ml.training.pipeline import MIN_TEXT_LENGTH
from bayesgate.ml.training.text import WINDOW_EXCESS_WEIGHT
from bayesgate.starters import STARTER_NAMES
from starters.augmentation import SHORT_POSTS
from starters.false_friends import FALSE_FRIENDS
from starters.sources import COMMON_VOICE, EMBEDDINGS, JIGSAW_COLUMNS
from starters.training_set import (
    PostScores,
    TrainingSet,
    build_task,
    get_source_mask,
    hold_out_posts,
)
from starters.word_lists import WORD_LISTS

# With these, `toxicity` and `spam` together hold under 3% of harmless sentences in most languages.
_PRIOR_LOG_ODDS = dict.fromkeys(STARTER_NAMES, -2.0) | {
    "toxicity": -1.0,
    "spam": -2.3,
    "threat": -3.0,
    "severe_toxicity": -3.0,
}
_FOLD_COUNT = 7
_MIN_IN_VOCABULARY_RATIO = 0.5
# These sources are unlike a site's posts, so they are neither calibrated on nor fingerprinted.
_AUXILIARY_SOURCES = (
    COMMON_VOICE,
    EMBEDDINGS.name,
    FALSE_FRIENDS.name,
    SHORT_POSTS.name,
    WORD_LISTS.name,
)


class TrainedStarters(NamedTuple):
    classifier: Classifier
    held_out_index: HeldOutScoreIndex


class _Calibration(NamedTuple):
    factors: NDArray[np.float64]  # Shape (n_columns,).
    offset: float


def train_starters(training_set: TrainingSet) -> TrainedStarters:
    """Train one classifier whose score for each starter is the log odds against `ok`."""
    labels = ("ok", *STARTER_NAMES)
    label_count = len(labels)
    posts = training_set.posts
    serving_table = np.zeros((training_set.vocabulary.keys.size, label_count + 1), np.float32)
    weights = serving_table[:, :-1]
    bias = np.zeros(label_count)
    held_out_scores = np.zeros((len(posts), label_count))
    window_excess = np.zeros_like(held_out_scores)
    is_collected = ~get_source_mask(posts, *_AUXILIARY_SOURCES)
    is_collected &= [post.original_index is None for post in posts]

    for column, starter in enumerate(STARTER_NAMES, 1):
        task = build_task(posts, starter)
        table, post_scores = _fit_with_folds(training_set, starter, task)
        serving_table[:, [column, -1]] = table
        held_out_scores[:, column], window_excess[:, column] = post_scores

        calibration_mask = is_collected
        input_columns = [column]
        if starter in JIGSAW_COLUMNS:
            # These attributes have few positive posts, so each is stacked with toxicity.
            calibration_mask = get_source_mask(posts, "jigsaw_toxic")
            input_columns = [labels.index("toxicity"), column]
        calibration = _calibrate_scores(
            held_out_scores[:, input_columns],
            task.is_positive,
            task.sample_weights * calibration_mask,
        )
        for array in (weights, bias[None], held_out_scores, window_excess):
            array[:, column] = array[:, input_columns] @ calibration.factors
        bias[column] += calibration.offset
        held_out_scores[:, column] += calibration.offset

    _cancel_false_friends(training_set, weights)
    # Half of each feature's weight limit is reserved for the model trained on a site's samples.
    max_weights = training_set.matrices.max_weights[:, None] / 2
    weights.clip(-max_weights, max_weights, out=weights)
    prior_log_odds = np.array([0, *(_PRIOR_LOG_ODDS[starter] for starter in STARTER_NAMES)])
    priors = np.exp(prior_log_odds) / np.exp(prior_log_odds).sum()
    window_factors = np.full(label_count, WINDOW_EXCESS_WEIGHT)
    empty_predictions = HeldOutPredictions.create_empty(label_count)
    empty_report = build_report(
        labels, np.zeros(label_count, int), empty_predictions.labels, held_out_scores[:0], []
    )
    classifier = Classifier(
        labels=labels,
        options=TrainOptions(starters=[]),
        priors=priors,
        bias=bias + prior_log_odds,
        sources=(TextSource(training_set.vocabulary, serving_table, window_factors),),
        held_out=empty_predictions,
        report=empty_report,
        abstention=AbstentionThresholds(MIN_TEXT_LENGTH, _MIN_IN_VOCABULARY_RATIO),
    )
    collected_rows = np.flatnonzero(is_collected)
    unique_fingerprints, first_indices = np.unique(
        truncate_fingerprints(training_set.fingerprints[collected_rows]), return_index=True
    )
    post_indices = collected_rows[first_indices]
    held_out_index = HeldOutScoreIndex(
        fingerprints=unique_fingerprints,
        scores=held_out_scores[post_indices] + prior_log_odds,
        window_excess=window_excess[post_indices] * window_factors,
    )
    return TrainedStarters(classifier, held_out_index)


def _fit_with_folds(
    training_set: TrainingSet, starter: str, task: BinaryTask
) -> tuple[NDArray[np.float32], PostScores]:
    """Return the table fitted on all posts, and each post's out-of-fold scores."""
    # An augmented copy is in its original's fold, or it would leak the original's label.
    original_rows = [
        row if post.original_index is None else post.original_index
        for row, post in enumerate(training_set.posts)
    ]
    fold_indices = training_set.fingerprints[original_rows] % np.uint64(_FOLD_COUNT)
    fold_masks = [fold_indices == fold for fold in range(_FOLD_COUNT)]
    tasks = [*(hold_out_posts(task, mask) for mask in fold_masks), task]
    # The folds share one embedding fit, whose 256 parameters cannot memorize individual posts.
    embedding_weights = [training_set.fit_term_weights(starter, task)] * len(tasks)
    *fold_tables, table = training_set.fit_tables(tasks, embedding_weights)
    scores = np.zeros((2, fold_indices.size))
    for mask, fold_table in zip(fold_masks, fold_tables, strict=True):
        scores[:, mask] = training_set.score_posts(fold_table, np.flatnonzero(mask))
    return table, PostScores(*scores)


def _cancel_false_friends(training_set: TrainingSet, weights: NDArray[np.float32]) -> None:
    """Set each false friend bigram's `weights` to cancel the positive weights of its last word."""
    rows = np.flatnonzero(get_source_mask(training_set.posts, FALSE_FRIENDS.name))
    post_terms = training_set.matrices.post_terms.select_rows(rows)
    terms = post_terms.feature_indices
    # The tokenizer emits a bigram immediately after its last word.
    bigram_indices = np.flatnonzero(training_set.term_kinds[terms] == term_extraction.BIGRAM)
    weights[terms[bigram_indices]] = -weights[terms[bigram_indices - 1]].clip(min=0)


def _calibrate_scores(
    scores: NDArray[np.float64], is_positive: NDArray[np.bool_], sample_weights: NDArray[np.float64]
) -> _Calibration:
    """Fit the linear map from held-out scores to log-likelihood ratios, excluding class priors.

    `scores` has shape (n_posts, n_columns), and the other arrays have shape (n_posts,).
    """
    has_weight = sample_weights > 0
    scores = scores[has_weight]
    true_labels = is_positive[has_weight].astype(np.int64)
    sample_weights = sample_weights[has_weight]
    label_scores = np.stack([0 * scores, scores], axis=2)
    prior_factors = np.full(scores.shape[1], 0.75)
    log_priors = np.log(np.bincount(true_labels, sample_weights))
    fit = fit_calibration(label_scores, prior_factors, log_priors, true_labels, sample_weights)
    negative_offset, positive_offset = fit.offsets
    return _Calibration(fit.factors, float(positive_offset - negative_offset))
