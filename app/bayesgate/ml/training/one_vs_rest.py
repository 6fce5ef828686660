"""Multi-label training: one two-label problem for each label, merged into one weight table.

In the merged table the column of `ok` is zero, and every other column is its label's log odds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import map_spellings, to_match_key
from bayesgate.domain.label_sets import EMPTY_SET_LABEL, list_members
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError
from bayesgate.ml.links import LogisticLink
from bayesgate.ml.predictions import build_label_matrix
from bayesgate.ml.scoring import TextSource
from bayesgate.ml.training.dataset import Dataset
from bayesgate.ml.training.source_fit import SourceFit
from bayesgate.ml.training.stacking import StackingResult


@dataclass(frozen=True)
class OneVsRest:
    """The decomposition of a dataset whose `label_names` encode sets of labels."""

    set_dataset: Dataset
    options: TrainOptions

    @cached_property
    def label_names(self) -> tuple[str, ...]:
        """The labels of all sets and `ok`, sorted by match key."""
        base = self.set_dataset.anchored_base
        members = chain.from_iterable(map(list_members, self.set_dataset.label_names))
        spellings = map_spellings(members) | map_spellings(base.required_labels if base else ())
        spellings[EMPTY_SET_LABEL] = EMPTY_SET_LABEL
        return tuple(spellings[key] for key in sorted(spellings))

    @cached_property
    def link(self) -> LogisticLink:
        return LogisticLink(self.label_names.index(EMPTY_SET_LABEL))

    @cached_property
    def label_matrix(self) -> NDArray[np.bool_]:
        """Whether each sample has each label, with shape (sample_count, label_count)."""
        set_matrix = build_label_matrix(self.set_dataset.label_names, self.label_names)
        return set_matrix[self.set_dataset.labels]

    @cached_property
    def dataset(self) -> Dataset:
        """The dataset with each sample's first label, for the steps that all problems share."""
        first_labels = self.label_matrix.argmax(axis=1)
        return replace(self.set_dataset, label_names=self.label_names, labels=first_labels)

    @cached_property
    def problems(self) -> list[Dataset]:
        """For each label but `ok`, the dataset whose labels are `ok` and that label."""
        if isinstance(self.options.priors, dict):
            detail = "A multi-label model takes priors observed, uniform or tuned, not an object."
            raise InvalidError("wrong_priors", detail)
        return [
            self._build_problem(name, is_positive)
            for name, is_positive in zip(self.label_names, self.label_matrix.T, strict=True)
            if name != EMPTY_SET_LABEL
        ]

    def merge_fits(self, fits: Sequence[SourceFit]) -> SourceFit:
        """Merge the stacked fits of one source, one for each of `problems`."""
        source = fits[0].source
        weights: NDArray[Any] = self._merge_log_odds([fit.source.weights for fit in fits])
        if isinstance(source, TextSource):
            # A problem's column holds half of the log odds, and so has twice the window factor.
            window_factors = [
                fit.source.window_factors[1] / 2
                for fit in fits
                if isinstance(fit.source, TextSource)
            ]
            source = replace(source, window_factors=self._merge_columns(window_factors))
            weights = np.hstack([weights, source.weights[:, 2:]])  # The length column, if any.
        top_features = [fit.top_features[1] for fit in fits]
        top_features.insert(self.link.ok_index, [])
        return fits[0]._replace(
            source=replace(source, weights=weights),
            top_features=top_features,
            warnings=list(dict.fromkeys(chain.from_iterable(fit.warnings for fit in fits))),
        )

    def merge_stackings(self, stackings: Sequence[StackingResult]) -> StackingResult:
        """Merge the results for `problems`, whose factors have been applied to the weights."""
        all_weights = [stacking.weights for stacking in stackings]
        prior_log_odds = self._merge_log_odds([np.log(weights.priors) for weights in all_weights])
        merged_weights = all_weights[0]._replace(
            label_mapping=self._merge_log_odds([weights.label_mapping for weights in all_weights]),
            bias=self._merge_log_odds([weights.bias for weights in all_weights]),
            priors=self.link.compute_probabilities(prior_log_odds),
        )
        all_input_names = chain.from_iterable(stacking.base_input_names for stacking in stackings)
        scores_without_base = [
            stacking.held_out_scores
            if stacking.scores_without_base is None
            else stacking.scores_without_base
            for stacking in stackings
        ]
        input_names = [name for name in dict.fromkeys(all_input_names) if name != EMPTY_SET_LABEL]
        return stackings[0]._replace(
            weights=merged_weights,
            base_input_names=input_names,
            held_out_scores=self._merge_log_odds([item.held_out_scores for item in stackings]),
            window_excess=self._merge_columns([item.window_excess[:, 1] for item in stackings]),
            scores_without_base=self._merge_log_odds(scores_without_base) if input_names else None,
        )

    def _build_problem(self, label: str, is_positive: NDArray[np.bool_]) -> Dataset:
        candidate = self.set_dataset.base_candidate
        if candidate and candidate.is_anchored:
            # A label that the base model lacks is anchored to `ok`, whose score is constant.
            base_spellings = map_spellings(candidate.candidate_labels)
            base_label = base_spellings.get(to_match_key(label), EMPTY_SET_LABEL)
            candidate = replace(candidate, candidate_labels=[base_label])
        elif is_positive.all():
            detail = f"Every sample has the label {quote_value(label)}. Upload some without it."
            raise InvalidError("one_label", detail)
        return replace(
            self.set_dataset,
            label_names=(EMPTY_SET_LABEL, label),
            labels=is_positive.astype(np.int64),
            base_candidate=candidate,
        )

    def _merge_log_odds[T: np.floating](self, scores: Sequence[NDArray[T]]) -> NDArray[T]:
        """Return each problem's log odds as a column. The last axis of `scores` is its label."""
        return self._merge_columns([array[..., 1] - array[..., 0] for array in scores])

    def _merge_columns[T: np.floating](self, columns: Sequence[NDArray[T]]) -> NDArray[T]:
        """Stack one array for each problem along a new last axis, with zeros for `ok`."""
        all_columns = list(columns)
        all_columns.insert(self.link.ok_index, np.zeros_like(columns[0]))
        return np.stack(all_columns, axis=-1)
