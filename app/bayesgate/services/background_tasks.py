"""The periodic tasks that run in every HTTP process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import attrgetter

from bayesgate import ml
from bayesgate.concurrency import run_periodically
from bayesgate.errors import UnavailableError
from bayesgate.services import maintenance
from bayesgate.services.auth.api_keys import flush_key_use_times
from bayesgate.services.context import Context
from bayesgate.services.ingestion import staging
from bayesgate.services.monitoring.traffic_profiles import TrafficProfileUpdater
from bayesgate.services.samples.deletion import purge_detached_samples
from bayesgate.services.traffic.writer import flush_traffic

_PRELOAD_JOIN_TIMEOUT_SECONDS = 1


@contextmanager
def run_background_tasks(context: Context) -> Iterator[None]:
    """Load the snapshot, run the periodic tasks during the block, and flush traffic on exit."""
    ml.warm_up_kernels(training=False)
    context.snapshot.refresh()
    _ = context.journal.directory  # Resolved now, because a request must not read the database.
    preload_thread = threading.Thread(
        target=_preload_live_versions, args=(context,), name="Model preload", daemon=True
    )
    preload_thread.start()
    schedule: list[tuple[str, float, Callable[[Context], None]]] = [
        ("Snapshot refresh", context.settings.poll_seconds, _refresh_snapshot),
        ("Cleanup", 1, run_cleanup),
        ("Traffic flush", 0.25, flush_traffic),
        ("Key use flush", 10, flush_key_use_times),
        ("Traffic profile update", 0.5, TrafficProfileUpdater().update_due_profiles),
        ("Backlog measurement", 60, maintenance.record_backlog_peaks),
        ("Record pruning", 600, maintenance.prune_expired_records),
    ]
    with ExitStack() as threads:
        for name, interval_seconds, task in schedule:
            threads.enter_context(run_periodically(name, interval_seconds, partial(task, context)))
        yield
    preload_thread.join(_PRELOAD_JOIN_TIMEOUT_SECONDS)
    with suppress(UnavailableError):
        flush_traffic(context, counts_delay_seconds=0)
        flush_key_use_times(context)
        run_cleanup(context)


def run_cleanup(context: Context) -> None:
    """Delete expired review items, abandoned uploads and the samples of deleted models.

    Each HTTP process calls this about once a second, so it must be cheap when nothing is due.
    """
    maintenance.expire_review_items(context)
    staging.discard_abandoned_uploads(context.database)
    purge_detached_samples(context)
    if context.database.is_wal_truncation_pending:
        context.database.truncate_wal()


def _refresh_snapshot(context: Context) -> None:
    context.snapshot.refresh()


def _preload_live_versions(context: Context) -> None:
    """Load live versions until the cache is full, so that they can be served during an outage."""
    models = context.snapshot.models.values()
    for model in sorted(models, key=attrgetter("change_number"), reverse=True):
        if context.model_cache.nbytes >= context.settings.model_cache_bytes:
            return
        context.snapshot.preload_live_version(model)
