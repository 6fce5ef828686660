"""Helpers for the fault tests: background traffic, pagination, raw sockets and resource limits."""

import re
import secrets
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPResponse
from pathlib import Path
from subprocess import PIPE, Popen

import httpx2
import orjson
import psutil

from bayesgate.settings import MB
from tests.support.api import SPAM, assert_success, create_key_headers


@contextmanager
def repeat_in_threads(*tasks, interval_seconds=0.0):
    """Repeat each task in its own thread. Yield the result list; re-raise any exception."""
    stop = threading.Event()
    results = []

    def repeat_task(task):
        results.append(task())
        while not stop.wait(interval_seconds):
            results.append(task())

    with ThreadPoolExecutor(len(tasks)) as pool:
        futures = [pool.submit(repeat_task, task) for task in tasks]
        try:
            yield results
        finally:
            stop.set()
    for thread in futures:
        thread.result()


def list_all_items(client, path):
    items = []
    parameters = {"limit": 1000}
    while True:
        page = assert_success(client.get(path, params=parameters))
        items += page["items"]
        if not page["next"]:
            return items
        parameters["cursor"] = page["next"]


def export_samples(client, model_name):
    response = client.get(f"/models/{model_name}/samples?format=jsonl")
    assert response.is_success, response.text
    return [orjson.loads(line) for line in response.content.splitlines()]


def has_no_active_job(client, model_name):
    """Return whether the model has no queued or running job."""
    states = {job["state"] for job in list_all_items(client, f"/models/{model_name}/jobs")}
    return not states & {"queued", "running"}


def open_socket(server):
    url = httpx2.URL(server.url)
    return socket.create_connection((url.host, url.port), timeout=60)


def build_request_head(server, request, *headers):
    """Return the request line and headers of an authenticated request."""
    lines = [f"{request} HTTP/1.1", "Host: test", f"Authorization: Bearer {server.key}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def read_response(client_socket):
    """Read the next HTTP response from the socket."""
    raw = HTTPResponse(client_socket)
    with raw:
        raw.begin()
        return httpx2.Response(raw.status, headers=raw.getheaders(), content=raw.read())


@contextmanager
def limit_resource(processes, resource, get_limit):
    """Lower a limit of running processes to `get_limit(process)`."""
    previous_values = {process: process.rlimit(resource) for process in processes}
    for process, (_, hard_limit) in previous_values.items():
        process.rlimit(resource, (get_limit(process), hard_limit))
    try:
        yield
    finally:
        for process, limits in previous_values.items():
            with suppress(psutil.NoSuchProcess):
                process.rlimit(resource, limits)


def limit_memory(processes, headroom_bytes):
    return limit_resource(
        processes, psutil.RLIMIT_DATA, lambda process: process.memory_info().data + headroom_bytes
    )


@contextmanager
def assert_isolation(cluster, model="probe"):
    """Assert that another key's /classify latency stays under 1 s, and RSS growth under 500 MB."""
    workers, measurements = cluster.list_http_workers(), {}
    with _run_latency_probe(cluster, model, measurements), limit_memory(workers, 2048 * MB):
        previous_values = [worker.memory_info().rss for worker in workers]
        for worker in workers:
            Path(f"/proc/{worker.pid}/clear_refs").write_text("5")  # Resets the peak RSS.
        yield measurements
    assert cluster.list_http_workers() == workers
    growth = max(
        _read_peak_rss(worker) - initial_bytes
        for worker, initial_bytes in zip(workers, previous_values, strict=True)
    )
    measurements["megabytes"] = growth // MB
    assert measurements["megabytes"] < 500 and measurements["seconds"] < 1, measurements


@contextmanager
def _run_latency_probe(cluster, model, measurements):
    body = orjson.dumps({"model": model, "text": SPAM}).decode()
    key = create_key_headers(cluster.first_client, "classify")["Authorization"]
    request = f"POST /classify HTTP/1.1\r\nHost: test\r\nAuthorization: {key}\r\n"
    request += f"Content-Length: {len(body)}\r\n\r\n{body}"
    with cluster.open_socket(0) as first_socket, cluster.open_socket(1) as second_socket:
        descriptors = first_socket.fileno(), second_socket.fileno()
        script = Path(__file__).with_name("latency_probe.py")
        command = [sys.executable, "-IS", script, request, *map(str, descriptors)]
        with Popen(command, stdin=PIPE, stdout=PIPE, pass_fds=descriptors) as process:
            assert process.stdout.readline() == b"ready\n"
            yield
            measurements["seconds"] = round(float(process.communicate()[0]), 2)


def _read_peak_rss(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


def get_cpu_seconds(workers):
    """Return the total CPU time, which unlike wall time does not depend on machine load."""
    return sum(sum(worker.cpu_times()[:4]) for worker in workers)


def build_unique_word_csv(row_count, word_count):
    """Return a CSV file with no repeated word, which is expensive to store and to train on."""
    posts = (" ".join(secrets.token_hex(4) for _ in range(word_count)) for _ in range(row_count))
    return "text,label\n" + "".join(f"{post},{'ab'[n % 2]}\n" for n, post in enumerate(posts))
