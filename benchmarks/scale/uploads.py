"""Measure a large upload's throughput, its memory use and its effect on concurrent requests."""

import secrets
import time
from pathlib import Path

from benchmarks.datasets import TextDataset, TextSample
from benchmarks.load import build_classify_target, measure_load_during
from benchmarks.processes import measure_seconds, run_periodically
from benchmarks.scale import bulk_load
from benchmarks.service import Service

HEADER = (
    "Rows",
    "Seconds",
    "Rows/s",
    "Native bulk load, rows/s",
    "Ratio",
    "Memory added, MB",
    "Concurrent /classify p99, ms",
    "Slowest concurrent correction, s",
)


def measure_upload(
    service: Service,
    model: str,
    path: Path,
    *,
    serving_model: str,
    traffic: TextDataset,
    postgres_url: str,
) -> list[str]:
    """Upload `path` twice, and return the cells for HEADER.

    The first upload goes to `model` on an idle server. The second goes to a temporary model while
    `serving_model` classifies `traffic` and receives corrections.
    """
    with service.server.sample_memory() as megabytes:
        start_time = time.perf_counter()
        row_count = service.upload_file(model, path)["received"]
        upload_seconds = time.perf_counter() - start_time

    if postgres_url:
        bulk_seconds = bulk_load.time_postgres_load(postgres_url, model)
    else:
        database_path = service.temporary_directory / "data" / "bayesgate.db"
        bulk_seconds = bulk_load.time_sqlite_load(database_path, model)

    correction_latencies = []

    def time_correction() -> None:
        sample = TextSample(f"a correction {secrets.token_hex(8)}", traffic.labels[0])
        seconds = measure_seconds(service.submit_corrections, serving_model, [sample])
        correction_latencies.append(seconds)

    temporary_model = f"{model}-again"
    with run_periodically(time_correction, interval_seconds=0.2):
        target = build_classify_target(service, serving_model, traffic.texts)
        load = measure_load_during(target, lambda: service.upload_file(temporary_model, path))
    service.send_request("DELETE", f"/models/{temporary_model}")
    return [
        f"{row_count:,}",
        f"{upload_seconds:.2f}",
        f"{row_count / upload_seconds:,.0f}",
        f"{row_count / bulk_seconds:,.0f}",
        f"{bulk_seconds / upload_seconds:.2f}",
        f"{max(megabytes) - megabytes[0]:.0f}",
        f"{load.p99_ms:.1f}",
        f"{max(correction_latencies):.2f}",
    ]
