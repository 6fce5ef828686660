"""Error rates estimated from moderators' decisions on randomly sampled posts."""

from collections import Counter

from bayesgate.domain.statistics import AuditRates, ErrorRate
from bayesgate.ml.evaluation.metrics import compute_wilson_lower_bound


def estimate_error_rates(totals: Counter[str]) -> AuditRates:
    """Return the error rates of blocks and of allows, and the false positive rate."""
    block_errors = _estimate_rate(totals["block_good"], totals["block_unwanted"])
    allow_errors = _estimate_rate(totals["allow_unwanted"], totals["allow_good"])
    held_benign_rate = _estimate_rate(totals["review_good"], totals["review_unwanted"]).rate

    def compute_false_positive_rate(
        benign_if_blocked: float, benign_if_allowed: float, benign_if_held: float
    ) -> float:
        """Return P(blocked | benign), given P(benign | action) for each action."""
        false_positive_count = totals["block"] * benign_if_blocked
        benign_count = (
            false_positive_count
            + totals["allow"] * benign_if_allowed
            + totals["review"] * benign_if_held
        )
        return false_positive_count / benign_count if false_positive_count else 0.0

    point_estimate = None
    if block_errors.rate is not None:
        point_estimate = compute_false_positive_rate(
            benign_if_blocked=block_errors.rate,
            benign_if_allowed=1 - (allow_errors.rate or 0),
            benign_if_held=1 if held_benign_rate is None else held_benign_rate,
        )
    # Decided held posts are not a random sample, so the bounds use `benign_if_held` of 0 and 1.
    lower_bound = compute_false_positive_rate(block_errors.low, 1 - allow_errors.low, 1)
    upper_bound = compute_false_positive_rate(block_errors.high, 1 - allow_errors.high, 0)
    false_positives = ErrorRate(
        block_errors.audited, block_errors.errors, point_estimate, lower_bound, upper_bound
    )
    return AuditRates(block_errors, allow_errors, false_positives)


def _estimate_rate(error_count: int, correct_count: int) -> ErrorRate:
    """Return the error rate with its 95% confidence interval."""
    audited_count = error_count + correct_count
    rate = error_count / audited_count if audited_count else None
    lower_bound = _compute_lower_bound(error_count, audited_count)
    upper_bound = 1 - _compute_lower_bound(correct_count, audited_count)
    return ErrorRate(audited_count, error_count, rate, lower_bound, upper_bound)


def _compute_lower_bound(event_count: int, audited_count: int) -> float:
    """Return the Wilson lower bound with continuity correction, which small counts require."""
    return compute_wilson_lower_bound(event_count - 0.5, audited_count) if event_count else 0.0
