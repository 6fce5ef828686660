"""Selection of review and block thresholds from held-out predictions, and of actions from them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.policy import Action, ActionReason, LabelThresholds, Policy, ThresholdSource
from bayesgate.jit import inline_kernel, kernel
from bayesgate.ml.classifier import Classifier
from bayesgate.ml.predictions import STARTER_ONLY_RATIO, HeldOutPredictions, PredictionArrays
from bayesgate.ml.scoring import ScoringOptions

# The probability that sampling error makes the true false block rate exceed `max_wrong_blocks`.
_SIGNIFICANCE_LEVEL = 0.05
_TARGET_REVIEW_RECALL = 0.9
_MIN_NEGATIVES_FOR_REVIEW_THRESHOLD = 20  # Fewer scores cannot estimate the `max_held` quantile.
_MIN_POSITIVES_FOR_RECALL_THRESHOLD = 20  # Fewer scores overestimate the recall quantile.
_DEFAULT_TRAFFIC_SHARE = 0.05

ACTIONS_BY_CODE: tuple[tuple[Action, ActionReason | None], ...] = (
    ("allow", None),
    ("review", None),
    ("block", None),
    ("review", "short"),
    ("review", "unfamiliar"),
    ("review", "new_label"),
    ("review", "rule"),
    ("block", "rule"),
    ("review", "quoted"),
)
ALLOW_CODE = ACTIONS_BY_CODE.index(("allow", None))
UNFAMILIAR_CODE = ACTIONS_BY_CODE.index(("review", "unfamiliar"))
QUOTED_CODE = ACTIONS_BY_CODE.index(("review", "quoted"))
_REVIEW_CODE = ACTIONS_BY_CODE.index(("review", None))
_BLOCK_CODE = ACTIONS_BY_CODE.index(("block", None))
_SHORT_CODE = ACTIONS_BY_CODE.index(("review", "short"))
_NEW_LABEL_CODE = ACTIONS_BY_CODE.index(("review", "new_label"))
_RULE_REVIEW_CODE = ACTIONS_BY_CODE.index(("review", "rule"))
_RULE_BLOCK_CODE = ACTIONS_BY_CODE.index(("block", "rule"))
RULE_CODES = frozenset({_RULE_REVIEW_CODE, _RULE_BLOCK_CODE})
_ACTION_NAMES = np.array([action for action, _ in ACTIONS_BY_CODE], object)

# The role of a label under a policy. Any other label has role 0.
_FLAGGED_ROLE = 1
_UNDECIDED_ROLE = 2
# The roles of the columns to which `_pool_predictions` reduces a multi-label prediction.
_POOLED_ROLES = np.array([0, _FLAGGED_ROLE, _UNDECIDED_ROLE])
_SEVERITIES = np.array([get_args(Action).index(action) for action, _ in ACTIONS_BY_CODE])


class ActionArrays(NamedTuple):
    """The selected actions for a batch. Each array has shape (input_count,)."""

    scores: NDArray[np.float64]
    block_scores: NDArray[np.float64]  # The highest `block_at` that would block each input.
    action_codes: NDArray[np.int64]  # Indices into `ACTIONS_BY_CODE`.


class _Limits(NamedTuple):
    """A pair of thresholds. `block_at` is infinite if no score blocks."""

    review_at: float
    block_at: float

    def apply_overrides(self, overrides: LabelThresholds) -> _Limits:
        """Return these limits with the thresholds that are set for one label."""
        review_at = self.review_at if overrides.review_at is None else float(overrides.review_at)
        if overrides.block_at is None:
            return _Limits(review_at, max(self.block_at, overrides.review_at or 0.0))
        block_at = math.inf if overrides.block_at == "never" else float(overrides.block_at)
        return _Limits(review_at, block_at)


def decode_actions(action_codes: NDArray[np.int64]) -> NDArray[np.object_]:
    """Return the `Action` string for each of `action_codes`."""
    return _ACTION_NAMES[action_codes]


@dataclass(frozen=True, eq=False)
class Thresholds:
    """The score thresholds that implement a policy for one classifier."""

    classifier: Classifier
    policy: Policy
    review_at: float = 0.5
    block_at: float | None = None  # None disables blocking by score.
    review_source: ThresholdSource = "default"
    block_source: ThresholdSource = "default"
    missing_good_count: int = 0  # The good posts still needed to prove `max_wrong_blocks`.
    holds_unfamiliar: bool = True  # If false, an unfamiliar post is held only for its score.

    @cached_property
    def flagged_labels(self) -> tuple[str, ...]:
        """The classifier's labels that the policy flags."""
        return tuple(filter(self.policy.is_flagged, self.classifier.labels))

    @cached_property
    def undecided_labels(self) -> tuple[str, ...]:
        """The classifier's labels that were added after the policy was set."""
        labels = self.classifier.labels
        return tuple(label for label in labels if not self.policy.is_known_label(label))

    @cached_property
    def scoring_options(self) -> ScoringOptions:
        """The options that compute window excess for the flagged labels."""
        return ScoringOptions(np.flatnonzero(self._label_roles == _FLAGGED_ROLE).tolist())

    @cached_property
    def flagged_prior(self) -> float:
        """The total prior probability of the flagged labels."""
        flagged_priors = self.classifier.priors[self._label_roles == _FLAGGED_ROLE]
        return float(self.classifier.link.pool_probabilities(flagged_priors))

    def replace_review_at(self, review_at: float, source: ThresholdSource) -> Thresholds:
        """Return these thresholds with an automatic `review_at`, which is limited to `block_at`."""
        max_review_at = 1.0 if self.block_at is None else self.block_at
        return replace(self, review_at=min(review_at, max_review_at), review_source=source)

    def select_actions(self, predictions: PredictionArrays) -> ActionArrays:
        """Return the score and action code of each prediction."""
        if self.classifier.multi_label:
            return self._select_multi_label_actions(predictions)
        return self._apply_limits(
            predictions, self._label_roles, self._site_limits, self._starter_limits
        )

    def _select_multi_label_actions(self, predictions: PredictionArrays) -> ActionArrays:
        """Return the highest score and the strictest action over the flagged labels."""
        label_scores = compute_label_scores(predictions)
        is_undecided = self._label_roles == _UNDECIDED_ROLE
        undecided_scores = predictions.probabilities[:, is_undecided].max(axis=1, initial=0)
        is_shared = self._label_roles == _FLAGGED_ROLE
        is_shared[list(self._overrides_by_index)] = False
        shared_scores = label_scores[:, is_shared].max(axis=1, initial=0)
        scores, block_scores, action_codes = self._apply_limits(
            _pool_predictions(predictions, shared_scores, undecided_scores),
            _POOLED_ROLES,
            self._site_limits,
            self._starter_limits,
        )
        for label_index, overrides in self._overrides_by_index.items():
            actions = self._apply_limits(
                _pool_predictions(predictions, label_scores[:, label_index], np.zeros_like(scores)),
                _POOLED_ROLES,
                self._site_limits.apply_overrides(overrides),
                self._starter_limits.apply_overrides(overrides),
            )
            if overrides.block_at is not None:  # The model's `block_at` has no effect on the label.
                actions.block_scores[:] = actions.action_codes == _BLOCK_CODE
            is_stricter = _SEVERITIES[actions.action_codes] > _SEVERITIES[action_codes]
            action_codes = np.where(is_stricter, actions.action_codes, action_codes)
            scores = np.maximum(scores, actions.scores)
            block_scores = np.maximum(block_scores, actions.block_scores)
        return ActionArrays(scores, block_scores, action_codes)

    def _apply_limits(
        self,
        predictions: PredictionArrays,
        label_roles: NDArray[np.int64],
        site_limits: _Limits,
        starter_limits: _Limits,
    ) -> ActionArrays:
        abstention = self.classifier.abstention
        scores, block_scores, action_codes = _select_actions(
            predictions.probabilities,
            predictions.window_excess,
            predictions.has_evidence,
            predictions.text_lengths,
            predictions.in_vocabulary_ratios,
            label_roles,
            *site_limits,
            self.flagged_prior,
            abstention.min_text_length,
            abstention.min_in_vocabulary_ratio,
            self.holds_unfamiliar,
            *starter_limits,
        )
        return ActionArrays(scores, block_scores, action_codes)

    def apply_rules(
        self, actions: ActionArrays, rule_indices: NDArray[np.int32], first_block_rule_index: int
    ) -> None:
        """Replace each action with that of the matching rule, unless the score's is stricter."""
        for row in (rule_indices >= 0).nonzero()[0].tolist():
            if rule_indices[row] >= first_block_rule_index:
                actions.action_codes[row] = _RULE_BLOCK_CODE
            elif actions.action_codes[row] != _BLOCK_CODE:
                actions.action_codes[row] = _RULE_REVIEW_CODE

    def apply_override(
        self, actions: ActionArrays, row: int, label: str, *, is_short: bool
    ) -> None:
        """Replace the score and action at `row` with those of a moderator's `label`.

        An override alone does not block a short post, because unrelated authors may write it too.
        """
        is_flagged = self.policy.is_flagged(label)
        was_blocked = actions.action_codes.item(row) in (_BLOCK_CODE, _RULE_BLOCK_CODE)
        if not self.policy.is_known_label(label):
            action_code = _NEW_LABEL_CODE
        elif not is_flagged:
            action_code = ALLOW_CODE
        elif is_short and not was_blocked:
            action_code = _SHORT_CODE
        else:
            action_code = _BLOCK_CODE
        actions.scores[row] = float(is_flagged)
        actions.action_codes[row] = action_code

    def get_flagged_mask(self, held_out: HeldOutPredictions) -> NDArray[np.bool_]:
        """Return whether the true label of each sample in `held_out` is flagged."""
        return held_out.has_any_label(self._label_roles == _FLAGGED_ROLE)

    @cached_property
    def report(self) -> dict[str, Any]:
        """The held-out counts for each action, and the rates expected in live traffic."""
        all_held_out = self.classifier.held_out
        held_out = all_held_out.select_rows(all_held_out.evaluation_mask)
        is_positive = self.get_flagged_mask(held_out)
        prevalence = self.policy.traffic_share or min(
            _DEFAULT_TRAFFIC_SHARE, _compute_rate(is_positive) or 1
        )
        actions = self.select_actions(held_out.predictions)
        action_names = decode_actions(actions.action_codes)

        action_reports: dict[str, Any] = {}
        for action in ("allow", "review", "block"):
            is_selected = action_names == action
            post_count = int(is_selected.sum())
            positive_count = int(is_positive[is_selected].sum())
            action_reports[action] = _estimate_rates(is_selected, is_positive, prevalence) | {
                "posts": post_count,
                "unwanted": positive_count,
                "errors": positive_count if action == "allow" else post_count - positive_count,
            }
        per_10000 = None
        if is_positive.any() and not is_positive.all():
            block_report = action_reports["block"]
            per_10000 = {
                "blocked": round(10_000 * block_report["share"]),
                "wrongly_blocked": round(10_000 * (1 - prevalence) * block_report["harmed"]),
                "held": round(10_000 * action_reports["review"]["share"]),
                "missed": round(10_000 * prevalence * action_reports["allow"]["recall"]),
            }
        curve = [
            {"threshold": threshold}
            | _estimate_rates(actions.scores >= threshold, is_positive, prevalence)
            for threshold in (percent / 100 for percent in range(101))
        ]
        return {
            "review_at": self.review_at,
            "block_at": self.block_at,
            "posts": actions.scores.size,
            "traffic_share": prevalence,
            "per_10000": per_10000,
            "good_posts_needed": self.missing_good_count,
            "undecided": self.undecided_labels,
            **action_reports,
            "curve": curve,
        }

    @cached_property
    def _site_limits(self) -> _Limits:
        return _Limits(self.review_at, math.inf if self.block_at is None else self.block_at)

    @cached_property
    def _overrides_by_index(self) -> dict[int, LabelThresholds]:
        """The policy's `label_thresholds`, by the index of each flagged label that has them."""
        by_key = {to_match_key(name): item for name, item in self.policy.label_thresholds.items()}
        return {
            index: by_key[to_match_key(label)]
            for index, label in enumerate(self.classifier.labels)
            if label in self.flagged_labels and to_match_key(label) in by_key
        }

    @cached_property
    def _starter_limits(self) -> _Limits:
        """`review_at` and `block_at` for a post that the starters scored alone.

        Automatic thresholds apply to the site's calibrated scores, so only the policy's are used.
        """
        review_at = Thresholds.review_at if self.policy.review_at is None else self.review_at
        block_at = self.policy.block_at
        return _Limits(review_at, math.inf if block_at is None or block_at == "never" else block_at)

    @cached_property
    def _label_roles(self) -> NDArray[np.int64]:
        """The role of each label, with shape (label_count,)."""
        return np.array(
            [
                _FLAGGED_ROLE * (label in self.flagged_labels)
                + _UNDECIDED_ROLE * (label in self.undecided_labels)
                for label in self.classifier.labels
            ]
        )


def compute_label_scores(predictions: PredictionArrays) -> NDArray[np.float64]:
    """Return the probabilities of a multi-label model, each raised by its window excess."""
    probabilities = predictions.probabilities
    excess = np.minimum(predictions.window_excess, 100.0) * predictions.has_evidence[:, None]
    masses = probabilities * np.exp(excess)
    return np.asarray(masses / (masses + (1 - probabilities)))


def _pool_predictions(
    predictions: PredictionArrays,
    flagged_scores: NDArray[np.float64],
    undecided_scores: NDArray[np.float64],
) -> PredictionArrays:
    """Return predictions of mutually exclusive labels that have `_POOLED_ROLES`."""
    undecided_masses = (undecided_scores - flagged_scores).clip(0)
    other_masses = (1 - flagged_scores - undecided_masses).clip(0)
    masses = np.column_stack([other_masses, flagged_scores, undecided_masses])
    return predictions._replace(probabilities=masses, window_excess=np.zeros_like(masses))


def select_thresholds(classifier: Classifier, policy: Policy) -> Thresholds | None:
    """Select the thresholds that `policy` leaves unset, from the held-out predictions.

    Return None if `classifier` lacks a label that `policy` flags.
    """
    if policy.find_missing_labels(classifier.labels):
        return None
    defaults = Thresholds(classifier, policy)
    actions = defaults.select_actions(classifier.held_out.predictions)

    if policy.block_at is None:
        block_at = _select_block_threshold(defaults, actions)
        negative_count = int(np.sum(~defaults.get_flagged_mask(classifier.held_out)))
        thresholds = replace(
            defaults,
            block_at=block_at,
            block_source="default" if block_at is None else "samples",
            missing_good_count=max(compute_min_negatives(policy) - negative_count, 0),
        )
    else:
        block_at = None if policy.block_at == "never" else policy.block_at
        thresholds = replace(defaults, block_at=block_at, block_source="policy")
    if policy.review_at is not None:
        return replace(thresholds, review_at=float(policy.review_at), review_source="policy")
    review_at = _select_review_threshold(defaults, actions)
    if review_at is None:
        return thresholds.replace_review_at(_compute_even_odds_score(defaults), "default")
    return thresholds.replace_review_at(review_at, "samples")


def _select_block_threshold(defaults: Thresholds, actions: ActionArrays) -> float | None:
    """Return the lowest threshold that provably meets `max_wrong_blocks`, or None if none does."""
    policy = defaults.policy
    held_out = defaults.classifier.held_out
    is_negative = ~defaults.get_flagged_mask(held_out)
    # Corrections can only make the threshold stricter, so they are included if samples are few.
    if np.sum(is_negative & held_out.evaluation_mask) >= compute_min_negatives(policy):
        is_negative &= held_out.evaluation_mask
    negative_scores = actions.block_scores[is_negative]
    max_errors = compute_max_false_positives(negative_scores.size, policy.max_wrong_blocks)
    threshold = find_min_threshold(negative_scores, max_errors)
    if threshold <= 1:
        return max(threshold, _compute_even_odds_score(defaults), policy.review_at or 0)
    return None


def _select_review_threshold(defaults: Thresholds, actions: ActionArrays) -> float | None:
    """Return the threshold that reaches the target recall, raised if needed to meet `max_held`.

    Return None if there are too few uploaded samples.
    """
    held_out = defaults.classifier.held_out
    is_flagged = defaults.get_flagged_mask(held_out)
    is_positive = is_flagged & held_out.evaluation_mask
    is_negative = ~is_flagged & held_out.evaluation_mask
    if is_negative.sum() < _MIN_NEGATIVES_FOR_REVIEW_THRESHOLD:
        return None
    even_odds_score = _compute_even_odds_score(defaults)
    recall_threshold = even_odds_score
    if 0 < is_positive.sum() < _MIN_POSITIVES_FOR_RECALL_THRESHOLD:
        recall_threshold = 0.0  # Only `max_held` limits the review.
    elif is_positive.any():
        positive_scores = actions.scores[is_positive]
        recall_threshold = float(np.quantile(positive_scores, 1 - _TARGET_REVIEW_RECALL))
    # A score at or below the prior is no evidence of a flagged label, so it is not reviewed.
    recall_threshold = min(max(recall_threshold, 1.05 * defaults.flagged_prior), even_odds_score)

    review_budget = int(defaults.policy.max_held * is_negative.sum())
    is_always_held = actions.action_codes == UNFAMILIAR_CODE
    if defaults.policy.label_thresholds:
        label_actions = replace(defaults, review_at=math.inf).select_actions(held_out.predictions)
        is_always_held = label_actions.action_codes != ALLOW_CODE
    always_held_count = int(np.sum(is_negative & is_always_held))
    remaining_budget = max(review_budget - always_held_count, review_budget // 2)
    negative_scores = actions.scores[is_negative & ~is_always_held]
    return max(recall_threshold, find_min_threshold(negative_scores, remaining_budget))


def compute_min_negatives(policy: Policy) -> int:
    """Return the smallest sample count at which zero errors prove `policy.max_wrong_blocks`."""
    return math.ceil(math.log(_SIGNIFICANCE_LEVEL) / math.log1p(-policy.max_wrong_blocks))


def _compute_even_odds_score(thresholds: Thresholds) -> float:
    """Return the score at which a flagged label has probability 0.5 under the observed priors."""
    label_counts = thresholds.classifier.report["labels"]
    sample_count = sum(label_counts.values())
    flagged_count = sum(label_counts.get(label, 0) for label in thresholds.flagged_labels)
    if thresholds.classifier.options.priors == "observed" or not 0 < flagged_count < sample_count:
        return 0.5
    configured_prior = thresholds.flagged_prior
    observed_prior = flagged_count / sample_count
    numerator = configured_prior * (1 - observed_prior)
    return numerator / (numerator + (1 - configured_prior) * observed_prior)


def compute_max_false_positives(sample_count: int, max_rate: float) -> int:
    """Return the largest count whose 95% binomial upper bound is below `max_rate`, or -1."""
    error_counts = np.arange(sample_count)
    log_pmf_ratios = np.log(
        (sample_count - error_counts) / (error_counts + 1) * max_rate / (1 - max_rate)
    )
    log_pmf = sample_count * math.log1p(-max_rate) + np.concatenate([[0], log_pmf_ratios.cumsum()])
    return int(np.searchsorted(np.exp(log_pmf).cumsum(), _SIGNIFICANCE_LEVEL, "right")) - 1


def find_min_threshold(
    scores: NDArray[np.float64], max_count: float, weights: NDArray[np.float64] | None = None
) -> float:
    """Return the lowest threshold that at most `max_count` of the weighted `scores` reach."""
    if max_count < 0:
        return math.inf
    order = np.argsort(-scores)
    sorted_weights = np.ones(scores.size) if weights is None else weights[order]
    included_count = np.searchsorted(sorted_weights.cumsum(), max_count, "right")
    if included_count == scores.size:
        return 0.0
    max_excluded_score = float(scores[order[included_count]])
    # Held-out predictions are stored as float32, and the float64 score of an identical post must
    # also be below the threshold.
    margin = 1e-5 * max_excluded_score * (1 - max_excluded_score)
    return math.nextafter(max_excluded_score + margin, math.inf)


def _estimate_rates(
    is_selected: NDArray[np.bool_], is_positive: NDArray[np.bool_], prevalence: float
) -> dict[str, float | None]:
    """Estimate the rates of a selection in traffic whose share of positives is `prevalence`."""
    recall = _compute_rate(is_selected[is_positive])
    false_positive_rate = _compute_rate(is_selected[~is_positive])
    selection_rate = None
    precision = None
    if recall is not None and false_positive_rate is not None:
        selection_rate = prevalence * recall + (1 - prevalence) * false_positive_rate
        precision = prevalence * recall / selection_rate if selection_rate else None
    return {
        "share": selection_rate,
        "precision": precision,
        "recall": recall,
        "harmed": false_positive_rate,
    }


def _compute_rate(mask: NDArray[np.bool_]) -> float | None:
    """Return the fraction of true elements in `mask`, or None if it is empty."""
    return float(mask.mean()) if mask.size else None


@kernel
def _select_actions(
    probabilities: NDArray[np.float64],
    window_excess: NDArray[np.float64],
    has_evidence: NDArray[np.bool_],
    text_lengths: NDArray[np.uint8],
    in_vocabulary_ratios: NDArray[np.float64],
    label_roles: NDArray[np.int64],
    site_review_at: float,
    site_block_at: float,
    flagged_prior: float,
    min_text_length: int,
    min_in_vocabulary_ratio: float,
    holds_unfamiliar: bool,
    starter_review_at: float,
    starter_block_at: float,
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int64]]:
    """Return the fields of `ActionArrays` for the fields of `PredictionArrays`."""
    input_count = has_evidence.size
    scores = np.empty(input_count)
    block_scores = np.empty(input_count)
    action_codes = np.empty(input_count, np.int64)
    for row in range(input_count):
        flagged_mass = 0.0
        unflagged_mass = 0.0
        undecided_mass = 0.0
        for label_index, role in enumerate(label_roles):
            probability = probabilities[row, label_index]
            if role == _FLAGGED_ROLE:
                excess = min(window_excess[row, label_index], 100.0) * has_evidence[row]
                flagged_mass += probability * math.exp(excess)
            else:
                unflagged_mass += probability
                undecided_mass += probability * (role == _UNDECIDED_ROLE)
        score = flagged_mass / max(flagged_mass + unflagged_mass, 1e-300)
        block_score = score
        if text_lengths[row] < min_text_length:
            length_ratio = text_lengths[row] / min_text_length
            block_score = min(score, _shrink_towards_prior(score, flagged_prior, length_ratio))
        is_starter_only = in_vocabulary_ratios[row] == STARTER_ONLY_RATIO
        review_at = starter_review_at if is_starter_only else site_review_at
        block_at = starter_block_at if is_starter_only else site_block_at
        is_unfamiliar = in_vocabulary_ratios[row] < min_in_vocabulary_ratio
        if is_unfamiliar or (score >= block_at and not has_evidence[row]):
            block_score = 0.0
            is_held = holds_unfamiliar or score >= review_at
            action_codes[row] = UNFAMILIAR_CODE if is_held else ALLOW_CODE
        elif score >= block_at:
            action_codes[row] = _BLOCK_CODE if block_score >= block_at else _SHORT_CODE
        elif score >= review_at:
            action_codes[row] = _REVIEW_CODE
        elif undecided_mass > 0 and score + undecided_mass >= max(review_at, 0.5):
            action_codes[row] = _NEW_LABEL_CODE
        else:
            action_codes[row] = ALLOW_CODE
        scores[row] = score
        block_scores[row] = 0.0 if is_starter_only else block_score
    return scores, block_scores, action_codes


@inline_kernel
def _shrink_towards_prior(score: float, prior: float, length_ratio: float) -> float:
    """Scale the log likelihood ratio by `length_ratio`, so a short post needs stronger evidence."""
    prior_odds = prior / (1 - prior)
    odds = prior_odds * (min(score / (1 - score), 1e15) / prior_odds) ** length_ratio
    return float(odds / (1 + odds))
