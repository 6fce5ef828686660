"""Multiple server and worker processes that share one database."""

import os
import re
import signal

import httpx2
import pytest

from tests.support.api import (
    SPAM,
    assert_success,
    classify_text,
    send_feedback,
    train_model,
    upload_and_train,
    upload_samples,
)
from tests.support.processes import build_auth_header, wait_until

SLOW_TRAINING_OPTIONS = {"evaluation": {"repeats": 100, "test_fraction": 0.2}}


def test_replicas_start_concurrently_and_propagate_changes(launch):
    servers = [launch.start("serve", "--port", 0, "--no-worker") for _ in range(2)]
    workers = [launch.start("worker") for _ in range(2)]
    writer_client, replica_client = (process.wait_until_ready().client for process in servers)
    for worker in workers:
        worker.wait_for_output("waiting for training jobs")

    def assert_propagated(predicate):
        assert predicate(writer_client)
        wait_until(lambda: predicate(replica_client), timeout_seconds=5)

    def get_classify_status(client, **options):
        return client.post("/classify", json={"model": "m", "text": SPAM}, **options).status_code

    upload_and_train(writer_client)
    assert classify_text(replica_client)["version"] == 1
    train_model(writer_client)
    assert_propagated(lambda client: classify_text(client)["version"] == 2)
    assert_success(writer_client.post("/models/m/rollback"))
    assert_propagated(lambda client: classify_text(client)["version"] == 1)
    assert_success(writer_client.patch("/models/m", json={"policy": {"flag": ["spam"]}}))
    assert_propagated(lambda client: classify_text(client)["action"] in ("review", "block"))
    send_feedback(writer_client, SPAM, "ham")
    assert_propagated(lambda client: classify_text(client)["basis"] == "correction")
    key = assert_success(writer_client.post("/keys", json={"name": "k", "role": "classify"}))
    assert get_classify_status(replica_client, headers=build_auth_header(key["key"])) == 200
    assert_success(writer_client.delete(f"/keys/{key['id']}"))
    assert_propagated(
        lambda client: get_classify_status(client, headers=build_auth_header(key["key"])) == 401
    )
    assert_success(writer_client.delete("/models/m"))
    assert_propagated(lambda client: get_classify_status(client) == 404)


@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "paused"]
)
def test_job_creates_exactly_one_version_after_worker_failure(
    launch, idle_client, worker, signal_number
):
    upload_samples(idle_client)
    process = launch.start("worker", job_lease_seconds=0.5)
    process.wait_for_output("waiting for training jobs")
    location = idle_client.post("/models/m/train", json=SLOW_TRAINING_OPTIONS).headers["location"]
    wait_until(lambda: assert_success(idle_client.get(location))["state"] == "running")
    process.signal_group(signal_number)
    wait_until(worker.run_next_job)
    if signal_number == signal.SIGSTOP:
        process.signal_group(signal.SIGCONT)
        process.wait_for_output("Job was abandoned")
    assert assert_success(idle_client.get(location))["version"] == 1
    assert len(assert_success(idle_client.get("/models/m/versions"))["items"]) == 1


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
def test_metrics_are_summed_across_workers(launch):
    server = launch.serve("--workers", 2, "--no-worker")
    for paused_pid in server.list_child_pids():  # Force the other worker to handle the requests.
        os.kill(paused_pid, signal.SIGSTOP)
        with httpx2.Client() as client:
            for _ in range(3):
                assert_success(client.get(f"{server.url}/healthz"))
        os.kill(paused_pid, signal.SIGCONT)

    def is_total_reported():
        text = server.client.get("/metrics").text
        assert text.count("\nbayesgate_view_age_seconds{") <= 2
        return re.search(r'bayesgate_requests_total{.*"/healthz".*} 6\.0', text)

    wait_until(is_total_reported, timeout_seconds=10)
