"""Link functions: the conversion between log scores and label probabilities.

The last axis of every array is the label.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayesgate.bayes.posterior import compute_softmax

MIN_LABEL_PROBABILITY = 0.5  # A multi-label model predicts each label that reaches it.

_MAX_LOG_ODDS = 600.0  # Its exponential is finite.
_BELOW_MIN_LABEL_PROBABILITY = math.nextafter(MIN_LABEL_PROBABILITY, 0)


class SoftmaxLink:
    """Exactly one label applies, so the probabilities sum to 1."""

    compute_probabilities = staticmethod(compute_softmax)

    def compute_log_scores(self, probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return log scores that have these `probabilities`."""
        return np.log(probabilities)

    def pool_probabilities(self, probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the probability that one of the given labels applies."""
        return np.asarray(probabilities.sum(axis=-1))

    def get_competitor_mask(self, is_selected: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return the labels against whose scores the log odds of the selected ones are taken."""
        return ~is_selected

    def get_default_index(self, priors: NDArray[np.float64]) -> int:
        """Return the label that is presumed acceptable without a policy."""
        return int(priors.argmax())


@dataclass(frozen=True)
class LogisticLink:
    """Any number of labels apply. A label's log odds are its score minus that of `ok`.

    The probability of `ok` is 1 minus the highest other, so it is the most probable label exactly
    if no other reaches `MIN_LABEL_PROBABILITY`. `SoftmaxLink` documents the methods.
    """

    ok_index: int

    def compute_probabilities(self, log_scores: NDArray[np.float64]) -> NDArray[np.float64]:
        negative_log_odds = log_scores[..., self.ok_index, None] - log_scores
        probabilities = 1 / (1 + np.exp(np.minimum(negative_log_odds, _MAX_LOG_ODDS)))
        probabilities[..., self.ok_index] = 0
        complements = 1 - self.pool_probabilities(probabilities)
        probabilities[..., self.ok_index] = np.where(
            complements == MIN_LABEL_PROBABILITY, _BELOW_MIN_LABEL_PROBABILITY, complements
        )
        return np.asarray(probabilities)

    def compute_log_scores(self, probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
        log_odds = np.log(probabilities) - np.log1p(-probabilities.clip(max=1 - 1e-9))
        log_odds[..., self.ok_index] = 0
        return np.asarray(log_odds)

    def pool_probabilities(self, probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the maximum, a lower bound that is close because labels of abuse are nested."""
        return np.asarray(probabilities.max(axis=-1, initial=0))

    def get_competitor_mask(self, is_selected: NDArray[np.bool_]) -> NDArray[np.bool_]:
        is_ok = np.arange(is_selected.shape[-1]) == self.ok_index
        return np.where(is_selected[..., self.ok_index, None], ~is_selected, is_ok)

    def get_default_index(self, priors: NDArray[np.float64]) -> int:
        return self.ok_index


type Link = SoftmaxLink | LogisticLink
