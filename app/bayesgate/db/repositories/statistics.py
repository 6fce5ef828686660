"""A model's traffic statistics: named hourly counters, and campaign signature counts.

Hours are counted from the Unix epoch.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from sqlalchemy import ColumnElement, Connection, Table, delete, func, select

from bayesgate.db.bulk import build_in_condition, build_upsert
from bayesgate.db.tables.review import campaign_signatures, flushes, hourly_counts
from bayesgate.domain.statistics import HOURS_PER_DAY, CampaignSignature, HourlyCounts

GAUGE_NAMES = ("waiting", "longest_wait")  # These store the hour's maximum instead of its sum.
_MAX_SIGNATURES_PER_HOUR = 1_000


def find_last_batch_id(connection: Connection, model_id: int, process_id: str) -> str | None:
    """Return the id that `register_batch` last recorded for `process_id`, or None."""
    query = select(flushes.c.batch).where(
        flushes.c.model_id == model_id, flushes.c.process == process_id
    )
    batch_id: str | None = connection.scalar(query)
    return batch_id


def register_batch(connection: Connection, model_id: int, process_id: str, batch_id: str) -> bool:
    """Record `batch_id` as the last traffic batch of `process_id`; return False if it already is.

    This makes retries idempotent: a commit can succeed even though its acknowledgement is lost.
    """
    if find_last_batch_id(connection, model_id, process_id) == batch_id:
        return False
    values = {"batch": batch_id, "at": time.time()}
    connection.execute(
        build_upsert(connection, flushes)
        .values(model_id=model_id, process=process_id, **values)
        .on_conflict_do_update(index_elements=flushes.primary_key, set_=values)
    )
    return True


def increment_counts(connection: Connection, model_id: int, increments: HourlyCounts) -> None:
    """Add `increments`, which may be negative, to the model's hourly counters."""
    rows = [(model_id, hour, name, value) for (hour, name), value in increments.items() if value]
    if not rows:
        return
    statement = build_upsert(connection, hourly_counts).values(rows)
    connection.execute(
        statement.on_conflict_do_update(
            index_elements=hourly_counts.primary_key,
            set_={"value": hourly_counts.c.value + statement.excluded.value},
        )
    )


def update_maximums(
    connection: Connection, model_id: int, hour: int, gauges: Mapping[str, int]
) -> None:
    """Store each value of `gauges` for `hour`, unless a larger value is already stored."""
    rows = [(model_id, hour, name, value) for name, value in gauges.items()]
    statement = build_upsert(connection, hourly_counts).values(rows)
    connection.execute(
        statement.on_conflict_do_update(
            index_elements=hourly_counts.primary_key,
            set_={"value": statement.excluded.value},
            where=hourly_counts.c.value < statement.excluded.value,
        )
    )


def sum_counts(connection: Connection, model_id: int, hours: range) -> Counter[str]:
    """Return the sum of each counter over `hours`."""
    query = (
        select(hourly_counts.c.name, func.sum(hourly_counts.c.value))
        .where(_build_hours_condition(hourly_counts, model_id, hours))
        .group_by(hourly_counts.c.name)
    )
    return Counter({name: int(total) for name, total in connection.execute(query)})


def aggregate_counts_by_day(
    connection: Connection, model_id: int, hours: range
) -> dict[int, Counter[str]]:
    """Return each counter's sum and each gauge's maximum in `hours`, by day since the epoch."""
    query = (
        select(
            (hourly_counts.c.hour // HOURS_PER_DAY).label("day"),
            hourly_counts.c.name,
            func.sum(hourly_counts.c.value),
            func.max(hourly_counts.c.value),
        )
        .where(_build_hours_condition(hourly_counts, model_id, hours))
        .group_by("day", hourly_counts.c.name)
    )
    counts_by_day: dict[int, Counter[str]] = defaultdict(Counter)
    for day, name, total, maximum in connection.execute(query):
        counts_by_day[day][name] = int(maximum if name in GAUGE_NAMES else total)
    return counts_by_day


def delete_counts_by_prefix(connection: Connection, model_id: int, prefix: str) -> None:
    """Delete the model's counters whose names start with `prefix`."""
    has_prefix = hourly_counts.c.name.startswith(prefix, autoescape=True)
    connection.execute(
        delete(hourly_counts).where(hourly_counts.c.model_id == model_id, has_prefix)
    )


def add_signatures(
    connection: Connection, model_id: int, hour: int, signatures: Collection[CampaignSignature]
) -> None:
    """Add the counts of `signatures` to `hour`, and retain only that hour's most frequent."""
    if not signatures:
        return
    columns = campaign_signatures.c
    statement = build_upsert(connection, campaign_signatures)
    statement = statement.on_conflict_do_update(
        index_elements=campaign_signatures.primary_key,
        set_={
            "posts": columns.posts + statement.excluded.posts,
            "allowed": columns.allowed + statement.excluded.allowed,
            "example": func.coalesce(statement.excluded.example, columns.example),
        },
    )
    rows = [
        {
            "model_id": model_id,
            "hour": hour,
            "digest": signature.digest,
            "kind": signature.kind,
            "posts": signature.post_count,
            "allowed": signature.allowed_count,
            "example": signature.example_id,
        }
        for signature in signatures
    ]
    connection.execute(statement, rows)
    hour_condition = _build_hours_condition(campaign_signatures, model_id, range(hour, hour + 1))
    excess_digests = (
        select(columns.digest)
        .where(hour_condition)
        .order_by(columns.posts.desc())
        .offset(_MAX_SIGNATURES_PER_HOUR)
    )
    connection.execute(
        delete(campaign_signatures).where(hour_condition, columns.digest.in_(excess_digests))
    )


def list_frequent_signatures(
    connection: Connection, model_id: int, hours: range, min_post_count: int
) -> list[CampaignSignature]:
    """Return signatures with at least `min_post_count` posts in `hours`, most frequent first."""
    columns = campaign_signatures.c
    post_sum = func.sum(columns.posts)
    query = (
        select(
            columns.digest,
            columns.kind,
            post_sum,
            func.sum(columns.allowed),
            func.max(columns.example),
        )
        .where(_build_hours_condition(campaign_signatures, model_id, hours))
        .group_by(columns.digest, columns.kind)
        .having(post_sum >= min_post_count)
        .order_by(post_sum.desc(), columns.digest)
    )
    return [
        CampaignSignature(digest, kind, int(post_count), int(allowed_count), example_id)
        for digest, kind, post_count, allowed_count, example_id in connection.execute(query)
    ]


def sum_signature_counts(
    connection: Connection, model_id: int, hours: range, digests: Collection[int]
) -> Counter[int]:
    """Return the number of posts in `hours` for each of `digests`."""
    if not digests:
        return Counter()
    columns = campaign_signatures.c
    query = (
        select(columns.digest, func.sum(columns.posts))
        .where(_build_hours_condition(campaign_signatures, model_id, hours))
        .where(build_in_condition(connection, columns.digest, digests))
        .group_by(columns.digest)
    )
    return Counter({digest: int(total) for digest, total in connection.execute(query)})


def prune_statistics(
    connection: Connection,
    model_id: int,
    *,
    first_count_hour: int,
    first_signature_hour: int,
    idle_since: float,
) -> None:
    """Delete counters before `first_count_hour` and signatures before `first_signature_hour`.

    Also deletes the batch ids of processes that have not written since the timestamp `idle_since`.
    """
    for table, first_hour in (
        (hourly_counts, first_count_hour),
        (campaign_signatures, first_signature_hour),
    ):
        is_expired = _build_hours_condition(table, model_id, range(first_hour))
        connection.execute(delete(table).where(is_expired))
    connection.execute(
        delete(flushes).where(flushes.c.model_id == model_id, flushes.c.at < idle_since)
    )


def _build_hours_condition(table: Table, model_id: int, hours: range) -> ColumnElement[bool]:
    return (table.c.model_id == model_id) & table.c.hour.between(hours.start, hours.stop - 1)
