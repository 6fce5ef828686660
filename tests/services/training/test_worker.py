import pytest

from bayesgate import ml
from bayesgate.db.repositories import jobs
from bayesgate.services.training.worker import JobWorker
from tests.support.api import assert_success, get_live_version, upload_samples


@pytest.fixture
def get_job(idle_client):
    """Enqueue a job, and return a function that fetches its current state."""
    upload_samples(idle_client)
    response = idle_client.post("/models/m/train", json={"algorithm": "multinomial"})
    return lambda: assert_success(idle_client.get(response.headers["location"]))


@pytest.fixture
def run_after_training(monkeypatch):
    """Return a function that installs a one-shot hook between training and the commit."""

    def install_hook(callback):
        train_classifier = ml.train_classifier

        def train_then_call_hook(*arguments, **options):
            monkeypatch.setattr(ml, "train_classifier", train_classifier)
            result = train_classifier(*arguments, **options)
            callback()
            return result

        monkeypatch.setattr(ml, "train_classifier", train_then_call_hook)

    return install_hook


def list_version_numbers(client):
    return [
        version["version"] for version in assert_success(client.get("/models/m/versions"))["items"]
    ]


def test_worker_with_lost_lease_stores_no_version(
    idle_client, context, worker, get_job, run_after_training
):
    def run_job_on_second_worker():
        second_worker = JobWorker(context, "rival")
        assert not second_worker.run_next_job()
        worker.expire_previous_leases()
        assert second_worker.run_next_job()

    run_after_training(run_job_on_second_worker)
    worker.run_next_job()
    assert (get_job()["state"], list_version_numbers(idle_client)) == ("succeeded", [1])


def test_job_cancelled_while_running_stores_no_version(
    idle_client, worker, get_job, run_after_training
):
    run_after_training(lambda: assert_success(idle_client.delete(f"/jobs/{get_job()['id']}")))
    worker.run_next_job()
    assert (get_job()["state"], list_version_numbers(idle_client)) == ("cancelled", [])


def test_job_stores_no_version_in_recreated_model(idle_client, worker, get_job, run_after_training):
    run_after_training(
        lambda: (assert_success(idle_client.delete("/models/m")), upload_samples(idle_client))
    )
    worker.run_next_job()
    assert list_version_numbers(idle_client) == []


def test_jobs_of_one_model_do_not_run_concurrently(
    idle_client, context, worker, get_job, run_after_training
):
    assert_success(idle_client.post("/models/m/train"))
    claim_results = []
    run_after_training(lambda: claim_results.append(JobWorker(context, "rival").run_next_job()))
    assert worker.run_next_job()
    assert worker.run_next_job()
    assert (claim_results, get_live_version(idle_client)) == ([False], 2)


def test_job_fails_after_repeated_worker_crashes(database, settings, worker, get_job):
    for _ in range(settings.job_attempts):
        with database.begin_write() as connection:
            assert jobs.claim_job(
                connection, jobs.find_next_due_job(connection, include_automatic=True), "dead", -1
            )
    worker.run_next_job()
    assert (get_job()["state"], get_job()["error"]["code"]) == ("failed", "worker_died")


def test_memory_error_fails_job(worker, get_job, run_after_training):
    run_after_training(lambda: bytes(2**60))
    worker.run_next_job()
    assert get_job()["error"]["code"] == "out_of_memory"
