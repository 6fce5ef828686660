"""Automatic promotion, rollback and pruning over a sequence of corrections."""

import pytest
from sqlalchemy import update

from bayesgate import ml
from bayesgate.db.tables.registry import versions
from tests.support import review
from tests.support.api import (
    assert_success,
    get_live_version,
    make_posts,
    run_next_job,
    send_feedback,
    train_synchronously,
    upload_samples,
)
from tests.support.synthetic_forum import generate_forum, generate_texts, swap_labels, to_records

SECONDS_PER_DAY = 24 * 3600


def get_training_alert_code(idle_client):
    alert = assert_success(idle_client.get("/models/m"))["training_stopped"]
    return alert and alert["code"]


def list_version_numbers(idle_client):
    return [
        version["version"]
        for version in assert_success(idle_client.get("/models/m/versions"))["items"]
    ]


def correct_and_retrain(idle_client, worker, retrain_count):
    for _ in range(retrain_count):
        send_feedback(idle_client, f"zorblax offer {list_version_numbers(idle_client)[0]}", "spam")
        assert run_next_job(idle_client, worker)["live"]


def backdate_versions(context, days, *version_numbers):
    backdated_columns = {
        name: versions.c[name] - days * SECONDS_PER_DAY for name in ("created_at", "chosen_at")
    }
    with context.database.begin_write() as connection:
        connection.execute(
            update(versions).where(versions.c.number.in_(version_numbers)).values(backdated_columns)
        )


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
def test_promotion_checks_reject_gradual_label_poisoning(idle_client, worker):
    upload_samples(idle_client, samples=to_records(generate_forum(1100, 400)))
    train_synchronously(idle_client, worker, starters=[])
    review.update_settings(idle_client, policy={"flag": ["rude"]})
    for batch_index in range(8):
        for text, label in swap_labels(generate_forum(0, 12, seed=batch_index + 1)):
            send_feedback(idle_client, text, label)
        version = run_next_job(idle_client, worker)
    assert version["held_because"].endswith("It was compared with version 1.")
    assert 1 < get_live_version(idle_client) < version["version"]
    assert get_training_alert_code(idle_client) == "training_held"

    assert_success(idle_client.put("/models/m/live", json={"version": version["version"]}))
    send_feedback(idle_client, generate_texts("ok", 1, seed=50)[0], "ok")
    assert run_next_job(idle_client, worker)["live"]
    assert get_training_alert_code(idle_client) is None


@pytest.mark.parametrize("overrides", [{"auto_train_keep_versions": 2}])
def test_rollback_discards_forced_version_and_its_automatic_successors(idle_client, worker):
    upload_samples(idle_client)
    train_synchronously(idle_client, worker, algorithm="multinomial")
    correct_and_retrain(idle_client, worker, 2)
    expected_version = get_live_version(idle_client)
    forced_version = train_synchronously(idle_client, worker, alpha=5, promote="never")["version"]
    assert_success(idle_client.put("/models/m/live", json={"version": forced_version}))
    correct_and_retrain(idle_client, worker, 6)
    assert assert_success(idle_client.post("/models/m/rollback"))["version"] == expected_version
    assert get_training_alert_code(idle_client) == "training_paused"
    assert assert_success(idle_client.post("/models/m/rollback"))["version"] < expected_version


@pytest.mark.parametrize("overrides", [{"auto_train_keep_versions": 1}])
def test_pruning_retains_one_version_per_day_for_two_weeks(idle_client, worker, context):
    upload_samples(idle_client)
    train_synchronously(idle_client, worker, algorithm="multinomial")
    correct_and_retrain(idle_client, worker, 2)
    backdate_versions(context, 20, 1, 2, 3)
    correct_and_retrain(idle_client, worker, 2)
    backdate_versions(context, 3, 4, 5)
    correct_and_retrain(idle_client, worker, 4)
    assert list_version_numbers(idle_client) == [9, 8, 5, 1]


def test_explicit_priors_are_inherited_across_label_addition_and_removal(idle_client, worker):
    upload_samples(idle_client)
    train_synchronously(idle_client, worker, priors={"SPAM": 0.1, "ham": 0.9}, starters=[])
    sample = send_feedback(idle_client, "you utter fool", "rude", new_label=True)
    version = run_next_job(idle_client, worker)
    priors = version["options"]["priors"]
    assert version["live"] and priors["rude"] < 0.05
    assert priors["ham"] == pytest.approx(9 * priors["spam"])
    assert_success(idle_client.delete(f"/models/m/feedback/{sample['id']}"))
    assert run_next_job(idle_client, worker)["options"]["priors"] == pytest.approx(
        {"spam": 0.1, "ham": 0.9}
    )
    assert train_synchronously(idle_client, worker, priors={"spam": 1})["code"] == "wrong_priors"


def test_model_reports_training_failure_until_next_success(idle_client, worker):
    upload_samples(idle_client)
    train_synchronously(idle_client, worker, algorithm="multinomial")
    assert_success(idle_client.delete("/models/m/samples?label=spam"))
    assert run_next_job(idle_client, worker)["code"] == "one_label"
    assert (get_training_alert_code(idle_client), get_live_version(idle_client)) == (
        "training_failed",
        1,
    )
    upload_samples(idle_client)
    send_feedback(idle_client, "zorblax", "spam")
    assert run_next_job(idle_client, worker)["live"]
    assert get_training_alert_code(idle_client) is None


def test_upload_undo_during_first_job_schedules_retrain(idle_client, worker, monkeypatch):
    upload_samples(idle_client)
    receipt = upload_samples(
        idle_client, samples=[post | {"text": f"{post['text']} too"} for post in make_posts()[::10]]
    )
    train_classifier = ml.train_classifier

    def train_then_undo(*arguments, **options):
        monkeypatch.setattr(ml, "train_classifier", train_classifier)
        result = train_classifier(*arguments, **options)
        assert_success(idle_client.delete(f"/models/m/samples?upload={receipt['upload']}"))
        return result

    monkeypatch.setattr(ml, "train_classifier", train_then_undo)
    assert_success(idle_client.post("/models/m/train", json={"algorithm": "multinomial"}))
    first_version, second_version = (
        run_next_job(idle_client, worker),
        run_next_job(idle_client, worker),
    )
    assert (first_version["samples"], second_version["samples"], second_version["live"]) == (
        220,
        200,
        True,
    )
