"""The histogram of live scores as hourly counters, until they are added to the traffic profile."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from bayesgate.db.repositories.traffic_profiles import SCORE_COUNTER_PREFIX
from bayesgate.domain.registry import Model
from bayesgate.domain.statistics import HourlyCounts
from bayesgate.errors import BayesgateError
from bayesgate.ml.predictions import STARTER_ONLY_RATIO
from bayesgate.ml.thresholds import ALLOW_CODE
from bayesgate.ml.traffic.profile import BIN_CENTERS, ScoreCounts
from bayesgate.services.context import Context
from bayesgate.serving.traffic_buffer import SampledPost

_UNFAMILIAR_SUFFIX = "unfamiliar"


def count_scores(
    context: Context, model: Model, sampled_posts: Sequence[SampledPost], counts: HourlyCounts
) -> Counter[str]:
    """Return the counter increments for one flush, whose action counts are `counts`.

    The posts are scored again, because a prediction does not show that an allowed post was
    unfamiliar, and this keeps the work out of the request. Overridden posts are left out.
    """
    if model.policy is None or model.live_version is None:
        return Counter()
    items = [post.item for post in sampled_posts if post.prediction["basis"] != "correction"]
    try:
        scorer = context.model_cache.load_scorer(model, model.live_version)
        predictions = scorer.classifier.predict(items, scorer.scoring_options) if items else None
    except BayesgateError:
        return Counter()
    increments: Counter[str] = Counter()
    if scorer.thresholds and scorer.thresholds.block_at is not None:
        allowed_counts = (count for (_, name), count in counts.items() if name == "allow")
        increments["allow_while_blocking"] = sum(allowed_counts)
    if scorer.thresholds and predictions:
        actions = scorer.thresholds.select_actions(predictions)
        # `review_at` does not apply to a post that the starters scored alone, so if that was
        # allowed it counts below every threshold. It is never blocked, but it is not unfamiliar.
        is_starter_only = predictions.in_vocabulary_ratios == STARTER_ONLY_RATIO
        actions.scores[is_starter_only & (actions.action_codes == ALLOW_CODE)] = 0
        actions.block_scores[is_starter_only] = 1
        score_counts = ScoreCounts.from_actions(actions)
        prefix = f"{SCORE_COUNTER_PREFIX}{scorer.version}:"
        increments[prefix + _UNFAMILIAR_SUFFIX] = int(score_counts.unfamiliar_count)
        for index in np.flatnonzero(score_counts.bins).tolist():
            increments[f"{prefix}{index}"] = int(score_counts.bins[index])
    return increments


def parse_score_counters(counters: HourlyCounts) -> dict[int, ScoreCounts]:
    """Convert counters with `SCORE_COUNTER_PREFIX` to a histogram for each version."""
    counts_by_version: dict[int, Counter[str]] = defaultdict(Counter)
    for (_, name), count in counters.items():
        version, suffix = name.removeprefix(SCORE_COUNTER_PREFIX).split(":")
        counts_by_version[int(version)][suffix] += count
    return {
        version: ScoreCounts(
            np.array([counts[str(index)] for index in range(BIN_CENTERS.size)], np.float64),
            counts[_UNFAMILIAR_SUFFIX],
        )
        for version, counts in counts_by_version.items()
    }
