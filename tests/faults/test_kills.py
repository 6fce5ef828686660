"""kill -9 at random moments during uploads, corrections and training."""

import random
import time
from collections import Counter
from itertools import count

import httpx2

from tests.faults.cluster import create_client, list_child_processes
from tests.faults.helpers import (
    export_samples,
    has_no_active_job,
    list_all_items,
    repeat_in_threads,
)
from tests.support.api import (
    HAM,
    assert_success,
    classify_text,
    send_feedback,
    upload_and_train,
    upload_samples,
)
from tests.support.processes import wait_until

# Rounds are so short that one job may be killed more often than the default of three attempts.
SETTINGS = {"auto_train_delay_seconds": 0, "job_lease_seconds": 2, "job_attempts": 100}
KILL_TARGETS = ("everything", "Job worker", "HTTP worker", "supervisor")
SMALL_ROWS = 50
LARGE_ROWS = 65_000  # A large file takes three transactions.


class Writers:
    """Records each write before it is sent, and again when it is acknowledged."""

    def __init__(self):
        self.sent, self.acknowledged = {}, set()
        self.large_models, self.jobs = {}, []
        self._sequence = count()

    def upload_batch(self, client):
        write = self._register_write(SMALL_ROWS)
        rows = [{"text": f"{write} row{n}", "label": "ham"} for n in range(SMALL_ROWS)]
        upload_samples(client, samples=rows)
        self.acknowledged.add(write)

    def submit_correction(self, client):
        write = self._register_write(1)
        send_feedback(client, f"{write} corrected", "spam")
        self.acknowledged.add(write)

    def submit_job(self, client):
        if has_no_active_job(client, "m") or not self.jobs:
            self.jobs.append(assert_success(client.post("/models/m/train"))["id"])

    def upload_large(self, client):
        sequence = next(self._sequence)
        padding = "x" * 30 * (sequence % 2)  # With it, the file is stored by a child process.
        rows = "".join(f"{padding}row{n},ham\n" for n in range(LARGE_ROWS))
        self.large_models[model_name := f"large{sequence}"] = False
        assert_success(client.post(f"/models/{model_name}/samples", content=f"text,label\n{rows}"))
        self.large_models[model_name] = True

    def _register_write(self, rows):
        self.sent[write := f"write{next(self._sequence)}"] = rows
        return write


def test_sigkill_loses_no_acknowledged_write_and_leaves_no_partial_state(
    launch, is_full_run, report_measurements
):
    rng, writers, outcomes = random.Random(0), Writers(), Counter()
    server = launch.serve(**SETTINGS)
    upload_and_train(server.client)
    prediction = classify_text(server.client, HAM)
    for round_index in range(50 if is_full_run else 3):
        kill_target = KILL_TARGETS[round_index % len(KILL_TARGETS)]
        write_until_killed(server, writers, kill_target, rng.uniform(0, 2))
        if kill_target in ("everything", "supervisor"):
            server.client.close()
            server = launch.serve(**SETTINGS)
        with create_client(server) as client:
            outcomes += check_samples(client, writers)
            check_jobs(client, writers)
            assert classify_text(client, HAM, version=1) == prediction
        outcomes["rounds"] += 1
    assert writers.acknowledged
    acknowledged_count = len(writers.acknowledged)
    report_measurements(
        **outcomes, sent=len(writers.sent), acknowledged=acknowledged_count, jobs=len(writers.jobs)
    )


def write_until_killed(server, writers, kill_target, delay_seconds):
    killed_targets = []

    def wrap_write(write):
        def try_write():
            try:
                if not killed_targets:
                    with create_client(server) as client:
                        write(client)
            except httpx2.TransportError:
                assert killed_targets

        return try_write

    writes = (
        writers.upload_batch,
        writers.submit_correction,
        writers.submit_job,
        writers.upload_large,
    )
    count_before = len(writers.acknowledged)
    with repeat_in_threads(*map(wrap_write, writes), interval_seconds=0.05):
        wait_until(lambda: len(writers.acknowledged) > count_before)
        time.sleep(delay_seconds)
        killed_targets.append(kill_target)
        if kill_target == "everything":
            server.kill()
        elif kill_target == "supervisor":
            server.popen.kill()
        else:
            list_child_processes(server, kill_target)[-1].kill()


def check_samples(client, writers):
    samples = export_samples(client, "m")
    assert assert_success(client.get("/models/m"))["labels"] == Counter(
        sample["label"] for sample in samples
    )
    stored_counts = Counter(sample["text"].split()[0] for sample in samples)
    for write, rows in writers.sent.items():
        assert stored_counts[write] in ({rows} if write in writers.acknowledged else {rows, 0}), (
            write
        )

    corrections = [
        {"text": sample["text"]} for sample in samples if sample["text"].endswith("corrected")
    ]
    predictions = assert_success(
        client.post("/classify/batch", json={"model": "m", "items": corrections})
    )
    assert all(prediction["basis"] == "correction" for prediction in predictions["results"])

    outcomes = Counter()
    while writers.large_models:
        model_name, is_acknowledged = writers.large_models.popitem()
        rows = 0
        if client.get(f"/models/{model_name}").status_code != 404:
            rows = len(export_samples(client, model_name))
            assert assert_success(client.get(f"/models/{model_name}"))["samples"] == rows
            assert_success(client.delete(f"/models/{model_name}"))
            outcomes["large_cut_while_staged"] += not rows
        assert rows in ({LARGE_ROWS} if is_acknowledged else {LARGE_ROWS, 0})
        outcomes["large_whole" if rows else "large_absent"] += 1
    return outcomes


def check_jobs(client, writers):
    wait_until(lambda: has_no_active_job(client, "m"), timeout_seconds=120)
    jobs = list_all_items(client, "/models/m/jobs")
    assert {job["id"] for job in jobs} >= set(writers.jobs)
    assert {job["state"] for job in jobs} == {"succeeded"}
    assert sorted(job["version"] for job in jobs) == list(range(1, len(jobs) + 1))
