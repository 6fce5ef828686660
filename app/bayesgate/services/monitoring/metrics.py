"""Prometheus metrics aggregated over all HTTP processes of one server.

Each process writes its totals to a file in a shared directory, and a scrape sums the files. The
file of a dead process is kept, so that counters never decrease.
"""

import os
import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path
from typing import Any, get_args

import orjson
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from bayesgate.domain.registry import JobState
from bayesgate.domain.statistics import Stats
from bayesgate.errors import UnavailableError
from bayesgate.services.context import Context
from bayesgate.services.monitoring import statistics
from bayesgate.services.training import jobs
from bayesgate.serving.counters import LATENCY_BUCKET_BOUNDS

_PROCESS_TIMEOUT_SECONDS = 5  # A process whose file is older than this is considered dead.
_MAX_SNAPSHOT_AGE_SECONDS = 2  # An older snapshot indicates a database outage.

type _ProcessMetrics = dict[str, Any]


class MetricsCollector(Collector):
    """Collects the metrics of all processes. `shared_directory` is None for a single process."""

    def __init__(self, context: Context, shared_directory: Path | None) -> None:
        self._context = context
        self._path = shared_directory / f"{secrets.token_hex(8)}.json" if shared_directory else None
        self._write_lock = threading.Lock()

    def publish_snapshot(self) -> _ProcessMetrics:
        """Write this process's current metrics to its file atomically, and return them."""
        with self._write_lock:
            metrics = self._context.counters.export_totals() | {
                "pid": os.getpid(),
                "written_at": time.time(),
                "snapshot_age_seconds": self._context.snapshot.age_seconds,
                "cache_bytes": self._context.model_cache.nbytes,
            }
            if self._path:
                with suppress(OSError):  # On a full disk, other processes read the previous file.
                    temporary_path = self._path.with_suffix(".tmp")
                    temporary_path.write_bytes(orjson.dumps(metrics))
                    temporary_path.replace(self._path)
            return metrics

    def render_metrics(self) -> bytes:
        """Return all metrics in the Prometheus text exposition format."""
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        processes = [self.publish_snapshot()]
        if self._path:
            other_paths = set(self._path.parent.glob("*.json")) - {self._path}
            processes += [orjson.loads(path.read_bytes()) for path in other_paths]
        yield from _build_request_metrics(processes)
        yield _build_action_metric(processes)
        yield _build_unqueued_metric(processes)
        yield GaugeMetricFamily(
            "bayesgate_journal_bytes",
            "Size of the held posts that are not in the database yet.",
            self._context.journal.get_size(),
        )
        cutoff = time.time() - _PROCESS_TIMEOUT_SECONDS
        running_processes = [process for process in processes if process["written_at"] > cutoff]
        yield from _build_process_metrics(running_processes)
        # During an outage, skip the database queries so that the scrape does not block.
        if self._context.snapshot.age_seconds < _MAX_SNAPSHOT_AGE_SECONDS:
            with suppress(UnavailableError):
                yield _build_job_metric(jobs.count_jobs_by_state(self._context))
                yield from _build_model_metrics(statistics.get_statistics_by_model(self._context))


def _sum_series(
    processes: Iterable[_ProcessMetrics], metric_name: str
) -> dict[tuple[str, ...], list[float]]:
    """Return the element-wise sums over `processes`, keyed and sorted by label values."""
    totals: dict[tuple[str, ...], list[float]] = {}
    for process in processes:
        for label_values, values in process[metric_name]:
            key = tuple(label_values)
            subtotals = totals.get(key, [0] * len(values))
            totals[key] = [total + value for total, value in zip(subtotals, values, strict=True)]
    return dict(sorted(totals.items()))


def _build_request_metrics(processes: list[_ProcessMetrics]) -> list[Metric]:
    label_names = ["method", "route", "status"]
    counter = CounterMetricFamily("bayesgate_requests", "Requests served.", labels=label_names)
    histogram = HistogramMetricFamily(
        "bayesgate_request_seconds", "Request latency.", labels=label_names
    )
    bounds = [*map(str, LATENCY_BUCKET_BOUNDS), "+Inf"]
    for label_values, (*bucket_counts, total_seconds) in _sum_series(processes, "requests").items():
        counter.add_metric(label_values, sum(bucket_counts))
        cumulative_buckets = list(zip(bounds, accumulate(bucket_counts), strict=True))
        histogram.add_metric(label_values, cumulative_buckets, total_seconds)
    return [counter, histogram]


def _build_action_metric(processes: list[_ProcessMetrics]) -> Metric:
    counter = CounterMetricFamily(
        "bayesgate_verdicts", "Inputs classified.", labels=["model", "action"]
    )
    for label_values, [count] in _sum_series(processes, "actions").items():
        counter.add_metric(label_values, count)
    return counter


def _build_unqueued_metric(processes: list[_ProcessMetrics]) -> Metric:
    counter = CounterMetricFamily(
        "bayesgate_unqueued_posts", "Held posts that could not be recorded.", labels=["model"]
    )
    for label_values, [count] in _sum_series(processes, "unqueued").items():
        counter.add_metric(label_values, count)
    return counter


def _build_process_metrics(processes: list[_ProcessMetrics]) -> list[Metric]:
    age_gauge = GaugeMetricFamily(
        "bayesgate_view_age_seconds", "Time since a process last read the database.", labels=["pid"]
    )
    cache_gauge = GaugeMetricFamily(
        "bayesgate_model_cache_bytes", "Memory used by loaded versions.", labels=["pid"]
    )
    for process in processes:
        age_gauge.add_metric([str(process["pid"])], process["snapshot_age_seconds"])
        cache_gauge.add_metric([str(process["pid"])], process["cache_bytes"])
    return [age_gauge, cache_gauge]


def _build_job_metric(counts_by_state: dict[str, int]) -> Metric:
    gauge = GaugeMetricFamily("bayesgate_jobs", "Training jobs in the database.", labels=["state"])
    for state in get_args(JobState):
        gauge.add_metric([state], counts_by_state.get(state, 0))
    return gauge


def _build_model_metrics(stats_by_model: dict[str, Stats]) -> list[Metric]:
    """Return the per-model gauges. They come from the database, so all replicas agree on them."""
    today_gauge = _build_model_gauge("today", "Posts and decisions since midnight, UTC.", "count")
    pending_gauge = _build_model_gauge("review_waiting", "Items in the review queue.", "kind")
    wait_gauge = _build_model_gauge("review_longest_wait_seconds", "Age of the oldest held post.")
    audit_gauge = _build_model_gauge(
        "audit_error_rate", "Error rate over 30 days, with its 95% interval.", "error", "bound"
    )
    alert_gauge = _build_model_gauge("warning", "1 for each active warning.", "code")
    for model_name, stats in stats_by_model.items():
        for counter_name in ("allow", "review", "block", "unfamiliar", "decided", "overturned"):
            count = getattr(stats.days[-1], counter_name)
            today_gauge.add_metric([model_name, counter_name], count)
        pending_gauge.add_metric([model_name, "post"], stats.queue.waiting)
        pending_gauge.add_metric([model_name, "audit"], stats.queue.audits)
        wait_gauge.add_metric([model_name], stats.queue.longest_wait)
        for error_name, estimate in asdict(stats.audit).items():
            if estimate["audited"]:
                for bound in ("rate", "low", "high"):
                    audit_gauge.add_metric([model_name, error_name, bound], estimate[bound])
        for alert in stats.warnings:
            alert_gauge.add_metric([model_name, alert.code], 1)
    return [today_gauge, pending_gauge, wait_gauge, audit_gauge, alert_gauge]


def _build_model_gauge(name: str, help_text: str, *label_names: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"bayesgate_{name}", help_text, labels=["model", *label_names])
