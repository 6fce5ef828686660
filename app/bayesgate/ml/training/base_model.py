"""Transfer from a base model: its scores on the training samples, as inputs to stacking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.posterior import compute_softmax
from bayesgate.domain.inputs import Input, to_match_key
from bayesgate.ml.classifier import BaseModelLink, Classifier
from bayesgate.ml.scoring import EvidenceSource, ScoringOptions, sum_source_scores

_NEW_LABEL_PRIOR = 0.01
# The factor on an anchored base model's log odds in a fit on samples. It is below 1 because a model
# is overconfident on another site's posts.
BASE_OFFSET_FACTOR = 0.5


class HeldOutScoreIndex(NamedTuple):
    """A classifier's out-of-fold log scores for its own training samples, by fingerprint."""

    fingerprints: NDArray[np.uint32]  # (sample_count,): truncated, in ascending order.
    scores: NDArray[np.floating]  # (sample_count, label_count)
    window_excess: NDArray[np.floating]  # (sample_count, label_count)


@dataclass(frozen=True)
class BaseModelCandidate:
    """A classifier that training may use as its base model."""

    classifier: Classifier
    digest: str
    is_starter: bool
    held_out_index: HeldOutScoreIndex
    candidate_labels: Sequence[str]  # The labels of `classifier` whose scores may be used.
    # Whether the model was created from these labels, and so keeps them regardless of its samples.
    is_anchored: bool
    is_optional: bool = False  # Whether a label is used only if it lowers the log loss.

    @property
    def majority_label(self) -> str:
        """The base model's label with the highest prior, or `ok` if it is multi-label."""
        return self.classifier.default_label

    @property
    def required_labels(self) -> list[str]:
        """The labels that the new version must have."""
        if not self.is_anchored:
            return []
        return list(dict.fromkeys([self.majority_label, *self.candidate_labels]))

    def create_link(self, label_mapping: NDArray[np.float64]) -> BaseModelLink:
        """Return a version's reference to this base model."""
        return BaseModelLink(self.classifier, self.digest, self.is_starter, label_mapping)

    def map_priors(self, labels: Sequence[str]) -> NDArray[np.float64]:
        """Return the base model's priors for `labels`, with a small prior for each new label."""
        mapped_priors = self.build_label_mapping(labels).T @ self.classifier.priors
        priors = np.where(mapped_priors > 0, mapped_priors, _NEW_LABEL_PRIOR)
        return np.asarray(priors / priors.sum())

    def build_label_mapping(self, labels: Sequence[str]) -> NDArray[np.float64]:
        """Return the 0/1 matrix that maps each required label to the same name in `labels`.

        Its shape is (base_label_count, len(labels)). The column of a new label is zero.
        """
        base_labels = self.classifier.labels
        index_by_key = {
            to_match_key(name): base_labels.index(name) for name in self.required_labels
        }
        label_mapping = np.zeros((len(base_labels), len(labels)))
        for label_index, key in enumerate(map(to_match_key, labels)):
            if key in index_by_key:
                label_mapping[index_by_key[key], label_index] = 1
        return label_mapping


class BaseModelScores(NamedTuple):
    """The base model's out-of-sample log scores for the training samples."""

    scores: NDArray[np.float32]  # (sample_count, base_label_count)
    window_excess: NDArray[np.float32]  # (sample_count, base_label_count)


class StackingInput(NamedTuple):
    """One input to stacking, computed as `base_scores @ label_mapping + bias`."""

    name: str
    label_mapping: NDArray[np.float64]  # (base_label_count, label_count)
    bias: NDArray[np.float64]  # (label_count,)


def build_held_out_index(classifier: Classifier) -> HeldOutScoreIndex:
    """Index the held-out predictions of `classifier` by truncated fingerprint."""
    held_out = classifier.held_out.select_rows(np.argsort(classifier.held_out.fingerprints))
    return HeldOutScoreIndex(
        fingerprints=truncate_fingerprints(held_out.fingerprints),
        scores=classifier.link.compute_log_scores(held_out.predictions.probabilities.clip(1e-30)),
        window_excess=held_out.predictions.window_excess,
    )


def truncate_fingerprints(fingerprints: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """Return the high 32 bits of each fingerprint."""
    return np.asarray(fingerprints >> np.uint64(32)).astype(np.uint32)


def compute_base_scores(
    candidate: BaseModelCandidate,
    sources: Sequence[EvidenceSource],
    inputs: Sequence[Input],
    fingerprints: NDArray[np.uint64],
) -> BaseModelScores:
    """Score `inputs` with the base model's `sources`.

    An input that the base model was trained on gets its out-of-fold score. Its in-sample score
    would be optimistic, and would make the thresholds too aggressive.
    """
    classifier = candidate.classifier
    flagged_indices = [classifier.labels.index(name) for name in candidate.candidate_labels]
    raw_scores = sum_source_scores(sources, inputs, ScoringOptions(flagged_indices))
    scores = raw_scores.scores + classifier.bias
    window_excess = raw_scores.window_excess
    index = candidate.held_out_index
    if index.fingerprints.size:
        search_keys = truncate_fingerprints(fingerprints)
        index_rows = np.searchsorted(index.fingerprints, search_keys)
        index_rows = index_rows.clip(max=index.fingerprints.size - 1)
        is_in_sample = index.fingerprints[index_rows] == search_keys
        scores[is_in_sample] = index.scores[index_rows[is_in_sample]]
        window_excess[is_in_sample] = index.window_excess[index_rows[is_in_sample]]
    return BaseModelScores(scores.astype(np.float32), window_excess.astype(np.float32))


def build_anchored_inputs(
    candidate: BaseModelCandidate, labels: Sequence[str]
) -> list[StackingInput]:
    """Return stacking inputs that map base labels to `labels` by name.

    An imported version is one input. Each starter is a separate input, with its own factor.
    """
    base_labels = candidate.classifier.labels
    label_mapping = candidate.build_label_mapping(labels)
    log_priors = np.log(candidate.classifier.priors)
    majority_index = base_labels.index(candidate.majority_label)
    if not candidate.is_starter:
        label_mapping[majority_index, ~label_mapping.any(axis=0)] = 1
        return [StackingInput("imported", label_mapping, -log_priors @ label_mapping)]
    # A starter's score for the majority label is always 0, so its other scores are log odds.
    prior_log_odds = log_priors - log_priors[majority_index]
    stacking_inputs = []
    for name in dict.fromkeys(candidate.candidate_labels):
        starter_mapping = label_mapping * np.equal(base_labels, name)[:, None]
        bias = -prior_log_odds @ starter_mapping
        stacking_inputs.append(StackingInput(name, starter_mapping, bias))
    return stacking_inputs


def compute_anchored_log_odds(
    candidate: BaseModelCandidate, base_scores: NDArray[np.floating], labels: Sequence[str]
) -> NDArray[np.float64]:
    """Return the base model's one-vs-rest log odds at equal priors: (sample_count, len(labels)).

    `base_scores` has shape (sample_count, base_label_count).
    """
    scores = sum(
        base_scores @ base_input.label_mapping + base_input.bias
        for base_input in build_anchored_inputs(candidate, labels)
    )
    probabilities = compute_softmax(np.asarray(scores)).clip(1e-9, 1 - 1e-9)
    return np.asarray(np.log(probabilities / (1 - probabilities) * (len(labels) - 1)))


def fit_unanchored_input(
    candidate: BaseModelCandidate,
    starter_name: str,
    base_scores: NDArray[np.floating],
    true_labels: NDArray[np.int64],
    label_count: int,
) -> StackingInput:
    """Fit Gaussian Naive Bayes to one starter's score, so that label names need not match.

    `base_scores` has shape (sample_count, base_label_count).
    """
    starter_index = candidate.classifier.labels.index(starter_name)
    scores = base_scores[:, starter_index].astype(np.float64)
    smoothed_sums = np.bincount(true_labels, scores, label_count) + scores.mean()
    label_means = smoothed_sums / (np.bincount(true_labels, minlength=label_count) + 1)
    variance = np.var(scores - label_means[true_labels]) + 1
    slopes = (label_means - label_means.min()) / variance
    label_mapping = np.zeros((base_scores.shape[1], label_count))
    label_mapping[starter_index] = slopes
    bias = -slopes * (label_means + label_means.min()) / 2
    return StackingInput(starter_name, label_mapping, bias)
