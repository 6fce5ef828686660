"""Run servers as child processes on loopback, and control their CPU affinity and measure memory."""

import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx2
import psutil

_STARTUP_TIMEOUT_SECONDS = 300
_BYTES_PER_MEGABYTE = 1e6


@dataclass(frozen=True)
class ServerProcess:
    url: str
    pid: int
    startup_seconds: float

    def measure_rss_megabytes(self) -> list[float]:
        """Return the resident set size of the server process and of each descendant."""
        parent = psutil.Process(self.pid)
        sizes = []
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                sizes.append(process.memory_info().rss / _BYTES_PER_MEGABYTE)
        return sizes

    @contextmanager
    def sample_memory(self) -> Iterator[list[float]]:
        """Yield a list of total RSS in megabytes, sampled before the block and then every 0.1 s."""
        totals: list[float] = []

        def record_total() -> None:
            totals.append(sum(self.measure_rss_megabytes()))

        record_total()
        with run_periodically(record_total, interval_seconds=0.1):
            yield totals


@contextmanager
def run_server(
    command: list[str], *, core: int | None = None, environment: Mapping[str, str] | None = None
) -> Iterator[ServerProcess]:
    """Run `command`, which must accept `--port` and serve `/readyz`, pinned to `core` if given."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
    url = f"http://127.0.0.1:{port}"
    affinity_prefix = [] if core is None else ["taskset", "--cpu-list", str(core)]
    with tempfile.TemporaryFile("w+") as log, httpx2.Client(trust_env=False) as http_client:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            [*affinity_prefix, *command, "--port", str(port)],
            env=environment,
            stdout=log,
            stderr=log,
        )
        try:
            while not _is_ready(http_client, url):
                has_timed_out = time.perf_counter() - start_time > _STARTUP_TIMEOUT_SECONDS
                if process.poll() is not None or has_timed_out:
                    log.seek(0)
                    raise RuntimeError(f"{command} did not become ready:\n{log.read()}")
                time.sleep(0.02)
            yield ServerProcess(url, process.pid, time.perf_counter() - start_time)
        finally:
            process.terminate()
            process.wait()


def reserve_core() -> int:
    """Pin this process, and therefore wrk, to one core; return another core for the servers."""
    server_core, *other_cores = sorted(os.sched_getaffinity(0))
    if not other_cores:
        raise RuntimeError("Expected at least 2 cores (server and load generator), got 1.")
    os.sched_setaffinity(0, other_cores[:1])
    return server_core


@contextmanager
def run_periodically(task: Callable[[], object], *, interval_seconds: float) -> Iterator[None]:
    """Call `task` on a thread, `interval_seconds` after each return, until the block exits."""
    stop_event = threading.Event()

    def run_until_stopped() -> None:
        task()
        while not stop_event.wait(interval_seconds):
            task()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_until_stopped)
        try:
            yield
        finally:
            stop_event.set()
        future.result()


def measure_seconds[**Params](
    function: Callable[Params, object], /, *args: Params.args, **kwargs: Params.kwargs
) -> float:
    """Return the wall-clock duration of `function(*args, **kwargs)`."""
    start_time = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start_time


def _is_ready(http_client: httpx2.Client, url: str) -> bool:
    try:
        return http_client.get(f"{url}/readyz").is_success
    except httpx2.TransportError:
        return False
