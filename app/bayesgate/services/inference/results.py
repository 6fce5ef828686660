"""The predictions for a batch, stored as arrays and converted to dicts only on demand."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.label_sets import EMPTY_SET_LABEL, list_members, split_labels
from bayesgate.domain.policy import Action
from bayesgate.domain.predictions import Prediction
from bayesgate.domain.review import PredictionSummary
from bayesgate.ml.explanations import Explanation, expand_evidence
from bayesgate.ml.links import MIN_LABEL_PROBABILITY
from bayesgate.ml.predictions import PredictionArrays
from bayesgate.ml.thresholds import (
    ACTIONS_BY_CODE,
    ALLOW_CODE,
    UNFAMILIAR_CODE,
    ActionArrays,
    compute_label_scores,
    decode_actions,
)


class ScoredPrediction(NamedTuple):
    prediction: Prediction
    label_scores: dict[str, float]  # By match key. Empty unless the model is multi-label.


@dataclass(slots=True, eq=False)
class BatchResult:
    """A sequence of `Prediction`, one for each of `items`."""

    model_name: str
    version: int
    labels: tuple[str, ...]
    items: Sequence[Any]
    probabilities: NDArray[np.float64]  # (item_count, label_count), before `label_overrides`.
    has_evidence: NDArray[np.bool_]  # (item_count,)
    action_arrays: ActionArrays | None  # After rules and overrides. None without a policy.
    label_overrides: Mapping[int, str]  # By row. A label need not be in `labels`.
    explanations: Sequence[Explanation] | None  # With columnar evidence. None unless requested.
    rule_actions: Mapping[int, Action]  # By row. Only without a policy, where no score applies.
    unknown_features: Mapping[int, list[str]] | None = None  # By row.
    multi_label_arrays: PredictionArrays | None = None  # None for a single-label model.
    unqueued_rows: frozenset[int] = frozenset()  # Held, but not recorded for the review queue.

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, row: int) -> Prediction:
        score = 0.0
        action_code = ALLOW_CODE
        if self.action_arrays:
            score = self.action_arrays.scores.item(row)
            action_code = self.action_arrays.action_codes.item(row)
        probabilities = self.probabilities[row].tolist()
        has_evidence = self.has_evidence.item(row)
        prediction = self._build_row(row, has_evidence, action_code, probabilities, score)
        return _expand_explanation(prediction)

    def __iter__(self) -> Iterator[Prediction]:
        return map(_expand_explanation, self.build_rows())

    @property
    def multi_label(self) -> bool:
        return self.multi_label_arrays is not None

    @property
    def actions(self) -> list[Action | None]:
        """The action for each row, or None where neither a policy nor a rule gives one."""
        if not self.action_arrays:
            return list(map(self.rule_actions.get, range(len(self))))
        actions: list[Action | None] = decode_actions(self.action_arrays.action_codes).tolist()
        return actions

    @property
    def unfamiliar_count(self) -> int:
        """The number of rows whose reason is `unfamiliar`."""
        if not self.action_arrays:
            return 0
        action_codes: list[int] = self.action_arrays.action_codes.tolist()
        return action_codes.count(UNFAMILIAR_CODE)

    def summarize_rows(self, rows: list[int]) -> list[PredictionSummary]:
        """Return the summary of each of `rows`. Where there is no action, it has `allow`."""
        probabilities = self.probabilities[rows]
        label_indices = probabilities.argmax(axis=1).tolist()
        max_probabilities = probabilities.max(axis=1).tolist()
        if self.action_arrays:
            action_codes = self.action_arrays.action_codes[rows].tolist()
            scores = self.action_arrays.scores[rows].tolist()
        else:
            action_codes = [ALLOW_CODE] * len(rows)
            scores = [None] * len(rows)
        summaries = []
        for row, action_code, label_index, probability, score in zip(
            rows, action_codes, label_indices, max_probabilities, scores, strict=True
        ):
            action, reason = ACTIONS_BY_CODE[action_code]
            if row in self.rule_actions:
                action = self.rule_actions[row]
                reason = "rule"
            label = self.labels[label_index]
            if row in self.label_overrides:
                label = list_members(self.label_overrides[row])[0]
                probability = 1.0
            summaries.append(
                PredictionSummary(action, reason, label, probability, self.version, score)
            )
        return summaries

    def build_rows(self) -> list[Prediction]:
        """Return all predictions for a serializer, with their evidence still columnar."""
        row_count = len(self.items)
        if self.action_arrays:
            scores = self.action_arrays.scores.tolist()
            action_codes = self.action_arrays.action_codes.tolist()
        else:
            scores = [0.0] * row_count
            action_codes = [ALLOW_CODE] * row_count
        has_evidence = self.has_evidence.tolist()
        probabilities = self.probabilities.tolist()
        return [
            self._build_row(
                row, has_evidence[row], action_codes[row], probabilities[row], scores[row]
            )
            for row in range(row_count)
        ]

    def build_scored_rows(self) -> list[ScoredPrediction]:
        """Return `build_rows`, each with the scores that the policy compares for its labels."""
        predictions = self.build_rows()
        if self.multi_label_arrays is None:
            return [ScoredPrediction(prediction, {}) for prediction in predictions]
        label_keys = list(map(to_match_key, self.labels))
        score_rows = compute_label_scores(self.multi_label_arrays).tolist()
        for row in self.label_overrides:
            score_rows[row] = list(map(predictions[row]["probabilities"].get, self.labels))
        return [
            ScoredPrediction(prediction, dict(zip(label_keys, scores, strict=True)))
            for prediction, scores in zip(predictions, score_rows, strict=True)
        ]

    def build_prediction(
        self,
        label_index: int,
        has_evidence: bool,
        action_code: int,
        probabilities: Sequence[Any],
        score: Any,
        post_id: Any,
        labels: list[str] | None = None,
    ) -> Prediction:
        """Return a prediction with these values, omitting `post_id` and `labels` if None.

        A serializer may pass placeholders for `probabilities`, `score` and `post_id`.
        """
        prediction: Prediction = {
            "model": self.model_name,
            "version": self.version,
            "label": self.labels[label_index],
            "probabilities": dict(zip(self.labels, probabilities)),  # noqa: B905 (`strict` is slow)
            "basis": "evidence" if has_evidence else "prior",
            "action": None,
        }
        if labels is not None:
            prediction["labels"] = labels
        if self.action_arrays:
            prediction["action"], reason = ACTIONS_BY_CODE[action_code]
            prediction["score"] = score
            if reason:
                prediction["reason"] = reason
        if post_id is not None:
            prediction["id"] = post_id
        return prediction

    def select_labels(self, probabilities: Sequence[float]) -> list[str]:
        """Return the labels that a multi-label model predicts, given one row of probabilities."""
        return [
            label
            for label, probability in zip(self.labels, probabilities, strict=True)
            if probability >= MIN_LABEL_PROBABILITY and label != EMPTY_SET_LABEL
        ]

    def _build_row(
        self,
        row: int,
        has_evidence: bool,
        action_code: int,
        probabilities: list[float],
        score: float,
    ) -> Prediction:
        """Return the prediction at `row`, with its id, label override and explanation."""
        post_id = self.items[row].get("id")
        label_index = probabilities.index(max(probabilities))
        labels = self.select_labels(probabilities) if self.multi_label_arrays else None
        prediction = self.build_prediction(
            label_index, has_evidence, action_code, probabilities, score, post_id, labels
        )
        if row in self.label_overrides:
            members = list_members(self.label_overrides[row])
            prediction["label"] = members[0]
            prediction["probabilities"] = dict.fromkeys(self.labels, 0.0) | dict.fromkeys(
                members, 1.0
            )
            if self.multi_label:
                prediction["labels"] = split_labels(self.label_overrides[row])
            prediction["basis"] = "correction"
        if row in self.rule_actions:
            prediction["action"] = self.rule_actions[row]
            prediction["reason"] = "rule"
        if row in self.unqueued_rows:
            prediction["queued"] = False
        if self.unknown_features and row in self.unknown_features:
            prediction["unknown_features"] = self.unknown_features[row]
        if self.explanations is not None:
            prediction["explanation"] = self.explanations[row]
        return prediction


def _expand_explanation(prediction: Prediction) -> Prediction:
    """Convert the columnar evidence of `prediction`, if any, to dicts, and return `prediction`."""
    if "explanation" in prediction:
        prediction["explanation"] = expand_evidence(prediction["explanation"])
    return prediction
