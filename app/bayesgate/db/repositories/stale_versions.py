"""Stale versions: those that may have been trained on samples that were later erased."""

from sqlalchemy import Connection, delete, exists, func, insert, or_, select

from bayesgate.db.tables.registry import jobs, models, versions
from bayesgate.db.tables.samples import batches, stale_versions

_STALE_VERSIONS_WITH_JOBS = stale_versions.outerjoin(jobs, stale_versions.c.job == jobs.c.id)


def mark_versions_stale(connection: Connection, model_id: int, batch_number: int) -> None:
    """Mark the versions trained after `batch_number` was added, including one still in training.

    The model must be locked.
    """
    batch_query = select(batches.c.after_version).where(
        batches.c.model_id == model_id, batches.c.number == batch_number
    )
    last_unaffected_version = connection.scalar(batch_query) or 0
    trained_query = select(versions.c.number).where(
        versions.c.model_id == model_id,
        versions.c.number > last_unaffected_version,
        versions.c.origin != "imported",
    )
    job_ids_by_version: dict[int, str | None] = dict.fromkeys(connection.scalars(trained_query))
    running_query = (
        select(models.c.last_version + 1, jobs.c.id)
        .join_from(jobs, models)
        .where(jobs.c.model_id == model_id, jobs.c.state == "running")
    )
    job_ids_by_version.update(connection.execute(running_query).all())
    if not job_ids_by_version:
        return
    connection.execute(
        delete(stale_versions).where(
            stale_versions.c.model_id == model_id,
            stale_versions.c.number > last_unaffected_version,
        )
    )
    rows = [
        {"model_id": model_id, "number": version_number, "job": job_id}
        for version_number, job_id in job_ids_by_version.items()
    ]
    connection.execute(insert(stale_versions), rows)


def list_stale_versions(connection: Connection, model_id: int) -> list[int]:
    """Return the numbers of the stale versions that are still stored, in ascending order."""
    stale_numbers = (
        select(func.coalesce(jobs.c.version, stale_versions.c.number))
        .select_from(_STALE_VERSIONS_WITH_JOBS)
        .where(stale_versions.c.model_id == model_id)
        .where(or_(jobs.c.id.is_(None), jobs.c.version.is_not(None)))
    )
    query = select(versions.c.number).where(
        versions.c.model_id == model_id, versions.c.number.in_(stale_numbers)
    )
    return sorted(connection.scalars(query))


def has_stale_running_job(connection: Connection, model_id: int) -> bool:
    """Return whether a job that started before an erasure is still running."""
    has_job = (
        exists()
        .select_from(_STALE_VERSIONS_WITH_JOBS)
        .where(stale_versions.c.model_id == model_id, jobs.c.state == "running")
    )
    return bool(connection.scalar(select(has_job)))
