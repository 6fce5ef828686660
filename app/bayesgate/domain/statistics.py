"""Statistics of a model's live traffic. Counts are aggregated by UTC hour."""

import datetime
from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bayesgate.domain.policy import ThresholdSource

SECONDS_PER_HOUR = 3600
HOURS_PER_DAY = 24
RETENTION_DAYS = 400

type HourlyCounts = Counter[tuple[int, str]]  # Keyed by (epoch hour, counter name).
SignatureKind = Literal["phrase", "short", "link"]


def to_epoch_hour(timestamp: float) -> int:
    """Convert a Unix timestamp to whole hours since the epoch."""
    return int(timestamp // SECONDS_PER_HOUR)


def count_posts(totals: Counter[str]) -> int:
    """Sum the per-action counters in `totals`. `none` counts predictions made without a policy."""
    return sum(totals[action] for action in ("allow", "review", "block", "none"))


class CampaignSignature(NamedTuple):
    """The digest of a phrase, a whole short post or a link domain, with its post counts."""

    digest: int
    kind: SignatureKind
    post_count: int
    allowed_count: int
    example_id: str | None  # The id of one post with this digest.


@dataclass(frozen=True, slots=True)
class DailyStats:
    """The traffic and review counts of one UTC day."""

    date: datetime.date
    posts: int
    allow: int
    review: int
    block: int
    unfamiliar: int
    decided: int
    overturned: int
    waiting: int  # The peak number of pending items.
    longest_wait: int  # In seconds.
    caught: int  # Held posts that moderators rejected, and blocks that no audit overturned.


@dataclass(frozen=True, slots=True)
class Backlog:
    """The counts of pending review and audit items, and the oldest review item's age in seconds."""

    waiting: int
    longest_wait: float
    audits: int


@dataclass(frozen=True, slots=True)
class ErrorRate:
    """An estimated error rate, with its 95% confidence interval."""

    audited: int
    errors: int
    rate: float | None
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class AuditRates:
    """The error rates estimated from audited posts."""

    wrong_blocks: ErrorRate  # The proportion of blocked posts that were acceptable.
    misses: ErrorRate  # The proportion of allowed posts that had a flagged label.
    good_blocked: ErrorRate  # The proportion of acceptable posts blocked, which the policy limits.


@dataclass(frozen=True, slots=True)
class ActiveThreshold:
    """A threshold in force. A `value` of None means that no score blocks."""

    value: float | None
    source: ThresholdSource


@dataclass(frozen=True, slots=True)
class ActiveThresholds:
    """The thresholds that the live version applies, and what automatic blocking still needs."""

    review_at: ActiveThreshold
    block_at: ActiveThreshold
    good_posts_needed: int
    blocking_needs: str | None  # None if the score blocks, or the policy disables that.
    holds_unfamiliar: bool  # False once unfamiliar posts are normal in the model's traffic.


@dataclass(frozen=True, slots=True)
class CatchRate:
    """The true positives that were held or blocked in a period. An unknown value is None."""

    days: int
    posts: int
    per_1000: float | None  # Per 1,000 posts. Undecided posts are assumed to be like decided ones.
    share: float | None  # Recall, with false negatives estimated from the audit.


@dataclass(frozen=True, slots=True)
class CatchTrend:
    """The catch rates of a recent period and of the period before it."""

    recent: CatchRate
    previous: CatchRate


@dataclass(frozen=True, slots=True)
class Alert:
    """A monitoring warning, with a stable `code` and a human-readable `detail`."""

    code: str
    detail: str


@dataclass(frozen=True, slots=True)
class Stats:
    """A model's daily counts, queue backlog, audited error rates, catch trend and warnings."""

    days: list[DailyStats]
    queue: Backlog
    audit: AuditRates
    trend: CatchTrend
    warnings: list[Alert]


@dataclass(frozen=True, slots=True)
class ShadowAgreement:
    """The number of posts decided during a shadow trial, and each version's correct predictions."""

    decided: int
    live: int
    shadow: int
    better: Literal["live", "shadow"] | None


@dataclass(frozen=True, slots=True)
class ShadowComparison:
    """A comparison of the shadow version with `live_version` on live traffic."""

    live_version: int | None
    compared: int
    changed: int
    table: dict[str, dict[str, int]]  # Post counts by live action, then by shadow action.
    agreement: ShadowAgreement


@dataclass(frozen=True, slots=True)
class ShadowReport(ShadowComparison):
    """A trial's totals since the last manual promotion, which span its automatic successors."""

    version: int | None
    by_live_version: list[ShadowComparison]  # The most recent live versions, newest first.
