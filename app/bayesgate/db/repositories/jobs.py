"""The training job queue: leased rows, timed by the database's clock.

Each write by a worker is conditional on the attempt number that it claimed, so a worker that has
lost its lease changes nothing. A model runs one job at a time, so a job with older samples never
finishes after one with newer samples.
"""

import secrets
from dataclasses import fields
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    delete,
    exists,
    func,
    insert,
    select,
    update,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from bayesgate.db.bulk import AnyRow, read_page
from bayesgate.db.tables.registry import jobs, models
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.registry import Job, JobState, PromotionMode


class _CurrentTime(FunctionElement[float]):
    """A SQL expression for the database's current time as a Unix timestamp."""

    type = Double()
    inherit_cache = True


@compiles(_CurrentTime, "sqlite")
def _compile_sqlite_current_time(*_args: Any, **_kwargs: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400)"


@compiles(_CurrentTime, "postgresql")
def _compile_postgres_current_time(*_args: Any, **_kwargs: Any) -> str:
    return "CAST(extract(epoch FROM clock_timestamp()) AS double precision)"


_JOB_COLUMNS = [
    models.c.name if field.name == "model" else jobs.c[field.name] for field in fields(Job)
]
_SELECT_JOBS = select(*_JOB_COLUMNS, jobs.c.position).join_from(jobs, models)
_IS_UNFINISHED = jobs.c.state.in_(("queued", "running"))
_other_jobs = jobs.alias()
_HAS_OTHER_RUNNING_JOB = exists().where(
    _other_jobs.c.model_id == jobs.c.model_id,
    _other_jobs.c.state == "running",
    _other_jobs.c.id != jobs.c.id,
)
_IS_CLAIMABLE = _IS_UNFINISHED & (jobs.c.due_at <= _CurrentTime()) & ~_HAS_OTHER_RUNNING_JOB
_SELECT_NEXT_JOB = (
    _SELECT_JOBS.where(_IS_CLAIMABLE).order_by(jobs.c.automatic, jobs.c.position).limit(1)
)
_SELECT_NEXT_MANUAL_JOB = _SELECT_NEXT_JOB.where(~jobs.c.automatic)


def enqueue_job(
    connection: Connection,
    model_id: int,
    *,
    options: dict[str, Any],
    promote: PromotionMode,
    created_by: str,
    automatic: bool = False,
    delay: float = 0,
) -> Job:
    """Insert and return a job that becomes claimable after `delay` seconds."""
    job_id = secrets.token_hex(12)
    connection.execute(
        insert(jobs).values(
            id=job_id,
            model_id=model_id,
            options=options,
            promote=promote,
            created_by=created_by,
            automatic=automatic,
            created_at=_CurrentTime(),
            due_at=_CurrentTime() + delay,
        )
    )
    return _to_job(connection.execute(_SELECT_JOBS.where(jobs.c.id == job_id)).one())


def find_job(connection: Connection, job_id: str) -> Job | None:
    """Return the job `job_id`, or None."""
    row = connection.execute(_SELECT_JOBS.where(jobs.c.id == job_id)).first()
    return _to_job(row) if row else None


def list_jobs(connection: Connection, model_id: int, page_request: PageRequest) -> Page[Job]:
    """Return a page of the model's jobs, newest first."""
    query = _SELECT_JOBS.where(jobs.c.model_id == model_id)
    return read_page(connection, query, jobs.c.position, page_request, _to_job, newest_first=True)


def count_jobs_by_state(connection: Connection) -> dict[str, int]:
    """Return the number of jobs in each state, across all models."""
    query = select(jobs.c.state, func.count()).group_by(jobs.c.state)
    return {state: count for state, count in connection.execute(query)}  # noqa: C416


def has_queued_automatic_job(connection: Connection, model_id: int) -> bool:
    """Return whether the model has an automatic job in the state `queued`."""
    has_job = exists().where(
        jobs.c.model_id == model_id, jobs.c.state == "queued", jobs.c.automatic
    )
    return bool(connection.scalar(select(has_job)))


def has_running_job(connection: Connection, model_id: int) -> bool:
    """Return whether the model has a job in the state `running`."""
    has_job = exists().where(jobs.c.model_id == model_id, jobs.c.state == "running")
    return bool(connection.scalar(select(has_job)))


def find_next_due_job(connection: Connection, *, include_automatic: bool) -> Job | None:
    """Return the oldest claimable job, or None. Manual jobs have priority over automatic ones."""
    query = _SELECT_NEXT_JOB if include_automatic else _SELECT_NEXT_MANUAL_JOB
    row = connection.execute(query).first()
    return _to_job(row) if row else None


def claim_job(connection: Connection, job: Job, worker_id: str, lease_seconds: float) -> Job | None:
    """Lease `job` to `worker_id` and return it, or None if it is taken or its model is locked.

    Claiming a running job, whose lease has expired, increments its crash count.
    """
    model_query = select(models.c.id).where(models.c.id == job.model_id)
    if not connection.scalar(model_query.with_for_update(key_share=True, skip_locked=True)):
        return None
    is_claimed = _update_jobs(
        connection,
        (jobs.c.id == job.id) & (jobs.c.attempt == job.attempt) & _IS_CLAIMABLE,
        state="running",
        worker=worker_id,
        attempt=job.attempt + 1,
        crashes=job.crashes + (job.state == "running"),
        progress=0,
        started_at=_CurrentTime(),
        due_at=_CurrentTime() + lease_seconds,
    )
    return find_job(connection, job.id) if is_claimed else None


def renew_lease(connection: Connection, job: Job, lease_seconds: float, progress: float) -> bool:
    """Extend the lease and store `progress`.

    Returns False if the job was cancelled, deleted or claimed by another worker.
    """
    due_at = _CurrentTime() + lease_seconds
    return _update_jobs(connection, _build_lease_condition(job), due_at=due_at, progress=progress)


def mark_job_succeeded(connection: Connection, job: Job, version_number: int) -> bool:
    """Finish `job` with the result `version_number`. Returns False if its lease was lost."""
    condition = _build_lease_condition(job)
    return _finish_job(connection, condition, "succeeded", progress=1, version=version_number)


def mark_job_failed(connection: Connection, job: Job, error: dict[str, Any]) -> bool:
    """Finish `job` with `error`. Returns False if its lease was lost."""
    return _finish_job(connection, _build_lease_condition(job), "failed", error=error)


def abandon_job(connection: Connection, job: Job) -> bool:
    """Cancel `job` on behalf of its worker. Returns False if its lease was lost."""
    return _finish_job(connection, _build_lease_condition(job), "cancelled")


def cancel_job(connection: Connection, job_id: str) -> bool:
    """Cancel a queued or running job. Returns False if it is finished or does not exist."""
    return _finish_job(connection, (jobs.c.id == job_id) & _IS_UNFINISHED, "cancelled")


def requeue_worker_jobs(connection: Connection, worker_id: str) -> None:
    """Requeue the running job of a worker that is shutting down, without counting a crash."""
    condition = _build_worker_condition(worker_id)
    _update_jobs(connection, condition, state="queued", due_at=_CurrentTime(), progress=0)


def expire_worker_leases(connection: Connection, worker_id: str) -> None:
    """Expire the lease of a worker process that has exited, so its job is claimable at once."""
    _update_jobs(connection, _build_worker_condition(worker_id), due_at=_CurrentTime())


def prune_finished_jobs(
    connection: Connection, model_id: int, *, automatic: bool, max_age_seconds: float
) -> None:
    """Delete the automatic or the manual jobs that finished more than `max_age_seconds` ago."""
    connection.execute(
        delete(jobs).where(
            jobs.c.model_id == model_id,
            jobs.c.automatic == automatic,
            jobs.c.finished_at < _CurrentTime() - max_age_seconds,
        )
    )


def _build_lease_condition(job: Job) -> ColumnElement[bool]:
    """Match `job` only while it is still running the attempt `job.attempt`."""
    return (jobs.c.id == job.id) & (jobs.c.attempt == job.attempt) & (jobs.c.state == "running")


def _build_worker_condition(worker_id: str) -> ColumnElement[bool]:
    return (jobs.c.state == "running") & (jobs.c.worker == worker_id)


def _finish_job(
    connection: Connection, condition: ColumnElement[bool], state: JobState, **values: Any
) -> bool:
    return _update_jobs(connection, condition, state=state, finished_at=_CurrentTime(), **values)


def _update_jobs(connection: Connection, condition: ColumnElement[bool], **values: Any) -> bool:
    """Set `values` on the jobs that match `condition`; return whether there were any."""
    return bool(connection.execute(update(jobs).where(condition).values(values)).rowcount)


def _to_job(row: AnyRow) -> Job:
    return Job(*row[: len(_JOB_COLUMNS)])
