"""Which uploads automatic versions are trained on, and versions whose upload was undone."""

import pytest

from tests.support.api import (
    assert_success,
    get_live_version,
    run_next_job,
    send_feedback,
    train_synchronously,
    upload_samples,
)
from tests.support.synthetic_forum import generate_forum, swap_labels, to_records


def build_records(pairs):
    return [record | {"id": index} for index, record in enumerate(to_records(pairs))]


@pytest.fixture
def client(idle_client, worker):
    """Return a client for a model whose version 1 has 200 samples with ids."""
    upload_samples(idle_client, samples=build_records(generate_forum(150, 50)))
    train_synchronously(idle_client, worker)
    return idle_client


def correct_and_retrain(client, worker, text):
    send_feedback(client, text, "rude")
    return run_next_job(client, worker)


def test_upload_is_excluded_from_automatic_versions_until_it_is_made_live(client, worker):
    upload_samples(client, samples=to_records(generate_forum(75, 25, 1)))
    train_synchronously(client, worker, promote="never")
    version = correct_and_retrain(client, worker, "first offer")
    assert (version["live"], version["samples"]) == (True, 201)
    assert_success(client.put("/models/m/live", json={"version": 2}))
    assert correct_and_retrain(client, worker, "second offer")["samples"] == 302


def test_samples_replaced_by_excluded_upload_remain_in_automatic_versions(client, worker):
    upload_samples(client, samples=build_records(swap_labels(generate_forum(150, 50))))
    send_feedback(client, "edited post", "ok", id=0)
    version = run_next_job(client, worker)
    assert (version["live"], version["labels"]) == (True, {"ok": 150, "rude": 50})


def test_version_with_undone_upload_is_reported_and_replaced(client, worker):
    assert_success(client.patch("/models/m", json={"auto_train": False}))
    receipt = upload_samples(client, samples=to_records(swap_labels(generate_forum(2000, 600, 1))))
    train_synchronously(client, worker, promote="always")
    assert not assert_success(client.get("/models/m"))["live_version_stale"]
    assert_success(client.delete("/models/m/samples", params={"upload": receipt["upload"]}))
    assert assert_success(client.get("/models/m"))["live_version_stale"]
    alerts = assert_success(client.get("/models/m/stats"))["warnings"]
    assert [alert["code"] for alert in alerts] == ["live_version_stale"]
    train_synchronously(client, worker)
    assert get_live_version(client) == 3
    assert not assert_success(client.get("/models/m"))["live_version_stale"]


def test_shadow_counts_are_reported_by_live_version(client, worker):
    train_synchronously(client, worker, promote="never")
    assert_success(client.patch("/models/m", json={"shadow_version": 2}))
    correct_and_retrain(client, worker, "first offer")
    assert get_live_version(client) == 3
    for text in ("second offer", "third offer"):
        send_feedback(client, text, "rude")
    trial = assert_success(client.get("/models/m/shadow"))
    decided_counts = [
        (row["live_version"], row["agreement"]["decided"]) for row in trial["by_live_version"]
    ]
    assert decided_counts == [(3, 2), (1, 1)]
    assert_success(client.put("/models/m/live", json={"version": 1}))
    assert assert_success(client.get("/models/m/shadow"))["by_live_version"] == []
