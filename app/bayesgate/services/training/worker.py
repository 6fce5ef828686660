"""The job worker: claims a job, renews its lease while it runs, and records the result."""

import logging
import time
from collections.abc import Callable

from bayesgate.concurrency import run_periodically
from bayesgate.db.repositories import jobs
from bayesgate.domain.registry import Job
from bayesgate.errors import BayesgateError, UnavailableError
from bayesgate.services.context import Context
from bayesgate.services.training import job_runner
from bayesgate.services.training.jobs import serialize_error

_MAX_HEARTBEAT_SECONDS = 0.5
_OUTAGE_RETRY_SECONDS = 1
_MEMORY_ADVICE = "Give the job worker more memory, or use fewer samples."

logger = logging.getLogger(__name__)


class _JobLease:
    """The lease of a running job. Each renewal also stores the job's progress."""

    def __init__(self, context: Context, job: Job) -> None:
        self._context = context
        self._job = job
        self._progress = 0.0
        self._is_lost = False

    def report_progress(self, progress: float) -> None:
        """Record `progress`, or raise JobAbandonedError if the last renewal was rejected."""
        if self._is_lost:
            raise job_runner.JobAbandonedError
        self._progress = max(self._progress, progress)

    def renew(self) -> None:
        lease_seconds = self._context.settings.job_lease_seconds
        with self._context.database.begin_write() as connection:
            is_renewed = jobs.renew_lease(connection, self._job, lease_seconds, self._progress)
            self._is_lost = not is_renewed


class JobWorker:
    """Runs training jobs one at a time.

    `name` must be unique among running workers. The replacement of a dead worker reuses its name.
    """

    def __init__(self, context: Context, name: str) -> None:
        self._context = context
        self._name = name
        self._next_automatic_job_at = 0.0

    def run_until_stopped(self, should_stop: Callable[[], bool]) -> None:
        is_outage_logged = False
        while not should_stop():
            try:
                if not self.run_next_job():
                    self._context.job_notifier.wait(self._context.settings.poll_seconds)
                is_outage_logged = False
            except UnavailableError as error:  # A claimed job is retried when its lease expires.
                if not is_outage_logged:
                    logger.warning("The job worker failed and will retry: %s", error.detail)
                is_outage_logged = True
                time.sleep(_OUTAGE_RETRY_SECONDS)

    def run_next_job(self) -> bool:
        """Run the next due job. Return False if none is due."""
        job = self._claim_job()
        if job is None:
            return False
        started_at = time.monotonic()
        outcome = self._execute_job(job)
        elapsed_seconds = time.monotonic() - started_at
        log_fields = {"job": job.id, "model": job.model, "seconds": round(elapsed_seconds, 3)}
        logger.info("Job %s", outcome, extra={"fields": log_fields})
        if job.automatic:
            cpu_share = self._context.settings.auto_train_cpu_share
            cooldown_seconds = elapsed_seconds * (1 - cpu_share) / cpu_share
            self._next_automatic_job_at = time.monotonic() + cooldown_seconds
        return True

    def expire_previous_leases(self) -> None:
        """Expire the leases of a dead worker with this name, so that its job is due immediately."""
        with self._context.database.begin_write() as connection:
            jobs.expire_worker_leases(connection, self._name)

    def requeue_jobs(self) -> None:
        """Return this worker's running job to the queue, for a graceful shutdown."""
        with self._context.database.begin_write() as connection:
            jobs.requeue_worker_jobs(connection, self._name)

    def _claim_job(self) -> Job | None:
        """Lease the next due job. It reads first, so that an idle worker takes no write lock."""
        include_automatic = time.monotonic() >= self._next_automatic_job_at
        with self._context.database.begin_read() as connection:
            due_job = jobs.find_next_due_job(connection, include_automatic=include_automatic)
        if due_job is None:
            return None
        lease_seconds = self._context.settings.job_lease_seconds
        with self._context.database.begin_write() as connection:
            return jobs.claim_job(connection, due_job, self._name, lease_seconds)

    def _execute_job(self, job: Job) -> str:
        """Run a claimed job, store its failure if any, and return the outcome for the log."""
        settings = self._context.settings
        if job.crashes >= settings.job_attempts:
            return self._record_failure(job, _build_worker_died_error(job))
        lease = _JobLease(self._context, job)
        heartbeat_seconds = min(_MAX_HEARTBEAT_SECONDS, settings.job_lease_seconds / 4)
        try:
            with run_periodically("Job lease renewal", heartbeat_seconds, lease.renew):
                version_number = job_runner.run_job(self._context, job, lease.report_progress)
        except job_runner.JobAbandonedError:
            with self._context.database.begin_write() as connection:
                jobs.abandon_job(connection, job)
            return "was abandoned"
        except BayesgateError as error:
            if error.code == "database_unavailable":
                raise
            return self._record_failure(job, error)
        except MemoryError:
            detail = f"Training ran out of memory. {_MEMORY_ADVICE}"
            return self._record_failure(job, UnavailableError("out_of_memory", detail))
        except Exception:
            logger.exception("Training failed", extra={"fields": {"job": job.id}})
            detail = f"Internal error. Search the server log for the job id {job.id}."
            return self._record_failure(job, BayesgateError("internal_error", detail))
        return f"created version {version_number}"

    def _record_failure(self, job: Job, error: BayesgateError) -> str:
        with self._context.database.begin_write() as connection:
            jobs.mark_job_failed(connection, job, serialize_error(error))
        return f"failed: {error.code}"


def _build_worker_died_error(job: Job) -> UnavailableError:
    return UnavailableError(
        "worker_died",
        f"The process training this job crashed or lost its database connection {job.crashes} "
        f"times. The usual cause is running out of memory. {_MEMORY_ADVICE}",
    )
