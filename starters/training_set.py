"""Vectorize the posts of every source with one vocabulary, and fit weight tables on them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.auto import reweighting, weight_prior
from bayesgate.bayes.auto.length_normalization import (
    compute_length_scale,
    compute_window_excesses,
    normalize_sums,
)
from bayesgate.bayes.sparse import IMPLICIT_ONES, SparseMatrix
from bayesgate.domain.inputs import InputSchema, Sample
from bayesgate.domain.options import TrainOptions
from bayesgate.features.tokenizer import term_extraction
from bayesgate.features.vocabulary import Vocabulary
from bayesgate.ml.training.dataset import build_dataset
from bayesgate.ml.training.text import (
    build_serving_table,
    build_training_problem,
    build_vocabulary,
    select_most_frequent,
    sum_weights_by_feature,
)
from bayesgate.starters import STARTER_NAMES
from starters.embeddings import Embeddings, fit_logistic_regression
from starters.false_friends import FALSE_FRIENDS
from starters.sources import COMMON_VOICE, EMBEDDINGS, Post

# These keep the weights closer to the Naive Bayes estimates than a site model's hyperparameters
# do, which transfers better to other sites.
_HYPERPARAMETERS = weight_prior.Hyperparameters(prior_mean_scale=0.3, cost=2.5)
# Spam gets less from the embeddings, which also flag ordinary posts about money and products.
_EMBEDDING_FACTORS = dict.fromkeys(STARTER_NAMES, 0.7) | {"spam": 0.2}
# Subtracted from the magnitude of each term's weight, by kind. Smaller weights are mostly noise
# from n-grams that languages share, and would add up over a long post.
_SOFT_THRESHOLDS = {
    term_extraction.WORD: 2.0,
    term_extraction.LOGOGRAM: 0.4,
    term_extraction.CJK_NGRAM: 0.4,
    term_extraction.PINYIN_NGRAM: 0.4,
}
_MAX_TERM_COUNT = 620_000
_MAX_FEATURE_COUNT = 770_000  # Terms plus character n-grams.
# A word in this many posts is kept regardless of its weight, so that it counts as in-vocabulary.
_COMMON_WORD_MIN_POSTS = 3
# 0 ranks terms by document frequency; 1 by relative frequency within their language.
_LANGUAGE_BALANCE_EXPONENT = 0.5
_MIN_EFFECTIVE_LANGUAGE_SIZE = 5000
_TERM_SELECTION_STARTERS = ("toxicity", "spam", "identity_attack", "threat")


class PostScores(NamedTuple):
    """Uncalibrated scores. Both arrays have shape (n_scored_posts,)."""

    scores: NDArray[np.float64]
    window_excess: NDArray[np.float64]


@dataclass(frozen=True)
class TrainingSet:
    posts: Sequence[Post]
    fingerprints: NDArray[np.uint64]  # Shape (n_posts,).
    matrices: reweighting.TrainingMatrices
    vocabulary: Vocabulary
    term_kinds: NDArray[np.uint8]  # Shape (n_terms,).
    term_vectors: NDArray[np.float32]  # Shape (n_terms, n_dimensions).
    post_vectors: NDArray[np.float32]  # Shape (n_posts, n_dimensions).

    def fit_term_weights(self, starter: str, task: reweighting.BinaryTask) -> NDArray[np.float32]:
        """Return weights of shape (n_terms,) from a logistic regression on the embeddings."""
        coefficients = fit_logistic_regression(
            self.post_vectors, task.is_positive, task.sample_weights
        )
        return self.term_vectors @ (_EMBEDDING_FACTORS[starter] * coefficients)

    def fit_tables(
        self,
        tasks: Sequence[reweighting.BinaryTask],
        embedding_weights: Sequence[NDArray[np.float32]],
    ) -> list[NDArray[np.float32]]:
        """Return each task's serving table of shape (n_features, 2): weight, then length.

        `embedding_weights` has one result of `fit_term_weights` per task.
        """
        thresholds = np.array([_SOFT_THRESHOLDS.get(kind, 0) for kind in self.term_kinds.tolist()])
        fits = _fit_tasks(self.matrices, tasks)
        tables = []
        for fit, term_weights in zip(fits, embedding_weights, strict=True):
            table = build_serving_table(self.matrices, fit.weights[:, None])
            weights = table[: term_weights.size, 0] + term_weights
            table[: weights.size, 0] = weights - weights.clip(-thresholds, thresholds)
            tables.append(table)
        return tables

    def score_posts(self, table: NDArray[np.float32], rows: NDArray[np.int64]) -> PostScores:
        """Score the posts at `rows` with a table from `fit_tables`."""
        post_terms = self.matrices.post_terms
        [window_excess] = compute_window_excesses(
            post_terms.row_offsets,
            post_terms.feature_indices,
            self.matrices.term_widths,
            rows,
            table,
        )
        return PostScores(normalize_sums(post_terms.sum_weights(table, rows))[:, 0], window_excess)


def build_task(posts: Sequence[Post], starter: str) -> reweighting.BinaryTask:
    """Return a task that trains `starter` on the posts that have a target for it."""
    is_positive = np.array([post.targets.get(starter, False) for post in posts])
    sample_weights = np.array(
        [post.source.get_weight(starter) * (starter in post.targets) for post in posts], np.float64
    )
    return reweighting.BinaryTask(is_positive, sample_weights, np.empty(0, np.int64))


def hold_out_posts(
    task: reweighting.BinaryTask, held_out_mask: NDArray[np.bool_]
) -> reweighting.BinaryTask:
    """Return `task` with weight 0 for the posts in `held_out_mask`, of shape (n_posts,)."""
    return task._replace(sample_weights=task.sample_weights * ~held_out_mask)


def get_source_mask(posts: Sequence[Post], *source_names: str) -> NDArray[np.bool_]:
    return np.array([post.source.name in source_names for post in posts])


def build_training_set(posts: Sequence[Post], embeddings: Embeddings) -> TrainingSet:
    """Vectorize `posts`, keeping the _MAX_TERM_COUNT most important terms.

    A term's importance is its largest absolute weight in a preliminary fit, times the square root
    of its language-balanced frequency.
    """
    samples = (Sample({"text": post.text}, str(any(post.targets.values()))) for post in posts)
    dataset = build_dataset(samples, InputSchema(posts=True), TrainOptions())
    builder = dataset.vocabulary_builder
    assert builder
    post_terms = SparseMatrix(*builder.pop_posts(), IMPLICIT_ONES, builder.keys.size)
    document_frequencies = sum_weights_by_feature(post_terms, np.ones(len(posts)))
    balanced_frequencies = sum_weights_by_feature(post_terms, _compute_language_weights(posts))

    def get_term_mask(*source_names: str) -> NDArray[np.bool_]:
        post_weights = get_source_mask(posts, *source_names).astype(np.float64)
        return sum_weights_by_feature(post_terms, post_weights) > 0

    def select_terms(
        term_indices: NDArray[np.int64], max_feature_count: int
    ) -> tuple[reweighting.TrainingMatrices, NDArray[np.uint64]]:
        return build_training_problem(
            dataset,
            builder,
            post_terms.select_features(term_indices),
            term_indices,
            balanced_frequencies[term_indices],
            max_feature_count,
        )

    is_word = builder.kinds <= term_extraction.LOGOGRAM
    is_common = document_frequencies >= _COMMON_WORD_MIN_POSTS
    is_required = is_word & (is_common | get_term_mask(COMMON_VOICE, EMBEDDINGS.name))
    is_required |= get_term_mask(FALSE_FRIENDS.name)
    is_candidate = is_required | (document_frequencies > 1)
    candidates = select_most_frequent(
        balanced_frequencies * is_candidate, builder.keys, is_candidate.size
    )
    preliminary_matrices, _ = select_terms(candidates, 2 * candidates.size)
    tasks = [build_task(posts, starter) for starter in _TERM_SELECTION_STARTERS]
    fits = _fit_tasks(preliminary_matrices, tasks)
    max_weights = np.abs([fit.weights[: candidates.size] for fit in fits]).max(axis=0)
    importances = max_weights * np.sqrt(balanced_frequencies[candidates])
    importances[is_required[candidates]] = np.inf
    term_indices = candidates[np.sort(np.argsort(-importances, kind="stable")[:_MAX_TERM_COUNT])]

    matrices, feature_keys = select_terms(term_indices, _MAX_FEATURE_COUNT)
    # Every starter must use the same in-vocabulary feature count for length normalization.
    matrices.min_counts[:] = 0
    term_vectors = embeddings.embed_terms(builder, term_indices)
    return TrainingSet(
        posts=posts,
        fingerprints=dataset.fingerprints,
        matrices=matrices,
        vocabulary=build_vocabulary(builder, term_indices, feature_keys),
        term_kinds=builder.kinds[term_indices],
        term_vectors=term_vectors,
        post_vectors=_embed_posts(matrices, term_vectors),
    )


def _fit_tasks(
    matrices: reweighting.TrainingMatrices, tasks: Sequence[reweighting.BinaryTask]
) -> Iterator[reweighting.BinaryFit]:
    """Fit `tasks` on only the posts that have a weight, which for most starters is a minority."""
    has_weight = np.any([task.sample_weights for task in tasks], axis=0)
    rows = matrices.post_order[has_weight[matrices.post_order]]
    subset = matrices._replace(
        post_terms=matrices.post_terms.select_rows(rows), post_order=np.arange(rows.size)
    )
    subset_tasks = (
        task._replace(is_positive=task.is_positive[rows], sample_weights=task.sample_weights[rows])
        for task in tasks
    )
    return reweighting.fit_tasks(subset, subset_tasks, _HYPERPARAMETERS)


def _embed_posts(
    matrices: reweighting.TrainingMatrices, term_vectors: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Sum each post's term vectors with the length normalization that scoring applies."""
    term_lengths = matrices.term_features.sum_weights(matrices.feature_lengths[:, None].copy())
    scales = compute_length_scale(matrices.post_terms.sum_weights(term_lengths))
    return np.asarray(
        np.multiply(matrices.post_terms.sum_weights(term_vectors), scales, dtype=np.float32)
    )


def _compute_language_weights(posts: Sequence[Post]) -> NDArray[np.float64]:
    """Return weights of shape (n_posts,) that upweight languages with fewer posts than English."""
    post_counts = Counter(post.language for post in posts)
    weight_by_language = {}
    for language, post_count in post_counts.items():
        size_ratio = post_counts["en"] / max(post_count, _MIN_EFFECTIVE_LANGUAGE_SIZE)
        weight_by_language[language] = size_ratio**_LANGUAGE_BALANCE_EXPONENT
    return np.array([weight_by_language[post.language] for post in posts])
