"""Job workers that are killed, suspended or recycled."""

from contextlib import ExitStack, suppress

import pytest

from bayesgate.errors import UnavailableError
from tests.faults.cluster import list_child_processes, suspend_processes
from tests.faults.helpers import list_all_items
from tests.support.api import SPAM, assert_success, classify_text, train_model, upload_and_train
from tests.support.processes import wait_until

SLOW_TRAIN_OPTIONS = {"evaluation": {"repeats": 100, "test_fraction": 0.2}, "promote": "always"}


def start_job(client, model_name):
    """Start a slow job, and return a function that fetches its current state."""
    location = client.post(f"/models/{model_name}/train", json=SLOW_TRAIN_OPTIONS).headers[
        "location"
    ]
    return lambda: assert_success(client.get(location))


def suspend_during_job(cluster, model_name, worker):
    """Suspend `worker` while it owns a job but no database lock, which would block others."""
    while True:
        get_job = start_job(cluster.first_client, model_name)
        wait_until(lambda get_job=get_job: get_job()["state"] != "queued")
        worker.suspend()
        with suppress(UnavailableError), cluster.begin_write(timeout_seconds=0.5) as connection:
            connection.exec_driver_sql("UPDATE models SET name = name")
            lock_statement = "UPDATE jobs SET state = state WHERE state = 'running'"
            if connection.exec_driver_sql(lock_statement).rowcount:
                return get_job
        worker.resume()
        wait_until(lambda get_job=get_job: get_job()["version"])


def test_killed_or_paused_worker_creates_exactly_one_version(cluster, model_name):
    first_client, path = cluster.first_client, f"/models/{model_name}"
    upload_and_train(first_client, model_name)
    with ExitStack() as stack:
        processes = list(cluster.processes)
        if not cluster.database_url:  # `serve` starts only one job worker.
            processes.append(extra_process := cluster.launcher.start("worker", job_lease_seconds=2))
            stack.callback(extra_process.kill)
            extra_process.wait_for_output("waiting for training jobs")
        first, second = (
            worker
            for process in processes
            for worker in list_child_processes(process, "Job worker")
        )
        parent_process = next(process for process in processes if first.ppid() == process.popen.pid)

        with suspend_processes([second]):
            get_job = suspend_during_job(cluster, model_name, first)
        version = wait_until(lambda: get_job()["version"])
        first.resume()
        parent_process.wait_for_output(f'Job was abandoned.*"job":"{get_job()["id"]}"')
        assert (
            list_all_items(first_client, f"{path}/versions")[0]["version"]
            == get_job()["version"]
            == version
        )

        with suspend_processes([second]):
            get_job = suspend_during_job(cluster, model_name, first)
            first.kill()
        wait_until(lambda: get_job()["version"])
        wait_until(lambda: list_child_processes(parent_process, "Job worker") not in ([], [first]))

    versions = [version["version"] for version in list_all_items(first_client, f"{path}/versions")]
    assert versions == [
        get_job["version"] for get_job in list_all_items(first_client, f"{path}/jobs")
    ]
    assert len(list_all_items(first_client, f"{path}/history")) == len(versions)
    wait_until(
        lambda: classify_text(cluster.second_client, SPAM, model_name)["version"] == versions[0]
    )


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
def test_worker_is_recycled_after_memory_growth_and_its_death_is_reported(launch):
    server = launch.serve(worker_recycle_bytes=1, job_attempts=1)
    [first] = list_child_processes(server, "Job worker")
    words = [{"text": f"a{n}x b{n}y c{n}z", "label": "ab"[n % 2]} for n in range(10_000)]
    assert_success(server.client.post("/models/m/samples", json=words))
    prediction = classify_text(server.client, version=train_model(server.client)["version"])
    server.wait_for_output("Job worker ended with code 0")
    wait_until(lambda: list_child_processes(server, "Job worker") not in ([], [first]))

    get_job = start_job(server.client, "m")
    wait_until(lambda: get_job()["state"] == "running")
    list_child_processes(server, "Job worker")[-1].kill()  # As Linux does when memory runs out.
    error = wait_until(lambda: get_job()["error"])
    assert error["code"] == "worker_died" and "memory" in error["detail"]
    assert classify_text(server.client) == prediction
