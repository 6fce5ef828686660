"""Postgres outage and recovery under load."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count

import pytest

from tests.conftest import create_postgres_database
from tests.faults.cluster import Cluster
from tests.faults.helpers import (
    export_samples,
    has_no_active_job,
    list_all_items,
    repeat_in_threads,
)
from tests.faults.postgres import TcpProxy, TemporaryPostgres
from tests.support.api import (
    HAM,
    assert_success,
    classify_text,
    parse_error,
    send_feedback,
    train_model,
    upload_and_train,
)
from tests.support.processes import Launcher, wait_until


@pytest.fixture(scope="module")
def postgres(is_full_run, postgres_url):
    """Yield a separate database; `postgres_url` only skips the test when Postgres is absent."""
    with (
        create_postgres_database() as url,
        closing(TemporaryPostgres() if is_full_run else TcpProxy(url)) as postgres,
    ):
        yield postgres


@pytest.fixture(scope="module")
def proxy(postgres):
    with closing(TcpProxy(postgres.url)) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def replicas(proxy, tmp_path_factory):
    with (
        closing(Launcher(tmp_path_factory.mktemp("outage"), proxy.url)) as launcher,
        closing(Cluster(launcher, proxy.url)) as cluster,
    ):
        yield cluster


def get_snapshot_age(client):
    return assert_success(client.get("/readyz"))["view_age_seconds"]


def test_stopped_postgres_fails_only_writes(
    postgres, replicas, model_name, is_full_run, report_measurements
):
    first_client, second_client, sequence, stored_texts = (
        replicas.first_client,
        replicas.second_client,
        count(),
        set(),
    )
    upload_and_train(first_client, model_name)
    classify_text(second_client, HAM, model_name)
    workers = replicas.list_http_workers() + replicas.list_job_workers()

    def classify_post(client):
        assert classify_text(client, HAM, model_name)["label"] == "ham"
        return "classified"

    def submit_correction(client):
        body = {"text": f"correction {next(sequence)}", "label": "spam"}
        response = client.post(f"/models/{model_name}/feedback", json=body)
        if response.is_success:
            stored_texts.add(body["text"])
            return "stored"
        assert parse_error(response) == (503, "database_unavailable")
        assert int(response.headers["retry-after"]) > 0
        return "refused"

    tasks = [
        partial(task, replicas.create_client(n))
        for n in range(2)
        for task in (classify_post, submit_correction)
    ]
    with repeat_in_threads(*tasks, interval_seconds=0.02) as outcomes:
        wait_until(lambda: len(stored_texts) > 10)
        with postgres.simulate_crash():
            time.sleep(30 if is_full_run else 1)
            for client in (first_client, second_client):
                assert (classify_post(client), submit_correction(client)) == (
                    "classified",
                    "refused",
                )
                assert get_snapshot_age(client) > 0.9
        count_before = len(stored_texts)
        wait_until(lambda: len(stored_texts) > count_before + 10)

    assert stored_texts <= {sample["text"] for sample in export_samples(second_client, model_name)}
    wait_until(lambda: has_no_active_job(first_client, model_name))
    assert {job["state"] for job in list_all_items(first_client, f"/models/{model_name}/jobs")} == {
        "succeeded"
    }
    version = train_model(first_client, model_name, promote="always")["version"]
    wait_until(lambda: classify_text(second_client, HAM, model_name)["version"] == version)
    assert replicas.list_http_workers() + replicas.list_job_workers() == workers
    report_measurements(**Counter(outcomes))


def test_unresponsive_postgres_blocks_only_writes(proxy, replicas, model_name):
    """More writes arrive than the server has threads for."""
    first_client = replicas.first_client
    upload_and_train(first_client, model_name)
    prediction = classify_text(first_client, HAM, model_name)

    def submit_correction(client, number):
        body = {"text": f"correction {number}", "label": "spam"}
        return client.post(f"/models/{model_name}/feedback", json=body).status_code

    clients = [replicas.create_client() for _ in range(45)]
    with ThreadPoolExecutor(len(clients)) as pool, proxy.simulate_hang():
        statuses = pool.map(submit_correction, clients, count())
        wait_until(lambda: get_snapshot_age(first_client) > 2)
        assert classify_text(first_client, HAM, model_name) == prediction
        assert parse_error(first_client.post("/classify", json={"text": HAM})) == (
            404,
            "model_not_found",
        )
        assert "bayesgate_view_age_seconds" in first_client.get("/metrics", timeout=20).text
    assert set(statuses) <= {200, 201, 503}
    send_feedback(first_client, "once more", "spam", model_name)
