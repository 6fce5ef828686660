"""Updates of each model's traffic profile, from new score counts and moderators' decisions.

Any process may update a profile. All of them derive the thresholds from the stored one.
"""

import secrets
import time
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection

from bayesgate.db.repositories import models, sample_queries, statistics, traffic_profiles
from bayesgate.db.repositories.labels import LabelStore
from bayesgate.domain.inputs import Sample
from bayesgate.domain.registry import Model, StoredTrafficProfile
from bayesgate.domain.review import estimate_input_size, is_label_flagged
from bayesgate.domain.statistics import (
    HOURS_PER_DAY,
    SECONDS_PER_HOUR,
    HourlyCounts,
    to_epoch_hour,
)
from bayesgate.errors import BayesgateError
from bayesgate.ml.traffic.equating import convert_profile, score_decisions
from bayesgate.ml.traffic.profile import ScoreCounts, TrafficProfile, TrafficTotals
from bayesgate.services.context import Context
from bayesgate.services.traffic.score_counts import parse_score_counters

_WINDOW_HOURS = 90 * HOURS_PER_DAY
_MAX_DECISION_COUNT = 10_000
_MAX_DECISION_CHARACTERS = 16_000_000
_SCORE_COUNTER_HOURS = 2 * HOURS_PER_DAY
_MIN_NEW_POST_COUNT = 50  # Fewer posts wait for the next update, unless the version has changed.
_MAX_CPU_SHARE = 0.05


class _Observations(NamedTuple):
    """The inputs of one update, read in one transaction."""

    model: Model
    score_counters: HourlyCounts
    decisions: list[Sample]
    totals: TrafficTotals


class TrafficProfileUpdater:
    """One process's periodic task that updates the profiles whose inputs have changed."""

    def __init__(self) -> None:
        self._label_counts_by_model: dict[int, dict[str, int]] = {}  # As of the last update.
        self._next_run_at = 0.0

    def update_due_profiles(self, context: Context) -> None:
        """Update every due profile, unless that would exceed `_MAX_CPU_SHARE`."""
        if time.monotonic() < self._next_run_at:
            return
        start_cpu_seconds = time.thread_time()
        label_counts_by_model = {}
        for model in context.snapshot.models.values():
            if model.policy is None or model.live_version is None:
                continue
            with context.database.begin_read() as connection:
                label_counts = LabelStore(connection, model.id).get_counts()
                score_counters = _read_score_counters(connection, model)
            has_changed_samples = label_counts != self._label_counts_by_model.get(model.id)
            is_due = _has_new_traffic(model, score_counters) or (
                has_changed_samples and model.traffic_profile
            )
            if not is_due or update_traffic_profile(context, model.name):
                label_counts_by_model[model.id] = label_counts
        self._label_counts_by_model = label_counts_by_model
        cpu_seconds = time.thread_time() - start_cpu_seconds
        self._next_run_at = time.monotonic() + cpu_seconds / _MAX_CPU_SHARE


def update_traffic_profile(context: Context, model_name: str) -> bool:
    """Update the model's profile. Return False if that failed, or another process did it first."""
    with context.database.begin_read() as connection:
        model = models.find_model(connection, model_name)
        if model is None:
            return False
        observations = _read_observations(connection, model)
    profile = _build_profile(context, observations)
    if profile is None:
        return False
    stored_profile = StoredTrafficProfile(
        revision=secrets.token_hex(8),
        version=profile.version,
        good_count=int(profile.totals.good_count),
        data=profile.to_bytes(),
    )
    with context.database.begin_write() as connection:
        locked_model = models.find_model(connection, model_name, lock=True)
        if locked_model is None or locked_model.id != model.id:
            return False
        if locked_model.traffic_profile != model.traffic_profile:
            return False
        traffic_profiles.consume_score_counters(connection, model.id, observations.score_counters)
        traffic_profiles.replace_profile(connection, model.id, stored_profile)
    context.snapshot.refresh()
    return True


def _read_score_counters(connection: Connection, model: Model) -> HourlyCounts:
    current_hour = to_epoch_hour(time.time())
    hours = range(current_hour - _SCORE_COUNTER_HOURS, current_hour + 2)
    return traffic_profiles.list_score_counters(connection, model.id, hours)


def _has_new_traffic(model: Model, score_counters: HourlyCounts) -> bool:
    if not score_counters:
        return False
    profile = model.traffic_profile
    has_new_version = profile is not None and profile.version != model.live_version
    return has_new_version or score_counters.total() >= _MIN_NEW_POST_COUNT


def _read_observations(connection: Connection, model: Model) -> _Observations:
    """Read the newest decisions that fit the limits, and the traffic of the hours they span."""
    current_hour = to_epoch_hour(time.time())
    first_hour = current_hour - _WINDOW_HOURS
    decisions: list[Sample] = []
    character_count = 0
    for created_at, sample in sample_queries.iter_recent_corrections(
        connection, model, first_hour * SECONDS_PER_HOUR, _MAX_DECISION_COUNT + 1
    ):
        character_count += estimate_input_size(sample.input)
        if len(decisions) == _MAX_DECISION_COUNT or character_count > _MAX_DECISION_CHARACTERS:
            first_hour = to_epoch_hour(created_at) + 1
            break
        decisions.append(sample)
    hours = range(first_hour, current_hour + 2)
    counts_by_day = statistics.aggregate_counts_by_day(connection, model.id, hours)
    totals = sum_traffic_totals(counts_by_day, has_queue=model.review_queue)
    # A deleted approval is still in the counts, but no longer limits `block_at`.
    stored_count = sum(not is_label_flagged(model.policy, sample.label) for sample in decisions)
    coverage = _compute_coverage(stored_count, sum(map(_count_approvals, counts_by_day.values())))
    totals = totals._replace(verified_good_count=totals.verified_good_count * coverage)
    return _Observations(model, _read_score_counters(connection, model), decisions, totals)


def sum_traffic_totals(counts_by_day: dict[int, Counter[str]], *, has_queue: bool) -> TrafficTotals:
    """Count the benign posts, discounted by each day's fraction of undecided held posts.

    Without `has_queue`, feedback counts as decisions on the held posts of its day or earlier ones.
    """
    daily_totals = []
    feedback_count = 0
    for _, counts in sorted(counts_by_day.items(), reverse=True):
        benign_count = counts["allow"] + counts["review_good"]
        decided_count = counts["review_good"] + counts["review_unwanted"]
        if not has_queue:
            benign_count += counts["feedback_good"]
            feedback_count += counts["feedback_good"] + counts["feedback_unwanted"]
            matched_count = min(feedback_count, max(counts["review"] - decided_count, 0))
            feedback_count -= matched_count
            decided_count += matched_count
        reviewed_count = benign_count * _compute_coverage(decided_count, counts["review"])
        # A bulk approval stores few samples, and the scores of its other posts are unknown.
        approved_count = counts["review_good"] + counts["block_good"]
        sampled_count = approved_count - counts["unsampled_good"]
        reviewed_count *= _compute_coverage(sampled_count, approved_count)
        audited_count = counts["block_good"] + counts["block_unwanted"]
        audit_coverage = _compute_coverage(audited_count, counts["block_drawn"] or counts["block"])
        blocking_share = min(counts["allow_while_blocking"] / max(counts["allow"], 1), 1)
        verified_count = reviewed_count * (1 - blocking_share * (1 - audit_coverage))
        daily_totals.append((benign_count, reviewed_count, verified_count, counts["block_good"]))
    return TrafficTotals(*map(sum, zip(*daily_totals, strict=True)))


def _count_approvals(counts: Counter[str]) -> int:
    """Return the number of approvals, other than audits of allowed posts, that stored a sample."""
    approved_count = counts["review_good"] + counts["block_good"] + counts["feedback_good"]
    return approved_count - counts["unsampled_good"]


def _compute_coverage(decided_count: int, total_count: int) -> float:
    return min(decided_count / total_count, 1) if total_count else 1


def _build_profile(context: Context, observations: _Observations) -> TrafficProfile | None:
    """Return the updated profile, or None if no version can score the decisions.

    The profile moves to the live version's scale only once that version has served traffic. One
    conversion from all of a session's decisions is more accurate than one for each retraining.
    """
    model = observations.model
    if model.live_version is None:
        return None
    counts_by_version = parse_score_counters(observations.score_counters)
    profile = _rescore_stored_profile(context, observations)
    if profile and profile.version in counts_by_version:
        profile = profile.add_counts(counts_by_version.pop(profile.version))
    if profile and not counts_by_version:
        return profile
    # Counts of versions that are neither the profile's nor the newest one are few, and are dropped.
    version = model.live_version
    if version not in counts_by_version:
        version = max(counts_by_version, default=version)
    new_profile = _create_profile(context, observations, version)
    if new_profile is None:
        return profile or _create_profile(context, observations, model.live_version)
    if profile:
        new_profile = convert_profile(profile, version, new_profile.decisions)
    return new_profile.add_counts(counts_by_version.get(version, ScoreCounts.create_empty()))


def _rescore_stored_profile(context: Context, observations: _Observations) -> TrafficProfile | None:
    """Return the stored histogram with the current decisions, or None if it is not usable."""
    stored_profile = observations.model.traffic_profile
    if stored_profile is None:
        return None
    previous_profile = TrafficProfile.from_bytes(stored_profile.data)
    profile = _create_profile(context, observations, previous_profile.version)
    if profile is None or profile.flagged_labels != previous_profile.flagged_labels:
        return None
    return replace(profile, counts=previous_profile.counts)


def _create_profile(
    context: Context, observations: _Observations, version: int
) -> TrafficProfile | None:
    """Return a profile with no score counts, or None if `version` cannot score the decisions."""
    try:
        thresholds = context.model_cache.load_scorer(observations.model, version).sample_thresholds
        if thresholds is None:
            return None
        decisions = score_decisions(thresholds, observations.decisions)
    except BayesgateError as error:
        if error.code == "database_unavailable":
            raise
        return None
    counts = ScoreCounts.create_empty()
    return TrafficProfile(version, thresholds.policy.flag, counts, decisions, observations.totals)
