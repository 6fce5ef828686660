"""Buffers for the statistics of live traffic until they are written. Posts go to the journal.

Every buffer is bounded, so that a database outage cannot exhaust the process's memory.
"""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bayesgate.domain.predictions import Prediction
from bayesgate.domain.review import Revocation, estimate_input_size
from bayesgate.domain.statistics import CampaignSignature, HourlyCounts

_MAX_REVOCATIONS = 200_000
_MAX_CHARACTERS = 16_000_000

# Campaign detection and shadow scoring cost far more than classification, so under load they
# process a sample of the traffic.
_SAMPLED_POSTS_PER_SECOND = 100
_MAX_SAMPLED_POSTS = 5_000


class SampledPost(NamedTuple):
    """A classified input that was selected for campaign detection and shadow scoring."""

    item: Any
    prediction: Prediction
    may_store: bool


@dataclass(slots=True)
class ModelTraffic:
    """One model's traffic since its last flush."""

    model_name: str
    started_at: float = field(default_factory=time.monotonic)
    counts: HourlyCounts = field(default_factory=Counter)
    revocations: list[Revocation] = field(default_factory=list)  # Not stored in the journal.
    sampled_posts: list[SampledPost] = field(default_factory=list)
    character_count: int = 0

    def add_counts(self, hour: int, increments: Mapping[str, int]) -> None:
        counts = self.counts
        for counter_name, increment in increments.items():
            counts[hour, counter_name] += increment

    def add_revocations(self, revocations: Iterable[Revocation]) -> None:
        if len(self.revocations) < _MAX_REVOCATIONS:
            self.revocations += revocations

    def add_sampled_posts(
        self, items: Sequence[Any], predictions: Sequence[Prediction], may_store: bool
    ) -> None:
        """Append the posts that fit."""
        for item, prediction in zip(items, predictions, strict=True):
            if (
                len(self.sampled_posts) < _MAX_SAMPLED_POSTS
                and self.character_count < _MAX_CHARACTERS
            ):
                self.sampled_posts.append(SampledPost(item, prediction, may_store))
                self.character_count += estimate_input_size(item)


@dataclass(frozen=True, slots=True)
class TrafficBatch:
    """Traffic prepared for the database. The write is retried until its commit is acknowledged."""

    model_name: str
    counts: HourlyCounts
    revocations: list[Revocation]
    hour: int
    signatures: list[CampaignSignature]
    idempotency_token: str = field(default_factory=lambda: secrets.token_hex(8))


class TrafficBuffer:
    """The unwritten traffic of all models. Every dict is keyed by model id."""

    def __init__(self) -> None:
        self.process_token = secrets.token_hex(8)

        self.record_lock = threading.Lock()  # Guards the next two attributes.
        self.traffic_by_model: dict[int, ModelTraffic] = {}
        self._quota_consumed_until: dict[int, float] = {}

        self.flush_lock = threading.Lock()  # Guards the next two attributes.
        self.unwritten_batches: dict[int, TrafficBatch] = {}
        self.seen_signatures: set[int] = set()  # See `campaign_signatures.collect_signatures`.

    def reserve_sampling_quota(self, model_id: int, post_count: int) -> int:
        """Take up to `post_count` tokens from the model's token bucket, and return the number.

        The caller must hold `record_lock`.
        """
        now = time.monotonic()
        earliest_time = now - _MAX_SAMPLED_POSTS / _SAMPLED_POSTS_PER_SECOND
        consumed_until = max(self._quota_consumed_until.get(model_id, earliest_time), earliest_time)
        quota = min(post_count, int((now - consumed_until) * _SAMPLED_POSTS_PER_SECOND))
        self._quota_consumed_until[model_id] = consumed_until + quota / _SAMPLED_POSTS_PER_SECOND
        return quota
