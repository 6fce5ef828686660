"""The thresholds that a model's live version applies, with their sources."""

from bayesgate import ml
from bayesgate.domain.registry import Model
from bayesgate.domain.statistics import ActiveThreshold, ActiveThresholds
from bayesgate.errors import BayesgateError
from bayesgate.services.context import Context


def get_active_thresholds(context: Context, model: Model) -> ActiveThresholds | None:
    """Return the thresholds in force, or None without a policy or a readable live version."""
    if model.policy is None or model.live_version is None:
        return None
    try:
        thresholds = context.model_cache.load_scorer(model, model.live_version).thresholds
    except BayesgateError:
        return None
    if thresholds is None:
        return None
    return ActiveThresholds(
        review_at=ActiveThreshold(thresholds.review_at, thresholds.review_source),
        block_at=ActiveThreshold(thresholds.block_at, thresholds.block_source),
        good_posts_needed=thresholds.missing_good_count,
        blocking_needs=_describe_blocking_needs(thresholds),
        holds_unfamiliar=thresholds.holds_unfamiliar,
    )


def _describe_blocking_needs(thresholds: ml.Thresholds) -> str | None:
    if thresholds.block_at is not None or thresholds.block_source == "policy":
        return None
    if thresholds.missing_good_count:
        return (
            f"Blocking needs {thresholds.missing_good_count:,} more good posts, either as samples "
            "or as live traffic whose held posts are decided."
        )
    return (
        "Blocking needs a score that few enough good posts reach, and at which nine in ten "
        "decided posts are unwanted. More decisions may provide one."
    )
