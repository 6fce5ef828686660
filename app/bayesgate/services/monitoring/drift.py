"""Drift detection: alerts for recent traffic that differs significantly from its baseline."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection

from bayesgate.db.repositories import statistics
from bayesgate.domain.statistics import HOURS_PER_DAY, Alert, CampaignSignature, count_posts
from bayesgate.domain.text import quote_value

BASELINE_HOURS = 7 * HOURS_PER_DAY
_WINDOW_HOURS = (HOURS_PER_DAY, 2)  # The short window detects bursts that a full day would dilute.

# Hundreds of signatures are tested every hour. Without drift, about one test in ten million
# exceeds this threshold.
_MIN_LOG_LIKELIHOOD_RATIO = 14
_MIN_POST_COUNT = 10
_MIN_CAMPAIGN_PROPORTION = 0.005
_CAMPAIGN_INCREASE_FACTOR = 5
_RATE_INCREASE_FACTOR = 2
_RATE_DECREASE_FACTOR = 4
# The prior proportion of posts with a given signature, by kind. Its weight decreases to zero as
# the baseline grows to _MIN_BASELINE_POSTS.
_PRIOR_SIGNATURE_RATES = {"phrase": 0.02, "short": 0.05, "link": 0.05}
_MIN_BASELINE_POSTS = 1_000
# Counter name -> (alert code, description of the counted posts).
_MONITORED_RATES = {
    "review": ("held_share", "were held for review"),
    "unfamiliar": ("unfamiliar_share", "were unlike the model's training data"),
    "missed": ("overturns", "were allowed, and then labelled unwanted by a moderator"),
}


class Proportion(NamedTuple):
    """A binomial observation: `event_count` of `total_count` posts."""

    event_count: float
    total_count: float

    @property
    def rate(self) -> float:
        return self.event_count / self.total_count if self.total_count else 0

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of the observation at its maximum-likelihood rate."""
        counts = (self.event_count, self.total_count - self.event_count)
        return sum(count * math.log(count / self.total_count) for count in counts if count > 0)

    def is_significantly_above(
        self, other: Proportion, factor: float, min_log_ratio: float = _MIN_LOG_LIKELIHOOD_RATIO
    ) -> bool:
        """Return whether the rate is `factor` times that of `other` and passes the G-test."""
        if self.event_count < _MIN_POST_COUNT or not self.total_count:
            return False
        if self.rate < factor * other.rate:
            return False
        pooled_proportion = Proportion(
            self.event_count + other.event_count, self.total_count + other.total_count
        )
        log_ratio = self.log_likelihood + other.log_likelihood - pooled_proportion.log_likelihood
        return log_ratio >= min_log_ratio


class _Window(NamedTuple):
    """The totals of a recent period and of its baseline, and the period's campaigns."""

    hour_count: int
    recent_totals: Counter[str]
    baseline_totals: Counter[str]
    campaigns: list[CampaignSignature]


def detect_drift(connection: Connection, model_id: int, current_hour: int) -> list[Alert]:
    """Return at most one alert per code, preferring the longer window."""
    alerts_by_code: dict[str, Alert] = {}
    for window in _iter_windows(connection, model_id, current_hour):
        for alert in (
            *map(_build_campaign_alert, window.campaigns),
            *_detect_rate_changes(window.recent_totals, window.baseline_totals),
        ):
            detail = f"In the last {window.hour_count} hours, {alert.detail}"
            alerts_by_code.setdefault(alert.code, Alert(alert.code, detail))
    return list(alerts_by_code.values())


def find_campaign_digests(connection: Connection, model_id: int, current_hour: int) -> set[int]:
    """Return the digests of the signatures whose frequency increased significantly."""
    windows = _iter_windows(connection, model_id, current_hour)
    return {signature.digest for window in windows for signature in window.campaigns}


def _iter_windows(connection: Connection, model_id: int, current_hour: int) -> Iterator[_Window]:
    for window_hours in _WINDOW_HOURS:
        # Include the next hour, because another process's clock may be ahead.
        recent_hours = range(current_hour + 1 - window_hours, current_hour + 2)
        baseline_hours = range(recent_hours.start - BASELINE_HOURS, recent_hours.start)
        recent_totals = statistics.sum_counts(connection, model_id, recent_hours)
        baseline_totals = statistics.sum_counts(connection, model_id, baseline_hours)
        min_post_count = max(
            _MIN_POST_COUNT, math.ceil(_MIN_CAMPAIGN_PROPORTION * recent_totals["examined"])
        )
        signatures = statistics.list_frequent_signatures(
            connection, model_id, recent_hours, min_post_count
        )
        baseline_counts = statistics.sum_signature_counts(
            connection, model_id, baseline_hours, [signature.digest for signature in signatures]
        )
        campaigns = _detect_campaigns(signatures, baseline_counts, recent_totals, baseline_totals)
        yield _Window(window_hours, recent_totals, baseline_totals, list(campaigns))


def _detect_rate_changes(
    recent_totals: Counter[str], baseline_totals: Counter[str]
) -> Iterator[Alert]:
    """Yield an alert for each monitored rate that increased, and for a decreased review rate."""
    for counter_name, (code, description) in _MONITORED_RATES.items():
        recent = Proportion(recent_totals[counter_name], count_posts(recent_totals))
        baseline = Proportion(baseline_totals[counter_name], count_posts(baseline_totals))
        has_increased = recent.is_significantly_above(baseline, _RATE_INCREASE_FACTOR)
        has_decreased = baseline.is_significantly_above(recent, _RATE_DECREASE_FACTOR)
        if has_increased or (counter_name == "review" and has_decreased):
            yield Alert(
                code,
                f"{recent.rate:.1%} of posts {description}, against {baseline.rate:.1%} before.",
            )


def _detect_campaigns(
    signatures: list[CampaignSignature],
    baseline_counts: Counter[int],
    recent_totals: Counter[str],
    baseline_totals: Counter[str],
) -> Iterator[CampaignSignature]:
    """Yield each signature whose frequency increased significantly."""
    prior_weight = max(0, _MIN_BASELINE_POSTS - baseline_totals["examined"]) / 10
    for signature in signatures:
        prior_count = prior_weight * _PRIOR_SIGNATURE_RATES[signature.kind]
        baseline = Proportion(
            baseline_counts[signature.digest] + prior_count,
            baseline_totals["examined"] + prior_weight,
        )
        recent = Proportion(signature.post_count, recent_totals["examined"])
        if recent.is_significantly_above(baseline, _CAMPAIGN_INCREASE_FACTOR):
            yield signature


def _build_campaign_alert(signature: CampaignSignature) -> Alert:
    if signature.kind == "link":
        code = "link_burst"
        description = "linked to one domain that used to be rare"
    else:
        code = "flood"
        description = "were copies or near copies of one another"
    detail = (
        f"at least {signature.post_count:,} posts {description}; "
        f"{signature.allowed_count:,} were allowed."
    )
    if signature.example_id:
        detail += f" One of them has the id {quote_value(signature.example_id)}."
    return Alert(code, detail)
