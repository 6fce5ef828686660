"""Submitting, scheduling, polling and cancelling training jobs."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from sqlalchemy import Connection

from bayesgate import errors
from bayesgate.db.repositories import datasets, jobs, models
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.registry import ApiKey, Job, Model, PromotionMode
from bayesgate.domain.text import clean_text, quote_value
from bayesgate.services.context import Context
from bayesgate.services.transactions import begin_model_write, begin_write, publish_changes

AUTO_TRAIN_ACTOR = "auto_train"

_MIN_POLL_SECONDS = 0.02
_MAX_POLL_SECONDS = 0.5


def submit_job(
    context: Context,
    model_name: str,
    *,
    options: dict[str, Any],
    promote: PromotionMode,
    actor: str,
) -> Job:
    """Enqueue a manual job. Options missing from `options` are inherited when the job starts."""
    with begin_model_write(context, model_name) as (transaction, model):
        if not datasets.get_dataset_summary(transaction.connection, model_name).sample_count:
            raise build_no_samples_error(model_name)
        job = jobs.enqueue_job(
            transaction.connection, model.id, options=options, promote=promote, created_by=actor
        )
    context.job_notifier.notify()
    return job


def schedule_retrain(context: Context, connection: Connection, model: Model) -> None:
    """Enqueue an automatic job in the transaction that changed the samples and locks the model.

    A job that is already queued will read this change too, so a burst of changes trains once.
    """
    if not _is_auto_train_active(connection, model):
        return
    if not jobs.has_queued_automatic_job(connection, model.id):
        jobs.enqueue_job(
            connection,
            model.id,
            options={},
            promote="if_safe",
            created_by=AUTO_TRAIN_ACTOR,
            automatic=True,
            delay=context.settings.auto_train_delay_seconds,
        )


def get_job(context: Context, key: ApiKey, job_id: str) -> Job:
    """Return the job. If it succeeded, this process can serve its version on return."""
    with context.database.begin_read() as connection:
        job = _get_accessible_job(connection, key, job_id)
    if job.state == "succeeded":
        publish_changes(context)
    return job


def list_jobs(context: Context, model_name: str, page_request: PageRequest) -> Page[Job]:
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        return jobs.list_jobs(connection, model.id, page_request)


def count_jobs_by_state(context: Context) -> dict[str, int]:
    with context.database.begin_read() as connection:
        return jobs.count_jobs_by_state(connection)


def cancel_job(context: Context, key: ApiKey, job_id: str) -> Job:
    """Cancel and return the job. Raise ConflictError if it has already succeeded or failed."""
    with begin_write(context) as transaction:
        job = _get_accessible_job(transaction.connection, key, job_id)
        jobs.cancel_job(transaction.connection, job.id)
        job = _get_accessible_job(transaction.connection, key, job_id)
    if job.state != "cancelled":
        raise errors.ConflictError("job_finished", f"The job has already {job.state}.")
    return job


async def wait_for_job(
    context: Context, key: ApiKey, job: Job, is_disconnected: Callable[[], Awaitable[bool]]
) -> int:
    """Poll until the job finishes; return its version number or raise its error.

    If `is_disconnected` returns true, polling stops and the job keeps running.
    """
    started_at = time.monotonic()
    while not job.is_finished:
        if await is_disconnected():
            raise errors.ConflictError(
                "caller_gone", "The client disconnected before the job finished."
            )
        # An interval of 1% of the elapsed time keeps the added latency proportional to the job.
        poll_seconds = (time.monotonic() - started_at) / 100
        await asyncio.sleep(min(max(_MIN_POLL_SECONDS, poll_seconds), _MAX_POLL_SECONDS))
        job = await asyncio.to_thread(get_job, context, key, job.id)
    if error := deserialize_job_error(job):
        raise error
    if job.version is None:
        raise errors.ConflictError("job_cancelled", "The job was cancelled before it finished.")
    return job.version


def build_no_samples_error(model_name: str) -> errors.InvalidError:
    return errors.InvalidError(
        "no_samples",
        f"{quote_value(model_name)} has no samples.",
        errors.RunStepRemedy("upload", model_name),
    )


def serialize_error(error: errors.BayesgateError) -> dict[str, Any]:
    """Return the JSON object for `jobs.error`. `kind` is the nearest class in `errors`."""
    error_class = next(cls for cls in type(error).__mro__ if cls.__module__ == errors.__name__)
    return {
        "kind": error_class.__name__,
        "code": error.code,
        "detail": clean_text(error.detail),
        "remedies": errors.encode_remedies(error.remedies),
    }


def deserialize_job_error(job: Job) -> errors.BayesgateError | None:
    """Return the error that `serialize_error` stored, or None if the job has not failed."""
    if job.error is None:
        return None
    error_class: type[errors.BayesgateError] = getattr(errors, job.error["kind"])
    remedies = errors.decode_remedies(job.error.get("remedies", ()))
    return error_class(job.error["code"], job.error["detail"], *remedies)


def _get_accessible_job(connection: Connection, key: ApiKey, job_id: str) -> Job:
    """Return the job, or raise NotFoundError if it is missing or outside the scope of `key`."""
    job = jobs.find_job(connection, clean_text(job_id))
    if job is None or not key.has_model_access(job.model):
        raise errors.NotFoundError(
            "job_not_found",
            "No job has this id. A job is deleted with its model, or when its retention expires.",
        )
    return job


def _is_auto_train_active(connection: Connection, model: Model) -> bool:
    """Return whether a change to the samples needs a retrain.

    A running first job counts as a live version: it may have read the samples before the change.
    """
    return model.auto_train and (
        model.live_version is not None or jobs.has_running_job(connection, model.id)
    )
