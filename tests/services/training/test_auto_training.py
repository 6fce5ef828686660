import pytest

from tests.support.api import (
    assert_success,
    classify_text,
    get_live_version,
    run_next_job,
    send_feedback,
    upload_samples,
)


@pytest.fixture
def trained_client(idle_client, worker):
    """Return a client for a model with one version. Jobs run only through `worker`."""
    upload_samples(idle_client)
    assert_success(
        idle_client.post("/models/m/train", json={"algorithm": "multinomial", "alpha": 0.5})
    )
    assert worker.run_next_job()
    return idle_client


def correct_and_retrain(trained_client, worker, text):
    send_feedback(trained_client, text, "spam")
    assert worker.run_next_job()
    return assert_success(trained_client.get("/models/m/versions"))["items"][0]


def test_burst_of_corrections_triggers_one_job_with_inherited_options(trained_client, worker):
    for index in range(5):
        send_feedback(trained_client, f"zorblax offer {index}", "spam")
    assert worker.run_next_job()
    assert not worker.run_next_job()
    version = assert_success(trained_client.get("/models/m/versions/2"))
    assert (version["origin"], version["live"], version["samples"]) == ("automatic", True, 205)
    assert (version["algorithm"], version["options"]["alpha"]) == ("multinomial", 0.5)
    assert classify_text(trained_client, "zorblax", version=2)["label"] == "spam"


def test_disabling_auto_train_abandons_queued_job(trained_client, worker):
    send_feedback(trained_client, "one", "spam")
    assert_success(trained_client.patch("/models/m", json={"auto_train": False}))
    worker.run_next_job()
    send_feedback(trained_client, "two", "spam")
    assert not worker.run_next_job()
    assert get_live_version(trained_client) == 1


@pytest.mark.parametrize("manual_action", ["promote", "train"])
def test_rollback_pauses_automatic_promotion_until_manual_action(
    trained_client, worker, manual_action
):
    correct_and_retrain(trained_client, worker, "one")
    assert_success(trained_client.post("/models/m/rollback"))
    assert "rolled back" in correct_and_retrain(trained_client, worker, "two")["held_because"]
    assert get_live_version(trained_client) == 1
    if manual_action == "promote":
        assert_success(trained_client.put("/models/m/live", json={"version": 1}))
    else:
        assert_success(trained_client.post("/models/m/train"))
        worker.run_next_job()
    assert correct_and_retrain(trained_client, worker, "three")["live"]


def test_imported_version_remains_base_of_automatic_versions(trained_client, worker):
    send_feedback(trained_client, "queued before the import", "spam")
    assert_success(
        trained_client.post(
            "/models/m/versions", content=trained_client.get("/models/m/versions/1/export").content
        )
    )
    worker.run_next_job()
    assert correct_and_retrain(trained_client, worker, "sent after it")["live"]
    assert_success(trained_client.delete("/models/m/samples?label=spam"))
    assert run_next_job(trained_client, worker)["live"]
    assert classify_text(trained_client)["probabilities"]["spam"] > 0.9


@pytest.mark.parametrize("overrides", [{"auto_train_keep_versions": 1}])
def test_pruning_retains_manual_live_and_rollback_target_versions(trained_client, worker):
    for index in range(4):
        correct_and_retrain(trained_client, worker, f"post {index}")
    assert [
        version["version"]
        for version in assert_success(trained_client.get("/models/m/versions"))["items"]
    ] == [
        5,
        4,
        1,
    ]
    assert_success(trained_client.post("/models/m/rollback"))
    for index in range(2):
        correct_and_retrain(trained_client, worker, f"later post {index}")
    assert [
        version["version"]
        for version in assert_success(trained_client.get("/models/m/versions"))["items"]
    ] == [
        7,
        4,
        1,
    ]


@pytest.mark.parametrize("overrides", [{"auto_train_cpu_share": 1e-6}])
def test_worker_runs_manual_jobs_during_cooldown(trained_client, worker):
    correct_and_retrain(trained_client, worker, "one")
    send_feedback(trained_client, "two", "spam")
    assert not worker.run_next_job()
    assert_success(trained_client.post("/models/m/train"))
    assert worker.run_next_job()
