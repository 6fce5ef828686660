"""Entry points of the HTTP worker and job worker processes."""

import ctypes
import gc
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path

from bayesgate.concurrency import JobNotifier, run_periodically
from bayesgate.db.engine import Database
from bayesgate.errors import UnavailableError
from bayesgate.settings import MB, Settings

# The supervisor imports this module too. These are loaded only by the workers that use them.
lazy from bayesgate import console, integrations, ml
lazy from bayesgate.api.application import create_app
lazy from bayesgate.server.http_server import HttpServer
lazy from bayesgate.services.context import build_context
lazy from bayesgate.services.training.worker import JobWorker

_JOB_WORKER_NICENESS = 10
_MAX_JOB_WORKER_CACHE_BYTES = 128 * MB
_STOP_POLL_INTERVAL_SECONDS = 0.1
# While another thread parses a large body, the event loop waits this long to reacquire the GIL.
_GIL_SWITCH_INTERVAL_SECONDS = 0.0005
_GC_ALLOCATION_THRESHOLD = 50_000
_HEAP_TRIM_INTERVAL_SECONDS = 10
_M_ARENA_MAX = -8  # From glibc's <malloc.h>.


def run_http_worker(
    notify_ready: Callable[[], None],
    settings: Settings,
    listener: socket.socket,
    job_notifier: JobNotifier,
    metrics_directory: Path | None,
) -> None:
    """Serve the API, the console and the integrations on `listener` until SIGTERM."""
    gc.disable()  # Startup allocates many long-lived objects and little garbage.

    def finish_startup() -> None:
        _enable_garbage_collection()
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
        notify_ready()

    _raise_open_file_limit()
    with trim_heap_periodically(), closing(Database(settings)) as database:
        app = create_app(
            build_context(settings, database, job_notifier),
            adapters=integrations.ADAPTER_ROUTES,
            extra_routers=[console.router],
            metrics_directory=metrics_directory,
        )
        HttpServer(app, settings, finish_startup).run([listener])


def run_job_worker(
    notify_ready: Callable[[], None],
    settings: Settings,
    job_notifier: JobNotifier,
    worker_name: str,
    inherited_listener: socket.socket | None,
) -> None:
    """Run training jobs until SIGTERM, or until peak memory grows by `worker_recycle_bytes`.

    Exiting releases the memory of a large job, and the supervisor then starts a new worker.
    """
    if inherited_listener:
        inherited_listener.close()
    _lower_process_priority()
    gc.disable()
    cache_bytes = min(settings.model_cache_bytes, _MAX_JOB_WORKER_CACHE_BYTES)
    worker_settings = settings.model_copy(update={"model_cache_bytes": cache_bytes})
    context = build_context(worker_settings, Database(settings), job_notifier)
    worker = JobWorker(context, worker_name)
    with suppress(UnavailableError):
        worker.expire_previous_leases()
    ml.warm_up_kernels(training=True)
    _enable_garbage_collection()
    notify_ready()

    stop_event = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_event.set())
    max_rss_bytes = _get_peak_rss_bytes() + settings.worker_recycle_bytes

    def is_stop_required() -> bool:
        return stop_event.is_set() or _get_peak_rss_bytes() > max_rss_bytes

    # Jobs run on a second thread, so that the main thread can handle SIGTERM while a kernel runs.
    job_thread = threading.Thread(
        target=worker.run_until_stopped, args=(is_stop_required,), daemon=True
    )
    job_thread.start()
    while job_thread.is_alive() and not stop_event.is_set():
        job_thread.join(_STOP_POLL_INTERVAL_SECONDS)
    if stop_event.is_set():
        with suppress(UnavailableError):
            worker.requeue_jobs()


def trim_heap_periodically() -> AbstractContextManager[None]:
    """Return a context in which glibc periodically returns free heap memory to the system.

    This releases the memory of versions evicted from the model cache. It is a no-op without glibc.
    """
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):
        return nullcontext()
    libc.mallopt(_M_ARENA_MAX, 1)  # With one arena, any thread can reuse what another freed.
    return run_periodically(
        "Trimming the heap", _HEAP_TRIM_INTERVAL_SECONDS, lambda: libc.malloc_trim(0)
    )


def _enable_garbage_collection() -> None:
    """Enable the collector, excluding the objects allocated at startup.

    The high threshold prevents repeated collections within one batch.
    """
    gc.freeze()
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    gc.enable()


def _lower_process_priority() -> None:
    """Lower the CPU priority of this process, and make it the OOM killer's first choice."""
    os.nice(_JOB_WORKER_NICENESS)
    with suppress(OSError):  # The file exists only on Linux.
        Path("/proc/self/oom_score_adj").write_text("1000")


def _raise_open_file_limit() -> None:
    """Raise the soft limit on file descriptors to the hard limit, to allow more connections."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS reports an unlimited hard limit but rejects it.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def _get_peak_rss_bytes() -> int:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
