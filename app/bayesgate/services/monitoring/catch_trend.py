"""The trend in true positives that the model held or blocked, and the alert for its decline."""

from collections import Counter

from sqlalchemy import Connection

from bayesgate.db.repositories import statistics
from bayesgate.domain.statistics import HOURS_PER_DAY, Alert, CatchRate, CatchTrend, count_posts
from bayesgate.services.monitoring.drift import Proportion

# (recent days, days before those). The first pair is reported; a decline in any raises the alert.
_WINDOW_DAYS = ((7, 28), (2, 7))
_MIN_DECLINE_FACTOR = 1.25
_MIN_LOG_LIKELIHOOD_RATIO = 5  # Without a decline, about one test in a thousand exceeds this.
_MIN_AUDIT_COUNT = 50


def count_detected_posts(totals: Counter[str]) -> int:
    """Count true positives: rejected posts, plus blocks that no audit labelled benign."""
    return _count_rejected_posts(totals) + max(totals["block"] - totals["block_good"], 0)


def compute_trend(connection: Connection, model_id: int, current_hour: int) -> CatchTrend:
    """Return the catch rates of the last week and of the four weeks before it."""
    recent, previous = _sum_windows(connection, model_id, current_hour, _WINDOW_DAYS[0])
    recent_days, previous_days = _WINDOW_DAYS[0]
    return CatchTrend(_estimate_rate(recent, recent_days), _estimate_rate(previous, previous_days))


def find_decline_alert(connection: Connection, model_id: int, current_hour: int) -> Alert | None:
    """Return an alert if significantly fewer true positives are detected per post than before."""
    for window_days in _WINDOW_DAYS:
        totals = _sum_windows(connection, model_id, current_hour, window_days)
        recent, previous = map(_compute_detected_proportion, totals)
        if recent.total_count and previous.is_significantly_above(
            recent, _MIN_DECLINE_FACTOR, _MIN_LOG_LIKELIHOOD_RATIO
        ):
            return Alert(
                "caught_decline",
                f"In the last {window_days[0]} days, {1000 * recent.rate:.1f} unwanted posts were "
                f"caught per 1,000 posts, against {1000 * previous.rate:.1f} before. Either there "
                "is less abuse or the model misses more of it; the audit's misses show which.",
            )
    return None


def _sum_windows(
    connection: Connection, model_id: int, current_hour: int, window_days: tuple[int, int]
) -> list[Counter[str]]:
    recent_days, previous_days = window_days
    first_recent_hour = current_hour + 1 - recent_days * HOURS_PER_DAY
    recent_hours = range(first_recent_hour, current_hour + 2)
    previous_hours = range(first_recent_hour - previous_days * HOURS_PER_DAY, first_recent_hour)
    return [
        statistics.sum_counts(connection, model_id, hours)
        for hours in (recent_hours, previous_hours)
    ]


def _count_rejected_posts(totals: Counter[str]) -> int:
    """Count rejections in the queue, and those sent as feedback on a post that was not allowed."""
    reported_miss_count = max(totals["missed"] - totals["allow_unwanted"], 0)
    return totals["review_unwanted"] + max(totals["feedback_unwanted"] - reported_miss_count, 0)


def _compute_detected_proportion(totals: Counter[str]) -> Proportion:
    """Return the detected posts in the share of traffic whose held posts have been decided."""
    rejected_count = _count_rejected_posts(totals)
    decided_count = rejected_count + totals["review_good"] + totals["feedback_good"]
    coverage = min(decided_count / totals["review"], 1) if totals["review"] else 1
    blocked_count = count_detected_posts(totals) - rejected_count
    post_count = coverage * count_posts(totals)
    return Proportion(min(rejected_count + coverage * blocked_count, post_count), post_count)


def _estimate_rate(totals: Counter[str], day_count: int) -> CatchRate:
    detections = _compute_detected_proportion(totals)
    post_count = count_posts(totals)
    audit_count = totals["allow_good"] + totals["allow_unwanted"]
    share = None
    if audit_count >= _MIN_AUDIT_COUNT and detections.rate:
        missed_count = totals["allow"] * totals["allow_unwanted"] / audit_count
        share = detections.rate / (detections.rate + missed_count / post_count)
    per_1000 = 1000 * detections.rate if detections.total_count else None
    return CatchRate(day_count, post_count, per_1000, share)
