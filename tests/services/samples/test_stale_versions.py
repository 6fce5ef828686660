import pytest

from bayesgate import ml
from bayesgate.db.repositories import jobs
from bayesgate.services.samples import deletion, stale_versions
from tests.support.api import (
    assert_success,
    create_key_headers,
    parse_error,
    send_feedback,
    train_model,
    upload_and_train,
    upload_samples,
)
from tests.support.samples import SAMPLES_PATH, build_record

STALE_VERSIONS_PATH = "/models/m/stale-versions"


@pytest.fixture
def trained_upload_id(client):
    """Return the id of an upload that versions 2 and 3, but not 1, were trained on."""
    upload_and_train(client)
    assert_success(client.patch("/models/m", json={"auto_train": False}))
    receipt = upload_samples(client, samples=[build_record("call 5550123", "spam", "7")])
    train_model(client, promote="always")
    train_model(client, promote="always")
    return receipt["upload"]


def test_purge_deletes_stale_versions_once_clean_version_is_live(client, trained_upload_id):
    response = client.delete(f"{SAMPLES_PATH}/7")
    assert (response.status_code, response.headers["Stale-Versions"]) == (204, "2, 3")
    assert parse_error(client.delete(STALE_VERSIONS_PATH)) == (409, "live_version_is_stale")
    assert assert_success(client.get(STALE_VERSIONS_PATH))["items"] == [2, 3]
    train_model(client, promote="always")
    assert assert_success(client.delete(STALE_VERSIONS_PATH)) == {
        "removed": [2, 3],
        "rewritten": False,
    }
    assert [
        version["version"] for version in assert_success(client.get("/models/m/versions"))["items"]
    ] == [4, 1]
    assert assert_success(client.get(STALE_VERSIONS_PATH))["items"] == []


def test_upload_undo_reports_later_versions_as_stale(client, trained_upload_id):
    assert assert_success(client.delete(f"/models/m/uploads/{trained_upload_id}"))[
        "stale_versions"
    ] == [2, 3]


def test_text_edit_marks_versions_stale_but_relabeling_does_not(client, trained_upload_id):
    send_feedback(client, "call 5550123", "ham", id="7")
    send_feedback(client, "call 5550123", "spam", id="7")
    assert_success(client.delete("/models/m/feedback/7"))
    assert assert_success(client.get(STALE_VERSIONS_PATH))["items"] == []
    assert_success(client.put(f"{SAMPLES_PATH}/7", json=build_record("call me", "spam")))
    assert assert_success(client.get(STALE_VERSIONS_PATH))["items"] == [2, 3]


def test_deleting_untrained_sample_marks_no_version_stale(client, trained_upload_id):
    upload_samples(client, samples=[build_record("new", "spam", "8")])
    assert "Stale-Versions" not in client.delete(f"{SAMPLES_PATH}/8").headers


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_deletion_during_training_marks_new_version_stale(
    idle_client, context, worker, monkeypatch, is_cancelled
):
    upload_samples(idle_client)
    upload_samples(idle_client, samples=[build_record("call 5550123", "spam", "7")])
    job = assert_success(idle_client.post("/models/m/train"))
    train_classifier = ml.train_classifier

    def train_then_delete_sample(*arguments, **options):
        result = train_classifier(*arguments, **options)
        deletion.delete_sample(context, "m", "7")
        assert parse_error(idle_client.delete(STALE_VERSIONS_PATH)) == (409, "stale_training")
        if is_cancelled:
            with context.database.begin_write() as connection:
                jobs.cancel_job(connection, job["id"])
        return result

    with monkeypatch.context() as patch:
        patch.setattr(ml, "train_classifier", train_then_delete_sample)
        worker.run_next_job()
    assert_success(idle_client.post("/models/m/train"))
    worker.run_next_job()
    assert stale_versions.list_stale_versions(context, "m") == ([] if is_cancelled else [1])


def test_vacuum_requires_unscoped_admin_key(idle_client):
    upload_samples(idle_client)
    scoped_headers = create_key_headers(idle_client, "admin", ["m"])
    assert (
        idle_client.delete(
            f"{STALE_VERSIONS_PATH}?rewrite=true", headers=scoped_headers
        ).status_code
        == 403
    )
    assert (
        idle_client.delete(
            STALE_VERSIONS_PATH, headers=create_key_headers(idle_client, "moderate")
        ).status_code
        == 403
    )
    assert assert_success(idle_client.delete(f"{STALE_VERSIONS_PATH}?rewrite=true"))["rewritten"]


def test_purge_is_rejected_while_shadow_version_is_stale(client, trained_upload_id):
    assert_success(client.delete(f"{SAMPLES_PATH}/7"))
    train_model(client, promote="always")
    assert_success(client.patch("/models/m", json={"shadow_version": 3}))
    assert parse_error(client.delete(STALE_VERSIONS_PATH)) == (409, "version_in_trial")
    assert assert_success(client.get(STALE_VERSIONS_PATH))["items"] == [2, 3]
