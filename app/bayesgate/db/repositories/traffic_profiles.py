"""A model's traffic profile, stored as one row and cached per process until it changes."""

from collections import Counter
from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from bayesgate.db.repositories import change_counter, statistics
from bayesgate.db.tables.registry import models, traffic_profiles
from bayesgate.db.tables.review import hourly_counts
from bayesgate.domain.registry import StoredTrafficProfile
from bayesgate.domain.statistics import HourlyCounts

# Followed by "{version}:{bin index}" or "{version}:unfamiliar".
SCORE_COUNTER_PREFIX = "score:"

_profile_cache: dict[int, StoredTrafficProfile] = {}  # Keyed by model id.


def get_profile(
    connection: Connection, model_id: int, revision: str | None
) -> StoredTrafficProfile | None:
    """Return the model's profile, reading it only if `revision` is not cached."""
    if revision is None:
        return None
    profile = _profile_cache.get(model_id)
    if profile is None or profile.revision != revision:
        columns = traffic_profiles.c[StoredTrafficProfile._fields]
        query = select(*columns).where(traffic_profiles.c.model_id == model_id)
        row = connection.execute(query).first()
        if row is None:  # The model was deleted after its row was read.
            return None
        profile = StoredTrafficProfile._make(row)
        _profile_cache[model_id] = profile
    return profile


def replace_profile(connection: Connection, model_id: int, profile: StoredTrafficProfile) -> None:
    """Store `profile`. The model must be locked."""
    connection.execute(delete(traffic_profiles).where(traffic_profiles.c.model_id == model_id))
    connection.execute(insert(traffic_profiles).values(model_id=model_id, **profile._asdict()))
    connection.execute(
        update(models).where(models.c.id == model_id).values(traffic_revision=profile.revision)
    )
    change_counter.increment_change_counter(connection, model_id)


def list_score_counters(connection: Connection, model_id: int, hours: range) -> HourlyCounts:
    """Return the score counters in `hours`, which the profile does not include yet."""
    query = select(*hourly_counts.c["hour", "name", "value"]).where(
        _build_score_counter_condition(model_id, hours)
    )
    return Counter({(hour, name): value for hour, name, value in connection.execute(query)})


def consume_score_counters(connection: Connection, model_id: int, counters: HourlyCounts) -> None:
    """Subtract `counters`, and delete those that reach zero. The model must be locked."""
    if not counters:
        return
    decrements = Counter({key: -value for key, value in counters.items()})
    statistics.increment_counts(connection, model_id, decrements)
    hours = range(min(counters)[0], max(counters)[0] + 1)
    is_consumed = _build_score_counter_condition(model_id, hours) & (hourly_counts.c.value == 0)
    connection.execute(delete(hourly_counts).where(is_consumed))


def prune_profile_cache(existing_model_ids: Collection[int]) -> None:
    """Evict the cached profile of every model that is not in `existing_model_ids`."""
    for model_id in set(_profile_cache).difference(existing_model_ids):
        _profile_cache.pop(model_id, None)


def _build_score_counter_condition(model_id: int, hours: range) -> ColumnElement[bool]:
    return (
        (hourly_counts.c.model_id == model_id)
        & hourly_counts.c.hour.between(hours.start, hours.stop - 1)
        & hourly_counts.c.name.startswith(SCORE_COUNTER_PREFIX)
    )
