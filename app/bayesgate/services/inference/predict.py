"""The inference steps: resolve the version, score, select actions and record traffic."""

import asyncio
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import Input, map_spellings
from bayesgate.domain.label_sets import list_members, respell_labels
from bayesgate.domain.policy import Action
from bayesgate.domain.predictions import Prediction
from bayesgate.domain.registry import ApiKey, Model, build_model_not_found_error
from bayesgate.domain.rules import Rule
from bayesgate.domain.text import quote_value
from bayesgate.errors import BayesgateError, ConflictError, RunStepRemedy
from bayesgate.ml.explanations import Explanation
from bayesgate.ml.quotations import limit_quoted_actions
from bayesgate.ml.thresholds import RULE_CODES, ActionArrays
from bayesgate.services.context import Context
from bayesgate.services.inference import traffic_recorder
from bayesgate.services.inference.results import BatchResult
from bayesgate.services.inference.validation import validate_inputs
from bayesgate.serving.model_cache import Scorer
from bayesgate.serving.overrides import LabelOverride

_MAX_SLICE_ITEMS = 1000
_MAX_SLICE_PROBABILITIES = 20_000
# In characters and feature values.
_MAX_SLICE_SIZE = 2_000_000
_MAX_EXPLAINED_SLICE_SIZE = 250_000


class InferenceTarget(NamedTuple):
    """The version that serves a request. It is resolved once, so a response never mixes two."""

    model: Model
    scorer: Scorer
    is_live: bool  # False if the request named a version, which bypasses label overrides.


async def resolve_target(
    context: Context, key: ApiKey, model_name: str, version: int | None = None
) -> InferenceTarget:
    """Return `version` of the model, or its live version. A cache miss is loaded in a thread."""
    if not key.has_model_access(model_name):
        raise build_model_not_found_error(model_name)
    model = context.snapshot.models.get(model_name)
    if model is None or model.live_version is None:
        await asyncio.to_thread(context.snapshot.try_refresh)
        model = context.snapshot.models.get(model_name)
    if model is None:
        raise build_model_not_found_error(model_name)
    version_number = version or model.live_version
    if version_number is None:
        raise ConflictError(
            "no_live_version",
            f"The model {quote_value(model_name)} has no live version.",
            RunStepRemedy("train", model_name),
        )
    scorer = context.model_cache.get_cached_scorer(model, version_number)
    if scorer is None:
        scorer = await asyncio.to_thread(context.model_cache.load_scorer, model, version_number)
    return InferenceTarget(model, scorer, version is None)


def classify_and_record(
    context: Context,
    target: InferenceTarget,
    items: Sequence[Input],
    *,
    explain: bool = False,
    may_store: bool = True,
) -> BatchResult:
    """Predict `items` and record them as live traffic. No text is stored unless `may_store`."""
    result = predict_batch(context, target, items, explain=explain)
    if target.is_live:
        traffic_recorder.record_traffic(context, target.model, items, result, may_store=may_store)
    return result


def predict_batch(
    context: Context, target: InferenceTarget, items: Sequence[Input], *, explain: bool = False
) -> BatchResult:
    """Score `items` and select their actions without recording traffic."""
    items = validate_inputs(items, context.settings.max_post_chars)
    scorer = target.scorer
    classifier = scorer.classifier
    overrides = context.overrides.get_model_overrides(target.model.id) if target.is_live else None
    matched_overrides = overrides.find_overrides(items) if overrides else []

    options = scorer.scoring_options
    if explain:
        options = options._replace(lookup_cache={})
    raw_scores = classifier.compute_scores(items, options)
    predictions = classifier.normalize_scores(raw_scores)
    actions = None
    if scorer.thresholds:
        actions = scorer.thresholds.select_actions(predictions)
        if raw_scores.variants.size:
            limit_quoted_actions(scorer.thresholds, items, raw_scores, actions)
            predictions = classifier.normalize_scores(raw_scores)
        if scorer.rules:
            scorer.thresholds.apply_rules(
                actions, raw_scores.rule_indices, scorer.first_block_rule_index
            )

    rule_actions: dict[int, Action] = {}
    if scorer.rules and not actions:
        rule_actions = _select_rule_actions(scorer, raw_scores.rule_indices, matched_overrides)

    explanations = None
    if explain:
        explanations = classifier.explain_columnar(items, raw_scores, options)
        action_codes = actions.action_codes.tolist() if actions else []
        rule_rows = [row for row, code in enumerate(action_codes) if code in RULE_CODES]
        for row in rule_rows or rule_actions:
            rule = scorer.rules[raw_scores.rule_indices[row]]
            span = raw_scores.rule_spans[row]
            explanations[row]["rule"] = _describe_rule_match(rule, items[row], span)

    label_overrides = {}
    if matched_overrides:
        label_overrides = _apply_overrides(scorer, matched_overrides, actions, explanations)
    return BatchResult(
        target.model.name,
        scorer.version,
        classifier.labels,
        items,
        predictions.probabilities,
        predictions.has_evidence,
        actions,
        label_overrides,
        explanations,
        rule_actions,
        raw_scores.unknown_features,
        predictions if classifier.multi_label else None,
    )


def predict_with_explanation(context: Context, target: InferenceTarget, item: Input) -> Prediction:
    """Return the prediction for `item` with its explanation, without recording traffic."""
    return predict_batch(context, target, [item], explain=True)[0]


def classify_in_slices(
    context: Context,
    target: InferenceTarget,
    items: Sequence[Input],
    body_size: int,
    *,
    explain: bool = False,
) -> Iterator[BatchResult]:
    """Classify `items` in slices of bounded memory use and duration, yielding each result.

    `body_size` is the request's size in bytes. Items are measured only if it exceeds the limit.
    """
    label_count = len(target.scorer.classifier.labels)
    max_items = max(1, min(_MAX_SLICE_ITEMS, _MAX_SLICE_PROBABILITIES // label_count))
    max_size = _MAX_EXPLAINED_SLICE_SIZE if explain else _MAX_SLICE_SIZE
    start_index = 0
    while slice_items := items[start_index : start_index + max_items]:
        if body_size > max_size:
            cumulative_sizes = list(accumulate(map(_measure_item_size, slice_items)))
            slice_items = slice_items[: max(1, bisect_right(cumulative_sizes, max_size))]
        try:
            result = classify_and_record(context, target, slice_items, explain=explain)
        except BayesgateError:
            raise_first_item_error(context, target, slice_items, start_index)
            raise
        yield result
        start_index += len(slice_items)


def raise_first_item_error(
    context: Context, target: InferenceTarget, items: Sequence[Input], start_index: int = 0
) -> None:
    """Raise the error of the first invalid item, with its index counted from `start_index`."""
    for index, item in enumerate(items, start_index):
        try:
            predict_batch(context, target, [item])
        except BayesgateError as error:
            detail = f"items[{index}]: {error.detail}"
            raise type(error)(error.code, detail, *error.remedies) from None


def _measure_item_size(item: Input) -> int:
    """Return the number of characters or tokens in `item`, plus its number of feature values."""
    features = item.get("features")
    post_size = len(item.get("text") or item.get("tokens") or "")
    return post_size + len(features) if isinstance(features, list | dict) else post_size


def _select_rule_actions(
    scorer: Scorer,
    rule_indices: NDArray[np.int32],
    matched_overrides: Sequence[tuple[int, LabelOverride]],
) -> dict[int, Action]:
    """Return the action of each row that matches a rule and has no label override."""
    overridden_rows = {row for row, _ in matched_overrides}
    return {
        row: "block" if rule_indices[row] >= scorer.first_block_rule_index else "review"
        for row in (rule_indices >= 0).nonzero()[0].tolist()
        if row not in overridden_rows
    }


def _describe_rule_match(rule: Rule, item: Input, span: NDArray[np.int32]) -> dict[str, Any]:
    """Return the non-empty fields of `rule`, with the match offsets if `item` has `text`."""
    description = {name: value for name, value in asdict(rule).items() if value}
    if "text" in item:
        description["start"], description["end"] = span.tolist()
    return description


def _apply_overrides(
    scorer: Scorer,
    matched_overrides: Sequence[tuple[int, LabelOverride]],
    actions: ActionArrays | None,
    explanations: Sequence[Explanation] | None,
) -> dict[int, str]:
    """Update `actions` and `explanations` in place, and return the override labels by row.

    A label is returned in the version's spelling, unless the version does not have it yet.
    """
    spellings = map_spellings(scorer.classifier.labels)
    labels_by_row = {}
    for row, override in matched_overrides:
        label = respell_labels(override.label, spellings)
        labels_by_row[row] = label
        if scorer.thresholds and actions:
            scorer.thresholds.apply_override(actions, row, label, is_short=override.is_short)
        if explanations:
            _override_explanation(explanations[row], list_members(label)[0])
    return labels_by_row


def _override_explanation(explanation: Explanation, label: str) -> None:
    """Rewrite `explanation` in place for a moderator's `label`, to which no feature contributed."""
    if explanation["label"] != label:
        explanation["against"] = explanation["label"]
    explanation["label"] = label
    explanation["adjustment"] = {
        name: (name == label) / prior for name, prior in explanation["prior"].items()
    }
    explanation["baseline"] = 0.0
    explanation["evidence"] = []
    explanation.pop("worst_run", None)
    explanation.pop("rule", None)
