"""Scoring for statistics only: the shadow version on live traffic, and inputs being corrected."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from bayesgate.domain.inputs import Input, to_match_key
from bayesgate.domain.predictions import Prediction
from bayesgate.domain.registry import Model
from bayesgate.domain.review import is_prediction_overturned
from bayesgate.errors import BayesgateError
from bayesgate.services.context import Context
from bayesgate.services.inference import predict
from bayesgate.serving.traffic_buffer import SampledPost

SHADOW_COUNTER_PREFIX = "shadow:"
_CHUNK_SIZE = 50  # Request threads can acquire the GIL between chunks.


@dataclass(frozen=True, slots=True)
class PreCorrectionScores:
    """The live and shadow predictions for `item` before a correction of it is stored."""

    model: Model  # The model's state at the time of scoring.
    item: Input
    live: Prediction
    shadow: Prediction | None

    def list_agreement_counters(self, label: str) -> list[str]:
        """Return the shadow trial's counters to increment for a moderator's `label`."""
        if self.shadow is None:
            return []
        names = ["decided"]
        for name, prediction in (("live", self.live), ("shadow", self.shadow)):
            if not is_prediction_overturned(
                self.model.policy, prediction["action"], prediction["label"], label
            ):
                names.append(name)
        return [_build_counter_name(self.model, name, self.live["version"]) for name in names]


def score_before_correction(
    context: Context, model: Model, item: Input
) -> PreCorrectionScores | None:
    """Score `item` with the live and shadow versions. Return None without a live prediction."""
    live = _try_predict(context, model, model.live_version, [item])
    if not live:
        return None
    shadow = _try_predict(context, model, model.shadow_version, [item])
    return PreCorrectionScores(model, item, live[0], shadow[0] if shadow else None)


def compare_shadow_predictions(
    context: Context, model: Model, sampled_posts: Sequence[SampledPost]
) -> Counter[str]:
    """Score `sampled_posts` with the shadow version, and return the trial's counter increments."""
    if not model.shadow_version:
        return Counter()
    counts: Counter[str] = Counter()
    for chunk in batched(sampled_posts, _CHUNK_SIZE, strict=False):
        items = [post.item for post in chunk]
        # An override that was created after a post was served must not count as a change.
        predictions = _try_predict(context, model, model.shadow_version, items, use_overrides=False)
        for post, prediction in zip(chunk, predictions, strict=False):
            live = post.prediction
            shadow = live if live["basis"] == "correction" else prediction
            names = ["compared", f"{live['action']}>{shadow['action']}"]
            if _is_outcome_different(live, shadow):
                names.append("changed")
            counts.update(_build_counter_name(model, name, live["version"]) for name in names)
    return counts


def group_by_live_version(model: Model, totals: Counter[str]) -> dict[int, Counter[str]]:
    """Return the counters in `totals` that belong to the model's trial, by live version."""
    prefix = f"{SHADOW_COUNTER_PREFIX}{model.shadow_version}:"
    counts_by_version: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for counter_name, total in totals.items():
        name, _, live_version = counter_name.removeprefix(prefix).partition("@")
        if counter_name.startswith(prefix) and live_version:
            counts_by_version[int(live_version)][name] = total
    return counts_by_version


def _build_counter_name(model: Model, name: str, live_version: int) -> str:
    """Qualify `name` with both versions, so that late counts of old trials are ignored."""
    return f"{SHADOW_COUNTER_PREFIX}{model.shadow_version}:{name}@{live_version}"


def _try_predict(
    context: Context,
    model: Model,
    version_number: int | None,
    items: Sequence[Input],
    *,
    use_overrides: bool = True,
) -> list[Prediction]:
    """Predict with the model's policy and rules. Return [] on any error."""
    if version_number is None:
        return []
    try:
        scorer = context.model_cache.load_scorer(model, version_number)
        target = predict.InferenceTarget(model, scorer, is_live=use_overrides)
        return list(predict.predict_batch(context, target, [item.copy() for item in items]))
    except BayesgateError:
        return []


def _is_outcome_different(live: Prediction, shadow: Prediction) -> bool:
    """Compare the actions or, for a model without a policy, the labels."""
    if live["action"] is None:
        return to_match_key(live["label"]) != to_match_key(shadow["label"])
    return live["action"] != shadow["action"]
